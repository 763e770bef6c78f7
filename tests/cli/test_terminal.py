import re
from itertools import cycle

import pytest

from sif.cli.terminal import ProgressDisplay


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def lines(capsys):
    """Each line's percentage, and its seconds left."""
    found = re.findall(r"(\d+)%, (\d+):(\d+):(\d+) left", capsys.readouterr().err)
    return [
        (int(share), int(hours) * 3600 + int(minutes) * 60 + int(seconds)) for share, hours, minutes, seconds in found
    ]


@pytest.mark.parametrize(
    ("steps", "first", "seconds"),
    [(8, 0, [300]), (40, 20, [45, 55]), (6000, 0, [0.1] * 199 + [20])],
    ids=["slow steps", "resumed", "quick steps and pauses"],
)
def test_the_time_left_is_within_a_quarter(capsys, steps, first, seconds):
    clock = Clock()
    display = ProgressDisplay(clock)
    durations = [duration for duration, _ in zip(cycle(seconds), range(first, steps), strict=False)]
    display("Working", first, steps)
    checked = 0
    for done, duration in enumerate(durations, first + 1):
        clock.now += duration
        display("Working", done, steps)
        for _, shown in lines(capsys):
            if steps < 1000 or 0.1 < done / steps < 0.9:  # a pause is a large share of a short stretch
                assert shown == pytest.approx(sum(durations) - clock.now, rel=0.25)
                checked += 1
    assert checked >= min(len(durations) - 1, 20)


def test_progress_only_rises_until_its_stage_starts_over(capsys):
    clock = Clock()
    display = ProgressDisplay(clock)
    for done in [0, 2, 4, 2, 5, 8, 1, 2]:
        display("Asking", done, 8)
        clock.now += 60
    assert [share for share, _ in lines(capsys)] == [25, 50, 50, 62, 25]
