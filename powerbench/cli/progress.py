"""A run's progress on stderr: a bar in a terminal, and a line for each trial in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from powerbench.campaign import session
from powerbench.campaign.footprint import Footprint
from powerbench.cli.common import note


@contextmanager
def showing_progress(expected: Footprint) -> Iterator[session.Progress]:
    first: list[tuple[int, float]] = []

    def time_left(done: int, total: int, op_left_s: float | None) -> str:
        if op_left_s is not None:
            return f"{timedelta(seconds=round(op_left_s))} left of this estimate"
        first[:] = first or [(done, time.monotonic())]
        done_here, spent_s = done - first[0][0], time.monotonic() - first[0][1]
        # The plan's own estimate counts as twenty trials, since the first ones include probing and idling.
        each_s = (spent_s + 20 * expected.expected_s / total) / (done_here + 20)
        minutes, seconds = divmod(round(each_s * (total - done)), 60)
        return f"{minutes}:{seconds:02d} left"

    if not sys.stderr.isatty():
        yield lambda done, total, doing, op_s: note(f"[{done + 1}/{total}] {doing}, {time_left(done, total, op_s)}")
        return
    columns = (
        TextColumn("{task.description:<36}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[left]}"),
    )
    # It is redrawn only as a trial begins, so that drawing never competes with counting.
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=expected.trials, left="")

        def advance(done: int, total: int, doing: str, op_s: float | None) -> None:
            left = time_left(done, total, op_s)
            bar.update(task, completed=done, total=total, description=doing[:36], left=left, refresh=True)

        yield advance
