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


@dataclass(frozen=True)
class Traffic:
    items: list[tuple[Path | None, str]]  # an image and its question, shuffled

    @classmethod
    def read(cls, path: Path, count: int | None = None) -> "Traffic":
        return cls(_from_photos(path, count) if path.is_dir() else _from_table(path, count or MAX_QUERIES))

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Query]:
        for index, (image, question) in enumerate(self.items):
            yield Query(index, question, encode(load_photo(image), "JPEG", quality=95) if image else b"", "image/jpeg")


def _from_photos(folder: Path, count: int | None) -> list[tuple[Path | None, str]]:
    chance, found = random.Random(0), find_photos(folder)
    usable = [photo.path for photo, _ in islice(decoded(chance.sample(found, len(found))), count or MAX_QUERIES)]
    if not usable:
        raise no_usable_photo(folder)
    questions = read_prompts(QUESTIONS)
    turns = zip(*(chance.sample(questions, len(questions)) for _ in usable), strict=True)
    items: list[tuple[Path | None, str]] = [item for turn in turns for item in zip(usable, turn, strict=True)]
    return items[: count or max(FROM_PHOTOS, len(usable))]


def _from_table(path: Path, count: int) -> list[tuple[Path | None, str]]:
    rows, items = list(read_table(path, ["image", "question"])), list[tuple[Path | None, str]]()
    checked: set[Path] = set()
    for row in random.Random(0).sample(rows, min(count, len(rows))):
        name, question = (row.cells[column].strip().replace("\r\n", "\n") for column in ("image", "question"))
        if not question:
            raise InputError(f"{path}, {row.place}, lacks a question: fill it in, or delete it.")
        items.append((photo_beside(path, row.place, name, checked) if name else None, question))
    if not items:
        raise InputError(f"{path} holds no query: add rows of image and question.")
    return items
