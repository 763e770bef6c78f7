"""`sif report`: its options, and what it prints."""

from pathlib import Path
from typing import Annotated

from typer import Option

import sif
from sif.cli import options as o


def report(
    run: o.Run,
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    images: Annotated[bool, Option("--images", help="Show the trigger images, which are secrets.")] = False,
    seal: o.PublishedSeal = None,
) -> None:
    """Write a run as one page for a non-specialist."""
    print(f"Wrote {sif.report(run, out, images=images, seal=seal)}.")
