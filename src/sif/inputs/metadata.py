"""A photo's metadata, which may be odd, broken or huge while its pixels are sound."""

import io
import struct
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image

# Pillow's parsers meet bad bytes with any of these.
DECODING_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    TypeError,
    LookupError,
    ArithmeticError,
    AttributeError,
    struct.error,
)
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_KEPT = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"eXIf"}
JPEG_SIGNATURE = b"\xff\xd8"
JPEG_START_OF_SCAN = 0xDA
JPEG_METADATA = {*range(0xE0, 0xEE), 0xEF, 0xFE}  # comments, and all APP segments but Adobe's colour transform


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """How to turn a loaded image upright. `ImageOps.exif_transpose` also rewrites EXIF, and fails on odd values."""
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except DECODING_ERRORS:
        return None  # viewers show it as it is stored, too


def without_metadata(path: Path) -> Path | BinaryIO:
    """A PNG or JPEG file with only its pixels and its orientation. Any other file is left as it is."""
    with path.open("rb") as file:
        if file.read(len(PNG_SIGNATURE)) == PNG_SIGNATURE:
            return _bare_png(file)
        file.seek(0)
        if file.read(len(JPEG_SIGNATURE)) == JPEG_SIGNATURE:
            return _bare_jpeg(file)
    return path


def _bare_png(file: BinaryIO) -> BinaryIO:
    parts = [PNG_SIGNATURE]
    while len(header := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", header)
        if kind in PNG_KEPT:
            parts += [header, file.read(length + 4)]  # with its checksum
        else:
            file.seek(length + 4, io.SEEK_CUR)
        if kind == b"IEND":
            break
    return io.BytesIO(b"".join(parts))


def _bare_jpeg(file: BinaryIO) -> BinaryIO:
    parts = [JPEG_SIGNATURE]
    while len(header := file.read(4)) == 4:
        mark, kind, length = struct.unpack(">BBH", header)
        if mark != 0xFF or kind == JPEG_START_OF_SCAN or length < 2:
            parts += [header, file.read()]
            break
        body = file.read(length - 2)
        if kind not in JPEG_METADATA:
            parts += [header, body]
        elif body.startswith(b"Exif\0\0") and (orientation := _orientation_alone(body)):
            parts += [header[:2], struct.pack(">H", len(orientation) + 2), orientation]
    return io.BytesIO(b"".join(parts))


def _orientation_alone(block: bytes) -> bytes:
    """An EXIF block with nothing but this one's orientation. It is empty if that cannot be read."""
    full = Image.Exif()
    bare = Image.Exif()
    try:
        full.load(block)
        bare[ExifTags.Base.Orientation] = int(full[ExifTags.Base.Orientation])
        return bare.tobytes()
    except DECODING_ERRORS:
        return b""
