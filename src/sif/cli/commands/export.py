"""`sif export`: its options, and what it prints."""

from pathlib import Path
from typing import Annotated

from typer import Option

import sif
from sif.cli import options as o


def export(
    set: o.SetOrRun,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write them.")],
    long_answers: o.LongAnswers = False,
) -> None:
    """Write images and a sheet, for a chat page."""
    sheet = sif.export(set, out, long_answers=long_answers)
    command = "sif verify --answers" + (" --long-answers" if long_answers else "")
    print(f"Wrote {sheet}. Ask each row in a new chat, paste in its first answer, then run `{command}`.")
