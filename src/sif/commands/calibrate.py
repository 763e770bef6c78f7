"""Store an unrelated model's answers in a set."""

from collections.abc import Mapping
from typing import Any

from sif.files import StrPath
from sif.progress import Progress, silent
from sif.responders.api.access import Access
from sif.store.sets import FingerprintSet
from sif.verification.asking import open_responder
from sif.verification.controls import Calibration, add_control


def calibrate(
    set: StrPath,
    control: StrPath,
    *,
    model: str | None = None,
    processor: Mapping[str, Any] | None = None,
    access: Access | None = None,
    progress: Progress = silent,
) -> Calibration:
    """Ask `control` (a model or a URL) each trigger that it has not answered yet."""
    fingerprints = FingerprintSet.open(set)
    return add_control(fingerprints, *open_responder(control, model, processor, access), progress)
