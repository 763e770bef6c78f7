"""`sif modify`: its options, and what it prints."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sif
from sif.cli import options as o
from sif.cli.output import line, run_job


def modify(
    model: o.LocalModel,
    change: Annotated[
        str, Argument(metavar="CHANGE", help="4bit, 8bit, prune[:LAYERS], noise[:LAYERS], finetune or lora.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where to save the copy.")],
    data: Annotated[Path | None, Option(metavar="FILE", help="CSV or JSON Lines of image, question, answer.")] = None,
    train_vision: Annotated[bool, Option("--train-vision", help="Train the vision tower too.")] = False,
    setting: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A training setting.")] = None,
    processor: o.Processor = None,
    seed: o.Seed = 0,
) -> None:
    """Save a quantised, pruned, noised or fine-tuned copy."""
    run_job(
        sif.modify, show, False, model, change, out,
        data=data, train_vision=train_vision, settings=o.assignments("--setting", setting),
        processor=o.assignments("--processor", processor), seed=seed,
    )  # fmt: skip


def show(path: Path) -> None:
    """Say where the copy is."""
    line(f"Wrote {path}.")
