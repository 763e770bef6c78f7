import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin
from pillow_heif import register_heif_opener
from support.fakes import picture

from sif import InputError
from sif.inputs.photos import UnusablePhotoError, encode, find_photos, load_photo
from sif.inputs.prompts import read_prompts

PHOTO = picture(0, (96, 64))


def distance(one, other):
    assert (one.mode, one.size) == ("RGB", other.size)
    return np.abs(np.asarray(one, float) - np.asarray(other.convert("RGB"), float)).mean()


@pytest.mark.parametrize("name", ["a.JPG", "b.png", "Ünï 写真.webp", "d.HEIC", "e.tiff"])
def test_formats_load_upright_and_without_metadata(tmp_path, name):
    register_heif_opener()
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "camera maker"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    PHOTO.rotate(90, expand=True).save(tmp_path / name, exif=exif.tobytes(), icc_profile=profile)
    (found,) = find_photos(tmp_path)
    loaded = load_photo(found.path)
    assert distance(loaded, PHOTO) < 6 and not loaded.info and not loaded.getexif()


@pytest.mark.parametrize(
    ("name", "image", "looks_like"),
    [
        ("cmyk.jpg", PHOTO.convert("CMYK"), PHOTO),
        ("grey.png", PHOTO.convert("L"), PHOTO.convert("L")),
        ("deep.png", Image.fromarray(np.asarray(PHOTO.convert("L")).astype(np.uint16) * 257), PHOTO.convert("L")),
        ("deep.tif", Image.fromarray(np.asarray(PHOTO.convert("L")).astype(np.uint16) * 257), PHOTO.convert("L")),
        ("float.tif", Image.fromarray(np.asarray(PHOTO.convert("L"), np.float32) / 255), PHOTO.convert("L")),
        ("clear.png", Image.new("RGBA", (9, 9), (0, 0, 0, 0)), Image.new("RGB", (9, 9), "white")),
    ],
)
def test_modes_keep_their_look(tmp_path, name, image, looks_like):
    image.save(tmp_path / name)
    assert distance(load_photo(tmp_path / name), looks_like) < 4


def test_a_palettes_transparent_colour_becomes_white(tmp_path):
    Image.new("RGB", (9, 9), "red").quantize(2).save(tmp_path / "a.png", transparency=0)
    assert load_photo(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


def test_a_48_megapixel_photo_is_reduced_as_it_loads(tmp_path):
    Image.new("RGB", (8000, 6000), "teal").save(tmp_path / "large.jpg")
    assert load_photo(tmp_path / "large.jpg").size == (2000, 1500)


def exif_with(kind, count, value):
    """Orientation 6, and a resolution of this type."""
    turn = struct.pack("<HHIHH", 274, 3, 1, 6, 0)
    resolution = struct.pack("<HHI", 282, kind, count) + (struct.pack("<I", 38) if len(value) > 4 else value)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turn + resolution + bytes(4) + value


def png_text(name, text):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text(name, text, zip=True)
    return chunks


def with_segment(kind, body):
    jpeg = encode(SIDEWAYS, "JPEG", exif=TURNED)
    return jpeg[:2] + bytes([0xFF, kind]) + struct.pack(">H", len(body) + 2) + body + jpeg[2:]


SIDEWAYS = PHOTO.rotate(90, expand=True)
TURNED = exif_with(5, 1, struct.pack("<II", 72, 1))
MAKER = b"Exif\0\0II*\0" + struct.pack("<IHHHI4sI", 8, 1, 271, 2, 4, b"sif\0", 0)
ODD_METADATA = {
    "a negative resolution": lambda: encode(SIDEWAYS, "JPEG", exif=exif_with(10, 1, struct.pack("<ii", -1, 0))),
    "a resolution in words": lambda: encode(SIDEWAYS, "JPEG", exif=exif_with(2, 3, b"72\0\0")),
    "an empty resolution": lambda: encode(SIDEWAYS, "WEBP", exif=exif_with(2, 1, bytes(4))),
    "unreadable EXIF in PNG": lambda: encode(PHOTO, exif=b"Exif\0\0something else"),
    "unreadable EXIF in JPEG": lambda: encode(PHOTO, "JPEG", exif=b"Exif\0\0something else"),
    "unreadable EXIF in WebP": lambda: encode(PHOTO, "WEBP", exif=b"Exif\0\0II*\0"),
    "EXIF as text that is not hex": lambda: encode(PHOTO, pnginfo=png_text("Raw profile type exif", "\n\n\nzz")),
    "an editor's long history": lambda: encode(SIDEWAYS, exif=TURNED, pnginfo=png_text("history", "x" * 3_000_000)),
    "a huge profile": lambda: encode(PHOTO, icc_profile=bytes(3_000_000)),
    "a broken profile": lambda: encode(PHOTO, "JPEG", icc_profile=b"junk"),
    "text with a wrong checksum": lambda: encode(PHOTO, pnginfo=png_text("note", "a")).replace(b"note", b"nota"),
    "EXIF with a wrong checksum": lambda: encode(SIDEWAYS, exif=TURNED).replace(b"H\0\0\0\1", b"I\0\0\0\1"),
    "unreadable EXIF in AVIF": lambda: encode(PHOTO, "AVIF", exif=MAKER, speed=10).replace(b"II*\0", b"junk"),
    "a cut JFIF block": lambda: with_segment(0xE0, b"JFIF\0"),
    "a cut profile block": lambda: with_segment(0xE2, b"ICC_PROFILE\0"),
    "a cut Photoshop block": lambda: with_segment(0xED, b"Photoshop 3.0\x008BIM\x03\xed"),
}


@pytest.mark.parametrize("saved", ODD_METADATA.values(), ids=ODD_METADATA)
def test_a_sound_photo_loads_upright_whatever_its_metadata(tmp_path, saved):
    (tmp_path / "photo").write_bytes(saved())
    assert distance(load_photo(tmp_path / "photo"), PHOTO) < 6


def oversized():
    png = bytearray(encode(Image.new("1", (1, 1))))
    png[16:24] = struct.pack(">II", 20_000, 10_001)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return bytes(png)


@pytest.mark.parametrize(
    ("data", "why"),
    [(b"", "not an image"), (encode(PHOTO, "JPEG")[:900], "broken"), (oversized(), "200 megapixels")],
    ids=range(3),
)
def test_unusable_files_say_why(tmp_path, data, why):
    (tmp_path / "a.jpg").write_bytes(data)
    with pytest.raises(UnusablePhotoError, match=why):
        load_photo(tmp_path / "a.jpg")


def test_a_folder_is_walked_past_hidden_files_duplicates_and_loops(tmp_path, caplog):
    for seed, name in enumerate(["a.jpg", "trip/b.jpg", ".thumbs/c.jpg", "._a.jpg"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        picture(seed).save(tmp_path / name)
    (tmp_path / "trip" / "copy.jpg").write_bytes((tmp_path / "a.jpg").read_bytes())
    (tmp_path / "trip" / "up").symlink_to(tmp_path)
    (tmp_path / "notes.txt").write_text("not a photo")
    assert [photo.name for photo in find_photos(tmp_path)] == ["a.jpg", "trip/b.jpg"]
    assert caplog.messages == ["Skipped trip/copy.jpg: it is a duplicate of a.jpg."]


def test_prompts_as_an_editor_saves_them(tmp_path):
    (tmp_path / "prompts.txt").write_bytes("Décris.\r\n\r\n  Two \r\nDécris.".encode("utf-8-sig"))
    assert read_prompts(tmp_path / "prompts.txt") == ["Décris.", "Two"]
    (tmp_path / "prompts.txt").write_bytes("Décris.".encode("utf-16"))
    with pytest.raises(InputError, match="UTF-8"):
        read_prompts(tmp_path / "prompts.txt")
