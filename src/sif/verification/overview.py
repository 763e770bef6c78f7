"""How a set or a run stands. It holds no key, prompt or answer, so it is safe to show."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from sif.detection.detector import Detector
from sif.detection.records import Evidence, Identity, MarkedControl, Retirement, Role, Rule, Seal
from sif.detection.sealing import seal_of
from sif.detection.verdict import ALPHA, Outcome, trigger_id
from sif.detection.watermark_detector import WatermarkDetector
from sif.store.runs import Run
from sif.store.seen import sightings
from sif.store.sets import FingerprintSet
from sif.store.triggers import TriggerStore
from sif.verification.auditing import audit_run


class ControlInfo(BaseModel):
    """An innocent model, and how often it hits."""

    id: str
    name: str
    role: Role
    hits: int
    answers: int
    hit_rate: float
    counts: bool  # as an unrelated control


class SealInfo(BaseModel):
    """A seal, and what it covers."""

    digest: str
    date: datetime
    timestamped: bool
    alpha: float
    triggers: int
    controls: int


class Exposure(BaseModel):
    """Someone who has been shown the first triggers."""

    suspect: str
    triggers: int
    date: datetime
    verdict: Outcome | None  # None for a control, an unfinished test, or one that an older release recorded


class Overview(BaseModel):
    """What `sif info` shows. Of a run, `triggers` and `source_hits` count the opened triggers alone."""

    kind: Literal["set", "run"]
    folder: str
    format: int
    source: Identity
    base: str | None
    against: list[str]
    recipe: str | None  # a run does not say
    triggers: int
    source_hits: int
    flaws: dict[str, str]  # by trigger id: why its answer is not natural
    pi0: float
    controls: list[ControlInfo]
    retired: list[Retirement]
    seals: list[SealInfo]
    tests: list[Exposure]
    hosts: list[Exposure]  # that served a control
    unseen: int | None  # triggers that no server or chat page has been shown; a run does not say
    next_steps: list[str]


def set_overview(fingerprints: FingerprintSet) -> Overview:
    """Of the owner's set."""
    detector = fingerprints.detector()
    seen = sightings(fingerprints.folder)
    exposures = [
        Exposure(
            suspect=each.who.label if each.who else each.suspect,
            triggers=each.triggers,
            date=each.last,
            verdict=each.verdict,
        )
        for each in seen
    ]
    spent = max((each.triggers for each in seen if not (each.who and each.who.weights)), default=0)
    return Overview(
        **_shared(fingerprints, detector),
        kind="set",
        format=fingerprints.manifest.format,
        recipe=fingerprints.manifest.making.recipe,
        flaws={trigger_id(trigger.index): trigger.flaw for trigger in fingerprints.triggers if trigger.flaw},
        tests=[exposure for exposure, each in zip(exposures, seen, strict=True) if not each.as_control],
        hosts=[exposure for exposure, each in zip(exposures, seen, strict=True) if each.as_control],
        unseen=max(0, len(fingerprints.triggers) - spent),
        next_steps=_next_steps(detector, spent),
    )


def run_overview(run: Run) -> Overview:
    """Of a finished run, whose one test has the audit's verdict."""
    audit = audit_run(run)
    header = run.transcript.header
    if audit.problems:
        next_steps = [f"The run fails its audit. {problem}" for problem in audit.problems]
    elif isinstance(run.rule, Rule):
        next_steps = [*audit.reasons, "Check it with `sif audit`, or write it up with `sif report`."]
    else:
        next_steps = ["`sif audit` gives a baseline's FMR."]
    return Overview(
        **_shared(run, run.decided_by),
        kind="run",
        format=header.format,
        recipe=None,
        flaws={},
        tests=[Exposure(suspect=audit.suspect, triggers=audit.queries, date=header.started, verdict=audit.verdict)],
        hosts=[],
        unseen=None,
        next_steps=next_steps,
    )


def _shared(store: TriggerStore, detector: Detector) -> dict[str, Any]:
    evidence = detector.evidence
    return {
        "folder": str(store.folder),
        "source": evidence.source,
        "base": evidence.base_name,
        "against": [model.label for model in evidence.against],
        "triggers": len(evidence.triggers),
        "source_hits": sum(score.hit for score in detector.source_scores),
        "pi0": detector.pi0,
        "controls": [_control(control, evidence) for control in detector.marked_controls],
        "retired": evidence.retired,
        "seals": [_seal(store, seal) for seal in evidence.seals],
    }


def _control(control: MarkedControl, evidence: Evidence) -> ControlInfo:
    return ControlInfo(
        id=control.who.slug,
        name=control.who.label,
        role=evidence.role_of(control),
        hits=control.hits,
        answers=len(control.marks),
        hit_rate=control.hits / len(control.marks),
        counts=control.vouches,
    )


def _seal(store: TriggerStore, seal: Seal) -> SealInfo:
    return SealInfo(
        digest=seal.digest,
        date=seal.date,
        timestamped=store.timestamp(seal) is not None,
        alpha=seal.alpha,
        triggers=len(seal.triggers),
        controls=len(seal.controls),
    )


def _next_steps(detector: Detector, spent: int) -> list[str]:
    seals = detector.evidence.seals
    alpha = seals[-1].alpha if seals else ALPHA
    if not detector.evidence.triggers:
        return ["The set has no trigger yet: run `sif make` again."]
    if shortcomings := detector.shortcomings(alpha):
        return shortcomings
    if not seals:
        return ["Run `sif seal`, and publish the digest before the model's release."]
    if isinstance(detector, WatermarkDetector) and seal_of(detector, alpha) not in seals:
        return ["The set has changed since its last seal: run `sif seal` again, and publish the new digest."]
    steps = ["The set is ready: test a suspect with `sif verify`, or many with `sif scan`."]
    if spent:
        steps.append("A service that has seen triggers could learn to dodge them: to test it again, make a new set.")
    return steps
