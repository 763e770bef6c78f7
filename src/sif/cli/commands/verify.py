"""`sif verify`: its options, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import sif
from sif.cli import options as o
from sif.cli.output import bullets, line, run_job
from sif.responders.api.access import Access

if TYPE_CHECKING:
    from sif.detection.verdict import Verdict


MEANINGS = {
    "derived": "The suspect shares the source's lineage. This does not show who copied whom, and is not legal proof.",
    "inconclusive": "This neither links the suspect to the source nor clears it:",
    "no evidence": "Nothing links the suspect to the source. That is not proof of innocence.",
}


def verify(
    set: o.Set,
    suspect: Annotated[
        str | None, Argument(metavar="[SUSPECT]", help="A hub id, a folder, or a server's base URL.")
    ] = None,
    answers: Annotated[Path | None, Option(metavar="FILE", help="Decide from a filled sheet, or JSON Lines.")] = None,
    all: Annotated[bool, Option("--all", help="Ask every trigger, even after `derived`.")] = False,
    alpha: o.Alpha = o.ALPHA,
    out: Annotated[Path | None, Option(metavar="RUN", help="Where to store the run. [default: in the set]")] = None,
    cover: Annotated[Path | None, Option(metavar="PHOTOS", help="Mix in ordinary queries on these photos.")] = None,
    cover_ratio: Annotated[float, Option(metavar="N", help="Ordinary queries for each trigger, on average.")] = 1,
    json: o.Json = False,
    processor: o.Processor = None,
    model: o.Model = None,
    api_key_env: o.ApiKeyEnv = None,
    header: o.Header = None,
    body: o.Body = None,
    drop: o.Drop = None,
    concurrency: o.Concurrency = Access.concurrency,
    rate: o.Rate = Access.rate,
    pace: o.Pace = Access.pace,
    timeout: o.Timeout = Access.timeout,
    attempts: o.Attempts = Access.attempts,
) -> None:
    """Ask a suspect, score its answers, and decide."""
    run_job(
        sif.verify, show, json, set, suspect,
        answers=answers, model=model, all=all, alpha=alpha, out=out, cover=cover, cover_ratio=cover_ratio,
        processor=o.assignments("--processor", processor),
        access=o.access(api_key_env, header, body, drop, concurrency, rate, pace, timeout, attempts),
    )  # fmt: skip


def show(result: "Verdict") -> None:
    line(f"Verdict: {result.verdict}", "bold")
    fmr = "" if result.fmr is None else f"; the paper's FMR {result.fmr:.2f}"
    bound = "" if result.p_bound is None else f"; p_bound {result.p_bound:.2g}, alpha {result.alpha:g}"
    line(f"{result.hits} hits in {result.queries} answers{bound}{fmr}.")
    line(MEANINGS[result.verdict])
    bullets(result.reasons)
    line(f"Run: {result.run}")
