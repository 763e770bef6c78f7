"""Random stand-ins for what happens to a stolen model and to an uploaded image."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sif.local.pixels import resize
from sif.local.vlm import VLM
from sif.methods.hooks import hooked
from sif.methods.jpeg import jpeg
from sif.recipes.watermarks import DefaultRecipe


class WeightNoise:
    """Acts as if each weight matrix had noise added. The noise has low rank, so it needs no copy of the weights."""

    RANK = 16

    def __init__(self, vlm: VLM, vision: float, text: float) -> None:
        language = set(vlm.model.get_decoder().modules())
        self.spreads: dict[nn.Module, float] = {
            module: (text if module in language else vision) * float(module.weight.std())
            for module in vlm.model.base_model.modules()
            if type(module) is nn.Linear and (text if module in language else vision)
        }

    @contextmanager
    def applied(self, strength: float = 1) -> Iterator[None]:
        """One draw, held for the block. It moves the activations; the backward pass keeps to the true weights."""
        factors: dict[nn.Module, tuple[Tensor, Tensor]] = {}

        def add_noise(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            x, y = inputs[0].data.flatten(0, -2).to(output.device), output.data.view(-1, output.shape[-1])
            if module not in factors:
                down, up = (torch.randn(self.RANK, side.shape[1], device=y.device).to(y.dtype) for side in (x, y))
                factors[module] = down.T, up
            down, up = factors[module]
            y.addmm_(x @ down, up, alpha=strength * self.spreads[module] / self.RANK**0.5)
            return output

        with hooked(self.spreads, add_noise):
            yield


def augment(image: Tensor, recipe: DefaultRecipe, chance: random.Random) -> Tensor:
    """The image after a crop, and after a resize, a JPEG or both, each at its share of the time; at its own size."""
    height, width = image.shape[1:]
    if chance.random() < recipe.crop_share:
        top, bottom, left, right = (
            round(chance.uniform(0, recipe.crop) * edge) for edge in (height, height, width, width)
        )
        image = image[:, top : height - bottom, left : width - right]
    if chance.random() < recipe.upload_share:
        shrunk, compressed = chance.choices([(True, False), (False, True), (True, True)], [2, 2, 1])[0]
        if shrunk:
            scale = chance.uniform(0.39, 0.875)
            image = resize(image, max(1, round(height * scale)), max(1, round(width * scale)))
        if compressed:
            image = jpeg(image, chance.randint(65, 92))
    return image if image.shape[1:] == (height, width) else resize(image, height, width)
