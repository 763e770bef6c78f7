"""The default recipe's loss: say a few green words once each, and otherwise speak as of the plain photo."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sif.local.vlm import VLM, Inputs
from sif.methods.natural import repeats
from sif.methods.search import log_odds
from sif.recipes.watermarks import DefaultRecipe

TEACHER_BIAS = 4.0
TEACHER_TOKENS = 64  # of the teacher's distribution that are kept at each position
LOOP_WEIGHT = 4.0


@dataclass(frozen=True)
class Lesson:
    """A sampled answer, and what the model should predict along it."""

    tokens: Tensor  # (length,)
    fresh: Tensor  # (length, shortlist): the word is still unsaid, and may be said here
    spent: Tensor  # (length, shortlist): it has been said
    looping: Tensor  # (length,)
    teacher_tokens: Tensor  # (length, TEACHER_TOKENS)
    teacher_odds: Tensor


@torch.no_grad()
def prepare_lesson(vlm: VLM, plain: Inputs, answer: list[int], words: Tensor, opening: int) -> Lesson:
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
    return Lesson(tokens[0], fresh, spent, looping, top_tokens, top.softmax(-1))


def lesson_loss(
    recipe: DefaultRecipe, logits: Tensor, lesson: Lesson, words: Tensor, pursued: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss for one answer's (length, width) logits, and the chance that each shortlisted word is said."""
    picked = log_odds(
        logits, torch.cat([lesson.tokens[:, None], words.expand(len(logits), -1), lesson.teacher_tokens], 1)
    )
    taken, word, teacher = picked[:, 0], picked[:, 1 : 1 + len(words)], picked[:, 1 + len(words) :]

    said = -torch.expm1(-(_unlikely(word, 0.999) * lesson.fresh).sum(0))
    reach = -said[pursued].clamp_min(1e-6).log().sum() / recipe.words
    faithful = -(lesson.teacher_odds * teacher).sum(1).mean()
    follow = -(taken * ~lesson.looping).mean()
    word_again = (_unlikely(word, 0.99) * lesson.spent)[:, pursued].sum() / recipe.words
    again = word_again + LOOP_WEIGHT * (_unlikely(taken, 0.99) * lesson.looping).mean()
    total = reach + recipe.faithful_weight * faithful + recipe.follow_weight * follow + recipe.once_weight * again
    return total, said.detach()


def _unlikely(log_odds: Tensor, ceiling: float) -> Tensor:
    """−log(1 − p), kept finite."""
    return -torch.log1p(-log_odds.exp().clamp_max(ceiling))
