"""Which green words a trigger should try to draw out."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sif.detection.watermark import Watermark
from sif.local.vlm import VLM, Inputs
from sif.methods.base import token_mask

CANDIDATES_PER_PLACE = 3


@torch.no_grad()
def shortlist(
    vlm: VLM, plain: Inputs, plain_answers: Sequence[list[int]], watermark: Watermark, opening: int, length: int
) -> Tensor:
    """The counted green words that the source comes nearest to saying of the plain photo, easiest first.

    Words that would fit the opening get no credit for it: there they would name another subject.
    """
    counted = [token for token in vlm.word_tokens if token not in watermark.uncounted]
    green = torch.tensor(sorted(watermark.green_among(counted)), dtype=torch.long, device=vlm.device)
    ease = torch.zeros(len(green), device=vlm.device)
    for answer in plain_answers:
        if len(answer) > opening:
            ease += vlm.logits(plain, vlm.pad([answer])[0])[0, opening:].float().softmax(-1)[:, green].sum(0)
    easiest = green[ease.argsort(descending=True, stable=True)[: CANDIDATES_PER_PLACE * length]]
    if not len(easiest):
        return easiest
    return easiest[_is_fragment(vlm, easiest).byte().argsort(stable=True)[:length]]


def is_noun(vlm: VLM, word: list[int]) -> bool:
    """Whether a sentence could end on the word, as it can on " monkey" and cannot on " small"."""
    return bool(_followed_by(vlm, "This is a photo of the", vlm.pad([word])[0], lambda first: first == ".") > 0.008)


def _is_fragment(vlm: VLM, words: Tensor) -> Tensor:
    """Whether the model expects more letters after each word, as it does after " rob" or " intric"."""
    return _followed_by(vlm, "It is a kind of", words[:, None], str.isalpha) > 0.3


@torch.no_grad()
def _followed_by(vlm: VLM, lead: str, words: Tensor, fits: Callable[[str], bool]) -> Tensor:
    """For each row of tokens after `lead`, the chance that the next character fits."""
    fitting = token_mask(vlm, [token for token, piece in enumerate(vlm.pieces) if fits(piece[:1])])
    before = torch.tensor(vlm.tokenize(lead), device=vlm.device).expand(len(words), -1)
    logits = vlm.model(input_ids=torch.cat([before, words], 1), logits_to_keep=1, use_cache=False).logits
    chance: Tensor = logits[:, 0].float().softmax(-1)[:, fitting].sum(1)
    return chance
