"""Printing results on standard output, and notes on standard error. rich loads on use, to keep `--help` quick."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from sif.reporting.text import harmless

if TYPE_CHECKING:
    from pydantic import BaseModel

Result = TypeVar("Result")


def run_job(
    job: Callable[..., Result], show: Callable[[Result], None], json: bool, /, *args: Any, **options: Any
) -> Result:
    """Call a job under a progress display, and print its result."""
    from sif.cli.terminal import showing_progress

    with showing_progress() as progress:
        result = job(*args, progress=progress, **options)
    printer: Callable[[Any], None] = as_json if json else show
    printer(result)
    return result


def say(message: str) -> None:
    """One line on standard error."""
    print(harmless(" ".join(message.split())), file=sys.stderr, flush=True)


def line(text: str = "", style: str = "") -> None:
    """One line on standard output, never read as markup."""
    from rich.console import Console
    from rich.text import Text

    Console(soft_wrap=True).print(Text(harmless(text), style))


def bullets(items: Iterable[str]) -> None:
    """A line for each item."""
    for item in items:
        line(f"- {item}")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table whose cells are never read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in grid.columns:
        column.overflow = "fold"
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(harmless(str(cell))) for cell in row))
    Console().print(grid)


def as_json(result: "BaseModel") -> None:
    """The result as one JSON object."""
    print(json.dumps(result.model_dump(mode="json")))
