"""Say how a set or a run stands, without a key or a green word."""

from pathlib import Path

from sif.files import StrPath
from sif.store.runs import Run, open_set_or_run
from sif.verification.overview import Overview, run_overview, set_overview


def info(path: StrPath) -> Overview:
    """The source, the controls, the seals and the tests of the set or run at `path`, and the next step."""
    opened = open_set_or_run(Path(path), may_be_empty=True)
    return run_overview(opened) if isinstance(opened, Run) else set_overview(opened)
