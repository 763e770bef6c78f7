"""Which part of a vision-language model a tensor belongs to, by the words in its name."""

import re
from typing import Literal

Part = Literal["vision", "connector", "language"]
PARTS: tuple[Part, ...] = ("vision", "connector", "language")

AUDIO = re.compile(r"audio|speech|talker|token2wav|code2wav|^a\.|^mm\.a\.")
CONNECTOR = re.compile(
    r"connector|projector|merger|resampler|aligner|abstractor|qformer|^mlp1\.|^mm\.|^v\.deepstack\."
    r"|(vision|image|img|language)_(adapter|projection)|embed_vision|vision_embed_tokens|image_newline"
)
VISION = re.compile(r"vision|visual|image|^v\.|\b(vit|vpm)\b")


def part_of(name: str) -> Part | None:
    """The part that holds a tensor, or None for one that deals with sound."""
    if AUDIO.search(name):
        return None
    if CONNECTOR.search(name):
        return "connector"
    return "vision" if VISION.search(name) else "language"
