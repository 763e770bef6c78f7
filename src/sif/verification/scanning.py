"""Testing many suspects: servers side by side, and local models one at a time."""

import hmac
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from sif.detection.verdict import Outcome, Verdict
from sif.digests import canonical
from sif.errors import InputError, SifError, first_line
from sif.files import visible_entries
from sif.inputs.suspects import ListedSuspect
from sif.network import checked_url, public_url
from sif.progress import Progress
from sif.records import FORMAT, OMITTED_IF_UNSET, Record
from sif.responders.api.access import Access
from sif.store.runs import Run, is_finished
from sif.verification.suspect import LONG_ANSWERS, SuspectOptions, is_url, open_suspect
from sif.verification.testing import Examiner

log = logging.getLogger(__name__)

TERMS = "scan.json"
SERVERS_AT_ONCE = 8
STRENGTHS = ("derived", "inconclusive", "no evidence", None)


class ScanTerms(Record):
    """What must stay the same while a scan resumes, since each finished run used its share of α."""

    format: int = FORMAT
    set_id: str
    alpha: float
    suspects: int
    long_answers: bool


class ScanResult(BaseModel):
    """One row: its verdict, or else its error."""

    suspect: str
    model: str | None
    verdict: Annotated[Outcome | None, OMITTED_IF_UNSET] = None
    error: Annotated[str | None, OMITTED_IF_UNSET] = None
    p_bound: float | None = None
    hits: int | None = None
    queries: int | None = None
    hit_rate_below: float | None = None
    reasons: list[str] = []
    run: str | None = None

    def weakness(self) -> tuple[float, ...]:
        """A key that sorts the strongest evidence first, and errors last."""
        return STRENGTHS.index(self.verdict), self.p_bound or 1, -(self.hits or 0) / (self.queries or 1)


class _InterruptedError(Exception):
    """Ends a server's test, in its own thread, once the scan is stopped."""


@dataclass(frozen=True)
class Scanner:
    """Stores a run for each suspect in `folder`. One that is finished is read, and not asked again."""

    examiner: Examiner
    folder: Path
    access: Access
    long_answers: bool
    stopped: threading.Event = field(default_factory=threading.Event)

    def scan(self, suspects: Sequence[ListedSuspect], progress: Progress) -> list[ScanResult]:
        """The results, in the order of the suspects."""
        results: dict[ListedSuspect, ScanResult] = {}
        servers = [suspect for suspect in suspects if is_url(suspect.name)]

        def test(suspect: ListedSuspect) -> None:
            results[suspect] = self._result(suspect)

        # Its threads are daemons, so a server that hangs cannot keep a stopped scan alive.
        with ThreadPool(SERVERS_AT_ONCE) as pool:
            try:
                finished_servers = pool.imap_unordered(test, servers)
                finished_models = map(test, (suspect for suspect in suspects if not is_url(suspect.name)))
                progress("Scanning", 0, len(suspects))
                for _ in chain(finished_models, finished_servers):
                    progress("Scanning", len(results), len(suspects))
            finally:
                self.stopped.set()
        return [results[suspect] for suspect in suspects]

    def _result(self, suspect: ListedSuspect) -> ScanResult:
        shown = _public_name(suspect.name)
        try:
            verdict = self._verdict(suspect)
        except _InterruptedError:
            raise
        except Exception as error:  # noqa: BLE001 - whatever one suspect does must not end the others' tests
            message = str(error) if isinstance(error, SifError) else f"{type(error).__name__}: {first_line(error)}"
            log.warning("%s failed. %s", shown, message)
            return ScanResult(suspect=shown, model=suspect.model, error=message)
        summary = verdict.model_dump(include=set(ScanResult.model_fields))
        return ScanResult(suspect=shown, model=suspect.model, **summary)

    def _verdict(self, listed: ListedSuspect) -> Verdict:
        route_key = self.examiner.store.route_key
        name = hmac.digest(route_key, canonical([listed.name, listed.model]), "sha256").hex()  # a URL may hold a key
        out = self.folder / "runs" / name[:12]
        if is_finished(out):
            return Run.open(out).verdict
        access = replace(self.access, api_key_env=listed.api_key_env) if is_url(listed.name) else None
        with open_suspect(listed.name, SuspectOptions(listed.model, None, access, route_key)) as suspect:
            asked = suspect.with_suffix(LONG_ANSWERS) if self.long_answers else suspect
            return self.examiner.test(asked, out, self._check_stopped)

    def _check_stopped(self, stage: str, done: float, total: float) -> None:
        if self.stopped.is_set():
            raise _InterruptedError


def hold_to_terms(folder: Path, terms: ScanTerms) -> None:
    """Begin a scan in `folder`, or refuse to resume one that had other terms."""
    path = folder / TERMS
    if not path.exists():
        if visible_entries(folder):
            raise InputError(f"{folder} holds something other than a scan: choose another --out.")
        terms.save(path)
    elif (stored := ScanTerms.load(path)) != terms:
        raise InputError(
            f"{folder} holds a scan that divided α = {stored.alpha:g} among {stored.suspects} suspects. To resume it, "
            "keep its set, its options and its number of rows; otherwise choose another --out."
        )


def _public_name(name: str) -> str:
    """A URL without its query or password, which may be a key."""
    if not is_url(name):
        return name
    with suppress(InputError):
        return public_url(checked_url(name))
    return "(a URL that cannot be used)"
