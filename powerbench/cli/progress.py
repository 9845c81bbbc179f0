"""Shows a run's progress on stderr: a bar in a terminal, and a line for each trial in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from powerbench.campaign import session
from powerbench.campaign.footprint import Footprint
from powerbench.cli.common import note
from powerbench.core.formats import minutes_and_seconds

_ESTIMATE_WEIGHT_TRIALS = 20
"""The plan's estimate of a trial's time weighs as this many trials, since the first ones include probing and idling."""
_LABEL_COLUMNS = 36
"""The width of what is being done, which leaves room for the bar and the time on a line of 80 columns."""


class _Countdown:
    """Estimates the time that a run still needs, from its plan and from the trials finished so far."""

    def __init__(self, planned_s: float) -> None:
        self._planned_s = planned_s
        self._start_s: float | None = None
        self._done_at_start = 0

    def time_left(self, done: int, total: int) -> str:
        """Return the time left as text."""
        if self._start_s is None:
            self._start_s = time.monotonic()
            # A resumed run starts with trials that took none of this time.
            self._done_at_start = done
        spent_s = time.monotonic() - self._start_s
        timed_trials = done - self._done_at_start
        prior_s = _ESTIMATE_WEIGHT_TRIALS * self._planned_s / total
        trial_s = (spent_s + prior_s) / (timed_trials + _ESTIMATE_WEIGHT_TRIALS)
        return f"{minutes_and_seconds(trial_s * (total - done))} left"


@contextmanager
def showing_progress(expected: Footprint) -> Iterator[session.Progress]:
    """Yield a callback that shows a run's progress on stderr: as a bar in a terminal, and else as lines."""
    countdown = _Countdown(expected.expected_s)

    def print_line(done: int, total: int, doing: str, time_left: str | None) -> None:
        note(f"[{done + 1}/{total}] {doing}, {time_left or countdown.time_left(done, total)}")

    if not sys.stderr.isatty():
        yield print_line
        return
    columns = (
        TextColumn(f"{{task.description:<{_LABEL_COLUMNS}}}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[left]}"),
    )
    # It is redrawn only as a trial begins, so that drawing never competes with measuring.
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=expected.trials, left="")

        def redraw_bar(done: int, total: int, doing: str, time_left: str | None) -> None:
            left = time_left or countdown.time_left(done, total)
            bar.update(task, completed=done, total=total, description=doing[:_LABEL_COLUMNS], left=left, refresh=True)

        yield redraw_bar
