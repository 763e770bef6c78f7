"""Benign queries: a table of images and questions, or a folder of photos with ordinary questions."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sif.errors import InputError
from sif.inputs.photos import decoded, encode, find_photos, load_photo, no_usable_photo, photo_beside
from sif.inputs.prompts import BUNDLED, read_prompts
from sif.inputs.tables import read_table
from sif.responders.base import Query

QUESTIONS = BUNDLED.with_name("questions.txt")
MAX_QUERIES = 5000
FROM_PHOTOS = 200  # queries at least, unless a count is given: a photo then gets several questions

Item = tuple[Path | None, str]  # an image, and its question


@dataclass(frozen=True)
class Traffic:
    """Benign queries, shuffled. Each image is loaded when its query is taken."""

    items: list[Item]

    @classmethod
    def read(cls, path: Path, count: int | None = None) -> "Traffic":
        """From a folder of photos or a table: `count` queries at most."""
        return cls(_from_photos(path, count) if path.is_dir() else _from_table(path, count or MAX_QUERIES))

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Query]:
        for index, (image, question) in enumerate(self.items):
            jpeg = encode(load_photo(image), "JPEG", quality=95) if image else b""
            yield Query(index, question, jpeg, "image/jpeg")


def _from_photos(folder: Path, count: int | None) -> list[Item]:
    rng = random.Random(0)
    found = find_photos(folder)
    shuffled = rng.sample(found, len(found))
    usable = [photo.path for photo, _ in islice(decoded(shuffled), count or MAX_QUERIES)]
    if not usable:
        raise no_usable_photo(folder)
    questions = read_prompts(QUESTIONS)
    questions_by_photo = [rng.sample(questions, len(questions)) for _ in usable]
    rounds = zip(*questions_by_photo, strict=True)  # each photo gets one question before any gets a second
    items: list[Item] = [item for asked in rounds for item in zip(usable, asked, strict=True)]
    return items[: count or max(FROM_PHOTOS, len(usable))]


def _from_table(path: Path, count: int) -> list[Item]:
    rows = list(read_table(path, ["image", "question"]))
    items: list[Item] = []
    checked: set[Path] = set()
    for row in random.Random(0).sample(rows, min(count, len(rows))):
        name = row.cells["image"].strip()
        question = row.cells["question"].strip().replace("\r\n", "\n")
        if not question:
            raise InputError(f"{path}, {row.place}, lacks a question: fill it in, or delete it.")
        items.append((photo_beside(path, row.place, name, checked) if name else None, question))
    if not items:
        raise InputError(f"{path} holds no query: add rows of image and question.")
    return items
