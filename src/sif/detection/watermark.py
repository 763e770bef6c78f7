"""Keys, green lists, and the score of one answer."""

import hashlib
import hmac
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from tokenizers import Tokenizer

HIT_LEVEL = 0.05
MIN_GREEN = 2
USABLE_TOKENS = 20
USABLE_COUNTED = 5
MIN_WORD_LETTERS = 3

Counts = Literal["tokens", "words"]


def trigger_key(master_key: bytes, index: int, photo_digest: bytes) -> bytes:
    return hmac.digest(master_key, index.to_bytes(8, "big") + photo_digest, "sha256")


@dataclass(frozen=True, repr=False)
class Watermark:
    """One trigger's green list, and which of an answer's tokens count."""

    key: bytes
    gamma: float
    counts: Counts = "tokens"
    uncounted: frozenset[int] = frozenset()

    def green_among(self, tokens: Iterable[int]) -> set[int]:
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
    text: str  # the visible part of the answer
    green: int  # g
    distinct: int  # n
    hit: bool
    z: float  # the paper's: over every token, repeats included
    usable: bool
    tokens: frozenset[int]
    green_spans: list[tuple[int, int]]  # where in `text` the counted green tokens stand


def visible_text(answer: str) -> str:
    """An answer less its reasoning. A chat template may have opened the block, and a token limit may cut it."""
    parts = re.split("(</?think>)", answer)
    if parts[1:2] == ["</think>"]:
        parts[0] = ""
    shown = (text for text, tag in zip(parts[::2], ["", *parts[1::2]], strict=True) if tag != "<think>")
    return re.sub("\r\n?", "\n", "".join(shown)).strip()


def is_word(piece: str) -> bool:
    return len(piece) >= MIN_WORD_LETTERS and piece.islower() and piece.isalpha()


def score_answers(tokenizer: Tokenizer, watermarks: Sequence[Watermark], answers: Sequence[str]) -> list[Score]:
    texts = [visible_text(answer) for answer in answers]
    encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
    return [
        _score(watermark, text, encoding.ids, encoding.offsets)
        for watermark, text, encoding in zip(watermarks, texts, encodings, strict=True)
    ]


def _score(watermark: Watermark, text: str, ids: list[int], spans: list[tuple[int, int]]) -> Score:
    tokens = frozenset(ids)
    green = watermark.green_among(tokens)
    counted, green_spans = set(), []
    for token, (start, end) in zip(ids, spans, strict=True):
        if token in watermark.uncounted:
            continue
        piece = text[start:end].lstrip()
        start = end - len(piece)
        if watermark.counts == "words" and (
            not is_word(piece) or text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
        ):
            continue
        counted.add(token)
        if token in green:
            green_spans.append((start, end))
    g, n, gamma = len(counted & green), len(counted), watermark.gamma
    z = (sum(map(green.__contains__, ids)) - gamma * len(ids)) / math.sqrt(max(len(ids), 1) * gamma * (1 - gamma))
    usable = len(tokens) >= USABLE_TOKENS and n >= USABLE_COUNTED
    return Score(text, g, n, is_hit(g, n, gamma), z, usable, tokens, green_spans)


def is_hit(green: int, distinct: int, gamma: float) -> bool:
    return green >= MIN_GREEN and binomial_tail(green, distinct, gamma) <= HIT_LEVEL


@lru_cache(maxsize=1 << 14)
def binomial_tail(successes: int, trials: int, rate: float) -> float:
    """P(Binomial(trials, rate) ≥ successes). SciPy's takes longer to import than a whole run takes to score."""
    log_all, log_yes, log_no = math.lgamma(trials + 1), math.log(rate), math.log1p(-rate)
    terms = (
        math.exp(log_all - math.lgamma(k + 1) - math.lgamma(trials - k + 1) + k * log_yes + (trials - k) * log_no)
        for k in range(successes, trials + 1)
    )
    return min(1.0, math.fsum(terms))


def load_tokenizer(definition: bytes) -> Tokenizer:
    tokenizer = Tokenizer.from_buffer(definition)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
