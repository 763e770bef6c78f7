"""What serving does to an image, to decoding and to an answer. Each is a responder around a responder."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image, ImageFilter

from sif.errors import InputError
from sif.inputs.photos import decode, encode, with_long_edge
from sif.responders.base import Query, Replies, Reply, Responder

SYSTEM_PROMPT = "You are a helpful assistant for Example Corp. Answer politely and accurately."
PARAPHRASE_PROMPT = "Paraphrase this sentence, using different words: {text}"
SAMPLING_SETTINGS = [f"sample:{temperature}:{top_p}" for temperature in (0.2, 0.4, 0.6, 0.8, 1) for top_p in (0.9, 1)]

Alteration = Callable[[Query], Query]


@dataclass(frozen=True)
class Altered:
    inner: Responder
    alter: Alteration

    def answer(self, queries: Iterable[Query]) -> Replies:
        return self.inner.answer(map(self.alter, queries))


@dataclass(frozen=True)
class Paraphrased:
    """Rewrites answers a sentence at a time, so that a small model cannot sum them up instead."""

    inner: Responder
    writer: Responder
    prompt: str = PARAPHRASE_PROMPT

    def answer(self, queries: Iterable[Query]) -> Replies:
        with closing(self.inner.answer(queries)) as answers:
            replies = list(answers)
        split = [
            [part for part in re.split(r"(?<=[.!?])\s+|\n+", reply.text or "") if part.strip()] for reply in replies
        ]
        sentences = sorted({sentence for parts in split for sentence in parts}, key=lambda text: (len(text), text))
        asked = (
            Query(at, self.prompt.replace("{text}", sentence), b"", temperature=1, top_p=0.75, max_tokens=80)
            for at, sentence in enumerate(sentences)
        )
        rewritten = {sentences[reply.index]: (reply.text or "").strip() for reply in self.writer.answer(asked)}
        for reply, parts in zip(replies, split, strict=True):
            yield Reply(reply.index, reply.text and " ".join(rewritten[sentence] for sentence in parts))


def _redrawn(query: Query, draw: Callable[[Image.Image], Image.Image], format: str = "png", **options: int) -> Query:
    if not query.image:
        return query
    image = encode(draw(decode(query.image)), format, **(options or {"compress_level": 1}))
    return replace(query, image=image, media_type=f"image/{format}")


def compressed(format: str, query: Query, quality: float = 85) -> Query:
    return _redrawn(query, lambda image: image, format, quality=round(quality))


def resize(query: Query, long_edge: float = 224) -> Query:
    return _redrawn(query, lambda image: image.resize(with_long_edge(image.size, long_edge), Image.Resampling.BICUBIC))


def crop(query: Query, share: float = 0.01) -> Query:
    def draw(image: Image.Image) -> Image.Image:
        x, y = (math.floor(share * edge) for edge in image.size)
        return image.crop((x, y, image.width - x, image.height - y))

    return _redrawn(query, draw)


def blur(query: Query, radius: float = 1) -> Query:
    return _redrawn(query, lambda image: image.filter(ImageFilter.GaussianBlur(radius)))


def noisy(kind: str, query: Query, size: float = 0.02) -> Query:
    def draw(image: Image.Image) -> Image.Image:
        pixels, chance = np.asarray(image), np.random.default_rng([abs(query.index), len(query.image)])
        noise = chance.uniform(-1, 1, pixels.shape) if kind == "uniform" else chance.standard_normal(pixels.shape)
        return Image.fromarray((pixels + 255 * size * noise).round().clip(0, 255).astype(np.uint8))

    return _redrawn(query, draw)


def sample(query: Query, temperature: float = 0.7, top_p: float = 1) -> Query:
    return replace(query, temperature=temperature, top_p=top_p)


def length(query: Query, tokens: float = 64) -> Query:
    return replace(query, max_tokens=math.ceil(tokens))


# Each with the largest value of each number that it takes.
NUMERIC: dict[str, tuple[Callable[..., Query], list[float]]] = {
    "jpeg": (partial(compressed, "jpeg"), [100]),
    "webp": (partial(compressed, "webp"), [100]),
    "resize": (resize, [8192]),
    "crop": (crop, [0.45]),
    "blur": (blur, [100]),
    "uniform": (partial(noisy, "uniform"), [1]),
    "gaussian": (partial(noisy, "gaussian"), [1]),
    "sample": (sample, [2, 1]),
    "length": (length, [4096]),
}
ALTERATIONS = (*NUMERIC, "system")


def parse_alteration(text: str) -> Alteration:
    """Such as `jpeg`, `jpeg:70`, `sample:0.8:0.9` or `system:Be brief.`"""
    name, _, rest = text.partition(":")
    if (name := name.strip().lower()) == "system":
        return lambda query: replace(query, before=(("system", rest or SYSTEM_PROMPT),))
    alter, limits = NUMERIC[name]
    try:
        numbers = [float(part) for part in rest.split(":") if rest]
    except ValueError:
        numbers = [math.nan]
    if len(numbers) > len(limits) or not all(0 < number <= most for number, most in zip(numbers, limits, strict=False)):
        raise InputError(f"Bad condition {text!r}: {name} takes numbers above 0, at most {':'.join(map(str, limits))}.")
    return lambda query: alter(query, *numbers)
