"""A folder of photos as people keep it, turned into upright sRGB pixels."""

import hashlib
import io
import logging
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from sif.errors import InputError, first_line
from sif.inputs.metadata import DECODING_ERRORS, upright_turn, without_metadata
from sif.inputs.trigger_files import is_contact_sheet, is_trigger_file

log = logging.getLogger(__name__)

SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".webp",
    ".heic",
    ".heif",
    ".hif",
    ".avif",
    ".tif",
    ".tiff",
    ".bmp",
}
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF")  # whatever the name says
MAX_PIXELS = 200_000_000
WORKING_SIDE = 2048  # no trigger is larger, so larger photos are reduced as they load


class UnusablePhotoError(InputError):
    """A file that cannot serve as a photo."""


@dataclass(frozen=True)
class Photo:
    """A file in a folder of photos."""

    path: Path
    name: str  # relative to its folder
    digest: str  # SHA-256 of the file


def find_photos(folder: Path) -> list[Photo]:
    """Each distinct photo file below `folder`, by name, less the triggers of any set. Nothing is decoded yet."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder: name a folder of photos.")
    photos: dict[str, Photo] = {}
    triggers = []
    for path in _photo_paths(folder):
        name = os.fsencode(path.relative_to(folder).as_posix()).decode(errors="replace")
        try:
            digest = file_digest(path)
        except OSError as error:
            log.warning("Skipped %s: %s.", name, error.strerror)
            continue
        if is_trigger_file(path, digest):
            triggers.append(name)
        elif digest in photos:
            log.warning("Skipped %s: it is a duplicate of %s.", name, photos[digest].name)
        else:
            photos[digest] = Photo(path, name, digest)
    if triggers:
        log.warning("Skipped %d files that show a set's triggers, such as %s.", len(triggers), triggers[0])
    if not photos:
        raise no_usable_photo(folder)
    return list(photos.values())


def file_digest(path: Path) -> str:
    """The SHA-256 of a file of any size, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def decoded(photos: Iterable[Photo]) -> Iterator[tuple[Photo, Image.Image]]:
    """Each photo that loads, with its pixels. The others are reported and skipped."""
    for photo in photos:
        try:
            image = load_photo(photo.path)
        except UnusablePhotoError as error:
            log.warning("Skipped %s: %s.", photo.name, error)
            continue
        if is_contact_sheet(image):
            log.warning("Skipped %s: it is a contact sheet of triggers.", photo.name)
        else:
            yield photo, image


def image_beside(table: Path, name: str) -> Path:
    """The file that a table means by this name, which may have been typed on Windows."""
    return table.parent / name.replace("\\", "/")


def photo_beside(table: Path, place: str, name: str, checked: set[Path]) -> Path:
    """The photo that a table names at `place`. It must load; `checked` remembers those that did."""
    path = image_beside(table, name)
    if path not in checked:
        try:
            load_photo(path)
        except UnusablePhotoError as error:
            raise InputError(f"{table}, {place}: cannot use {name}, as {error}.") from None
        checked.add(path)
    return path


def no_usable_photo(folder: Path) -> InputError:
    """The error for a folder from which every file was skipped."""
    return InputError(f"{folder} holds no usable photo: add JPEG, PNG, WebP, HEIC or TIFF files.")


def _photo_paths(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        if here.resolve() in visited:
            folders.clear()
            continue
        visited.add(here.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith((".", "@eaDir", "__MACOSX")))
        paths = (here / name for name in sorted(files) if not name.startswith("."))
        yield from (path for path in paths if path.suffix.lower() in SUFFIXES and not path.is_fifo())


def load_photo(path: Path) -> Image.Image:
    """The photo as a viewer shows it, at most `WORKING_SIDE` on its short side, without metadata."""
    register_heif_opener()
    try:
        with _own_limits():
            try:
                upright = _upright_pixels(path)
            except DECODING_ERRORS:  # Pillow gives up on a whole file over one bad block of metadata
                upright = _upright_pixels(without_metadata(path))
        rgb = _to_srgb(_to_eight_bits(upright))
    except UnidentifiedImageError:
        raise UnusablePhotoError("it is not an image") from None
    except FileNotFoundError:
        raise UnusablePhotoError("there is no such file") from None
    except DECODING_ERRORS as error:
        raise UnusablePhotoError(f"it is broken ({first_line(error)})") from None
    rgb = rgb.reduce(math.ceil(min(rgb.size) / WORKING_SIDE))
    rgb.info = {}
    return rgb


def _upright_pixels(file: Path | BinaryIO) -> Image.Image:
    with Image.open(file, formats=FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise UnusablePhotoError(f"it has over {MAX_PIXELS // 10**6} megapixels")
        image.draft(None, (WORKING_SIDE // 2, WORKING_SIDE // 2))
        image.load()
        turn = upright_turn(image)
        return image.copy() if turn is None else image.transpose(turn)


@contextmanager
def _own_limits() -> Iterator[None]:
    """Pillow's limit on pixels is below ours, and it warns about harmless faults in EXIF."""
    limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = None
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey images to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image, dtype=np.float32)
    white = 65535
    if image.mode in ("I", "F"):  # 32 bits, which hold any of the usual ranges
        white = next((level for level in (1, 255) if values.max() <= level), white)
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            image = ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        except (ImageCms.PyCMSError, *DECODING_ERRORS):
            pass  # viewers ignore a profile that does not fit, too
    return image.convert("RGB")


def resized(photo: Image.Image, size: tuple[int, int]) -> Image.Image:
    """The photo at `size`, cropped about its centre where the proportions differ."""
    return ImageOps.fit(photo, size, Image.Resampling.LANCZOS)


def with_long_edge(size: tuple[int, int], long_edge: float) -> tuple[int, int]:
    """A size of the same proportions, whose longer edge has this length."""
    width, height = (max(1, round(edge * long_edge / max(size))) for edge in size)
    return width, height


def encode(image: Image.Image, format: str = "PNG", **options: object) -> bytes:
    """The image as a file. `options` go to Pillow's writer for the format."""
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def decode(data: bytes) -> Image.Image:
    """The RGB pixels of a file that sif encoded. Users' files go through `load_photo`."""
    return Image.open(io.BytesIO(data)).convert("RGB")
