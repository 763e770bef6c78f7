"""Ordinary queries mixed in among the triggers (paper §6.2)."""

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sif.errors import InputError
from sif.inputs.photos import decode, decoded, encode, find_photos, no_usable_photo, resized, with_long_edge
from sif.responders.base import Query, Replies, Responder

MAX_RATIO = 100
USUAL_EDGE = 512  # beside triggers that have no image


class Covered:
    """Sends `ratio` ordinary photos for each trigger on average, in the triggers' size and format."""

    def __init__(
        self, inner: Responder, folder: Path, ratio: float, prompts: Sequence[str], own: Collection[str]
    ) -> None:
        if not 0 < ratio <= MAX_RATIO:
            raise InputError(f"--cover-ratio is {ratio}: give a number above 0 and at most {MAX_RATIO}.")
        self.inner, self.folder, self.ratio, self.prompts = inner, folder, ratio, prompts
        self.chance = random.SystemRandom()
        # A trigger's own photo, sent beside it, would show the suspect the perturbation.
        self.photos = [photo for photo in find_photos(folder) if photo.digest not in own]
        if not self.photos:
            raise InputError(f"{folder} holds only photos that the triggers were made from: cover needs others.")
        self.chance.shuffle(self.photos)

    def answer(self, queries: Iterable[Query]) -> Replies:
        with closing(self.inner.answer(self._mixed(queries))) as replies:
            yield from (reply for reply in replies if reply.index >= 0)

    def _mixed(self, queries: Iterable[Query]) -> Iterator[Query]:
        for number, query in enumerate(queries):
            opener = number == 0  # an ordinary photo goes first, and meets any wrong setting
            while opener or self.chance.random() < self.ratio / (1 + self.ratio):
                opener = False
                image = self._next_image(max(decode(query.image).size) if query.image else USUAL_EDGE)
                yield replace(query, index=-1, prompt=self.chance.choice(self.prompts), image=image)
            yield query

    def _next_image(self, long_edge: int) -> bytes:
        for photo, image in decoded(self.photos.pop(0) for _ in range(len(self.photos))):
            self.photos.append(photo)
            return encode(resized(image, with_long_edge(image.size, long_edge)))
        raise no_usable_photo(self.folder)
