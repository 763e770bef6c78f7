"""Progress, notes and errors, on standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TaskID, TaskProgressColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from sif.cli.output import say
from sif.progress import Progress

LINE_EVERY = 20  # seconds, when standard error is not a terminal


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Bars on a terminal, and a line now and then elsewhere. Both give the time left."""
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.fields[left]}"
    bars = Bars(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    current: tuple[str, TaskID, float, float] | None = None  # the stage, its bar, and when and where it began
    last_line, last_done = time.monotonic(), 0.0

    def show(stage: str, done: float, total: float) -> None:
        nonlocal current, last_line, last_done
        now = time.monotonic()
        if current is None or current[0] != stage or done < last_done - 1:
            if current:
                bars.remove_task(current[1])
            current = stage, bars.add_task(stage, left=""), now, done
            bars.start()
        _, bar, began, first = current
        left = (
            f"{timedelta(seconds=round((now - began) * (total - done) / (done - first)))} left" if done > first else ""
        )
        bars.update(bar, completed=done, total=total, left=left)
        last_done = done
        if bars.disable and left and now - last_line > LINE_EVERY:
            say(f"{stage}: {done / total:.0%}, {left}")
            last_line = now

    try:
        yield show
    finally:
        bars.stop()
