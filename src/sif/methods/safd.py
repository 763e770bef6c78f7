"""The paper's recipe: Semantic-Aligned Fingerprint Distillation (§4.2) under RFO."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sif.detection.watermark import Watermark
from sif.local.pixels import to_tensor
from sif.local.vlm import VLM
from sif.methods.base import OnProgress, SearchResult, TriggerSpec, masked_mean, nll, token_mask
from sif.methods.pgd import Perturbation, SignStep, optimise
from sif.methods.rfo import robust_loss
from sif.recipes.watermarks import PaperRecipe


@dataclass(frozen=True)
class TriggerState:
    """A trigger that is being optimised toward its teacher's answer."""

    prompt: str
    green: Tensor  # (vocab_size,) of bool
    teacher: list[int]
    perturbation: Perturbation


def search(
    vlm: VLM, recipe: PaperRecipe, specs: Sequence[TriggerSpec[Watermark]], on_progress: OnProgress
) -> list[SearchResult]:
    """Make one batch of triggers."""
    states = initial_states(vlm, recipe, specs)
    optimise(vlm, states, partial(gradient, vlm, recipe), recipe.steps, on_progress)
    return [SearchResult(state.perturbation.picture(), recipe.steps) for state in states]


def initial_states(vlm: VLM, recipe: PaperRecipe, specs: Sequence[TriggerSpec[Watermark]]) -> list[TriggerState]:
    """Give each trigger its green list, and the teacher's answer: the plain photo's, decoded with a bias to green."""
    text_tokens = range(min(vlm.vocab_size, vlm.tokenizer.get_vocab_size()))
    greens = torch.stack([token_mask(vlm, spec.goal.green_among(text_tokens)) for spec in specs])
    teachers = vlm.generate(
        vlm.encode([spec.prompt for spec in specs], [spec.image for spec in specs]),
        recipe.teacher_tokens,
        temperature=recipe.teacher_temperature,
        bias=lambda _: recipe.bias * greens,
        min_tokens=max(1, recipe.min_tokens),
    )
    states = []
    for spec, green, teacher in zip(specs, greens, teachers, strict=True):
        perturbation = Perturbation(to_tensor(spec.image, vlm.device), SignStep(recipe.step_size), recipe.budget)
        states.append(TriggerState(spec.prompt, green, teacher, perturbation))
    return states


def gradient(vlm: VLM, recipe: PaperRecipe, states: Sequence[TriggerState], images: list[Tensor]) -> Sequence[Tensor]:
    """Of each trigger's loss under RFO, at its image."""
    inputs = vlm.encode([state.prompt for state in states], images)
    teacher, mask = vlm.pad([state.teacher for state in states])
    green = torch.stack([state.green for state in states])
    losses = robust_loss(vlm, lambda: loss(recipe, vlm.logits(inputs, teacher), teacher, mask, green), recipe.rho)
    return torch.autograd.grad(losses.sum(), images)


def loss(recipe: PaperRecipe, logits: Tensor, teacher: Tensor, mask: Tensor, green: Tensor) -> Tensor:
    """λ_wm L_wm + λ_ce L_ce for each trigger."""
    top, top_tokens = logits.topk(min(recipe.top_k, logits.shape[-1]))
    is_green = green.gather(1, top_tokens.flatten(1)).view_as(top)
    green_prob = (top.float().softmax(-1) * is_green).sum(-1)
    green_loss = -green_prob.clamp_min(1e-12).log()
    return masked_mean(recipe.green_weight * green_loss + recipe.teacher_weight * nll(logits, teacher), mask)
