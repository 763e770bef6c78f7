"""Commit to a set, before the model's release."""

import logging
from datetime import datetime

from pydantic import BaseModel

from sif.detection.detector import with_bound
from sif.detection.sealing import breaches, seal_of
from sif.detection.verdict import ALPHA, RULE_VERSION, check_alpha
from sif.errors import InputError
from sif.files import StrPath, write_whole
from sif.store.sets import FingerprintSet
from sif.store.timestamps import request_timestamp, stamped_time
from sif.verification.controls import settled_controls

log = logging.getLogger(__name__)


class Sealed(BaseModel):
    """A seal, as its owner needs to know it."""

    digest: str  # to publish
    date: datetime
    timestamp: datetime | None  # the authority's
    triggers: int
    controls: int


def seal(set: StrPath, *, tsa: str | None = None, alpha: float = ALPHA) -> Sealed:
    """Store a seal in the set, stamped by the RFC 3161 authority at `tsa` if one is named."""
    check_alpha(alpha)
    fingerprints = FingerprintSet.open(set)
    with settled_controls(fingerprints) as settled:
        detector = with_bound(settled, "seal")
    for earlier in detector.evidence.seals:
        for breach in breaches(detector, earlier, RULE_VERSION):
            raise InputError(
                f"No run would pass its audit. {breach} Restore the set from a backup, or if a control was deleted, "
                "run `sif retire`."
            )
    made = seal_of(detector, alpha)
    if tsa is not None and not fingerprints.timestamp(made):  # an older timestamp is worth more than a new one
        write_whole(fingerprints.seal_path(made, "tsr"), request_timestamp(tsa, made))
    made.save(fingerprints.seal_path(made, "json"))
    if not any(control.vouches for control in made.controls):
        log.warning("The set has no unrelated control yet, and `derived` needs a sealed one: add it, and seal again.")
    timestamp = fingerprints.timestamp(made)
    return Sealed(
        digest=made.digest,
        date=made.date,
        timestamp=stamped_time(timestamp, made) if timestamp else None,
        triggers=len(made.triggers),
        controls=len(made.controls),
    )
