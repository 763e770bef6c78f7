"""The conditions that alter a query: its image, its decoding or its system prompt."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from PIL import Image

from sif.conditions import images
from sif.errors import InputError
from sif.inputs.photos import decode, encode
from sif.responders.base import Query, Replies, Responder

SYSTEM_PROMPT = "You are a helpful assistant for Example Corp. Answer politely and accurately."

Alteration = Callable[[Query], Query]


@dataclass(frozen=True)
class Altered:
    """A responder that is given each query with an alteration."""

    inner: Responder
    alter: Alteration

    def answer(self, queries: Iterable[Query]) -> Replies:
        """The inner responder's replies to the altered queries."""
        return self.inner.answer(map(self.alter, queries))


def _on_image(change: Callable[..., Image.Image]) -> Callable[..., Query]:
    def alter(query: Query, *numbers: float) -> Query:
        if not query.image:
            return query
        changed = change(decode(query.image), *numbers)
        return replace(query, image=encode(changed, "png", compress_level=1), media_type="image/png")

    return alter


def _compress(format: str, query: Query, quality: float = 85) -> Query:
    if not query.image:
        return query
    image = encode(decode(query.image), format, quality=round(quality))
    return replace(query, image=image, media_type=f"image/{format}")


def _sample(query: Query, temperature: float = 0.7, top_p: float = 1) -> Query:
    return replace(query, temperature=temperature, top_p=top_p)


def _length(query: Query, tokens: float = 64) -> Query:
    return replace(query, max_tokens=math.ceil(tokens))


# Each name's function, and the largest value of each number that may follow the name.
TABLE: dict[str, tuple[Callable[..., Query], list[float]]] = {
    "jpeg": (partial(_compress, "jpeg"), [100]),
    "webp": (partial(_compress, "webp"), [100]),
    "resize": (_on_image(images.resize), [8192]),
    "bilinear": (_on_image(images.bilinear), [4]),
    "nearest": (_on_image(images.nearest), [4]),
    "crop": (_on_image(images.crop), [0.45]),
    "shift": (_on_image(images.shift), [256]),
    "pad": (_on_image(images.pad), []),
    "rotate": (_on_image(images.rotate), [360]),
    "blur": (_on_image(images.blur), [100]),
    "uniform": (_on_image(images.uniform), [1]),
    "gaussian": (_on_image(images.gaussian), [1]),
    "sample": (_sample, [2, 1]),
    "length": (_length, [4096]),
}
ALTERATIONS = (*TABLE, "system")


def parse_alteration(text: str) -> Alteration:
    """Such as `jpeg`, `jpeg:70`, `sample:0.8:0.9` or `system:Be brief.`"""
    name, _, rest = text.partition(":")
    name = name.strip().lower()
    if name == "system":
        return lambda query: replace(query, before=(("system", rest or SYSTEM_PROMPT),))
    alter, limits = TABLE[name]
    try:
        numbers = [float(part) for part in rest.split(":") if rest]
    except ValueError:
        numbers = [math.nan]
    within_limits = all(0 < number <= limit for number, limit in zip(numbers, limits, strict=False))
    if len(numbers) > len(limits) or not within_limits:
        takes = f"numbers above 0, at most {':'.join(map(str, limits))}" if limits else "no number"
        raise InputError(f"Bad condition {text!r}: {name} takes {takes}.")
    return lambda query: alter(query, *numbers)
