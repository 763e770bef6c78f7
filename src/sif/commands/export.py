"""Write the images and the sheet for a suspect that has only a chat page."""

from pathlib import Path

from sif.errors import InputError
from sif.files import StrPath, read_bytes, write_whole
from sif.responders.sheet import blank_sheet, image_name
from sif.store.runs import open_set_or_run
from sif.verification.suspect import LONG_ANSWERS


def export(set: StrPath, out: StrPath, *, long_answers: bool = False) -> Path:
    """Write `questions.csv` and `images/` in `out`, without keys, and return the sheet's path. `set` may be a run."""
    store = open_set_or_run(set)
    path = Path(out) / "questions.csv"
    if store.run_digest and path.resolve().is_relative_to(store.folder.resolve()):
        raise InputError("A retest never changes the run that it repeats: name a folder outside it with --out.")
    sheet = blank_sheet(store.triggers, LONG_ANSWERS if long_answers else "")
    if path.exists() and not sheet.startswith(read_bytes(path)):
        raise InputError(f"{path} may hold answers, and is never overwritten: choose another --out.")
    for trigger in store.triggers:
        if image := store.image(trigger.index):
            write_whole(path.parent / "images" / image_name(trigger), image, durable=False)
    write_whole(path, sheet)
    return path
