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


def inputs_ahead(plan: Plan, steps: Sequence[PlannedTrial], ahead: int) -> Generator[ComingWork, None, None]:
    """Yield each planned's work, which is begun `ahead` steps early. With 0, it is made between trials."""
    threads = ThreadPoolExecutor(max(min(ahead, os.cpu_count() or 1), 1), "powerbench-inputs")
    coming: deque[ComingWork] = deque()
    references: dict[int, ComingWork] = {}
    try:
        for planned in steps:
            coming.append(references.get(planned.cell) or threads.submit(work_of, plan, planned))
            if plan.cells[planned.cell].traits.is_reference:
                references[planned.cell] = coming[-1]
            if len(coming) > ahead:
                yield coming.popleft()
        while coming:
            yield coming.popleft()
    finally:
        threads.shutdown(cancel_futures=True)
