"""Which green words a trigger should try to draw out."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sif.detection.watermark import Watermark
from sif.local.vlm import VLM, Inputs
from sif.methods.base import token_mask

CANDIDATES_PER_PLACE = 3
NOUN_STOP_PROB = 0.008  # that a full stop follows a noun, at least
FRAGMENT_PROB = 0.3  # that letters follow a fragment of a word, at least


@torch.no_grad()
def shortlist(
    vlm: VLM, plain: Inputs, plain_answers: Sequence[list[int]], watermark: Watermark, opening: int, length: int
) -> Tensor:
    """The counted green words that the source comes nearest to saying of the plain photo, easiest first.

    Words that would fit the opening get no credit for it: there they would name another subject.
    """
    counted = [token for token in vlm.word_tokens if token not in watermark.uncounted]
    green = torch.tensor(sorted(watermark.green_among(counted)), dtype=torch.long, device=vlm.device)
    expected = torch.zeros(len(green), device=vlm.device)  # times that each is said
    for answer in plain_answers:
        if len(answer) > opening:
            tokens, _ = vlm.pad([answer])
            probs = vlm.logits(plain, tokens)[0, opening:].float().softmax(-1)
            expected += probs[:, green].sum(0)
    easiest = green[expected.argsort(descending=True, stable=True)[: CANDIDATES_PER_PLACE * length]]
    if not len(easiest):
        return easiest
    whole_words_first = _is_fragment(vlm, easiest).byte().argsort(stable=True)
    return easiest[whole_words_first[:length]]


def is_noun(vlm: VLM, word: list[int]) -> bool:
    """Whether a sentence could end on the word, as it can on " monkey" and cannot on " small"."""
    tokens, _ = vlm.pad([word])
    return bool(_followed_by(vlm, "This is a photo of the", tokens, lambda first: first == ".") > NOUN_STOP_PROB)


def _is_fragment(vlm: VLM, words: Tensor) -> Tensor:
    """Whether the model expects more letters after each word, as it does after " rob" or " intric"."""
    return _followed_by(vlm, "It is a kind of", words[:, None], str.isalpha) > FRAGMENT_PROB


@torch.no_grad()
def _followed_by(vlm: VLM, lead: str, words: Tensor, fits: Callable[[str], bool]) -> Tensor:
    """For each row of tokens after `lead`, the probability that the next character fits."""
    fitting = token_mask(vlm, [token for token, piece in enumerate(vlm.pieces) if fits(piece[:1])])
    before = torch.tensor([*vlm.start_tokens, *vlm.tokenize(lead)], device=vlm.device).expand(len(words), -1)
    logits = vlm.model(input_ids=torch.cat([before, words], 1), logits_to_keep=1, use_cache=False).logits
    prob: Tensor = logits[:, 0].float().softmax(-1)[:, fitting].sum(1)
    return prob
