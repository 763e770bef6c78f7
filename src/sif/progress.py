"""How a long job tells its caller where it is. Notes go to the `sif` logger."""

from collections.abc import Callable

# Called with a stage's name, the work done and the total. Within a stage the work done rises, in step with time.
Progress = Callable[[str, float, float], None]


def silent(stage: str, done: float, total: float) -> None:
    """Show no progress."""
