"""DIM (Xie et al. 2019): each step may see the image rescaled and shifted, and steps carry momentum."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from sif.local.vlm import VLM
from sif.methods.base import OnProgress, SearchResult
from sif.methods.baselines.ordinary import TriggerState, loss, together
from sif.methods.baselines.target_loss import TargetSpec
from sif.recipes.baselines import DiverseInputs


def search(vlm: VLM, recipe: DiverseInputs, specs: Sequence[TargetSpec], on_progress: OnProgress) -> list[SearchResult]:
    """Make one batch of triggers."""
    states = [TriggerState.of(vlm, recipe, spec, SignMomentum(recipe.step_size, recipe.momentum)) for spec in specs]
    return together(vlm, recipe, states, partial(gradient, vlm, recipe), on_progress)


def gradient(vlm: VLM, recipe: DiverseInputs, states: Sequence[TriggerState], images: list[Tensor]) -> Sequence[Tensor]:
    """Of each trigger's loss, through one random change of its image."""
    changed = [diversified(image, recipe.chance, recipe.margin) for image in images]
    return torch.autograd.grad(loss(vlm, states, changed), images)


def diversified(image: Tensor, chance: float, margin: int) -> Tensor:
    """Enlarged, placed at random on a black canvas that is `margin` larger, and shrunk back."""
    if torch.rand(()) >= chance:
        return image
    height, width = image.shape[1:]
    taller, wider = torch.randint(margin + 1, (2,)).tolist()
    top, left = (int(torch.randint(margin - grown + 1, ())) for grown in (taller, wider))
    enlarged = interpolate(image[None], (height + taller, width + wider), mode="nearest")
    canvas = pad(enlarged, (left, margin - wider - left, top, margin - taller - top))
    return interpolate(canvas, (height, width), mode="bilinear")[0]


class SignMomentum:
    """Sign steps along a running sum of gradients, each at a mean size of 1."""

    def __init__(self, size: float, momentum: float) -> None:
        self.size = size
        self.momentum = momentum
        self.total = torch.zeros(())

    def __call__(self, grad: Tensor) -> Tensor:
        self.total = self.momentum * self.total + grad / (grad.abs().mean() + 1e-12)
        return self.size * self.total.sign()
