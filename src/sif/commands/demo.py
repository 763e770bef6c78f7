"""The whole story, on a small real model and the bundled photos."""

import logging
from dataclasses import dataclass
from pathlib import Path

from sif.commands.make import make
from sif.commands.report import report
from sif.commands.verify import verify
from sif.detection.verdict import Verdict
from sif.detection.watermark import Score
from sif.errors import require_extra
from sif.files import StrPath, write_whole
from sif.inputs.photos import Photo, decode, encode, find_photos, load_photo
from sif.making.summary import Made
from sif.progress import Progress, silent
from sif.reporting.contact_sheet import contact_sheet
from sif.store.sets import MANIFEST, FingerprintSet

log = logging.getLogger(__name__)

SOURCE = "HuggingFaceTB/SmolVLM-256M-Instruct"
CONTROL = "HuggingFaceTB/SmolVLM-500M-Instruct"
ONE_TILE = {"do_image_splitting": False, "size.longest_edge": 512}
PHOTOS = Path(__file__).parent.parent / "data" / "photos"
# Quick triggers that fire on an exact copy. They are not made to survive any change to the model or the image.
SETTINGS = {
    "steps": 14,
    "extra_rounds": 8,
    "rate": 7,
    "words": 7,
    "coarseness": 2,
    "warmup": 0.4,
    "resample_every": 7,
    "stop_at": 0,
    "vision_noise": 0,
    "text_noise": 0.03,
    "upload_share": 0,
    "system_share": 0,
}
COUNTS = (8, 11, 15, 20, 26, 33)  # the set grows through these until both verdicts are clear
CROPS = {"top-left": (0, 0, 0.7, 0.7), "bottom-right": (0.3, 0.3, 1, 1)}  # as shares of the width and the height


@dataclass(frozen=True)
class Demo:
    """What the demo made and found."""

    made: Made
    source: Verdict
    control: Verdict
    photo: str  # the one whose answers follow
    plain_answer: Score
    trigger_answer: Score
    contact_sheet: Path
    report: Path


def demo(out: StrPath = "sif-demo", *, progress: Progress = silent) -> Demo:
    """Make triggers for SmolVLM-256M, then verify it and SmolVLM-500M. Run again, it resumes."""
    require_extra("local", "sif demo")
    log.info("This takes 5 to 8 minutes on two CPU cores, after 1.5 GB of downloads. Stop at any time: it resumes.")
    folder = Path(out)
    for count in COUNTS:
        made = _grow(folder, count, progress)
        if not made.ready and count != COUNTS[-1]:
            continue
        source = verify(made.set, SOURCE, all=True, processor=ONE_TILE, progress=progress)
        control = verify(made.set, CONTROL, all=True, processor=ONE_TILE, progress=progress)
        if source.verdict == "derived" and control.verdict == "no evidence":
            break

    fingerprints = FingerprintSet.open(made.set)
    sheet = _write_contact_sheet(folder, fingerprints, made)
    page = report(str(source.run), folder / "report.html", images=True)
    shown = _clearest(made, source)
    trigger = fingerprints.triggers[shown]
    detector = fingerprints.detector()
    (plain,) = detector.score([trigger.plain_answer], shown)
    (steered,) = detector.score([source.triggers[shown].answer], shown)
    return Demo(made, source, control, trigger.photo, plain, steered, sheet, page)


def _grow(folder: Path, count: int, progress: Progress) -> Made:
    """Bring the set to `count` triggers, or as near as the photos allow."""
    photos = folder / "photos"
    write_photos(photos, count)
    exists = (folder / "set" / MANIFEST).exists()
    is_begun = exists and FingerprintSet.open(folder / "set", may_be_empty=True).is_begun
    return make(
        SOURCE,
        photos,
        folder / "set",
        count=None if count == COUNTS[-1] else count,
        base=None if is_begun else "none",
        controls=[CONTROL],
        settings=None if is_begun else SETTINGS,
        processor=ONE_TILE,
        progress=progress,
    )


def write_photos(folder: Path, count: int) -> None:
    """The bundled photos and, only if `count` triggers need more, crops of them."""
    originals = find_photos(PHOTOS)
    for photo in originals:
        write_whole(folder / photo.name, photo.path.read_bytes())
        if count > len(originals):
            _write_crops(photo, folder)


def _write_crops(photo: Photo, folder: Path) -> None:
    image = load_photo(photo.path)
    for name, (left, top, right, bottom) in CROPS.items():
        box = (left * image.width, top * image.height, right * image.width, bottom * image.height)
        write_whole(folder / f"{photo.path.stem}-{name}.png", encode(image.crop(box)))


def _write_contact_sheet(folder: Path, fingerprints: FingerprintSet, made: Made) -> Path:
    pairs = []
    for index, trigger in enumerate(made.triggers):
        caption = f"trigger: {trigger.green} green words of {trigger.distinct}"
        pairs.append((load_photo(folder / "photos" / trigger.photo), decode(fingerprints.image(index)), caption))
    path = folder / "contact-sheet.png"
    write_whole(path, encode(contact_sheet(pairs)))
    return path


def _clearest(made: Made, source: Verdict) -> int:
    """The index of the trigger with the greenest natural answer."""
    pairs = zip(made.triggers, source.triggers, strict=True)
    ranks = [(trigger.flaw is None, result.green or 0) for trigger, result in pairs]
    return ranks.index(max(ranks))
