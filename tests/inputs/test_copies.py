import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from support.fakes import fake_set, picture, run_with, save_photos

import sif
from sif.inputs.copies import unused_photos
from sif.inputs.photos import decode, encode, file_digest, load_photo, resized
from sif.inputs.prompts import BUNDLED
from sif.reporting.contact_sheet import contact_sheet
from sif.responders.base import Query, Reply
from sif.responders.cover import Covered
from sif.store.sets import FingerprintSet

PHOTOS = BUNDLED.with_name("photos")
CAT = load_photo(PHOTOS / "chelsea.jpg")


def names(folder, triggers=None):
    return sorted(photo.name for photo in unused_photos(folder, triggers or {}, seed=0))


def save_versions(image, folder, stem):
    """As editors, messengers and thumbnailers save it again."""
    folder.mkdir(exist_ok=True)
    image.save(folder / f"{stem} copy.png", compress_level=1)
    image.save(folder / f"{stem} poor.jpg", quality=30)
    image.save(folder / f"{stem}.webp", quality=60, method=0)
    image.reduce(3).save(folder / f"{stem} small.jpg")
    if stem != "photo":  # a cropped trigger is no record of its photo's proportions
        image.resize((224, 224)).save(folder / f"{stem} stretched.jpg")
    return folder


def perturbed(image, seed=0):
    noise = np.random.default_rng(seed).choice([-16, 16], (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def page(seed):
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (420, 594), "white")
    lines = ("".join(rng.choice(list("etaoin shrdlu"), 70)) for _ in range(36))
    ImageDraw.Draw(image).text((30, 30), "\n".join(lines), fill="black")
    return image


def with_ball(image):
    changed = image.copy()
    ImageDraw.Draw(changed).ellipse((40, 40, 64, 64), fill="white")
    return changed


def test_of_many_versions_of_a_photo_one_is_used(tmp_path, caplog):
    save_versions(CAT, tmp_path, "cat")
    shutil.copy(PHOTOS / "coffee.jpg", tmp_path)
    cat, coffee = names(tmp_path)
    assert cat.startswith("cat") and coffee == "coffee.jpg"
    assert len(caplog.messages) == 4 and all(f"near-duplicate of {cat}" in note for note in caplog.messages)


def test_photos_that_only_look_alike_are_all_used(tmp_path):
    crops = [CAT, ImageOps.crop(CAT, 12), resized(CAT, (300, 300)), CAT.crop((0, 0, 300, 300))]
    dark = [picture(seed, (200, 150)).point(lambda level: level // 12) for seed in range(3)]
    plain = [Image.new("RGB", (90, 60), colour) for colour in [(200, 0, 0), (0, 102, 0)]]  # equally bright
    images = [*crops, with_ball(CAT), *dark, *plain, page(0), page(1), *map(picture, range(10, 110))]
    for number, image in enumerate(images):
        image.save(tmp_path / f"{number}.jpg")
    assert len(names(tmp_path)) == len(images)


@pytest.mark.parametrize("size", [(448, 308), (336, 336), (512, 340)], ids=["whole patches", "a square", "uncropped"])
@pytest.mark.parametrize("photo_is_kept", [True, False])
def test_a_set_grows_past_its_triggers_and_their_photos(tmp_path, size, photo_is_kept):
    trigger = perturbed(resized(CAT, size))
    trigger.save(tmp_path / "0000.png", compress_level=1)
    folder = save_versions(CAT, tmp_path / "photos", "photo")
    save_versions(trigger, folder, "trigger")
    shutil.copy(PHOTOS / "coffee.jpg", folder)
    CAT.crop((100, 0, 400, 250)).save(folder / "crop.jpg")
    if photo_is_kept:
        shutil.copy(PHOTOS / "chelsea.jpg", folder)
    assert names(folder, {tmp_path / "0000.png": file_digest(PHOTOS / "chelsea.jpg")}) == ["coffee.jpg", "crop.jpg"]


def test_real_triggers_are_a_record_of_their_photos(example_set, tmp_path):
    fingerprints = FingerprintSet.open(example_set)
    for trigger in fingerprints.triggers[:4]:
        load_photo(PHOTOS / trigger.photo).save(tmp_path / trigger.photo, quality=70)
    made = {fingerprints.path(trigger.index, "png"): trigger.photo_digest for trigger in fingerprints.triggers[:3]}
    assert names(tmp_path, made) == [fingerprints.triggers[3].photo]


def test_each_photo_is_decoded_once_and_only_when_it_is_taken(tmp_path, monkeypatch):
    loaded = []
    for module in ("photos", "copies"):
        monkeypatch.setattr(f"sif.inputs.{module}.load_photo", lambda path: loaded.append(path) or load_photo(path))
    photos = unused_photos(save_photos(tmp_path, 200), {}, seed=0)
    taken = [next(photos).path for _ in range(150)]
    assert loaded == taken


@pytest.fixture
def strewn(tmp_path):
    """One photo, among all that sif writes of another set."""
    folder = save_photos(tmp_path / "pictures", 1, first=500)
    other = fake_set(folder / "set", 3, image=lambda index: encode(picture(900 + index)))
    run_with(other, "HHH", folder / "run")
    sif.export(other.folder, folder / "sheet")
    for path in (folder / "sheet" / "images").iterdir():
        load_photo(path).save(folder / path.with_suffix(".jpg").name)
    (folder / "link.png").symlink_to(other.path(0, "png"))
    sheet = contact_sheet([(picture(seed), picture(seed), "trigger") for seed in range(3)])
    sheet.save(folder / "contact-sheet.png")
    sheet.reduce(2).save(folder / "for the slides.jpg")
    return folder


def test_no_sets_pictures_are_photos(strewn, caplog):
    assert names(strewn) == ["photo500.jpg"] and "show a set's triggers" in caplog.text
    for inner in ("set/triggers", "run/images", "sheet/images"):
        with pytest.raises(sif.InputError, match="no usable photo"):
            names(strewn / inner)


def test_photos_with_such_names_or_white_margins_are_photos(tmp_path):
    (tmp_path / "images").mkdir()
    for seed, name in enumerate(["IMG_20270104_153012.jpg", "IMG_0001_153012.jpg", "images/0000.png"]):
        picture(seed).save(tmp_path / name)
    ImageOps.pad(picture(9), (1260, 688), color="white").save(tmp_path / "product.jpg")
    assert len(names(tmp_path)) == 4


class Listener:
    def __init__(self):
        self.cover = []

    def answer(self, queries):
        for query in queries:
            if query.index < 0:
                self.cover.append(decode(query.image))
            yield Reply(query.index, "")


def test_cover_is_never_a_trigger_or_a_triggers_photo(strewn, tmp_path):
    trigger = perturbed(resized(CAT, (336, 336)))
    trigger.save(tmp_path / "0007.png", compress_level=1)
    save_versions(CAT, strewn, "photo")
    save_versions(trigger, strewn, "trigger")
    listener = Listener()
    covered = Covered(listener, strewn, 20, ["Describe."], set(), [tmp_path / "0007.png", tmp_path / "none.png"])
    queries = [Query(index, "Describe.", encode(picture(0, (60, 70)))) for index in range(20)]
    assert [reply.index for reply in covered.answer(queries)] == list(range(20))
    assert len(listener.cover) > 30
    assert {image.tobytes() for image in listener.cover} == {load_photo(strewn / "photo500.jpg").tobytes()}

    (strewn / "photo500.jpg").unlink()
    with pytest.raises(sif.InputError, match="cover needs others"):
        Covered(listener, strewn, 1, ["Describe."], set(), [tmp_path / "0007.png"])


def test_make_and_verify_use_neither_an_export_nor_a_second_save(tmp_path, tiny, cli):
    folder = save_photos(tmp_path / "pictures", 2)
    load_photo(folder / "photo0.jpg").save(folder / "again.png")
    command = "make", tiny(), folder, "--out", tmp_path / "set", "--recipe", "ordinary", "--steps", 1
    assert cli(*command, "--count", 3).refused("2 usable photos")
    assert len(cli(*command, "--json").json["triggers"]) == 2

    images = sif.export(tmp_path / "set", folder / "sheet").with_name("images")
    load_photo(min(images.iterdir())).save(folder / "holiday.jpg")
    assert cli(*command, "--count", 3).refused("2 usable photos")
    assert cli("verify", tmp_path / "set", tiny(), "--cover", folder).refused("cover needs others")
    save_photos(folder, 1, first=2)
    assert cli(*command, "--count", 3).status == 0
    assert FingerprintSet.open(tmp_path / "set").triggers[2].photo == "photo2.jpg"
