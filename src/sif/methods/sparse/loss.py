"""The default recipe's loss: say a few green words once each, and otherwise speak as of the plain photo.

Along a sampled answer y, let p_t be the model's prediction at position t, q_t the teacher's, and W the pursued words.
A word is *open* after the opening and until y says it, and *spent* from then on. With u(p) = −log(1 − p):

    emit(w)  = 1 − Π_{t: w open} (1 − p_t(w))
    reach    = mean_{w in W} −log emit(w)
    faithful = mean_t −Σ_v q_t(v) log p_t(v)
    follow   = mean_t −[y_t repeats nothing] log p_t(y_t)
    once     = mean_{w in W} Σ_{t: w spent} u(p_t(w))  +  4 mean_t [y_t ends a repeated run] u(p_t(y_t))
    subject  = Σ_{t in the subject} −log p_t(y_t)
    length   = Σ_t log(1 + end_margin · p_t(end))

The loss is `reach` plus the others, each times its weight in the recipe. `rivals` adds one more term.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sif.local.vlm import VLM, Inputs
from sif.methods.base import log_probs
from sif.methods.sparse.naturalness import repeats
from sif.recipes.watermarks import DefaultRecipe

TEACHER_BIAS = 4.0
TEACHER_TOKENS = 64  # of the teacher's distribution that are kept at each position
REPEATED_RUN = 3  # tokens
LOOP_WEIGHT = 4.0


@dataclass(frozen=True)
class TrainingTarget:
    """A sampled answer, and what the model should predict along it."""

    answer: list[int]
    tokens: Tensor  # the same on the device: (length,)
    open: Tensor  # (length, shortlist): the word is still unsaid, and may be said here
    spent: Tensor  # (length, shortlist): it has been said
    looping: Tensor  # (length,)
    subject: Tensor  # (length,): the token names what the photo shows
    ends: Tensor  # the tokens that would end the answer
    teacher_tokens: Tensor  # (length, TEACHER_TOKENS)
    teacher_probs: Tensor


def spent_words(tokens: Tensor, words: Tensor) -> Tensor:
    """Whether an answer has said each word before each position: (length, words)."""
    said = (tokens[:, None] == words).long()
    return said.cumsum(0) - said > 0


@torch.no_grad()
def build_target(
    vlm: VLM, plain: Inputs, answer: list[int], words: Tensor, opening: int, subject: slice
) -> TrainingTarget:
    """The teacher is the model on the plain photo, biased toward the words that the answer has not yet used."""
    (tokens,), _ = vlm.pad([answer])
    spent = spent_words(tokens, words)
    is_open = ~spent
    is_open[:opening] = False
    logits = vlm.logits(plain, tokens[None])[0].float()
    logits[:, words] += TEACHER_BIAS * is_open
    top, top_tokens = logits.topk(min(TEACHER_TOKENS, vlm.vocab_size))
    looping = torch.tensor(repeats(answer, REPEATED_RUN), device=vlm.device)
    naming = torch.zeros_like(looping)
    naming[:opening][subject] = True
    ends = torch.tensor(vlm.end_tokens, dtype=torch.long, device=vlm.device)
    return TrainingTarget(answer, tokens, is_open, spent, looping, naming, ends, top_tokens, top.softmax(-1))


def sparse_loss(
    recipe: DefaultRecipe, logits: Tensor, target: TrainingTarget, words: Tensor, pursued: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss for one answer's (length, vocab_size) logits, and `emit` for each shortlisted word.

    `pursued` holds places in the shortlist `words`.
    """
    groups = [target.tokens[:, None], words, target.ends, target.teacher_tokens]
    wanted = torch.cat([tokens.expand(len(logits), -1) for tokens in groups], 1)
    sizes = [tokens.shape[-1] for tokens in groups]
    answer_logp, word_logp, end_logp, teacher_logp = log_probs(logits, wanted).split(sizes, 1)
    answer_logp = answer_logp[:, 0]

    emit = -torch.expm1(-(_unlikelihood(word_logp, 0.999) * target.open).sum(0))
    reach = -emit[pursued].clamp_min(1e-6).log().sum() / recipe.words
    faithful = -(target.teacher_probs * teacher_logp).sum(1).mean()
    follow = -(answer_logp * ~target.looping).mean()
    word_again = (_unlikelihood(word_logp, 0.99) * target.spent)[:, pursued].sum() / recipe.words
    run_again = (_unlikelihood(answer_logp, 0.99) * target.looping).mean()
    subject = -(answer_logp * target.subject).sum()
    length = torch.log1p(recipe.end_margin * end_logp.exp().sum(1)).sum()
    total = (
        reach
        + recipe.faithful_weight * faithful
        + recipe.follow_weight * follow
        + recipe.once_weight * (word_again + LOOP_WEIGHT * run_again)
        + recipe.subject_weight * subject
        + recipe.length_weight * length
    )
    return total, emit.detach()


def _unlikelihood(logp: Tensor, ceiling: float) -> Tensor:
    """−log(1 − p), kept finite."""
    return -torch.log1p(-logp.exp().clamp_max(ceiling))
