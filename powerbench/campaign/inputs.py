"""Makes each trial's inputs ahead of its turn, so that the device need not wait for them."""

import os
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from powerbench.campaign.order import PlannedTrial
from powerbench.campaign.work import Work
from powerbench.campaign.workload import workloads
from powerbench.core.plan import Plan

ComingWork = Future[Work[Any] | None]


def work_of(plan: Plan, planned: PlannedTrial) -> Work[Any] | None:
    """Make the op and the inputs of one trial."""
    cell = plan.cells[planned.cell]
    return workloads()[cell.tag].work(cell, planned.seed)


def inputs_ahead(plan: Plan, trials: Sequence[PlannedTrial], ahead: int) -> Generator[ComingWork, None, None]:
    """Yield a future of each trial's op and inputs, which other threads begin to make `ahead` trials early.

    With 0, they are made between trials. A reference's are made only once.
    """
    thread_count = max(min(ahead, os.cpu_count() or 1), 1)
    threads = ThreadPoolExecutor(thread_count, "powerbench-inputs")
    coming: deque[ComingWork] = deque()
    references: dict[int, ComingWork] = {}
    try:
        for planned in trials:
            work = references.get(planned.cell) or threads.submit(work_of, plan, planned)
            coming.append(work)
            if plan.cells[planned.cell].traits.is_reference:
                references[planned.cell] = work
            if len(coming) > ahead:
                yield coming.popleft()
        while coming:
            yield coming.popleft()
    finally:
        threads.shutdown(cancel_futures=True)
