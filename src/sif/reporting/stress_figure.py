"""Hit rates under each condition, as a picture."""

import io
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

COLOURS = {"derived": "#1d5fa8", "inconclusive": "#d99a2b", "no evidence": "#8a8a8a"}


class Bar(NamedTuple):
    """One condition in the picture."""

    condition: str
    hit_rate: float
    interval: tuple[float, float]
    verdict: str


def stress_figure(bars: Sequence[Bar], pi0: float, format: str) -> bytes:
    """An image file with the bars from top to bottom, and a line at `pi0`."""
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for verdict, colour in COLOURS.items():
        if places := [place for place, bar in enumerate(bars) if bar.verdict == verdict]:
            axes.barh(places, [bars[place].hit_rate for place in places], 0.7, color=colour, label=verdict)
    lows, highs = zip(*(bar.interval for bar in bars), strict=True)
    axes.hlines(range(len(bars)), lows, highs, "black", linewidth=1)
    axes.axvline(pi0, color="#b3261e", linestyle="--", label="allowed to an innocent model")
    axes.set_yticks(range(len(bars)), [bar.condition[:60] for bar in bars], parse_math=False)
    axes.set(xlim=(0, 1), ylim=(len(bars) - 0.4, -0.6), xlabel="Hit rate, with its 95% interval")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=130)
    return buffer.getvalue()
