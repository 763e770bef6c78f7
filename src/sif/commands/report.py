"""Write a run as one page that a non-specialist can read."""

from pathlib import Path

from sif.detection.detector import with_bound
from sif.errors import InputError
from sif.files import StrPath, write_whole
from sif.reporting.report import render_report
from sif.store.runs import Run
from sif.verification.auditing import audit_run


def report(run: StrPath, out: StrPath, *, images: bool = False, seal: str | None = None) -> Path:
    """Write the page to `out`, with the trigger images only if `images`. `seal` is the published digest."""
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {path}: give a file name that ends in .html.")
    opened = Run.open(run)
    detector = with_bound(opened.decided_by, "report")
    write_whole(path, render_report(opened, detector, audit_run(opened, seal), images=images).encode())
    return path
