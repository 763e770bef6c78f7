"""Asking a control, and storing its answers in the set."""

import logging

from pydantic import BaseModel

from sif.detection.records import Identity
from sif.detection.verdict import CONTROL_MARGIN, FLOOR, all_alike, control_counts
from sif.errors import InputError
from sif.files import locked
from sif.progress import Progress
from sif.responders.base import Responder
from sif.store.sets import FingerprintSet
from sif.store.transcript import HEADER, Transcript
from sif.verification.asking import question

log = logging.getLogger(__name__)


class Calibration(BaseModel):
    control: str
    queries: int
    hits: int
    counts: bool  # most of its answers are usable
    pi0: float  # of the set, with every control


def refuse_source(source: Identity, control: Identity) -> None:
    served = control.model and control.model.casefold() == source.name.casefold()
    if served or (control.weights or control.name) in (source.weights, source.name):
        raise InputError(f"{control.label} is the set's source, and cannot be its control: name an unrelated model.")


def add_control(fingerprints: FingerprintSet, who: Identity, responder: Responder, progress: Progress) -> Calibration:
    refuse_source(fingerprints.manifest.making.source, who)
    folder, total = fingerprints.control_folder(who), len(fingerprints.triggers)
    with locked(folder, f"{who.label} is being calibrated already: wait for that to end."):
        started = (folder / HEADER).exists()
        transcript = (
            Transcript.open(folder)
            if started
            else Transcript.start(folder, fingerprints.manifest.id, fingerprints.manifest.format, who)
        )
        for done, _ in enumerate(question(fingerprints, responder, transcript), 1):
            progress("Asking the control", done, total)
    detector = fingerprints.detector()
    scores = detector.score(transcript.texts(transcript.unbroken()))
    hits, counts = sum(score.hit for score in scores), control_counts(scores)
    if len(scores) < total:
        log.warning(
            "%s answered only the first %d triggers in a row, and is a control for those alone.", who.label, len(scores)
        )
    if detector.has_bound and all_alike(scores, [trigger.prompt for trigger in fingerprints.triggers[: len(scores)]]):
        log.warning("The answers of %s are all alike: check that it receives the images.", who.label)
    if not counts:
        log.warning("%s does not count as a control: most of its answers are too short to use. Add another.", who.label)
    elif detector.has_bound and CONTROL_MARGIN * hits > FLOOR * len(scores):
        log.warning(
            "%s hits %d of %d triggers, so an innocent model is now allowed %.0f%%. If it is in truth a copy of the "
            "source, delete %s. If it is unrelated it must stay: these triggers steer other models too.",
            *(who.label, hits, len(scores), 100 * detector.pi0, folder),
        )
    return Calibration(control=who.label, queries=len(scores), hits=hits, counts=counts, pi0=detector.pi0)
