"""Commit to a set, before the model's release."""

import logging
from datetime import datetime

from pydantic import BaseModel

from sif.detection.sealing import seal_of
from sif.detection.verdict import ALPHA, check_alpha
from sif.files import StrPath, read_bytes, write_whole
from sif.store.sets import FingerprintSet
from sif.store.timestamps import request_timestamp, stamped_time

log = logging.getLogger(__name__)


class Sealed(BaseModel):
    digest: str  # to publish
    date: datetime
    timestamp: datetime | None  # the authority's
    triggers: int
    controls: int


def seal(set: StrPath, *, tsa: str | None = None, alpha: float = ALPHA) -> Sealed:
    """Store a seal in the set, stamped by the RFC 3161 authority at `tsa` if one is named."""
    check_alpha(alpha)
    fingerprints = FingerprintSet.open(set)
    made = seal_of(fingerprints.detector(), alpha)
    stamp = fingerprints.seal_path(made, "tsr")
    if tsa is not None and not stamp.exists():  # an older timestamp is worth more than a new one
        write_whole(stamp, request_timestamp(tsa, made))
    made.save(fingerprints.seal_path(made, "json"))
    if not made.controls:
        log.warning("The set has no control yet. One can be added later, but only a sealed one is fixed in advance.")
    return Sealed(
        digest=made.digest,
        date=made.date,
        timestamp=stamped_time(read_bytes(stamp), made) if stamp.exists() else None,
        triggers=len(made.triggers),
        controls=len(made.controls),
    )
