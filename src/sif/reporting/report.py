"""A run as one self-contained page."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sif.detection.verdict import FLOOR, control_counts
from sif.detection.watermark import Score
from sif.reporting.text import harmless, marked_pieces
from sif.store.runs import Run

WIDTH, HEIGHT = 600, 240  # of the plot area


@dataclass(frozen=True)
class Party:
    role: str
    name: str
    scores: Sequence[Score]
    counts: bool = True


def render_report(run: Run, audit: Mapping[str, Any], *, images: bool) -> str:
    detector, evidence = run.detector, run.detector.evidence
    controls = zip(evidence.controls, detector.control_scores, detector.control_marks, strict=True)
    parties = [
        Party("suspect", run.transcript.header.who.label, run.scores),
        Party("source", evidence.source.label, detector.source_scores),
        *(Party("control", control.who.label, scores, control_counts(marks)) for control, scores, marks in controls),
    ]
    pages = Environment(
        loader=PackageLoader("sif.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: harmless(value) if type(value) is str else value,
    )
    return pages.get_template("report.html").render(
        audit=audit,
        run=run,
        parties=parties,
        floor=FLOOR,
        odds=odds,
        pieces=marked_pieces,
        plot=_plot(
            [detector.tally(run.verdict.alpha).extend(party.scores).curve for party in parties], run.verdict.alpha
        ),
        pictures=[base64.b64encode(run.image(index)).decode() for index in range(len(run.scores) if images else 0)],
    )


def odds(chance: float) -> str:
    """A bound as "1 in N", rounded so that it is never overstated."""
    one_in = min(1 / chance, 1e12) * (1 + 1e-12)
    unit = 10 ** max(0, int(math.log10(one_in)) - 1)
    return f"1 in {int(one_in // unit * unit):,}"


def _plot(curves: Sequence[Sequence[float]], alpha: float) -> dict[str, Any]:
    """Coordinates for the evidence curves, on a scale of powers of ten that keeps the threshold in view."""
    powers = [[0, *(log / math.log(10) for log in curve)] for curve in curves]
    threshold, answers = -math.log10(alpha), len(curves[0])
    low, high = -2, math.ceil(min(max(threshold + 1, *map(max, powers)), 3 * threshold + 1))

    def x(answer: int) -> float:
        return round(WIDTH * answer / answers, 1)

    def y(power: float) -> float:
        return round(HEIGHT * (high - power) / (high - low), 1)

    return {
        "width": WIDTH,
        "height": HEIGHT,
        "lines": [" ".join(f"{x(at)},{y(power)}" for at, power in enumerate(curve)) for curve in powers],
        "threshold": y(threshold),
        "rows": [(y(power), power) for power in range(low, high + 1) if power % math.ceil((high - low) / 8) == 0],
        "columns": [(x(at), at) for at in range(0, answers + 1, math.ceil(answers / 10))],
    }
