"""Markdown tables, for studies and benchmarks."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table, without a final line break. A bar or a line break in a cell stays within it."""
    rule = ["---"] * len(header)
    return "\n".join(_line(cells) for cells in (header, rule, *rows))


def _line(cells: Sequence[object]) -> str:
    texts = (" ".join(str(cell).splitlines()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(texts)} |"
