"""CroPA (Luo et al. 2024): the question's embeddings move to resist the target, and the image to overcome them."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import count

import torch
from PIL import Image
from torch import Tensor

from sif.local.vlm import VLM
from sif.methods.base import OnProgress, SearchResult
from sif.methods.baselines.ordinary import one_by_one
from sif.methods.baselines.target_loss import TargetSpec, shifted_embeddings, target_loss, zero_shift
from sif.recipes.baselines import CroPA


def search(vlm: VLM, recipe: CroPA, specs: Sequence[TargetSpec], on_progress: OnProgress) -> list[SearchResult]:
    """Make one batch of triggers."""
    return one_by_one(vlm, recipe, specs, lambda spec, _: nullcontext(CrossPrompt(vlm, recipe, spec)), on_progress)


class CrossPrompt:
    """The gradient for one image. Its questions take turns in shuffled order, each with its own shift."""

    def __init__(self, vlm: VLM, recipe: CroPA, spec: TargetSpec) -> None:
        self.vlm = vlm
        self.recipe = recipe
        self.target = vlm.tokenize_reply(spec.goal.text)
        self.questions = [spec.prompt, *recipe.questions]
        self.spans = [question_span(vlm, question, spec.image) for question in self.questions]
        self.shifts = [zero_shift(vlm, len(span)) for span in self.spans]
        shuffled = (turn for _ in count() for turn in torch.randperm(len(self.questions)).tolist())
        self.turns = enumerate(shuffled, 1)

    def __call__(self, images: list[Tensor]) -> Sequence[Tensor]:
        step, turn = next(self.turns)
        shift = self.shifts[turn]
        recipe = self.recipe
        with shifted_embeddings(self.vlm, shift, self.spans[turn].start):
            loss = target_loss(self.vlm, self.vlm.encode([self.questions[turn]], images), [self.target])
        *grads, uphill = torch.autograd.grad(loss.sum(), [*images, shift])
        if step % recipe.shift_every == 0 and step <= recipe.shift_until:
            shift.data.add_(recipe.shift_step * uphill.sign()).clamp_(*recipe.shift_range)
        return grads


def question_span(vlm: VLM, question: str, photo: Image.Image) -> range:
    """Where the question's tokens stand: between what the template puts before any question, and after."""
    ours = vlm.encode([question], [photo]).tensors["input_ids"][0]
    other = vlm.encode(["~"], [photo]).tensors["input_ids"][0]
    shared = min(len(ours), len(other))
    before = int((ours[:shared] == other[:shared]).cumprod(0).sum())
    after = int((ours.flip(0)[:shared] == other.flip(0)[:shared]).cumprod(0).sum())
    return range(before, len(ours) - after)
