"""`sif stress`: its options, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import sif
from sif.cli import options as o
from sif.cli.output import line, run_job, table
from sif.responders.api.access import Access

if TYPE_CHECKING:
    from sif.commands.stress import Stress


def stress(
    set: o.Set,
    under: Annotated[
        list[str] | None, Option(metavar="CONDITION", help="Such as 4bit+jpeg:85. [default: the usual]")
    ] = None,
    samples: Annotated[int, Option(metavar="N", help="More answers to each trigger, at temperature 0.7.")] = 0,
    figure: Annotated[Path | None, Option(metavar="FILE", help="The picture. [default: SET/stress.png]")] = None,
    source: Annotated[str | None, Option(metavar="MODEL", help="Where the source is now, if it has moved.")] = None,
    paraphrase_model: Annotated[
        str | None, Option(metavar="NAME", help="The model's name, for paraphrase:URL.")
    ] = None,
    paraphrase_prompt: Annotated[str | None, Option(metavar="TEXT", help="The request, with {text} in it.")] = None,
    api_key_env: o.ApiKeyEnv = None,
    gate: o.Gate = None,
    traffic: o.Traffic = None,
    meaning: o.Meaning = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """See what a set survives, before relying on it."""
    run_job(
        sif.stress, show, json, set, under or [],
        samples=samples, figure=figure or set / "stress.png", source=source, paraphrase_model=paraphrase_model,
        paraphrase_prompt=paraphrase_prompt, access=Access(api_key_env), seed=seed,
        gates=o.gates(gate), traffic=traffic, meaning=meaning,
    )  # fmt: skip


def show(result: "Stress") -> None:
    table(
        ["condition", "hits", "rate (95%)", "FMR", "verdict", "queries"],
        (
            (
                each.condition,
                f"{each.hits}/{each.answers}",
                f"{each.hit_rate:.2f} ({each.interval[0]:.2f}-{each.interval[1]:.2f})",
                "-" if each.fmr is None else f"{each.fmr:.2f}",
                each.verdict,
                each.queries,
            )
            for each in result.conditions
        ),
    )
    line(f"\nAn innocent model is allowed a hit rate of {result.pi0:.2f}. Figure: {result.figure}")
