"""`sif seal`: its options, and what it prints."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import sif
from sif.cli import options as o
from sif.cli.output import as_json, line, say
from sif.reporting.text import counted

if TYPE_CHECKING:
    from sif.commands.seal import Sealed


def seal(
    set: o.Set,
    tsa: Annotated[str | None, Option(metavar="URL", help="An RFC 3161 authority to timestamp the seal.")] = None,
    alpha: o.Alpha = o.ALPHA,
    json: o.Json = False,
) -> None:
    """Print a digest to publish before the model's release."""
    sealed = sif.seal(set, tsa=tsa, alpha=alpha)
    stamped = f", timestamped {sealed.timestamp:%Y-%m-%d %H:%M} UTC" if sealed.timestamp else ""
    covered = f"{counted(sealed.triggers, 'trigger')} and {counted(sealed.controls, 'control')}"
    say(f"Sealed {covered}{stamped}. Publish this digest:")
    (as_json if json else show)(sealed)


def show(result: "Sealed") -> None:
    """The digest alone, so that a script can take it."""
    line(result.digest)
