"""`sif bench`: its options, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import sif
from sif.cli import options as o
from sif.cli.output import line, run_job

if TYPE_CHECKING:
    from sif.studies.bench import Benched


def bench(
    study: Annotated[
        str,
        Argument(
            metavar="STUDY",
            help="perplexity, modifications, sda, variations, reliability, rfo, weights, noise or budget.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Studies share what they keep here.")],
    plan: Annotated[Path | None, Option(metavar="FILE.toml", help="The options below override it.")] = None,
    quick: Annotated[bool, Option("--quick", help="Try the study on tiny random models.")] = False,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="A hub id or a folder.")] = None,
    base: Annotated[str | None, Option(metavar="MODEL|none", help="As in `sif make`. [default: none]")] = None,
    photos: Annotated[Path | None, Option(metavar="DIR", help="To make triggers from.")] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="One a line.")] = None,
    method: Annotated[list[str] | None, Option(metavar="RECIPE", help="Repeatable. [default: the study's]")] = None,
    suspect: Annotated[list[str] | None, Option(metavar="CONDITION", help="As in `sif stress`. Repeatable.")] = None,
    control: Annotated[list[str] | None, Option(metavar="MODEL", help="An unrelated model. Repeatable.")] = None,
    count: Annotated[int | None, Option(metavar="N", help="Triggers in a set. [default: 200]")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="For every method. [default: each one's own]")] = None,
    repeats: Annotated[int | None, Option(metavar="N", help="Runs, for a mean and a spread. [default: 1]")] = None,
    setting: Annotated[list[str] | None, Option(metavar="RECIPE.KEY=VALUE", help="A method's setting.")] = None,
    reference: o.Reference = None,
    traffic: o.Traffic = None,
    judge: Annotated[str | None, Option(metavar="URL", help="A server to judge with. It sees the triggers.")] = None,
    judge_model: o.Model = None,
    api_key_env: o.ApiKeyEnv = None,
    processor: o.Processor = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    json: o.Json = False,
) -> None:
    """Rerun one of the paper's tables, on any model."""
    run_job(
        sif.bench,
        show,
        json,
        study,
        out,
        plan=plan,
        quick=quick,
        model=model,
        base=base,
        photos=photos,
        prompts=prompts,
        methods=method,
        controls=control,
        suspects={name: name for name in suspect or []},
        count=count,
        steps=steps,
        repeats=repeats,
        settings=o.by_recipe(setting),
        reference=reference,
        traffic=traffic,
        judge=judge,
        judge_model=judge_model,
        judge_key_env=api_key_env,
        processor=o.assignments("--processor", processor),
        workers=workers,
        ray=ray,
    )


def show(result: "Benched") -> None:
    """The study's page, and where it was written."""
    line(f"{result.markdown}\nWrote {result.page}, {result.figure} and {len(result.records)} records.")
