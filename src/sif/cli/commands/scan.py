"""`sif scan`: its options, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import sif
from sif.cli import options as o
from sif.cli.output import line, run_job, table
from sif.responders.api.access import Access

if TYPE_CHECKING:
    from sif.commands.scan import Scan


def scan(
    set: o.Set,
    suspects: Annotated[Path, Argument(metavar="SUSPECTS", help="A table of suspect, model and api_key_env.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to store the runs and the summary.")],
    alpha: Annotated[float, Option(metavar="A", help="The accepted chance of any false `derived`.")] = o.ALPHA,
    long_answers: o.LongAnswers = False,
    concurrency: o.Concurrency = Access.concurrency,
    rate: o.Rate = Access.rate,
    pace: o.Pace = Access.pace,
    timeout: o.Timeout = Access.timeout,
    attempts: o.Attempts = Access.attempts,
    json: o.Json = False,
) -> None:
    """Test many suspects, from a table."""
    access = Access(concurrency=concurrency, rate=rate, pace=pace, timeout=timeout, attempts=attempts)
    run_job(sif.scan, show, json, set, suspects, out, alpha=alpha, long_answers=long_answers, access=access)


def show(result: "Scan") -> None:
    """A row for each suspect, strongest first."""
    ranked = sorted(result.results, key=lambda each: each.weakness())
    table(
        ["suspect", "model", "verdict", "hits"],
        (
            (each.suspect, each.model or "", each.verdict or "error", f"{each.hits}/{each.queries}" if each.run else "")
            for each in ranked
        ),
    )
    line(f"\nAlpha {result.alpha:g} is divided among {len(ranked)} suspects. Wrote {result.page} and {result.table}.")
    if any(each.error for each in ranked):
        line("Run the same command again to retry the errors.")
