"""A suspect's text, made safe to show, with its green words picked out."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sif.detection.watermark import Score

# Control characters, and the marks that reorder the text around them.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    return UNSAFE.sub("\ufffd", text)


def marked_pieces(score: "Score") -> list[tuple[str, bool]]:
    """The answer in order, each piece with whether it is a counted green token."""
    pieces, at = [], 0
    for start, end in score.green_spans:
        start = max(start, at)  # the tokens of one character share a span
        pieces += [(score.text[at:start], False), (score.text[start:end], True)]
        at = max(at, end)
    return [(harmless(text), green) for text, green in [*pieces, (score.text[at:], False)] if text]
