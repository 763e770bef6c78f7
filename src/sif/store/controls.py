"""A set's controls on disk: a transcript for each, and a record of each that is retired."""

from collections.abc import Iterator
from pathlib import Path

from sif.detection.records import Identity, Retirement
from sif.files import visible_entries
from sif.store.transcript import HEADER, Transcript

UNFINISHED = "unfinished"  # an empty file, from a calibration's first new answer to its last


def control_folder(set_folder: Path, who: Identity) -> Path:
    """Where this control's transcript is, or will be."""
    return set_folder / "controls" / who.slug


def control_folders(set_folder: Path) -> Iterator[Path]:
    """Those that hold a transcript, retired or not."""
    for folder in visible_entries(set_folder / "controls"):
        if (folder / HEADER).exists() or (folder / "answers").exists():
            yield folder


def control_transcripts(set_folder: Path) -> list[Transcript]:
    """Of the controls that have answered, and are not retired."""
    retired = {retirement.who.slug for retirement in retirements(set_folder)}
    transcripts = map(Transcript.open, control_folders(set_folder))
    return [each for each in transcripts if each.answers and each.header.who.slug not in retired]


def retirement_path(set_folder: Path, who: Identity) -> Path:
    """Where this control's retirement is, or would be."""
    return set_folder / "retired" / f"{who.slug}.json"


def retirements(set_folder: Path) -> list[Retirement]:
    """In a fixed order."""
    return [Retirement.load(path) for path in sorted((set_folder / "retired").glob("[!.]*.json"))]
