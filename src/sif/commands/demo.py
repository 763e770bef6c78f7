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
from sif.inputs.photos import decode, encode, load_photo
from sif.making.summary import Made
from sif.progress import Progress, silent
from sif.reporting.contact_sheet import contact_sheet
from sif.store.sets import FingerprintSet

log = logging.getLogger(__name__)

SOURCE = "HuggingFaceTB/SmolVLM-256M-Instruct"
CONTROL = "HuggingFaceTB/SmolVLM-500M-Instruct"
ONE_TILE = {"do_image_splitting": False, "size.longest_edge": 512}
PHOTOS = Path(__file__).parent.parent / "data" / "photos"
# Short, easy rounds.
SETTINGS = {"steps": 40, "extra_rounds": 6, "vision_noise": 0.05, "text_noise": 0.03, "rate": 5, "resample_every": 6}
FEWEST = 8


@dataclass(frozen=True)
class Demo:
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
    log.info("This takes about 15 minutes on two CPU cores, after 1.5 GB of downloads. Stop at any time: it resumes.")
    folder = Path(out)
    for count in (FEWEST, None):  # then every photo, if those few cannot reach `derived`
        made = make(
            SOURCE,
            PHOTOS,
            folder / "set",
            count=count,
            controls=[CONTROL],
            settings=SETTINGS,
            processor=ONE_TILE,
            progress=progress,
        )
        if made.ready:
            break
    source, control = (
        verify(made.set, name, all=True, processor=ONE_TILE, progress=progress) for name in (SOURCE, CONTROL)
    )

    fingerprints = FingerprintSet.open(made.set)
    pairs = [
        (
            load_photo(PHOTOS / each.photo),
            decode(fingerprints.image(index)),
            f"trigger: {each.green} green words of {each.distinct}",
        )
        for index, each in enumerate(made.triggers)
    ]
    write_whole(folder / "contact-sheet.png", encode(contact_sheet(pairs)))
    shown = max(
        range(len(pairs)), key=lambda index: (made.triggers[index].flaw is None, source.triggers[index].green or 0)
    )
    trigger, detector = fingerprints.triggers[shown], fingerprints.detector()
    plain, steered = (
        detector.score([answer], shown)[0] for answer in (trigger.plain_answer, source.triggers[shown].answer)
    )
    page = report(str(source.run), folder / "report.html", images=True)
    return Demo(made, source, control, trigger.photo, plain, steered, folder / "contact-sheet.png", page)
