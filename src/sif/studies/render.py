"""A study's records as Markdown tables and one figure."""

import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, stdev

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sif.detection.rates import wilson_interval
from sif.studies.markdown import table as markdown_table
from sif.studies.measurement import Measurement

UNPLOTTED = ("Thresholds",)  # its figures share no scale
GROUP_WIDTH = 0.8  # of one column's bars together


@dataclass(frozen=True)
class Cell:
    """The repeats of one measurement."""

    repeats: list[Measurement]

    @property
    def values(self) -> list[float]:
        """Of the repeats to which it applies."""
        return [each.value for each in self.repeats if each.value is not None]

    @property
    def counts(self) -> tuple[int, int] | None:
        """A rate's successes and trials, over all repeats."""
        counts = [each.counts for each in self.repeats if each.counts]
        if not counts:
            return None
        return sum(successes for successes, _ in counts), sum(trials for _, trials in counts)

    @property
    def published(self) -> float | None:
        """The paper's figure."""
        return self.repeats[0].published

    def __str__(self) -> str:
        text = _number(mean(self.values)) if self.values else "n/a"
        if len(self.values) > 1:
            text += f" ± {_number(stdev(self.values))}"
        if self.counts:
            successes, trials = self.counts
            low, high = wilson_interval(successes, trials)
            text += f" ({successes}/{trials}; {low:.2f}–{high:.2f})"
        for verdict, times in Counter(each.verdict for each in self.repeats if each.verdict).items():
            text += f", {verdict} ×{times}" if len(self.repeats) > 1 else f", {verdict}"
        return text if self.published is None else f"{text} *[{self.published:g}]*"


Table = dict[str, dict[str, Cell]]  # by row, then by column


def tables(records: Sequence[Measurement]) -> dict[str, Table]:
    """The records by table, row and column, each in the order that it first appears."""
    found: dict[str, Table] = defaultdict(lambda: defaultdict(dict))
    for record in records:
        found[record.table][record.row].setdefault(record.column, Cell([])).repeats.append(record)
    return found


def _number(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 10 else f"{value:,.0f}"


def _columns(table: Table) -> list[str]:
    return list(dict.fromkeys(column for row in table.values() for column in row))


def markdown(title: str, preface: str, records: Sequence[Measurement], figure: str) -> str:
    """A study's page. `figure` is the name of its picture."""
    parts = [f"# {title}", preface]
    for name, table in tables(records).items():
        columns = _columns(table)
        rows = [[row, *(cells.get(column, "") for column in columns)] for row, cells in table.items()]
        parts += [f"## {name}", markdown_table(["", *columns], rows)]
    return "\n\n".join([*parts, f"![{title}]({figure})\n"])


def figure(title: str, records: Sequence[Measurement]) -> bytes:
    """A PNG file with a bar chart for each table."""
    shown = {name: table for name, table in tables(records).items() if name not in UNPLOTTED}
    page = Figure(figsize=(10, 0.4 + 3 * len(shown)), layout="constrained")
    page.suptitle(title, parse_math=False)
    for axes, (name, table) in zip(page.subplots(len(shown), squeeze=False)[:, 0], shown.items(), strict=True):
        _draw(axes, name, table)
    buffer = io.BytesIO()
    page.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def _draw(axes: Axes, name: str, table: Table) -> None:
    """A bar for each cell, with its interval, and a diamond at the paper's figure."""
    columns = _columns(table)
    bar_width = GROUP_WIDTH / len(table)
    published = {}  # by position
    for number, (row, cells) in enumerate(table.items()):
        offset = (number + 0.5) * bar_width - GROUP_WIDTH / 2
        bars = {columns.index(column) + offset: cell for column, cell in cells.items() if cell.values}
        axes.bar(list(bars), [mean(cell.values) for cell in bars.values()], bar_width, label=row)
        for position, cell in bars.items():
            if cell.counts:
                axes.vlines(position, *wilson_interval(*cell.counts), "black", linewidth=1)
            if cell.published is not None:
                published[position] = cell.published
    if published:
        heights = list(published.values())
        axes.scatter(list(published), heights, marker="D", c="white", edgecolors="black", zorder=3, label="published")
    if name.startswith("Perplexity"):
        axes.set_yscale("log")
    elif any(cell.counts for cells in table.values() for cell in cells.values()):
        axes.set_ylim(-0.03, 1.05)
    axes.set_xticks(range(len(columns)), [column[-28:] for column in columns], parse_math=False, fontsize=8)
    axes.set_title(name, loc="left", fontsize=10)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
