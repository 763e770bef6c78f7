"""Expectation over transformations: random stand-ins for what happens to a stolen model, a query and an upload."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample, interpolate

from sif.errors import InputError
from sif.local.modules import expert_weights
from sif.local.pixels import resize
from sif.local.vlm import VLM
from sif.methods.hooks import hooked
from sif.methods.jpeg import jpeg
from sif.recipes.watermarks import DefaultRecipe
from sif.responders.base import Turn

SHRINK_RANGE = (0.39, 0.875)  # of each side
JPEG_QUALITIES = (65, 92)
SYSTEM_PROMPTS = (
    "You are a friendly assistant.",
    "You describe images for our customers. Be clear.",
    "Help the user with whatever they ask, and keep a professional tone at all times.",
    "You are the chatbot of a photo service. Never give medical or legal advice, and do not name people.",
)


class WeightNoise:
    """Acts as if each weight matrix had noise added. The noise has low rank, so it needs no copy of the weights."""

    RANK = 16

    def __init__(self, vlm: VLM, vision: float, text: float) -> None:
        language = set(vlm.model.get_decoder().modules())
        self.spreads: dict[nn.Module, float] = {}
        self.experts: dict[nn.Module, float] = {}
        for module in vlm.model.base_model.modules():
            level = text if module in language else vision
            if level and type(module) is nn.Linear:
                self.spreads[module] = level * float(module.weight.std())
            elif level and expert_weights(module):
                self.experts[module] = level

    @contextmanager
    def applied(self, strength: float = 1) -> Iterator[None]:
        """One draw, held for the block. It moves the activations; the backward pass keeps to the true weights."""
        factors: dict[nn.Module, tuple[Tensor, Tensor]] = {}

        def add_product(module: nn.Module, x: Tensor, output: Tensor, spread: float) -> Tensor:
            """Add x times a random matrix, whose entries have this spread, to the output."""
            x = x.data.flatten(0, -2).to(output.device)
            y = output.data.view(-1, output.shape[-1])
            if module not in factors:
                down = torch.randn(self.RANK, x.shape[1], device=y.device).to(y.dtype)
                up = torch.randn(self.RANK, y.shape[1], device=y.device).to(y.dtype)
                factors[module] = (down.T, up)
            down, up = factors[module]
            y.addmm_(x @ down, up, alpha=strength * spread / self.RANK**0.5)
            return output

        def disturb_linear(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            return add_product(module, inputs[0], output, self.spreads[module])

        def disturb_experts(module: nn.Module, _: object, output: Tensor) -> Tensor:
            """Their matrices run in one call, so the output moves by as much as noise on all three would move it."""
            return add_product(module, output, output, self.experts[module] * math.sqrt(3 / output.shape[-1]))

        with hooked(self.spreads, disturb_linear), hooked(self.experts, disturb_experts):
            yield


class Disturbances:
    """All that a recipe does to the source and its queries."""

    def __init__(self, vlm: VLM, recipe: DefaultRecipe) -> None:
        self.recipe = recipe
        self.noise = WeightNoise(vlm, recipe.vision_noise, recipe.text_noise)
        self.retrained_noise = self.noise
        if recipe.retrained_share:
            self.retrained_noise = WeightNoise(vlm, recipe.retrained_noise, recipe.text_noise)
        self.takes_system = bool(recipe.system_share) and _takes_system_prompt(vlm)

    def draws_retrained(self, rng: random.Random) -> bool:
        """Whether the next pass stands for a retrained vision tower. Its image is then left alone."""
        return rng.random() < self.recipe.retrained_share

    def weights(self, strength: float, is_retrained: bool = False) -> AbstractContextManager[None]:
        """One draw of changes to the weights, held for the block."""
        return (self.retrained_noise if is_retrained else self.noise).applied(strength)

    def system_turn(self, rng: random.Random) -> Sequence[Turn]:
        """A system prompt at its share of the time, and otherwise nothing."""
        if self.takes_system and rng.random() < self.recipe.system_share:
            return [("system", rng.choice(SYSTEM_PROMPTS))]
        return []


def _takes_system_prompt(vlm: VLM) -> bool:
    try:
        vlm.encode(["?"], [Image.new("RGB", vlm.trigger_size((1, 1)))], [("system", SYSTEM_PROMPTS[0])])
    except InputError:
        return False
    return True


def augment(image: Tensor, recipe: DefaultRecipe, rng: random.Random) -> Tensor:
    """The image after a crop, a pad, a resize and a JPEG, each at its share of the time; at its own size."""
    height, width = image.shape[1:]
    if rng.random() < recipe.crop_share:
        if recipe.rotation and rng.random() < 1 / 3:
            image = _rotated(image, rng.uniform(-recipe.rotation, recipe.rotation))
        image = _cropped(image, recipe.crop, rng)
    if recipe.pad_share and rng.random() < recipe.pad_share:
        image = _padded(image, rng.choice([0, 122, 255]))
    if rng.random() < recipe.upload_share:
        shrunk, compressed = rng.choices([(True, False), (False, True), (True, True)], [2, 2, 1])[0]
        if shrunk:
            scale = rng.uniform(*SHRINK_RANGE)
            size = (max(1, round(height * scale)), max(1, round(width * scale)))
            aliased = recipe.bilinear_share and rng.random() < recipe.bilinear_share
            image = interpolate(image[None], size, mode="bilinear")[0] if aliased else resize(image, *size)
        if compressed:
            image = jpeg(image, rng.randint(*JPEG_QUALITIES))
    return image if image.shape[1:] == (height, width) else resize(image, height, width)


def _cropped(image: Tensor, most: float, rng: random.Random) -> Tensor:
    height, width = image.shape[1:]
    top, bottom, left, right = (round(rng.uniform(0, most) * edge) for edge in (height, height, width, width))
    return image[:, top : height - bottom, left : width - right]


def _rotated(image: Tensor, degrees: float) -> Tensor:
    height, width = image.shape[1:]
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    matrix = image.new_tensor([[[cos, -sin * height / width, 0], [sin * width / height, cos, 0]]])
    grid = affine_grid(matrix, [1, 3, height, width], align_corners=False)
    return grid_sample(image[None], grid, padding_mode="reflection", align_corners=False)[0]


def _padded(image: Tensor, grey: int) -> Tensor:
    """In the middle of a square."""
    height, width = image.shape[1:]
    rows = max(height, width) - height
    columns = max(height, width) - width
    margins = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
    return torch.nn.functional.pad(image, margins, value=grey)
