"""Store an innocent model's answers in a set."""

from collections.abc import Mapping
from typing import Any

from sif.files import StrPath
from sif.progress import Progress, silent
from sif.responders.api.access import Access
from sif.store.sets import FingerprintSet
from sif.verification.controls import Calibration, add_control
from sif.verification.suspect import Answerer, SuspectOptions, open_suspect


def calibrate(
    set: StrPath,
    control: Answerer,
    *,
    model: str | None = None,
    related: bool = False,
    processor: Mapping[str, Any] | None = None,
    access: Access | None = None,
    progress: Progress = silent,
) -> Calibration:
    """Ask `control` each trigger that it has not answered yet.

    `related` marks an innocent relative, such as the source's base or a sibling. Its hits count, but an unrelated
    control is still needed.
    """
    fingerprints = FingerprintSet.open(set)
    with open_suspect(control, SuspectOptions(model, processor, access, fingerprints.route_key)) as opened:
        return add_control(fingerprints, opened, progress, related)
