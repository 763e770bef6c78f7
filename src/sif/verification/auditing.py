"""Holding a finished run against its seals, and saying no more than it shows."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from cryptography.x509 import Certificate
from pydantic import BaseModel

from sif.detection.records import Retirement, Seal
from sif.detection.sealing import breaches, key_dependence
from sif.detection.verdict import RULE_VERSION, Verdict
from sif.detection.watermark_detector import WatermarkDetector
from sif.reporting.text import counted
from sif.store.runs import Run
from sif.store.timestamps import BadTimestampError, stamped_time

CANNOT_PROVE = [
    "That the source, the suspect and the controls really gave these answers. To check that, ask them again: "
    "`sif verify RUN MODEL --out NEW` needs only this run.",
    "That this was the only run, or this the only set.",
    "That the triggers were not fitted to the suspect, unless the seal is older than the suspect.",
]
LISTED_NAMES = 5


class SealCheck(BaseModel):
    """The seal that a run was held against."""

    digest: str
    date: datetime
    dated_by: Literal["the owner", "an authority, signature not checked", "an authority, signature checked"]
    triggers: int  # of those used, how many it covers


class Audit(Verdict):
    """A run's verdict on its seal's terms, and all that an expert should know of it."""

    suspect: str
    run_digest: str
    seal: SealCheck | None  # None: unsealed
    problems: list[str]  # any one of them voids the run
    notes: list[str]
    cannot_prove: list[str] = CANNOT_PROVE
    tests: int | None = None  # that the set had made in all, by the owner's record
    retired: list[Retirement] = []
    retest_of: str | None = None  # a run's digest
    todays_verdict: Verdict | None = None  # for a run of an older rule, if it differs


def audit_run(run: Run, published: str | None = None, roots: Sequence[Certificate] = ()) -> Audit:
    """`published` is the digest of the seal to hold the run against, and `roots` are the authority's."""
    problems = list(dict.fromkeys(_tampering(run)))
    seals = run.evidence.seals
    if published is not None:
        seals = [seal for seal in seals if seal.digest == published.strip().lower()]
        if not seals:
            problems.append("The run has no seal with the published digest.")
    is_current = run.closing.rule == RULE_VERSION
    seal, today = _best_seal(run, seals)
    verdict = today if is_current else run.verdict
    notes = list(_notes(run))
    check = None
    if seal:
        check = _check_date(run, seal, roots, problems)
        if verdict.verdict != run.verdict.verdict:
            problems.append(
                f"The run claims {run.verdict.verdict!r}, but on the seal's terms the verdict is {verdict.verdict!r}."
            )
        notes = [*_seal_notes(run, seal, published), *notes]
    if roots and not (seal and run.timestamp(seal)):
        problems.append("The run has no timestamp to check against the authority's certificate.")
    differs = today.verdict != verdict.verdict
    if differs:
        notes.insert(0, " ".join([f"Under today's rule the verdict is {today.verdict!r}.", *today.reasons]))
    history = run.closing.history
    return Audit(
        **dict(verdict.model_copy(update={"run": str(run.folder)})),
        suspect=run.transcript.header.who.label,
        run_digest=run.run_digest,
        seal=check,
        problems=problems,
        notes=notes,
        tests=history.tests if history else None,
        retired=run.evidence.retired,
        retest_of=run.transcript.header.retest_of,
        todays_verdict=today if differs else None,
    )


def _tampering(run: Run) -> Iterator[str]:
    if isinstance(run.decided_by, WatermarkDetector):
        for seal in run.evidence.seals:
            yield from breaches(run.decided_by, seal, run.closing.rule)
        yield from key_dependence(run.decided_by)


def _best_seal(run: Run, seals: Sequence[Seal]) -> tuple[Seal | None, Verdict]:
    """The oldest seal that bears out the most, and today's verdict on its terms."""
    detector = run.detector()
    who = run.transcript.header.who
    is_current = detector is run.decided_by
    scores = run.scores if is_current else detector.score(run.transcript.texts(len(run.scores)))
    stated = run.verdict if is_current else detector.decide(scores, run.closing.alpha, who)
    widest_first = sorted(seals, key=lambda seal: -min(len(scores), len(seal.triggers)))
    if not (seals and stated.verdict == "derived" and isinstance(detector, WatermarkDetector)):
        return next(iter(widest_first), None), stated  # a seal guards against accusation, and changes nothing else
    on_terms = [(seal, detector.decide(scores, min(seal.alpha, stated.alpha), who, seal)) for seal in widest_first]
    seal, verdict = next((pair for pair in on_terms if pair[1].verdict == "derived"), on_terms[0])
    if verdict.verdict != "derived":
        reason = f"The hits do not suffice on the sealed terms: {_terms_of(seal)}."
        verdict = verdict.model_copy(update={"verdict": "inconclusive", "reasons": [reason]})
    return seal, verdict


def _terms_of(seal: Seal) -> str:
    return f"{counted(len(seal.triggers), 'trigger')}, {counted(len(seal.controls), 'control')} and α = {seal.alpha:g}"


def _seal_notes(run: Run, seal: Seal, published: str | None) -> Iterator[str]:
    used = len(run.scores)
    if len(seal.triggers) < used or seal.alpha < run.closing.alpha:
        covered = min(used, len(seal.triggers))
        on_sealed = run.decided_by.decide(run.scores[:covered], seal.alpha).verdict
        yield (
            f"The seal covers {covered} of the {used} triggers used, at α = {seal.alpha:g}. "
            f"On those terms alone the verdict is {on_sealed!r}."
        )
    first = next(each for each in run.evidence.seals if len(each.triggers) >= min(used, len(seal.triggers)))
    if first != seal:
        yield f"The same triggers are in an earlier seal, {first.digest}, which the owner dated {first.date.date()}."
    if published is None:
        yield "Compare the seal's digest with the one that the owner published, or pass that with --seal."


def _notes(run: Run) -> Iterator[str]:
    header = run.transcript.header
    for retirement in run.evidence.retired:
        yield (
            f"The owner retired the control {retirement.who.label} on {retirement.date.date()}, when it had hit "
            f"{retirement.hits} of {retirement.answers}, with this reason: {retirement.reason}"
        )
    if unopened := sum(len(control.unopened) for control in run.evidence.controls):
        yield f"{unopened} answers of controls are to triggers that stay secret, so their scores are taken as stated."
    if header.seen_before:
        yield (
            f"The owner had shown this suspect, or its host, the first {header.seen_before} triggers "
            "in an earlier test or calibration."
        )
    if history := run.closing.history:
        yield (
            f"By the owner's record, the set had made {counted(history.tests, 'test')} in all, "
            f"{history.repeats + 1} of them known to be of this suspect. The chances of a false accusation add up."
        )
        if history.scanned > 1:
            yield f"This is one of a scan of {history.scanned} suspects, and its α is its share of the scan's."
    if header.retest_of:
        yield f"This is a retest with the triggers of run {header.retest_of}, which were no longer secret."
    if header.who.suffix:
        yield f"Each prompt was followed by “{header.who.suffix.strip()}”"
    if header.who.kind == "endpoint" and header.who.route:
        yield "The requests had further headers, fields or a query, which may be secret and are not stored."
    served = sorted(
        {answer.receipt["model"] for answer in run.transcript.answers.values() if "model" in answer.receipt}
    )
    if served and served != [header.who.model]:
        yield f"The server said that it answered with: {', '.join(served[:LISTED_NAMES])}."


def _check_date(run: Run, seal: Seal, roots: Sequence[Certificate], problems: list[str]) -> SealCheck:
    covered = min(len(run.scores), len(seal.triggers))
    check = SealCheck(digest=seal.digest, date=seal.date, dated_by="the owner", triggers=covered)
    if (reply := run.timestamp(seal)) is not None:
        try:
            check.date = stamped_time(reply, seal, roots)
            check.dated_by = "an authority, signature checked" if roots else "an authority, signature not checked"
        except BadTimestampError as error:
            problems.append(f"The seal's timestamp is not valid: {error}.")
    return check
