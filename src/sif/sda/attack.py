"""Setting up the Semantic Divergence Attack from a user's options."""

import logging
import os
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sif.digests import sha256, short_digest
from sif.errors import require_extra
from sif.files import StrPath
from sif.progress import Progress
from sif.responders.base import Responder
from sif.sda.gates import Gates, check_enough, choose_gates
from sif.sda.guarded import BATCH, Guarded
from sif.sda.traffic import Traffic

if TYPE_CHECKING:
    from sif.sda.metrics import LocalMetrics

log = logging.getLogger(__name__)

REFERENCE = "OpenGVLab/InternVL3-1B-hf"
MEANING = "sentence-transformers/all-MiniLM-L6-v2"


def load_metrics(reference: StrPath, overrides: Mapping[str, Any] | None, meaning: StrPath) -> "LocalMetrics":
    """Load the reference model, with these processor overrides."""
    from sif.local.vlm import VLM
    from sif.sda.metrics import LocalMetrics

    return LocalMetrics(VLM.load(os.fspath(reference), overrides), os.fspath(meaning))


class Attack:
    """The gates and the traffic that a user chose. They are checked at once, so that no model loads in vain."""

    def __init__(self, gates: Gates | None, traffic: StrPath | None) -> None:
        require_extra("guard", "The Semantic Divergence Attack")
        self.gates = choose_gates(gates, traffic is not None)
        self.traffic = Traffic([]) if traffic is None else Traffic.read(Path(traffic))
        check_enough(self.gates, len(self.traffic))

    @cached_property
    def digest(self) -> str:
        """Of the gates, and of the traffic's content."""
        photo_digest = cache(lambda path: sha256(path.read_bytes()) if path else None)
        return short_digest([self.gates, [(photo_digest(path), question) for path, question in self.traffic.items]])

    def around(self, inner: Responder, metrics: "LocalMetrics", progress: Progress, *, remote: bool = False) -> Guarded:
        """`inner` behind the gates, calibrated on the traffic. A `remote` one is asked beside the reference."""
        from sif.local.responder import LocalResponder

        if "meaning" in self.gates:
            metrics.similarities(["a"], ["a"])  # a wrong name should fail now, and not on a request
        guarded = Guarded(inner, LocalResponder(metrics.reference, BATCH), metrics, {}, side_by_side=remote)
        guarded.calibrate(self.gates, self.traffic, len(self.traffic), progress)
        as_options = [f"--gate {gate}={level:.6g}" for gate, level in guarded.thresholds.items()]
        log.info("Gates: %s.", " ".join(as_options))
        return guarded
