"""Ordinary queries mixed in among the triggers (paper §6.2)."""

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from PIL import Image

from sif.errors import InputError
from sif.inputs.copies import KnownPictures
from sif.inputs.photos import Photo, decode, decoded, encode, find_photos, no_usable_photo, resized, with_long_edge
from sif.responders.base import Query, Replies, Responder

MAX_RATIO = 100
USUAL_EDGE = 512  # beside triggers that have no image
COVER_INDEX = -1


class Covered:
    """Sends `ratio` ordinary photos for each trigger on average, in the triggers' size and format.

    `own` has the digests of the triggers' photos, and `images` the files of all triggers, asked or not. No version of
    either is sent: a trigger would be spent, and its photo would show the suspect the perturbation.
    """

    def __init__(
        self,
        inner: Responder,
        folder: Path,
        ratio: float,
        prompts: Sequence[str],
        own: Collection[str],
        images: Iterable[Path],
    ) -> None:
        if not 0 < ratio <= MAX_RATIO:
            raise InputError(f"--cover-ratio is {ratio}: give a number above 0 and at most {MAX_RATIO}.")
        self.inner = inner
        self.ratio = ratio
        self.prompts = prompts
        self.rng = random.SystemRandom()
        photos = [photo for photo in find_photos(folder) if photo.digest not in own]
        self.rng.shuffle(photos)
        triggers = KnownPictures()
        triggers.add_triggers(dict.fromkeys(images))
        usable = triggers.unseen(photos)
        first = next(usable, None)
        if first is None:
            raise InputError(
                f"{folder} holds no usable photo but triggers and those that they were made from: cover needs others."
            )
        self._images = _endlessly(chain([first], usable), folder)

    def answer(self, queries: Iterable[Query]) -> Replies:
        """The replies to `queries` alone."""
        with closing(self.inner.answer(self._mixed(queries))) as replies:
            yield from (reply for reply in replies if reply.index != COVER_INDEX)

    def _mixed(self, queries: Iterable[Query]) -> Iterator[Query]:
        for number, query in enumerate(queries):
            if number == 0:  # an ordinary photo goes first, and meets any wrong setting
                yield self._cover_for(query)
            while self.rng.random() < self.ratio / (1 + self.ratio):
                yield self._cover_for(query)
            yield query

    def _cover_for(self, query: Query) -> Query:
        long_edge = max(decode(query.image).size) if query.image else USUAL_EDGE
        photo = next(self._images)
        image = encode(resized(photo, with_long_edge(photo.size, long_edge)))
        return replace(query, index=COVER_INDEX, prompt=self.rng.choice(self.prompts), image=image)


def _endlessly(photos: Iterator[tuple[Photo, Image.Image]], folder: Path) -> Iterator[Image.Image]:
    """These photos' pixels, over and over. Each is loaded again when its turn comes."""
    while True:
        used = []
        for photo, image in photos:
            used.append(photo)
            yield image
        if not used:
            raise no_usable_photo(folder)
        photos = decoded(used)
