"""The ordinary attack: sign steps toward a fixed target. The other image baselines hand it their own gradient."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sif.local.pixels import to_tensor
from sif.local.vlm import VLM
from sif.methods.base import OnProgress, SearchResult
from sif.methods.baselines.target_loss import TargetSpec, target_loss
from sif.methods.pgd import Gradient, Perturbation, SignStep, Update, optimise
from sif.recipes.baselines import Ordinary


@dataclass(frozen=True)
class TriggerState:
    """A trigger that is being optimised toward its target."""

    prompt: str
    target: list[int]
    perturbation: Perturbation

    @classmethod
    def of(cls, vlm: VLM, recipe: Ordinary, spec: TargetSpec, update: Update | None = None) -> "TriggerState":
        """At its start. The update is by default a sign step."""
        photo = to_tensor(spec.image, vlm.device)
        perturbation = Perturbation(photo, update or SignStep(recipe.step_size), recipe.budget)
        return cls(spec.prompt, vlm.tokenize_reply(spec.goal.text), perturbation)


BatchGradient = Callable[[Sequence[TriggerState], list[Tensor]], Sequence[Tensor]]


def search(vlm: VLM, recipe: Ordinary, specs: Sequence[TargetSpec], on_progress: OnProgress) -> list[SearchResult]:
    """Make one batch of triggers."""
    states = [TriggerState.of(vlm, recipe, spec) for spec in specs]
    return together(vlm, recipe, states, partial(gradient, vlm), on_progress)


def loss(vlm: VLM, states: Sequence[TriggerState], images: list[Tensor]) -> Tensor:
    """The sum of the triggers' cross-entropies to their targets."""
    inputs = vlm.encode([state.prompt for state in states], images)
    return target_loss(vlm, inputs, [state.target for state in states]).sum()


def gradient(vlm: VLM, states: Sequence[TriggerState], images: list[Tensor]) -> Sequence[Tensor]:
    """Of each trigger's loss, at its image."""
    return torch.autograd.grad(loss(vlm, states, images), images)


def together(
    vlm: VLM, recipe: Ordinary, states: Sequence[TriggerState], gradient: BatchGradient, on_progress: OnProgress
) -> list[SearchResult]:
    """Take the recipe's steps for these triggers side by side."""
    optimise(vlm, states, gradient, recipe.steps, on_progress)
    return [SearchResult(state.perturbation.picture(), recipe.steps) for state in states]


def one_by_one(
    vlm: VLM,
    recipe: Ordinary,
    specs: Sequence[TargetSpec],
    gradient_for: Callable[[TargetSpec, TriggerState], AbstractContextManager[Gradient]],
    on_progress: OnProgress,
) -> list[SearchResult]:
    """For a method in which each trigger has its own weights, or its own embeddings."""
    results: list[SearchResult] = []

    def report(share: float) -> None:
        on_progress((len(results) + share) / len(specs))

    for spec in specs:
        state = TriggerState.of(vlm, recipe, spec)
        with gradient_for(spec, state) as own:
            results += together(vlm, recipe, [state], lambda _, images: own(images), report)
    return results
