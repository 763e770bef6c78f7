"""Recheck a run as a third party, from its folder alone."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal

from cryptography.x509 import Certificate, load_pem_x509_certificates
from pydantic import BaseModel

from sif.detection.records import Seal
from sif.detection.sealing import breaches, key_dependence
from sif.detection.verdict import Verdict
from sif.errors import InputError
from sif.files import StrPath, read_bytes
from sif.store.runs import Run
from sif.store.timestamps import BadTimestampError, stamped_time

CANNOT_PROVE = [
    "That the suspect and the controls really gave these answers.",
    "That this was the only run, or this the only set.",
    "That the triggers were not fitted to the suspect, unless the seal is older than the suspect.",
]


class SealCheck(BaseModel):
    digest: str
    date: datetime
    dated_by: Literal["the owner", "an authority, signature not checked", "an authority, signature checked"]
    triggers: int  # of those used, how many it covers


class Audit(Verdict):
    suspect: str
    run_digest: str
    seal: SealCheck | None  # None: unsealed
    problems: list[str]  # any one of them voids the verdict
    notes: list[str]
    cannot_prove: list[str] = CANNOT_PROVE


def audit(run: StrPath, *, seal: str | None = None, tsa_cert: StrPath | None = None) -> Audit:
    """Recompute the verdict, and hold the run against its seal. `seal` is the digest that was published.

    A changed or missing file raises `InputError`. Whatever else is wrong is listed in `problems`.
    """
    return audit_run(Run.open(run), seal, _certificates(Path(tsa_cert)) if tsa_cert else [])


def audit_run(run: Run, published: str | None = None, roots: Sequence[Certificate] = ()) -> Audit:
    detector, used = run.detector, run.verdict.queries
    seals = detector.evidence.seals
    problems = [
        *dict.fromkeys(breach for seal in seals for breach in breaches(detector, seal)),
        *(key_dependence(detector) if detector.has_bound else ()),
    ]
    notes = []
    if published is not None:
        seals = [seal for seal in seals if seal.digest == published.strip().lower()]
        if not seals:
            problems.append("The run has no seal with the published digest.")
    seal = max(seals, key=lambda seal: min(used, len(seal.triggers)), default=None)  # the oldest of the widest
    check = None
    if seal:
        check = _check_date(run, seal, roots, problems)
        on_sealed = detector.decide(run.scores[: check.triggers], seal.alpha).verdict
        if check.triggers < used or (seal.alpha < run.verdict.alpha and on_sealed != run.verdict.verdict):
            notes.append(
                f"The seal covers {check.triggers} of the {used} triggers used, at α = {seal.alpha:g}. "
                f"On those terms alone the verdict is {on_sealed!r}."
            )
        if published is None:
            notes.append("Compare the seal's digest with the one that the owner published, or pass that with --seal.")
    if roots and not (seal and run.timestamp(seal)):
        problems.append("The run has no timestamp to check against the authority's certificate.")
    if unopened := sum(len(control.unopened) for control in detector.evidence.controls):
        notes.append(
            f"{unopened} answers of controls are to triggers that stay secret, so their scores are taken as stated."
        )
    if before := run.transcript.header.seen_before:
        notes.append(f"The owner had shown this suspect the first {before} triggers in an earlier test.")
    suspect = run.transcript.header.who.label
    return Audit(
        **dict(run.verdict), suspect=suspect, run_digest=run.digest, seal=check, problems=problems, notes=notes
    )


def _check_date(run: Run, seal: Seal, roots: Sequence[Certificate], problems: list[str]) -> SealCheck:
    check = SealCheck(
        digest=seal.digest, date=seal.date, dated_by="the owner", triggers=min(run.verdict.queries, len(seal.triggers))
    )
    if (reply := run.timestamp(seal)) is not None:
        try:
            check.date = stamped_time(reply, seal, roots)
            check.dated_by = "an authority, signature checked" if roots else "an authority, signature not checked"
        except BadTimestampError as error:
            problems.append(f"The seal's timestamp is not valid: {error}.")
    return check


def _certificates(path: Path) -> list[Certificate]:
    try:
        return load_pem_x509_certificates(read_bytes(path, 1 << 24))
    except ValueError:
        raise InputError(f"{path} holds no certificate: give the authority's root certificate, in PEM.") from None
