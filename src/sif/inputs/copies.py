"""Telling a re-save of a photo or of a trigger from a picture that only looks like it.

A small sketch of each picture finds the few that a new one could repeat. Those are loaded again, and compared closely.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from sif.digests import sha256
from sif.inputs.photos import Photo, UnusablePhotoError, decoded, find_photos, load_photo

log = logging.getLogger(__name__)

Pixels = NDArray[np.float32]

SKETCH_CELLS = 6  # on each side
CLOSE_CELLS = 64  # at most, on each side
CELL_PIXELS = 6  # at least, on each side, so that a cell averages compression noise away
CANDIDATES = 4


@dataclass(frozen=True)
class Tolerance:
    """How far two versions of one picture may differ, in grey levels."""

    sketch: float  # the root mean square over a sketch's cells
    typical: float  # the same over the close comparison's cells, for a picture without contrast
    largest: float  # in the brightness of any one of those cells


RESAVED = Tolerance(sketch=4, typical=2, largest=14)
PERTURBED = Tolerance(sketch=20, typical=9, largest=36)  # and perhaps cropped a little, to whole patches
CONTRAST_SHARE = 0.08  # of a picture's standard deviation, added to `typical`


@dataclass(frozen=True)
class Known:
    """A picture that must not be used again."""

    path: Path
    name: str  # for messages
    is_trigger: bool = False
    photo: Path | None = None  # a trigger's own, where it is at hand


class KnownPictures:
    """Pictures that were used, and a search for the one that a new picture repeats."""

    def __init__(self) -> None:
        self._known: list[Known] = []
        self._sketches: Pixels = np.empty((2, 0, SKETCH_CELLS**2), np.float32)  # view, picture, cell
        self._squared_norms: Pixels = np.empty((2, 0), np.float32)

    def add_triggers(self, images: Mapping[Path, Path | None]) -> None:
        """Remember trigger images, each with its photo if that is at hand. A trigger of text alone has no file."""
        for path, photo in images.items():
            if path.exists():
                self.add(Known(path, f"trigger {path.stem}", is_trigger=True, photo=photo), load_photo(path))

    def add(self, known: Known, image: Image.Image) -> None:
        """Remember a picture. Only its sketches stay in memory."""
        count = len(self._known)
        if count == self._sketches.shape[1]:  # double the room
            self._sketches = np.pad(self._sketches, [(0, 0), (0, count + 1), (0, 0)])
            self._squared_norms = np.pad(self._squared_norms, [(0, 0), (0, count + 1)])
        sketches = _sketches(image)
        self._sketches[:, count] = sketches
        self._squared_norms[:, count] = np.square(sketches).sum(axis=1)
        self._known.append(known)

    def unseen(self, photos: Iterable[Photo]) -> Iterator[tuple[Photo, Image.Image]]:
        """Each photo that loads and repeats no known picture, with its pixels. The others are reported."""
        for photo, image in decoded(photos):
            if known := self.original_of(image):
                log.warning("Skipped %s: it is a near-duplicate of %s.", photo.name, known.name)
            else:
                yield photo, image

    def original_of(self, image: Image.Image) -> Known | None:
        """The known picture of which this is a re-save or, for a trigger, the photo."""
        distances = self._distances(_sketches(image))
        near = np.flatnonzero(distances <= PERTURBED.sketch)
        nearest = near[np.argsort(distances[near])[:CANDIDATES]]
        for index in nearest:
            known: Known = self._known[index]
            if (known.is_trigger or distances[index] <= RESAVED.sketch) and _repeats(image, known):
                return known
        return None

    def _distances(self, sketches: Pixels) -> Pixels:
        """The root mean square difference from each known picture, in the view where it is smaller."""
        count = len(self._known)
        products = (self._sketches[:, :count] @ sketches[:, :, None])[:, :, 0]
        squared = self._squared_norms[:, :count] - 2 * products + np.square(sketches).sum(axis=1, keepdims=True)
        distances: Pixels = np.sqrt(squared.min(axis=0).clip(0) / SKETCH_CELLS**2)
        return distances


def unused_photos(folder: Path, triggers: Mapping[Path, str], seed: int) -> Iterator[Photo]:
    """The folder's photos that repeat neither a trigger nor each other. They are decoded as they are taken.

    `triggers` gives each trigger's image file the digest of its photo.
    The seed fixes the order, and new photos do not disturb it.
    """
    photos = {photo.digest: photo for photo in find_photos(folder)}
    originals = {image: photos[digest].path if digest in photos else None for image, digest in triggers.items()}
    digests = sorted(photos.keys() - triggers.values(), key=lambda digest: sha256(f"{seed} {digest}".encode()))

    def distinct() -> Iterator[Photo]:
        known = KnownPictures()
        known.add_triggers(originals if digests else {})
        for photo, image in known.unseen(photos[digest] for digest in digests):
            known.add(Known(photo.path, photo.name), image)
            yield photo

    return distinct()


def _sketches(image: Image.Image) -> Pixels:
    """The brightness of a coarse grid over the whole picture, and over its central square, which cropping spares."""
    grey = image.convert("L")
    grid = (SKETCH_CELLS, SKETCH_CELLS)
    views = [grey.resize(grid, Image.Resampling.BILINEAR), ImageOps.fit(grey, grid, Image.Resampling.BILINEAR)]
    return np.array(views, np.float32).reshape(2, -1) - 128  # centred, for precision


def _repeats(image: Image.Image, known: Known) -> bool:
    try:
        stored = load_photo(known.path)
        if _match(image, stored, RESAVED):
            return True
        if known.photo:
            return _match(image, load_photo(known.photo), RESAVED)
    except UnusablePhotoError:  # it was removed meanwhile
        return False
    # A trigger is its photo, cropped about the centre and perturbed.
    return known.is_trigger and any(
        _match(view, stored, PERTURBED) for view in (image, ImageOps.fit(image, stored.size, Image.Resampling.BILINEAR))
    )


def _match(one: Image.Image, other: Image.Image, tolerance: Tolerance) -> bool:
    """Whether the two agree, overall and in every part, once both are stretched over one grid."""
    columns, rows = (
        min(CLOSE_CELLS, max(1, min(edges) // CELL_PIXELS)) for edges in zip(one.size, other.size, strict=True)
    )
    first, second = (
        np.asarray(image.resize((columns, rows), Image.Resampling.BILINEAR), np.float32) for image in (one, other)
    )
    difference = first - second  # row, column, colour
    typical = np.sqrt(np.square(difference).mean())
    largest = np.abs(difference @ [0.299, 0.587, 0.114]).max()
    contrast = first.std(axis=(0, 1)).mean()
    return bool(typical <= tolerance.typical + CONTRAST_SHARE * contrast and largest <= tolerance.largest)
