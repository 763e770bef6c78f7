"""`sif audit`: its options, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import sif
from sif.cli import options as o
from sif.cli.commands.verify import show as show_verdict
from sif.cli.output import as_json, bullets, line

if TYPE_CHECKING:
    from sif.verification.auditing import Audit


def audit(
    run: o.Run,
    seal: o.PublishedSeal = None,
    tsa_cert: Annotated[Path | None, Option(metavar="FILE", help="The timestamp authority's root, in PEM.")] = None,
    json: o.Json = False,
) -> None:
    """Recheck a run as a third party."""
    checked = sif.audit(run, seal=seal, tsa_cert=tsa_cert)
    (as_json if json else show)(checked)
    if checked.problems:
        raise sif.InputError(f"The audit failed. {checked.problems[0]}")


def show(result: "Audit") -> None:
    """Any problems first, then the verdict and what it rests on."""
    if result.problems:
        line("The audit failed. Do not rely on this run:", "bold red")
        bullets(result.problems)
    line(f"Suspect: {result.suspect}")
    show_verdict(result)
    line(f"Run digest: {result.run_digest}")
    seal = result.seal
    line(f"Seal: {seal.digest}, dated {seal.date:%Y-%m-%d %H:%M} UTC by {seal.dated_by}" if seal else "Seal: unsealed")
    bullets(result.notes)
    line("This audit cannot prove:")
    bullets(result.cannot_prove)
