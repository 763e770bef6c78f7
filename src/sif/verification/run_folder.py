"""Where a run is stored, and whether it begins or resumes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from sif.detection.records import Identity, now
from sif.errors import InputError
from sif.files import StrPath, locked, visible_entries
from sif.store import runs
from sif.store.seen import Seen
from sif.store.sets import FingerprintSet
from sif.store.transcript import HEADER, Header, Transcript

log = logging.getLogger(__name__)


def check_out(folder: Path) -> None:
    if runs.is_finished(folder):
        raise InputError(f"{folder} holds a finished run, which is never overwritten: choose another --out.")
    if folder.is_file() or (visible_entries(folder) and not (folder / HEADER).exists()):
        raise InputError(f"{folder} holds something other than a run: choose another --out.")


@contextmanager
def held_transcript(
    fingerprints: FingerprintSet, who: Identity, out: StrPath | None, seen: Seen
) -> Iterator[Transcript]:
    folder = _default_folder(fingerprints, who) if out is None else Path(out)
    with locked(folder, f"Another `sif verify` is writing {folder}: wait for it to end."):
        check_out(folder)
        transcript = Transcript.open(folder) if (folder / HEADER).exists() else None
        if transcript and transcript.answers:
            if (transcript.header.set_id, transcript.header.who.slug) != (fingerprints.manifest.id, who.slug):
                raise InputError(
                    f"{folder} holds an unfinished run of another set, suspect or request: choose another --out."
                )
            transcript.check_against([trigger.image for trigger in fingerprints.triggers])
            log.info("Resuming %s, which holds %d answers.", folder, len(transcript.answers))
        else:
            transcript = Transcript.start(
                folder, fingerprints.manifest.id, fingerprints.manifest.format, who, seen.count
            )
            if seen.earlier:
                log.warning(
                    "This repeats an earlier test: %s has already seen the first %d triggers, last on %s.",
                    *(seen.suspect, seen.count, seen.earlier.last.date()),
                )
        yield transcript


def _default_folder(fingerprints: FingerprintSet, who: Identity) -> Path:
    """This suspect's unfinished run if there is one, else a new one."""
    stored = fingerprints.folder / "runs"
    for folder in visible_entries(stored):
        if (
            (folder / HEADER).exists()
            and not runs.is_finished(folder)
            and Header.load(folder / HEADER).who.slug == who.slug
        ):
            return folder
    folders = (stored / f"{now():%Y-%m-%d}-{who.slug[:8]}-{number}" for number in count(1))
    return next(folder for folder in folders if not runs.is_finished(folder))
