"""Text for terminals, pages and spreadsheets: a suspect's made safe to show, with its green words picked out."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sif.detection.watermark import Score

# Control characters, and the marks that reorder the text around them.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """The text, with nothing that a terminal or a browser would act on."""
    return UNSAFE.sub("\ufffd", text)


def counted(number: int, noun: str) -> str:
    """Such as "1 hit" or "8 hits"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def marked_pieces(score: "Score") -> list[tuple[str, bool]]:
    """The answer in order, each piece with whether it is a counted green token."""
    pieces = []
    position = 0
    for start, end in score.green_spans:
        start = max(start, position)  # the tokens of one character share a span
        pieces.append((score.text[position:start], False))
        pieces.append((score.text[start:end], True))
        position = max(position, end)
    pieces.append((score.text[position:], False))
    return [(harmless(text), green) for text, green in pieces if text]


def base_note(base: str | None) -> str:
    """What a verdict's `base` means for it."""
    if base is None:
        return "No base was declared: if the source is a fine-tune, its base or a sibling is not ruled out."
    if base == "none":
        return "The owner declared that the source has no public base."
    return f"The source was tuned from {base}, whose hits count as an innocent model's."
