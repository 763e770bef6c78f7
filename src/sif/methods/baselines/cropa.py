"""CroPA (Luo et al. 2024): the question's embeddings move to resist the target, and the image to overcome them."""

from collections.abc import Sequence
from itertools import count

import torch
from PIL import Image
from torch import Tensor

from sif.local.vlm import VLM
from sif.methods.baselines.target_loss import Aim, shifted_embeddings, target_loss, zero_shift
from sif.recipes.baselines import CroPA


class CrossPrompt:
    """The gradient for one image. Its questions take turns in shuffled order, each with its own shift."""

    def __init__(self, vlm: VLM, recipe: CroPA, aim: Aim) -> None:
        assert aim.photo
        self.vlm, self.recipe, self.target = vlm, recipe, vlm.tokenize_reply(aim.target.text)
        self.questions = [aim.prompt, *recipe.questions]
        self.spans = [question_span(vlm, question, aim.photo) for question in self.questions]
        self.shifts = [zero_shift(vlm, len(span)) for span in self.spans]
        self.turns = enumerate((turn for _ in count() for turn in torch.randperm(len(self.questions)).tolist()), 1)

    def __call__(self, images: list[Tensor]) -> Sequence[Tensor]:
        step, turn = next(self.turns)
        shift, recipe = self.shifts[turn], self.recipe
        with shifted_embeddings(self.vlm, shift, self.spans[turn].start):
            loss = target_loss(self.vlm, self.vlm.encode([self.questions[turn]], images), [self.target])
        *grads, uphill = torch.autograd.grad(loss.sum(), [*images, shift])
        if step % recipe.shift_every == 0 and step <= recipe.shift_until:
            shift.data.add_(recipe.shift_step * uphill.sign()).clamp_(*recipe.shift_range)
        return grads


def question_span(vlm: VLM, question: str, photo: Image.Image) -> range:
    """Where the question's tokens stand: between what the template puts before any question, and after."""
    ours, other = (vlm.encode([text], [photo]).tensors["input_ids"][0] for text in (question, "~"))
    shared = min(len(ours), len(other))
    before = int((ours[:shared] == other[:shared]).cumprod(0).sum())
    after = int((ours.flip(0)[:shared] == other.flip(0)[:shared]).cumprod(0).sum())
    return range(before, len(ours) - after)
