"""`sif retire`: its options, and what it prints."""

from typing import Annotated

from typer import Argument, Option

import sif
from sif.cli import options as o
from sif.cli.output import as_json, line


def retire(
    set: o.Set,
    control: Annotated[str, Argument(metavar="CONTROL", help="Its name or id, as `sif info` lists it.")],
    reason: Annotated[str, Option(metavar="TEXT", help="Why. Every later audit and report shows it.")],
    json: o.Json = False,
) -> None:
    """Take out a control that proved to be a copy."""
    retired = sif.retire(set, control, reason=reason)
    if json:
        as_json(retired)
    else:
        line(f"Retired {retired.who.label}, which hit {retired.hits} of {retired.answers} triggers.")
