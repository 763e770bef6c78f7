"""A study's records as Markdown tables and one figure."""

import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, stdev

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sif.detection.rates import wilson_interval
from sif.studies.measurement import Measurement

UNPLOTTED = ("Thresholds",)  # its figures share no scale


@dataclass(frozen=True)
class Cell:
    """The repeats of one measurement."""

    repeats: list[Measurement]

    @property
    def values(self) -> list[float]:
        return [each.value for each in self.repeats if each.value is not None]

    @property
    def counts(self) -> tuple[int, int] | None:
        counts = [each.counts for each in self.repeats if each.counts]
        return (sum(each[0] for each in counts), sum(each[1] for each in counts)) if counts else None

    def __str__(self) -> str:
        text = _number(mean(self.values)) if self.values else "n/a"
        if len(self.values) > 1:
            text += f" ± {_number(stdev(self.values))}"
        if self.counts:
            text += " ({}/{}; {:.2f}–{:.2f})".format(*self.counts, *wilson_interval(*self.counts))
        for verdict, times in Counter(each.verdict for each in self.repeats if each.verdict).items():
            text += f", {verdict}" + f" ×{times}" * (len(self.repeats) > 1)
        figure = self.repeats[0].published
        return text if figure is None else f"{text} *[{figure:g}]*"


Table = dict[str, dict[str, Cell]]  # by row, then by column


def tables(records: Sequence[Measurement]) -> dict[str, Table]:
    found: dict[str, Table] = defaultdict(lambda: defaultdict(dict))
    for record in records:
        found[record.table][record.row].setdefault(record.column, Cell([])).repeats.append(record)
    return found


def _number(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 10 else f"{value:,.0f}"


def _columns(table: Table) -> list[str]:
    return list(dict.fromkeys(column for row in table.values() for column in row))


def markdown(title: str, preface: str, records: Sequence[Measurement], figure: str) -> str:
    parts = [f"# {title}", preface]
    for name, table in tables(records).items():
        columns = _columns(table)
        body = [[row, *(str(cells.get(column, "")) for column in columns)] for row, cells in table.items()]
        lines = [["", *columns], ["---"] * (len(columns) + 1), *body]
        parts += [
            f"## {name}",
            "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines),
        ]
    return "\n\n".join([*parts, f"![{title}]({figure})\n"])


def figure(title: str, records: Sequence[Measurement]) -> bytes:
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
    columns, width, diamonds = _columns(table), 0.8 / len(table), []
    for number, (row, cells) in enumerate(table.items()):
        offset = (number + 0.5) * width - 0.4
        placed = [(columns.index(column) + offset, cell) for column, cell in cells.items() if cell.values]
        axes.bar([x for x, _ in placed], [mean(cell.values) for _, cell in placed], width, label=row)
        for x, cell in placed:
            if cell.counts:
                axes.vlines(x, *wilson_interval(*cell.counts), "black", linewidth=1)
            if (published := cell.repeats[0].published) is not None:
                diamonds.append((x, published))
    if diamonds:
        axes.scatter(
            [x for x, _ in diamonds],
            [y for _, y in diamonds],
            marker="D",
            c="white",
            edgecolors="black",
            zorder=3,
            label="published",
        )
    if name.startswith("Perplexity"):
        axes.set_yscale("log")
    elif any(cell.counts for cells in table.values() for cell in cells.values()):
        axes.set_ylim(-0.03, 1.05)
    axes.set_xticks(range(len(columns)), [column[-28:] for column in columns], parse_math=False, fontsize=8)
    axes.set_title(name, loc="left", fontsize=10)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
