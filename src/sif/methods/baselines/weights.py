"""RNA and PLA (Wang et al. 2025): gradients under changed weights. Both change copies, never the weights."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from sif.local.vlm import VLM
from sif.methods.base import OnProgress, SearchResult
from sif.methods.baselines import ordinary
from sif.methods.baselines.ordinary import BatchGradient, TriggerState
from sif.methods.baselines.target_loss import TargetSpec
from sif.methods.pgd import Gradient
from sif.recipes.baselines import PLA, RNA


def rna_search(vlm: VLM, recipe: RNA, specs: Sequence[TargetSpec], on_progress: OnProgress) -> list[SearchResult]:
    """Make one batch of triggers by RNA."""
    states = [TriggerState.of(vlm, recipe, spec) for spec in specs]
    with noisy_weights(vlm, recipe) as gradient:
        return ordinary.together(vlm, recipe, states, gradient, on_progress)


def pla_search(vlm: VLM, recipe: PLA, specs: Sequence[TargetSpec], on_progress: OnProgress) -> list[SearchResult]:
    """Make one batch of triggers by PLA."""
    return ordinary.one_by_one(vlm, recipe, specs, lambda _, state: learning_weights(vlm, recipe, state), on_progress)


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
def noisy_weights(vlm: VLM, recipe: RNA) -> Iterator[BatchGradient]:
    """Fresh noise at each step, the same sequence for every image."""
    with float32_copies(vlm) as originals:
        spreads = {weight: float(weight.std(correction=0)) for weight in originals}

        def gradient(states: Sequence[TriggerState], images: list[Tensor]) -> Sequence[Tensor]:
            step = states[0].perturbation.steps
            for number, (weight, spread) in enumerate(spreads.items()):
                rng = torch.Generator(weight.device).manual_seed(step * len(spreads) + number)
                weight.data.normal_(0, recipe.noise * spread, generator=rng).add_(originals[weight])
            return ordinary.gradient(vlm, states, images)

        yield gradient


@contextmanager
def learning_weights(vlm: VLM, recipe: PLA, state: TriggerState) -> Iterator[Gradient]:
    """The weights climb the loss that the image descends."""
    loss = partial(ordinary.loss, vlm, [state])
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
