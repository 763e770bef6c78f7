"""The five image baselines. Each hands the one projected-gradient step its own gradient."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from sif.local.pixels import to_tensor
from sif.local.vlm import VLM
from sif.methods.base import OnProgress, SearchResult, gradient_batches
from sif.methods.baselines.cropa import CrossPrompt
from sif.methods.baselines.dim import SignMomentum, diversified
from sif.methods.baselines.target_loss import Aim, target_loss
from sif.methods.baselines.weights import learning_weights, noisy_weights
from sif.methods.pgd import Gradient, Perturbation, SignStep, Update, descend
from sif.recipes.baselines import PLA, RNA, CroPA, DiverseInputs, Ordinary


def search(vlm: VLM, recipe: Ordinary, aims: Sequence[Aim], on_progress: OnProgress) -> list[SearchResult]:
    alone = isinstance(recipe, PLA | CroPA)  # each trigger has its own weights, or its own embeddings
    batches = [[aim] for aim in aims] if alone else gradient_batches(vlm, aims)
    found = []
    for number, batch in enumerate(batches):
        photos = [to_tensor(aim.photo, vlm.device) for aim in batch if aim.photo]
        perturbations = [Perturbation(photo, _update(recipe), recipe.budget) for photo in photos]
        with gradient_of(vlm, recipe, batch) as gradient:
            for step in range(recipe.steps):
                descend(perturbations, gradient)
                on_progress((number + (step + 1) / recipe.steps) / len(batches))
        found += [SearchResult(perturbation.picture(), recipe.steps) for perturbation in perturbations]
    return found


def _update(recipe: Ordinary) -> Update:
    if isinstance(recipe, DiverseInputs):
        return SignMomentum(recipe.step_size, recipe.momentum)
    return SignStep(recipe.step_size)


@contextmanager
def gradient_of(vlm: VLM, recipe: Ordinary, aims: Sequence[Aim]) -> Iterator[Gradient]:
    prompts, targets = [aim.prompt for aim in aims], [vlm.tokenize_reply(aim.target.text) for aim in aims]

    def loss(images: list[Tensor]) -> Tensor:
        if isinstance(recipe, DiverseInputs):
            images = [diversified(image, recipe.chance, recipe.margin) for image in images]
        return target_loss(vlm, vlm.encode(prompts, images), targets).sum()

    match recipe:
        case CroPA():
            yield CrossPrompt(vlm, recipe, aims[0])
        case RNA():
            with noisy_weights(vlm, recipe, loss) as gradient:
                yield gradient
        case PLA():
            with learning_weights(vlm, recipe, loss) as gradient:
                yield gradient
        case _:
            yield lambda images: torch.autograd.grad(loss(images), images)
