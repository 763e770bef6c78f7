"""A folder of photos as people keep it, turned into upright sRGB pixels."""

import hashlib
import io
import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from sif.errors import InputError, first_line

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
    path: Path
    name: str  # relative to its folder
    digest: str  # SHA-256 of the file


def find_photos(folder: Path) -> list[Photo]:
    """Each distinct photo file below `folder`, by name. Nothing is decoded yet."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder: name a folder of photos.")
    photos: dict[str, Photo] = {}
    for path in _photo_paths(folder):
        name = os.fsencode(path.relative_to(folder).as_posix()).decode(errors="replace")
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            log.warning("Skipped %s: %s.", name, error.strerror)
            continue
        if digest in photos:
            log.warning("Skipped %s: it is a duplicate of %s.", name, photos[digest].name)
        else:
            photos[digest] = Photo(path, name, digest)
    if not photos:
        raise no_usable_photo(folder)
    return list(photos.values())


def decoded(photos: Iterable[Photo]) -> Iterator[tuple[Photo, Image.Image]]:
    """Each photo that loads, with its pixels. The others are reported and skipped."""
    for photo in photos:
        try:
            yield photo, load_photo(photo.path)
        except UnusablePhotoError as error:
            log.warning("Skipped %s: %s.", photo.name, error)


def photo_beside(table: Path, place: str, name: str, checked: set[Path]) -> Path:
    """The photo that a table names at `place`. It must load; `checked` remembers those that did."""
    path = table.parent / name.replace("\\", "/")
    if path not in checked:
        try:
            load_photo(path)
        except UnusablePhotoError as error:
            raise InputError(f"{table}, {place}: cannot use {name}, as {error}.") from None
        checked.add(path)
    return path


def no_usable_photo(folder: Path) -> InputError:
    return InputError(f"{folder} holds no usable photo: add JPEG, PNG, WebP, HEIC or TIFF files.")


def _photo_paths(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        is_set = {"manifest.json", "master.key"} <= set(files)  # triggers are not photos
        if here.resolve() in visited or is_set:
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
        with _own_size_limit(), Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnusablePhotoError(f"it has over {MAX_PIXELS // 10**6} megapixels")
            image.draft(None, (WORKING_SIDE // 2, WORKING_SIDE // 2))
            upright = ImageOps.exif_transpose(image)
        rgb = _to_srgb(_to_eight_bits(upright))
    except UnidentifiedImageError:
        raise UnusablePhotoError("it is not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnusablePhotoError(f"it is broken ({first_line(error)})") from None
    rgb = rgb.reduce(-(-min(rgb.size) // WORKING_SIDE))
    rgb.info = {}
    return rgb


@contextmanager
def _own_size_limit() -> Iterator[None]:
    """Pillow's limit is below ours, and it warns about harmless faults in EXIF."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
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
    white = next((level for level in (1, 255) if values.max() <= level and image.mode in ("I", "F")), 65535)
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            image = ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        except (ImageCms.PyCMSError, OSError):
            pass  # viewers ignore a profile that does not fit, too
    return image.convert("RGB")


def resized(photo: Image.Image, size: tuple[int, int]) -> Image.Image:
    """The photo at `size`, cropped about its centre where the proportions differ."""
    return ImageOps.fit(photo, size, Image.Resampling.LANCZOS)


def with_long_edge(size: tuple[int, int], long_edge: float) -> tuple[int, int]:
    width, height = (max(1, round(edge * long_edge / max(size))) for edge in size)
    return width, height


def encode(image: Image.Image, format: str = "PNG", **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def decode(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data)).convert("RGB")
