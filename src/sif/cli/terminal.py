"""Progress and notes, on standard error."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Task, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from sif.cli.output import say
from sif.progress import Progress

LINE_EVERY = 20  # seconds, when standard error is not a terminal
# rich takes its speed from the last 1,000 reports. At 1,000 or fewer in a stage, that is the stage's mean speed,
# which quick steps and slow pauses in turn do not disturb.
REPORTS_A_STAGE = 900


class NoteHandler(logging.Handler):
    """Prints each log record as one harmless line."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


class ProgressDisplay:
    """A `Progress` that shows one stage at a time: a bar on a terminal, and a line now and then elsewhere."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.bars = Bars(
            "{task.description}",
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            "left",
            console=Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
            speed_estimate_period=math.inf,  # by default rich forgets after 30 s, which is less than a slow step
            get_time=clock,
        )
        self._clock = clock
        self._last_line = clock()

    def __call__(self, stage: str, done: float, total: float) -> None:
        task = self._task_for(stage, done, total)
        if total != task.total or done == total or done - task.completed >= total / REPORTS_A_STAGE:
            self.bars.update(task.id, completed=max(done, task.completed), total=total)
        seconds_left = task.time_remaining
        if self.bars.disable and seconds_left and self._clock() - self._last_line > LINE_EVERY:
            say(f"{stage}: {task.percentage:.0f}%, {timedelta(seconds=seconds_left)} left")
            self._last_line = self._clock()

    def _task_for(self, stage: str, done: float, total: float) -> Task:
        """The stage's bar. A stage of the same name that starts over, as for a second control, gets a new one."""
        for task in self.bars.tasks:
            starts_over = done < task.completed and (task.finished or done <= 1 < task.completed or done == 0)
            if task.description == stage and not starts_over:
                return task
            self.bars.remove_task(task.id)
        bar = self.bars.add_task(stage, total=total, completed=math.ceil(done) - 1)
        self.bars.update(bar, completed=done)  # rich measures speed from a bar's first advance
        self.bars.start()
        return self.bars.tasks[0]


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A display of progress and the time left, which is cleared at the end."""
    display = ProgressDisplay()
    try:
        yield display
    finally:
        display.bars.stop()
