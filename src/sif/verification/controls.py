"""Asking a control, and storing its answers in the set."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pydantic import BaseModel

from sif.detection.detector import Detector
from sif.detection.records import Identity, MarkedControl
from sif.detection.terms import CONTROL_MARGIN, FLOOR
from sif.errors import InputError, SifError
from sif.files import locked
from sif.progress import Progress
from sif.store.controls import UNFINISHED, control_folder, control_folders, retirement_path
from sif.store.seen import SightingLog
from sif.store.sets import FingerprintSet, Making
from sif.store.transcript import HEADER, Header, Transcript
from sif.verification.asking import query_for, question
from sif.verification.suspect import Suspect

log = logging.getLogger(__name__)

FEWEST_TO_SEAL = 8  # answers of a control: a rate from fewer could fix π₀ too high for good


class Calibration(BaseModel):
    """How a control answered."""

    control: str
    queries: int
    hits: int
    counts: bool  # as an unrelated model: most of its answers are usable, and they are about the photos
    pi0: float  # of the set, with every control
    shares_encoder: bool | None  # with the source; None where the weights were not compared


def refuse_source(source: Identity, control: Identity) -> None:
    """A source cannot be its own control, under any name."""
    served = control.model and control.model.casefold() == source.name.casefold()
    if served or (control.weights or control.name) in (source.weights, source.name):
        raise InputError(f"{control.label} is the set's source, and cannot be its control: name an unrelated model.")


def is_relative(fingerprints: FingerprintSet, who: Identity) -> bool:
    """Whether it is the set's base or a model that making steered against, here or behind a server."""
    served = (who.model or "").casefold()
    return any(each.is_same(who) or each.name.casefold() == served for each in fingerprints.manifest.making.relatives)


def check_stranger(making: Making, control: Identity) -> bool | None:
    """Refuse a control whose weights are a relative's. Returns whether it shares the source's encoder, if known."""
    if control.weights is None:
        return None
    from sif.weights.kinship import kinship

    base = making.base.name if isinstance(making.base, Identity) else None
    try:
        found = kinship(making.source.name, control.name, base)
    except InputError as error:
        log.warning("Make sure yourself that %s is unrelated: its weights were not compared. %s", control.label, error)
        return None
    if found.is_relative:
        raise InputError(
            f"{control.label} has the source's connector, so it is a copy or a relative, and no unrelated control. "
            "If it is the base or an innocent sibling, add it with `sif calibrate --related`."
        )
    return found.shares_encoder


def add_control(
    fingerprints: FingerprintSet, control: Suspect, progress: Progress, related: bool = False
) -> Calibration:
    """Ask each trigger that the control has not answered. A `related` one's hits count, but it vouches for no one."""
    who = control.who
    refuse_source(fingerprints.made_for, who)
    if retirement_path(fingerprints.folder, who).exists():
        raise InputError(f"{who.label} was retired from this set, which is for good: name another control.")
    related = related or is_relative(fingerprints, who)
    shares_encoder = None if related else check_stranger(fingerprints.manifest.making, who)
    header = Header(
        set_id=fingerprints.set_id,
        who=who,
        request=control.parameters(query_for(fingerprints, 0)),
        related=related,
    )
    _ask(fingerprints, control, header, progress)
    detector = fingerprints.detector()
    marked = next((each for each in detector.marked_controls if each.who.slug == who.slug), None)
    if marked is None:
        raise SifError(f"{who.label} answered no trigger: run the same command again to retry.")
    _warn_of_weakness(marked, detector)
    return Calibration(
        control=who.label,
        queries=len(marked.marks),
        hits=marked.hits,
        counts=marked.vouches,
        pi0=detector.pi0,
        shares_encoder=shares_encoder,
    )


def _ask(fingerprints: FingerprintSet, control: Suspect, header: Header, progress: Progress) -> None:
    folder = control_folder(fingerprints.folder, control.who)
    with locked(folder, f"{control.who.label} is being calibrated or sealed already: wait for that to end."):
        stored = Transcript.open(folder) if (folder / HEADER).exists() else None
        transcript = stored if stored and stored.answers else Transcript.start(folder, header)
        if header.related and not transcript.header.related:  # it only ever loses the right to vouch
            transcript.header.model_copy(update={"related": True}).save(folder / HEADER)
        record = SightingLog(fingerprints.folder, transcript.header, as_control=True)

        def on_sent(count: int) -> None:
            (folder / UNFINISHED).touch()
            if control.who.weights is None:  # it runs elsewhere
                record.shown(count)

        for done, _ in enumerate(question(fingerprints, control, transcript, on_sent), 1):
            progress(f"Asking {control.who.label}", done, len(fingerprints.triggers))
        (folder / UNFINISHED).unlink(missing_ok=True)


def _warn_of_weakness(control: MarkedControl, detector: Detector) -> None:
    name = control.who.label
    answered = len(control.marks)
    if answered < len(detector.evidence.triggers):
        log.warning("%s answered none of the triggers after the first %d, and is a control for those.", name, answered)
    if not (control.related or control.vouches):
        cause = "are not about the photos" if control.mostly_usable else "are mostly too short to use"
        log.warning("%s does not count as a control: its answers %s. Its hits still count. Add another.", name, cause)
    if CONTROL_MARGIN * control.hits > FLOOR * answered:
        log.warning(
            "%s hits %d of %d triggers, so an innocent model is now allowed %.0f%%. If it is in truth a copy of the "
            "source, run `sif retire`. If it is innocent it must stay: these triggers steer other models too.",
            *(name, control.hits, answered, 100 * detector.pi0),
        )


@contextmanager
def settled_controls(fingerprints: FingerprintSet) -> Iterator[Detector]:
    """The set's evidence, if no control is part-way through its answers. None can start during the block."""
    with ExitStack() as locks:
        folders = set(control_folders(fingerprints.folder))
        for folder in folders:
            locks.enter_context(locked(folder, "A control is being calibrated: wait for that to end."))
        detector = fingerprints.detector()
        fewest = min(FEWEST_TO_SEAL, len(fingerprints.triggers))
        sealed = {control.who.slug for seal in detector.evidence.seals for control in seal.controls}
        for control in detector.evidence.controls:
            folder = control_folder(fingerprints.folder, control.who)
            is_thin = len(control.answers) < fewest and control.who.slug not in sealed
            if folder not in folders or (folder / UNFINISHED).exists() or is_thin:
                raise InputError(
                    f"The control {control.who.label} has answered only {len(control.answers)} of "
                    f"{len(fingerprints.triggers)} triggers, and a seal would fix its hit rate for good: "
                    "finish it with `sif calibrate`, or take it out with `sif retire`."
                )
        yield detector
