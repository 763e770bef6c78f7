"""The default recipe's loss: say a few green words once each, and otherwise speak as of the plain photo."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sif.local.vlm import VLM, Inputs
from sif.methods.base import log_probs
from sif.methods.sparse.naturalness import repeats
from sif.recipes.watermarks import DefaultRecipe

TEACHER_BIAS = 4.0
TEACHER_TOKENS = 64  # of the teacher's distribution that are kept at each position
LOOP_WEIGHT = 4.0
END_MARGIN = 8.0  # a damaged copy is this much likelier to stop than the source


@dataclass(frozen=True)
class TrainingTarget:
    """A sampled answer, and what the model should predict along it."""

    tokens: Tensor  # (length,)
    fresh: Tensor  # (length, shortlist): the word is still unsaid, and may be said here
    spent: Tensor  # (length, shortlist): it has been said
    looping: Tensor  # (length,)
    subject: Tensor  # (length,): the token names what the photo shows
    ends: Tensor  # the tokens that would end the answer
    teacher_tokens: Tensor  # (length, TEACHER_TOKENS)
    teacher_probs: Tensor


@torch.no_grad()
def build_target(
    vlm: VLM, plain: Inputs, answer: list[int], words: Tensor, opening: int, subject: slice
) -> TrainingTarget:
    """The teacher is the model on the plain photo, biased toward the words that the answer has not yet used."""
    tokens = vlm.pad([answer])[0]
    said = (tokens[0, :, None] == words).long()
    spent = said.cumsum(0) - said > 0
    fresh = ~spent
    fresh[:opening] = False
    logits = vlm.logits(plain, tokens)[0].float()
    logits[:, words] += TEACHER_BIAS * fresh
    top, top_tokens = logits.topk(min(TEACHER_TOKENS, vlm.width))
    looping = torch.tensor(repeats(answer, 3), device=vlm.device)
    naming = torch.zeros_like(looping)
    naming[:opening][subject] = True
    ends = torch.tensor(vlm.end_tokens, dtype=torch.long, device=vlm.device)
    return TrainingTarget(tokens[0], fresh, spent, looping, naming, ends, top_tokens, top.softmax(-1))


def sparse_loss(
    recipe: DefaultRecipe, logits: Tensor, lesson: TrainingTarget, words: Tensor, pursued: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss for one answer's (length, width) logits, and the chance that each shortlisted word is said."""
    asked = [lesson.tokens[:, None], words, lesson.ends, lesson.teacher_tokens]
    picked = log_probs(logits, torch.cat([tokens.expand(len(logits), -1) for tokens in asked], 1))
    taken, word, end, teacher = picked.split([tokens.shape[-1] for tokens in asked], 1)
    taken = taken[:, 0]

    said = -torch.expm1(-(_unlikely(word, 0.999) * lesson.fresh).sum(0))
    reach = -said[pursued].clamp_min(1e-6).log().sum() / recipe.words
    faithful = -(lesson.teacher_probs * teacher).sum(1).mean()
    follow = -(taken * ~lesson.looping).mean()
    word_again = (_unlikely(word, 0.99) * lesson.spent)[:, pursued].sum() / recipe.words
    again = word_again + LOOP_WEIGHT * (_unlikely(taken, 0.99) * lesson.looping).mean()
    misnamed = -(taken * lesson.subject).sum()
    cut_short = torch.log1p(END_MARGIN * end.exp().sum(1)).sum()
    total = (
        reach
        + recipe.faithful_weight * faithful
        + recipe.follow_weight * follow
        + recipe.once_weight * again
        + recipe.subject_weight * misnamed
        + recipe.length_weight * cut_short
    )
    return total, said.detach()


def _unlikely(log_probs: Tensor, ceiling: float) -> Tensor:
    """−log(1 − p), kept finite."""
    return -torch.log1p(-log_probs.exp().clamp_max(ceiling))
