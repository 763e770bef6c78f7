"""Keys, green lists, and the score of one answer."""

import hashlib
import hmac
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from tokenizers import Tokenizer

from sif.detection.text import visible_text

SCORED_TOKENS = 160
SCORED_CHARACTERS = 4096  # far more than those tokens hold; the rest is never tokenised
HIT_LEVEL = 0.05
MIN_GREEN = 2
USABLE_TOKENS = 20
USABLE_COUNTED = 5
MIN_WORD_LETTERS = 3

Counts = Literal["tokens", "words"]


def trigger_key(set_key: bytes, index: int, photo_digest: bytes) -> bytes:
    """A trigger's own key. It tells nothing of the set's key, or of another trigger's."""
    return hmac.digest(set_key, index.to_bytes(8, "big") + photo_digest, "sha256")


@dataclass(frozen=True, repr=False)
class Watermark:
    """One trigger's green list, and which of an answer's tokens count."""

    key: bytes
    gamma: float
    counts: Counts = "tokens"
    uncounted: frozenset[int] = frozenset()

    def green_among(self, tokens: Iterable[int]) -> set[int]:
        """The tokens whose keyed hash, as a fraction of 2⁶⁴, is below γ."""
        keyed = hashlib.blake2b(key=self.key, digest_size=8)
        bound = math.ceil(self.gamma * 2**64).to_bytes(8, "big")
        green = set()
        for token in tokens:
            digest = keyed.copy()
            digest.update(token.to_bytes(8, "big"))
            if digest.digest() < bound:
                green.add(token)
        return green


class Score(NamedTuple):
    """What one answer came to under its trigger's key."""

    text: str  # the visible answer
    green: int  # g: distinct counted tokens that are green
    distinct: int  # n: distinct counted tokens
    hit: bool
    z: float  # the paper's: over every scored token, repeats included
    usable: bool
    tokens: frozenset[int]
    green_spans: list[tuple[int, int]]  # where in `text` the counted green tokens stand

    @property
    def telling(self) -> bool:
        """Whether it says anything of the hit rate. A refusal or a line too short to hit does not."""
        return self.usable or self.hit


def is_word(piece: str) -> bool:
    """Whether the default recipe could count this text."""
    return len(piece) >= MIN_WORD_LETTERS and piece.islower() and piece.isalpha()


def score_answers(tokenizer: Tokenizer, watermarks: Sequence[Watermark], answers: Sequence[str]) -> list[Score]:
    """Score the start of each visible answer. A trigger steers no more, and a longer tail would only dilute it."""
    texts = [visible_text(answer) for answer in answers]
    starts = [text[:SCORED_CHARACTERS] for text in texts]
    encodings = tokenizer.encode_batch(starts, add_special_tokens=False)
    return [
        score_tokens(watermark, text, encoding.ids[:SCORED_TOKENS], encoding.offsets[:SCORED_TOKENS])
        for watermark, text, encoding in zip(watermarks, texts, encodings, strict=True)
    ]


def score_tokens(watermark: Watermark, text: str, ids: list[int], spans: list[tuple[int, int]]) -> Score:
    """The score of the tokens `ids`, which stand at `spans` of `text`."""
    tokens = frozenset(ids)
    green = watermark.green_among(tokens)
    counts_all = watermark.counts == "tokens"
    counted = set()
    green_spans = []
    for token, (start, end) in zip(ids, spans, strict=True):
        if token in watermark.uncounted:
            continue
        piece = text[start:end].lstrip()
        start = end - len(piece)
        stands_alone = not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())
        if counts_all or (stands_alone and is_word(piece)):
            counted.add(token)
            if token in green:
                green_spans.append((start, end))
    counted_green = len(counted & green)
    return Score(
        text=text,
        green=counted_green,
        distinct=len(counted),
        hit=is_hit(counted_green, len(counted), watermark.gamma),
        z=_z_score(sum(token in green for token in ids), len(ids), watermark.gamma),
        usable=len(tokens) >= USABLE_TOKENS and len(counted) >= USABLE_COUNTED,
        tokens=tokens,
        green_spans=green_spans,
    )


def _z_score(green: int, total: int, gamma: float) -> float:
    return (green - gamma * total) / math.sqrt(max(total, 1) * gamma * (1 - gamma))


def is_hit(green: int, distinct: int, gamma: float) -> bool:
    """Whether chance alone is unlikely to make so many of the counted tokens green."""
    return green >= MIN_GREEN and binomial_tail(green, distinct, gamma) <= HIT_LEVEL


@lru_cache(maxsize=1 << 14)
def binomial_tail(successes: int, trials: int, rate: float) -> float:
    """P(Binomial(trials, rate) ≥ successes). SciPy's takes longer to import than a whole run takes to score."""
    log_all = math.lgamma(trials + 1)
    log_yes = math.log(rate)
    log_no = math.log1p(-rate)
    terms = (
        math.exp(log_all - math.lgamma(k + 1) - math.lgamma(trials - k + 1) + k * log_yes + (trials - k) * log_no)
        for k in range(successes, trials + 1)
    )
    return min(1.0, math.fsum(terms))


def load_tokenizer(definition: bytes) -> Tokenizer:
    """A tokenizer that neither pads nor truncates."""
    tokenizer = Tokenizer.from_buffer(definition)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
