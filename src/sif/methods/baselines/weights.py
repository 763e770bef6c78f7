"""RNA and PLA (Wang et al. 2025): gradients under changed weights. Both change copies, never the weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count

import torch
from torch import Tensor, nn

from sif.local.vlm import VLM
from sif.methods.pgd import Gradient
from sif.recipes.baselines import PLA, RNA

Loss = Callable[[list[Tensor]], Tensor]


@contextmanager
def float32_copies(vlm: VLM) -> Iterator[dict[nn.Parameter, Tensor]]:
    """Put a float32 copy in place of each weight, and yield the originals. Half precision rounds small moves away."""
    originals = {weight: weight.data for weight in vlm.model.parameters()}
    try:
        for weight, original in originals.items():
            weight.data = original.to(torch.float32, copy=True)
        yield originals
    finally:
        for weight, original in originals.items():
            weight.requires_grad_(False).grad = None
            weight.data = original


@contextmanager
def noisy_weights(vlm: VLM, recipe: RNA, loss: Loss) -> Iterator[Gradient]:
    """Fresh noise at each step, the same sequence for every image."""
    with float32_copies(vlm) as originals:
        spreads = {weight: float(weight.std(correction=0)) for weight in originals}
        steps = count()

        def gradient(images: list[Tensor]) -> Sequence[Tensor]:
            step = next(steps)
            for number, (weight, spread) in enumerate(spreads.items()):
                chance = torch.Generator(weight.device).manual_seed(step * len(spreads) + number)
                weight.data.normal_(0, recipe.noise * spread, generator=chance).add_(originals[weight])
            return torch.autograd.grad(loss(images), images)

        yield gradient


@contextmanager
def learning_weights(vlm: VLM, recipe: PLA, loss: Loss) -> Iterator[Gradient]:
    """The weights climb the loss that the image descends."""
    dtype = vlm.model.dtype
    half = recipe.cumulative and dtype != torch.float32  # one step's move alone is too small to show in it

    def climb(weight: Tensor) -> None:
        """Called as each gradient arrives, so that they are never all held."""
        assert weight.grad is not None
        weight.data.add_(weight.grad.clamp_(-recipe.weight_clip, recipe.weight_clip), alpha=recipe.weight_rate)
        weight.grad = None

    def gradient(images: list[Tensor]) -> Sequence[Tensor]:
        with torch.autocast(vlm.device.type, dtype, half):
            total = loss(images)
        total.backward()
        if recipe.cumulative:
            return [image.grad for image in images if image.grad is not None]
        grads = torch.autograd.grad(loss(images), images)
        for weight, original in originals.items():
            weight.data.copy_(original)
        return grads

    with float32_copies(vlm) as originals, ExitStack() as hooks:
        for weight in originals:
            hooks.enter_context(weight.requires_grad_().register_post_accumulate_grad_hook(climb))
        yield gradient
