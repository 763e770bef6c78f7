"""A photo's metadata, which may be odd, broken or huge while its pixels are sound."""

import io
import re
import struct
import zlib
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

EXIF_PREFIX = b"Exif\0\0"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_KEPT = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"}
JPEG_SIGNATURE = b"\xff\xd8"
JPEG_START_OF_SCAN = 0xDA
JPEG_METADATA = {*range(0xE0, 0xEE), 0xEF, 0xFE}  # comments, and all APP segments but Adobe's colour transform
AVIF_BRAND = b"ftypavi"  # from the fifth byte
AVIF_EXIF_ENTRY = re.compile(rb"(infe.{8,10})Exif", re.DOTALL)  # in its list of items


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """How to turn a loaded image upright. `ImageOps.exif_transpose` also rewrites EXIF, and fails on odd values."""
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except DECODING_ERRORS:
        return None  # viewers show it as it is stored, too


def without_metadata(path: Path) -> Path | BinaryIO:
    """The file without the metadata that can stop it from loading, and with its orientation."""
    with path.open("rb") as file:
        start = file.read(16)
        if start.startswith(PNG_SIGNATURE):
            file.seek(len(PNG_SIGNATURE))
            return _bare_png(file)
        if start.startswith(JPEG_SIGNATURE):
            file.seek(len(JPEG_SIGNATURE))
            return _bare_jpeg(file)
        if start.startswith(AVIF_BRAND, 4):  # decoders pass over an item of an unknown kind
            return io.BytesIO(AVIF_EXIF_ENTRY.sub(rb"\1none", start + file.read(), count=1))
    return path


def _bare_png(file: BinaryIO) -> BinaryIO:
    parts = [PNG_SIGNATURE]
    while len(header := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", header)
        if kind in PNG_KEPT:
            parts += [header, file.read(length + 4)]  # with its checksum
        elif kind == b"eXIf":
            exif = _orientation_alone(file.read(length + 4)[:length]).removeprefix(EXIF_PREFIX)
            parts += [struct.pack(">I", len(exif)), kind, exif, struct.pack(">I", zlib.crc32(kind + exif))]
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
        elif body.startswith(EXIF_PREFIX) and (orientation := _orientation_alone(body)):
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
