"""A run's progress on stderr: a bar in a terminal, and a line for each trial in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from powerbench.campaign import runner
from powerbench.cli.common import note
from powerbench.records.formats import cell_name
from powerbench.records.plan import Cell, Plan


@contextmanager
def showing_progress(plan: Plan) -> Iterator[runner.Progress]:
    first: list[tuple[int, float]] = []

    def time_left(done: int, total: int) -> str:
        first[:] = first or [(done, time.monotonic())]
        done_here, spent_s = done - first[0][0], time.monotonic() - first[0][1]
        each_s = spent_s / done_here if done_here else plan.settle_s + plan.count_s
        minutes, seconds = divmod(round(each_s * (total - done)), 60)
        return f"{minutes}:{seconds:02d} left"

    if not sys.stderr.isatty():
        yield lambda done, total, cell: note(f"[{done + 1}/{total}] {cell_name(cell)}, {time_left(done, total)}")
        return
    columns = (
        TextColumn("{task.description:<22}"),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[left]}"),
    )
    # It is redrawn only between trials, so that drawing never competes with one.
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=len(plan.steps()), left="")

        def advance(done: int, total: int, cell: Cell) -> None:
            bar.update(task, completed=done, description=cell_name(cell), left=time_left(done, total), refresh=True)

        yield advance
