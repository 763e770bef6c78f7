"""`sif stress`: its options, and what it prints."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import sif
from sif.cli import options as o
from sif.cli.output import line, run_job, table
from sif.responders.api.access import Access

if TYPE_CHECKING:
    from sif.commands.stress import Stress
    from sif.conditions.survival import Survival


def stress(
    set: o.Set,
    under: Annotated[
        list[str] | None, Option(metavar="CONDITION", help="Such as 4bit+jpeg:85. [default: the usual]")
    ] = None,
    samples: Annotated[int, Option(metavar="N", help="More answers to each trigger, at temperature 0.7.")] = 0,
    figure: Annotated[Path | None, Option(metavar="FILE", help="The picture. [default: SET/stress.png]")] = None,
    source: Annotated[str | None, Option(metavar="MODEL", help="Where the source is now, if it has moved.")] = None,
    keep: Annotated[Path | None, Option(metavar="DIR", help="Keep the answers and changed models here.")] = None,
    paraphrase_model: Annotated[
        str | None, Option(metavar="NAME", help="The model's name, for paraphrase:URL.")
    ] = None,
    paraphrase_prompt: Annotated[str | None, Option(metavar="TEXT", help="The request, with {text} in it.")] = None,
    model: o.Model = None,
    api_key_env: o.ApiKeyEnv = None,
    header: o.Header = None,
    body: o.Body = None,
    drop: o.Drop = None,
    concurrency: o.Concurrency = Access.concurrency,
    timeout: o.Timeout = Access.timeout,
    gate: o.Gate = None,
    traffic: o.Traffic = None,
    meaning: o.Meaning = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """See what a set survives, before relying on it."""
    if figure is None and find_spec("matplotlib"):
        figure = set / "stress.png"
    run_job(
        sif.stress,
        show,
        json,
        set,
        under or [],
        samples=samples,
        figure=figure,
        source=source,
        keep=keep,
        model=model,
        paraphrase_model=paraphrase_model,
        paraphrase_prompt=paraphrase_prompt,
        access=o.access(api_key_env, header, body, drop, concurrency, timeout=timeout),
        seed=seed,
        gates=o.gates(gate),
        traffic=traffic,
        meaning=meaning,
    )


def show(result: "Stress") -> None:
    """A row for each condition, and then what the changes reached."""
    table(["condition", "hits", "rate (95%)", "FMR", "verdict", "queries"], map(_row, result.conditions))
    line(f"\nAn innocent model is allowed a hit rate of {result.pi0:.2f}.")
    reached = [item for survival in result.conditions for item in survival.weights_reached.items()]
    if reached:
        shares = ", ".join(f"{change} {share:.0%}" for change, share in dict.fromkeys(reached))
        line(f"Share of the weights that each change reached: {shares}.")
    if result.figure:
        line(f"Figure: {result.figure}")


def _row(survival: "Survival") -> list[object]:
    low, high = survival.interval
    return [
        survival.condition,
        f"{survival.hits}/{survival.answers}",
        f"{survival.hit_rate:.2f} ({low:.2f}-{high:.2f})",
        "-" if survival.fmr is None else f"{survival.fmr:.2f}",
        survival.verdict,
        survival.queries,
    ]
