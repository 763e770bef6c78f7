"""`sif export`: its options, and what it prints."""

from pathlib import Path
from typing import Annotated

from typer import Option

import sif
from sif.cli import options as o


def export(set: o.Set, out: Annotated[Path, Option(metavar="DIR", help="Where to write them.")]) -> None:
    """Write images and a sheet, for a chat page."""
    sheet = sif.export(set, out)
    print(f"Wrote {sheet}. Ask each row in a new chat, paste in its first answer, then run `sif verify --answers`.")
