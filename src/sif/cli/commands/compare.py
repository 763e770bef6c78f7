"""`sif compare`: its options, and what it prints."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import sif
from sif.cli import options as o
from sif.cli.output import bullets, line, run_job, table

if TYPE_CHECKING:
    from sif.weights.comparison import Comparison, PartComparison

NOTHING = "-"


def compare(
    source: Annotated[str, Argument(metavar="SOURCE", help="Your model: a hub id or a folder.")],
    suspect: Annotated[str, Argument(metavar="SUSPECT", help="A hub id, a folder or a GGUF file.")],
    base: Annotated[str | None, Option(metavar="MODEL", help="The model that the source was tuned from.")] = None,
    json: o.Json = False,
) -> None:
    """Compare a suspect's weights with your model's, part by part."""
    run_job(sif.compare, show, json, source, suspect, base=base)


def show(result: "Comparison") -> None:
    """The finding, a row for each part, and what the finding does not say."""
    line(f"Finding: {result.finding}", "bold")
    line(result.meaning)
    line()
    columns = ["Part", "Matched", "Similarity", *(["Source's own change"] if result.base else [])]
    table(columns, [_cells(part)[: len(columns)] for part in result.parts])
    line()
    if result.base:
        line(f"Base: {result.base}")
    bullets(result.notes)


def _cells(part: "PartComparison") -> list[str]:
    similarity = NOTHING if part.similarity is None else f"{part.similarity:.4f}"
    own_change = NOTHING if part.own_change is None else f"{part.own_change:z.0%} ± {part.own_change_error:.0%}"
    return [part.part, f"{part.matched:.0%}", similarity, own_change]
