"""How a long job tells its caller where it is. Notes go to the `sif` logger."""

from collections.abc import Callable

Progress = Callable[[str, float, float], None]  # stage, done, total


def silent(stage: str, done: float, total: float) -> None:
    """Show no progress."""
