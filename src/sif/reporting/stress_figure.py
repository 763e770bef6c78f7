"""Hit rates under each condition, as a picture."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

COLOURS = {"derived": "#1d5fa8", "inconclusive": "#d99a2b", "no evidence": "#8a8a8a"}


def stress_figure(rows: Sequence[tuple[str, float, tuple[float, float], str]], pi0: float, format: str) -> bytes:
    """Each row is a condition, its hit rate, the rate's interval and the verdict."""
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for verdict, colour in COLOURS.items():
        if places := [place for place, row in enumerate(rows) if row[3] == verdict]:
            axes.barh(places, [rows[place][1] for place in places], 0.7, color=colour, label=verdict)
    axes.hlines(range(len(rows)), [row[2][0] for row in rows], [row[2][1] for row in rows], "black", linewidth=1)
    axes.axvline(pi0, color="#b3261e", linestyle="--", label="allowed to an innocent model")
    axes.set_yticks(range(len(rows)), [row[0][:60] for row in rows], parse_math=False)
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6), xlabel="Hit rate, with its 95% interval")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=130)
    return buffer.getvalue()
