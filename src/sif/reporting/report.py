"""A run as one self-contained page."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from sif.detection.records import Identity, MarkedControl
from sif.detection.sequential import SequentialTest
from sif.detection.terms import FLOOR
from sif.detection.watermark import SCORED_TOKENS, Score
from sif.detection.watermark_detector import WatermarkDetector
from sif.reporting.pages import render_page
from sif.reporting.text import marked_pieces
from sif.store.runs import Run

# of the plot area
WIDTH = 600
HEIGHT = 240
LOWEST_POWER = -2


@dataclass(frozen=True)
class Party:
    """One of those whose answers the page shows."""

    role: str  # suspect, source, base, relative or control
    who: Identity
    scores: Sequence[Score]
    caveat: str = ""


def render_report(run: Run, detector: WatermarkDetector, audit: BaseModel, *, images: bool) -> str:
    """The page for a run and its audit. `detector` is the one that decided the run."""
    evidence = run.evidence
    parties = [
        Party("suspect", run.transcript.header.who, run.scores),
        Party("source", evidence.source, detector.source_scores),
        *(
            _innocent(control, scores, evidence.role_of(control))
            for control, scores in zip(detector.marked_controls, detector.control_scores, strict=True)
        ),
    ]
    checked = dict(audit)
    tests = [SequentialTest(checked["alpha"], checked["pi0"]) for _ in parties]
    curves = [test.extend(score.hit for score in each.scores).curve for test, each in zip(tests, parties, strict=True)]
    shown = run.triggers if images else []
    return render_page(
        "report.html",
        audit=audit,
        run=run,
        parties=parties,
        floor=FLOOR,
        scored_tokens=SCORED_TOKENS,
        pieces=marked_pieces,
        plot=_plot(curves, checked["alpha"]),
        pictures=[base64.b64encode(run.image(trigger.index)).decode() for trigger in shown],
    )


def _innocent(control: MarkedControl, scores: Sequence[Score], role: str) -> Party:
    if control.related or control.vouches:
        return Party(role, control.who, scores)
    cause = "its answers are not about the photos" if control.mostly_usable else "most of its answers are too short"
    return Party(role, control.who, scores, f"does not count as one: {cause}")


def _plot(curves: Sequence[Sequence[float]], alpha: float) -> dict[str, Any]:
    """Coordinates for the evidence curves, on a scale of powers of ten that keeps the threshold in view."""
    powers = [[0, *(log / math.log(10) for log in curve)] for curve in curves]
    threshold = -math.log10(alpha)
    answers = len(curves[0])
    peak = max(map(max, powers))
    highest = math.ceil(min(max(threshold + 1, peak), 3 * threshold + 1))
    row_step = math.ceil((highest - LOWEST_POWER) / 8)

    def x(answer: int) -> float:
        return round(WIDTH * answer / answers, 1)

    def y(power: float) -> float:
        return round(HEIGHT * (highest - power) / (highest - LOWEST_POWER), 1)

    return {
        "width": WIDTH,
        "height": HEIGHT,
        "lines": [" ".join(f"{x(answer)},{y(power)}" for answer, power in enumerate(curve)) for curve in powers],
        "threshold": y(threshold),
        "rows": [(y(power), power) for power in range(LOWEST_POWER, highest + 1) if power % row_step == 0],
        "columns": [(x(answer), answer) for answer in range(0, answers + 1, math.ceil(answers / 10))],
    }
