"""Write a run as one page that a non-specialist can read."""

from pathlib import Path

from sif.commands.audit import audit_run
from sif.errors import InputError
from sif.files import StrPath, write_whole
from sif.reporting.report import render_report
from sif.store.runs import Run


def report(run: StrPath, out: StrPath, *, images: bool = False) -> Path:
    """Write the page to `out`. The trigger images are secrets, and are left out unless `images`."""
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {path}: give a file name that ends in .html.")
    opened = Run.open(run)
    if not opened.detector.has_bound:
        raise InputError(f"{run} is a baseline's run, with no verdict to report: `sif audit` gives its FMR.")
    write_whole(path, render_report(opened, audit_run(opened).model_dump(), images=images).encode())
    return path
