"""Compare a suspect's weights with the source's."""

import os

from sif.files import StrPath
from sif.progress import Progress, silent
from sif.weights.checkpoints import open_checkpoint
from sif.weights.comparison import Comparison, compare_checkpoints


def compare(
    source: StrPath, suspect: StrPath, *, base: StrPath | None = None, progress: Progress = silent
) -> Comparison:
    """Say which parts of the source a suspect has and, given the source's base, whether it has the source's own change.

    Each is a folder, a hub id or a GGUF file. An adapter's base is the one that it names, unless `base` is another
    or "none".
    """
    ours = open_checkpoint(os.fspath(source))
    theirs = open_checkpoint(os.fspath(suspect))
    base_name = ours.adapter_base if base is None else os.fspath(base)
    origin = None if base_name in (None, "none") else open_checkpoint(str(base_name))
    return compare_checkpoints(ours, theirs, origin, progress)
