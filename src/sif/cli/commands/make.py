"""`sif make`: its options, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import sif
from sif.cli import options as o
from sif.cli.output import bullets, line, run_job, table

if TYPE_CHECKING:
    from sif.making.summary import Made


def make(
    model: o.LocalModel,
    out: Annotated[Path, Option(metavar="SET", help="The set to make, resume or grow.")],
    photos: Annotated[Path | None, Argument(metavar="PHOTOS", help="A folder of photos.")] = None,
    count: Annotated[int | None, Option(metavar="N", help="Triggers in all. [default: one a photo, up to 200]")] = None,
    recipe: Annotated[str | None, Option(metavar="NAME", help="default, paper, or a baseline such as pla.")] = None,
    effort: Annotated[
        str | None, Option(metavar="low|normal|high", help="Work on each trigger. [default: high on CUDA, else normal]")
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Planned gradient steps for each trigger.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Fixes photos, prompts and optimiser; never the key.")] = None,
    key: Annotated[Path | None, Option(metavar="FILE", help="A master key: 64 hex digits, or 32 bytes.")] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="Your own prompts, one a line.")] = None,
    pairs: Annotated[Path | None, Option(metavar="FILE", help="A baseline's questions and targets.")] = None,
    min_tokens: Annotated[int | None, Option(metavar="N", help="Skip photos with shorter plain answers.")] = None,
    base: Annotated[
        str | None, Option(metavar="MODEL", help="What MODEL was tuned from, or none. [default: by its card]")
    ] = None,
    against: Annotated[list[str] | None, Option(metavar="MODEL", help="Another model to spare. Repeatable.")] = None,
    control: Annotated[list[str] | None, Option(metavar="MODEL", help="An unrelated model to calibrate with.")] = None,
    setting: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Any other setting of the recipe.")] = None,
    processor: o.Processor = None,
    batch: Annotated[int | None, Option(metavar="N", help="Triggers made at once. [default: what fits]")] = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    gpus: Annotated[int, Option(metavar="N", help="GPUs for each worker.")] = 1,
    json: o.Json = False,
) -> None:
    """Turn photos into secret triggers for a model."""
    run_job(
        sif.make, show, json, model, photos, out,
        count=count, recipe=recipe, effort=effort, steps=steps, seed=seed, key=key,
        prompts=prompts, min_tokens=min_tokens, base=base, against=against or [],
        controls=control or [], settings=o.assignments("--setting", setting),
        processor=o.assignments("--processor", processor), pairs=pairs,
        batch=batch, workers=workers, ray=ray, gpus=gpus,
    )  # fmt: skip


def show(result: "Made") -> None:
    table(
        ["id", "photo", "green", "counted", "hit", "z", "steps", "flaw"],
        (
            (
                each.id,
                each.photo,
                "-" if each.green is None else each.green,
                "-" if each.distinct is None else each.distinct,
                "yes" if each.hit else "no",
                "-" if each.z is None else f"{each.z:.1f}",
                each.steps,
                each.flaw or "",
            )
            for each in result.triggers
        ),
    )
    line(f"\nThe source hits {result.hits} of the {len(result.triggers)} triggers in {result.set}. Keep it secret.")
    bullets(result.advice)
