"""Take a control out of a set, with a reason that every later audit and report shows."""

import logging

from sif.detection.records import Identity, MarkedControl, Retirement, now
from sif.errors import InputError
from sif.files import StrPath
from sif.store.controls import retirement_path
from sif.store.sets import FingerprintSet

log = logging.getLogger(__name__)

MAX_REASON_CHARACTERS = 2000


def retire(set: StrPath, control: str, *, reason: str) -> Retirement:
    """Retire `control`, named as `sif info` lists it or by its id. Its folder may have been deleted."""
    reason = " ".join(reason.split())
    if not 0 < len(reason) <= MAX_REASON_CHARACTERS:
        raise InputError(f"Give a --reason of up to {MAX_REASON_CHARACTERS:,} characters: an opposing expert reads it.")
    fingerprints = FingerprintSet.open(set)
    detector = fingerprints.detector()
    evidence = detector.evidence
    sealed = [each for seal in evidence.seals for each in seal.controls]
    known = {each.who.slug: each for each in [*sealed, *detector.marked_controls]}
    for earlier in evidence.retired:
        known.pop(earlier.who.slug, None)
    chosen = _named(control, list(known.values()))
    if isinstance(evidence.base, Identity) and chosen.who.is_same(evidence.base):
        raise InputError(f"{chosen.who.label} is the source's base, whose hits must count: make a stronger set.")
    retirement = Retirement(who=chosen.who, reason=reason, date=now(), hits=chosen.hits, answers=len(chosen.marks))
    retirement.save(retirement_path(fingerprints.folder, chosen.who))
    if evidence.seals:
        log.warning("The set's seals still count its sealed hits: run `sif seal` again, and publish the new digest.")
    return retirement


def _named(name: str, controls: list[MarkedControl]) -> MarkedControl:
    found = [each for each in controls if name in (each.who.slug, each.who.label, each.who.name, each.who.model)]
    if len(found) == 1:
        return found[0]
    choices = "; ".join(f"{each.who.label} (id {each.who.slug})" for each in found or controls) or "it has none"
    problem = "several controls" if found else "no control"
    raise InputError(f"The set has {problem} called {name}: name one by its id ({choices}).")
