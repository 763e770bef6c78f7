"""`sif verify`: its options, and what it prints."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import sif
from sif.cli import options as o
from sif.cli.output import bullets, line, run_job, say
from sif.reporting.text import base_note, counted
from sif.responders.api.access import Access

if TYPE_CHECKING:
    from sif.detection.verdict import Verdict

UNEXPECTED = 3  # the exit status
MEANINGS = {
    "derived": "The suspect shares the source's lineage. This does not show who copied whom, and is not legal proof.",
    "inconclusive": "This neither links the suspect to the source nor clears it:",
    "no evidence": "Nothing links the suspect to the source. That is not proof of innocence.",
}


def verify(
    set: o.SetOrRun,
    suspect: Annotated[
        str | None, Argument(metavar="[SUSPECT]", help="A hub id, a folder, a GGUF file, or a server's base URL.")
    ] = None,
    answers: Annotated[Path | None, Option(metavar="FILE", help="Decide from a filled sheet, or JSON Lines.")] = None,
    all: o.All = False,
    alpha: o.Alpha = o.ALPHA,
    out: Annotated[Path | None, Option(metavar="RUN", help="Where to store the run. [default: in the set]")] = None,
    expect: Annotated[str | None, Option(metavar="VERDICT", help="Exit with 3 on any other verdict.")] = None,
    long_answers: o.LongAnswers = False,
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
    expected = None if expect is None else re.sub("[-_]", " ", expect.lower())
    if expected is not None and expected not in MEANINGS:
        raise sif.InputError(f"--expect is {expect!r}: choose derived, inconclusive or no-evidence.")
    result = run_job(
        sif.verify, show, json, set, suspect,
        answers=answers, model=model, all=all, alpha=alpha, out=out, cover=cover, cover_ratio=cover_ratio,
        long_answers=long_answers, processor=o.assignments("--processor", processor),
        access=o.access(api_key_env, header, body, drop, concurrency, rate, pace, timeout, attempts),
    )  # fmt: skip
    if expected not in (None, result.verdict):
        say(f"sif: The verdict is {result.verdict!r}, and {expected!r} was expected.")
        raise Exit(UNEXPECTED)


def show(result: "Verdict") -> None:
    """The verdict, with what it assumes."""
    line(f"Verdict: {result.verdict}", "bold")
    hits = f"{counted(result.hits, 'hit')} in {counted(result.queries, 'answer')}"
    if result.p_bound is None:
        line(f"{hits}; the paper's FMR {result.fmr:.2f}.")
    else:
        line(f"{hits}; p_bound {result.p_bound:.2g}, alpha {result.alpha:g}.")
    line(MEANINGS[result.verdict])
    bullets(result.reasons)
    if result.verdict == "derived":
        line(f"The bound assumes that an innocent model hits at most {result.pi0:.0%} of triggers (π₀).")
        line("Nothing proves that the source gave its stored answers: check with `sif verify RUN SOURCE --out NEW`.")
        line(base_note(result.base))
    elif result.rules_out:
        line(result.rules_out)
    line(f"Run: {result.run}")
