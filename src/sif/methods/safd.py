"""The paper's recipe: Semantic-Aligned Fingerprint Distillation (§4.2) under RFO."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sif.local.pixels import to_tensor
from sif.local.vlm import VLM
from sif.methods.base import OnProgress, SearchResult, Task, gradient_batches, mean_over, nll, token_mask
from sif.methods.pgd import Perturbation, SignStep, descend
from sif.methods.rfo import robust_loss
from sif.recipes.watermarks import PaperRecipe


@dataclass(frozen=True)
class TriggerState:
    prompt: str
    green: Tensor  # (width,) of bool
    teacher: list[int]
    perturbation: Perturbation


def search(vlm: VLM, recipe: PaperRecipe, tasks: Sequence[Task], on_progress: OnProgress) -> list[SearchResult]:
    states = enrol(vlm, recipe, tasks)
    for step in range(recipe.steps):
        for batch in gradient_batches(vlm, states):
            descend([state.perturbation for state in batch], partial(gradient, vlm, recipe, batch))
        on_progress((step + 1) / recipe.steps)
    return [SearchResult(state.perturbation.picture(), recipe.steps) for state in states]


def enrol(vlm: VLM, recipe: PaperRecipe, tasks: Sequence[Task]) -> list[TriggerState]:
    """Give each task its green list, and the teacher's answer: the plain photo's, decoded with a bias to green."""
    text_tokens = range(min(vlm.width, vlm.tokenizer.get_vocab_size()))
    greens = torch.stack([token_mask(vlm, task.watermark.green_among(text_tokens)) for task in tasks])
    teachers = vlm.generate(
        vlm.encode([task.prompt for task in tasks], [task.photo for task in tasks]),
        recipe.teacher_tokens,
        temperature=recipe.teacher_temperature,
        bias=lambda _: recipe.bias * greens,
        min_tokens=max(1, recipe.min_tokens),
    )
    update = SignStep(recipe.step_size)
    return [
        TriggerState(
            task.prompt, green, teacher, Perturbation(to_tensor(task.photo, vlm.device), update, recipe.budget)
        )
        for task, green, teacher in zip(tasks, greens, teachers, strict=True)
    ]


def gradient(vlm: VLM, recipe: PaperRecipe, states: Sequence[TriggerState], images: list[Tensor]) -> Sequence[Tensor]:
    inputs = vlm.encode([state.prompt for state in states], images)
    teacher, mask = vlm.pad([state.teacher for state in states])
    green = torch.stack([state.green for state in states])
    losses = robust_loss(vlm, lambda: loss(recipe, vlm.logits(inputs, teacher), teacher, mask, green), recipe.rho)
    return torch.autograd.grad(losses.sum(), images)


def loss(recipe: PaperRecipe, logits: Tensor, teacher: Tensor, mask: Tensor, green: Tensor) -> Tensor:
    """λ_wm L_wm + λ_ce L_ce for each trigger."""
    top, top_tokens = logits.topk(min(recipe.top_k, logits.shape[-1]))
    is_green = green.gather(1, top_tokens.flatten(1)).view_as(top)
    green_loss = -(top.float().softmax(-1) * is_green).sum(-1).clamp_min(1e-12).log()
    return mean_over(recipe.green_weight * green_loss + recipe.teacher_weight * nll(logits, teacher), mask)
