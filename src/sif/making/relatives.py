"""A source's base, the other models that its triggers must spare, and its controls."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from sif.detection.records import NO_BASE, Identity
from sif.errors import InputError
from sif.local.checkpoint import identify, read_config
from sif.local.lineage import ASK, declared_base
from sif.local.preflight import check_can_answer
from sif.local.processors import overrides_for
from sif.progress import Progress
from sif.store.sets import FingerprintSet, Making
from sif.verification.controls import add_control, check_stranger, refuse_source
from sif.verification.suspect import SuspectOptions, open_suspect

log = logging.getLogger(__name__)


def with_relatives(
    making: Making, base: str | None, against: Sequence[str], processor: Mapping[str, Any] | None
) -> Making:
    """A new set's terms, with the base that was named or that the source declares. Each relative must load."""
    source = making.source.name
    read_config(source)
    if base is None:
        base = declared_base(source) or NO_BASE
        log.info("By the source's own files, its base is %s. If that is wrong, stop and give --base.", base)
    names = list(against) if _is_none(base) else [base, *against]
    relatives = [check_can_answer(name, overrides_for(name, source, processor)) for name in names]
    own_weights = identify(source)[1] if relatives else None
    for relative in relatives:
        if relative.weights == own_weights:
            raise InputError(f"{relative.name} has the source's own weights, so no trigger could spare it: {ASK}.")
    declared = NO_BASE if _is_none(base) else relatives.pop(0)
    return making.model_copy(update={"base": declared, "against": relatives})


def with_stored_relatives(making: Making, stored: FingerprintSet, base: str | None, against: Sequence[str]) -> Making:
    """A begun set's terms. Relatives that are named must have the stored weights, but may have moved."""
    was = stored.manifest.making
    declared = was.base
    if base is not None and _is_none(base) == isinstance(declared, Identity):
        raise InputError(
            f"{stored.folder} was made with another base, or none: leave out --base. To count a relative's hits, "
            "run `sif calibrate --related` with it; to steer against it, choose another --out."
        )
    if isinstance(declared, Identity):
        declared = _found_at(declared, base or declared.name, stored)
    if against and len(against) != len(was.against):
        raise InputError(
            f"{stored.folder} was made with other --against models: use the same, or choose another --out."
        )
    names = against or [each.name for each in was.against]
    others = [_found_at(each, name, stored) for each, name in zip(was.against, names, strict=True)]
    return making.model_copy(update={"base": declared, "against": others})


def check_controls(making: Making, names: Sequence[str], overrides: Mapping[str, Any] | None) -> None:
    """A control that cannot serve should not wait for the triggers.

    Triggers that were steered away from a model say nothing of strangers through it.
    """
    for name in names:
        refuse_source(making.source, Identity(kind="model", name=name))
        control = check_can_answer(name, overrides_for(name, making.source.name, overrides))
        if any(relative.is_same(control) for relative in making.relatives):
            raise InputError(f"{name} is the base or an --against model, so it is no --control: name a stranger.")
        check_stranger(making, control)


def ask_controls(fingerprints: FingerprintSet, making: Making, names: Sequence[str], progress: Progress) -> None:
    """Store the answers of the relatives, and of these controls."""
    for name in [*(relative.name for relative in making.relatives), *names]:
        overrides = overrides_for(name, making.source.name, fingerprints.made_for.settings)
        with open_suspect(name, SuspectOptions(processor=overrides)) as control:
            add_control(fingerprints, control, progress)


def _is_none(base: str) -> bool:
    return base.strip().lower() == NO_BASE


def _found_at(relative: Identity, name: str, stored: FingerprintSet) -> Identity:
    if identify(name)[1] != relative.weights:
        raise InputError(
            f"{stored.folder} was made with other weights than {name} has: name those of {relative.name} with --base "
            "or --against, or choose another --out."
        )
    return relative.model_copy(update={"name": name})
