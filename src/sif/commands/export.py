"""Write the images and the sheet for a suspect that has only a chat page."""

from pathlib import Path

from sif.errors import InputError
from sif.files import StrPath, read_bytes, write_whole
from sif.responders.sheet import blank_sheet, image_name
from sif.store.sets import FingerprintSet


def export(set: StrPath, out: StrPath) -> Path:
    """Write `questions.csv` and `images/` in `out`, without keys, and return the sheet's path."""
    fingerprints = FingerprintSet.open(set)
    path, sheet = Path(out) / "questions.csv", blank_sheet(fingerprints.triggers)
    if path.exists() and not sheet.startswith(read_bytes(path)):
        raise InputError(f"{path} may hold answers, and is never overwritten: choose another --out.")
    for trigger in fingerprints.triggers:
        if image := fingerprints.image(trigger.index):
            write_whole(path.parent / "images" / image_name(trigger), image, durable=False)
    write_whole(path, sheet)
    return path
