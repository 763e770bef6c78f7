"""Costly results, kept as JSON files so that a rerun resumes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sif.files import damaged, read_bytes, write_whole


def cached(path: Path, work: Callable[[], Any]) -> Any:
    """The result stored at `path`. If there is none, `work` makes it; either way it comes back as JSON reads it."""
    if not path.exists():
        store(path, work())
    try:
        return json.loads(read_bytes(path))
    except ValueError:
        raise damaged(path, "it is not JSON") from None


def store(path: Path, result: Any) -> None:
    """Put a result at `path`, in place of any other."""
    write_whole(path, json.dumps(result).encode())
