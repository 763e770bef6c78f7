"""Where a run is stored, and whether it begins or resumes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from sif.detection.records import Identity, now
from sif.errors import InputError
from sif.files import StrPath, locked, visible_entries
from sif.records import FORMAT
from sif.store import runs
from sif.store.transcript import HEADER, Header, Transcript
from sif.store.triggers import TriggerStore

log = logging.getLogger(__name__)


def check_out(store: TriggerStore, out: StrPath | None) -> None:
    """Refuse a place that cannot hold a new or resumed run."""
    if store.run_digest and (out is None or Path(out).resolve().is_relative_to(store.folder.resolve())):
        raise InputError("A retest never changes the run that it repeats: name a folder outside it with --out.")
    if out is None:
        return
    folder = Path(out)
    if runs.is_finished(folder):
        raise InputError(f"{folder} holds a finished run, which is never overwritten: choose another --out.")
    if folder.is_file() or (visible_entries(folder) and not (folder / HEADER).exists()):
        raise InputError(f"{folder} holds something other than a run: choose another --out.")


@contextmanager
def held_transcript(store: TriggerStore, header: Header, out: StrPath | None) -> Iterator[Transcript]:
    """This suspect's unfinished transcript, or else a new one under `header`. No other process can write it."""
    folder = _default_folder(store, header.who) if out is None else Path(out)
    with locked(folder, f"Another `sif verify` is writing {folder}: wait for it to end."):
        check_out(store, folder)
        transcript = Transcript.open(folder) if (folder / HEADER).exists() else None
        if not (transcript and transcript.answers):
            yield Transcript.start(folder, header)
            return
        if _test_of(transcript.header) != _test_of(header):
            raise InputError(
                f"{folder} holds an unfinished run of another set, suspect or request: choose another --out."
            )
        transcript.check_against([trigger.image for trigger in store.triggers])
        log.info("Resuming %s, which holds %d answers.", folder, len(transcript.answers))
        yield transcript


def _test_of(header: Header) -> tuple[str | None, ...]:
    return header.set_id, header.retest_of, header.who.kind, header.who.slug


def _default_folder(store: TriggerStore, who: Identity) -> Path:
    """This suspect's unfinished run if there is one, else a new one."""
    stored = store.folder / "runs"
    for folder in visible_entries(stored):
        if (folder / HEADER).exists() and not runs.is_finished(folder):
            header = Header.load(folder / HEADER)
            # An older header leaves out a server's route, so only --out can say that it is this suspect's.
            if header.who.slug == who.slug and (header.format == FORMAT or who.kind != "endpoint"):
                return folder
    folders = (stored / f"{now():%Y-%m-%d}-{who.slug[:8]}-{number}" for number in count(1))
    return next(folder for folder in folders if not (folder / HEADER).exists())
