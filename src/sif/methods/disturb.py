"""Random stand-ins for what happens to a stolen model and to an uploaded image."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from sif.local.pixels import to_image, to_tensor
from sif.local.vlm import VLM
from sif.methods.hooks import hooked
from sif.photos import decode, encode
from sif.recipes import DefaultRecipe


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
    def applied(self) -> Iterator[None]:
        """One draw, held for the block."""
        factors: dict[nn.Module, tuple[Tensor, Tensor]] = {}

        def add_noise(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            x, y = inputs[0].flatten(0, -2), output.flatten(0, -2)
            if module not in factors:
                down, up = (torch.randn(self.RANK, side.shape[1], device=y.device).to(y.dtype) for side in (x, y))
                factors[module] = down.T, up * (self.spreads[module] / self.RANK**0.5)
            down, up = factors[module]
            return torch.addmm(y, x @ down, up).view_as(output)

        with hooked(self.spreads, add_noise):
            yield


def uploaded(image: Tensor, recipe: DefaultRecipe, chance: random.Random) -> Tensor:
    """The image after a crop, a JPEG or a resize, each at its share of the time, back at its own size."""
    height, width = image.shape[1:]
    if chance.random() < recipe.crop_share:
        top, bottom, left, right = (
            round(chance.uniform(0, recipe.crop) * edge) for edge in (height, height, width, width)
        )
        image = _resize(image[:, top : height - bottom, left : width - right], height, width)
    roll = chance.random()
    if roll < recipe.upload_share / 2:
        compressed = to_tensor(decode(encode(to_image(image), "JPEG", quality=chance.randint(65, 92))))
        return image + (compressed - image).detach()
    if roll < recipe.upload_share:
        scale = chance.uniform(0.39, 0.875)
        return _resize(_resize(image, max(1, round(height * scale)), max(1, round(width * scale))), height, width)
    return image


def _resize(image: Tensor, height: int, width: int) -> Tensor:
    return interpolate(image[None], (height, width), mode="bicubic", antialias=True)[0].clamp(0, 255)
