"""Makes each trial's inputs ahead of its turn, so that the device need not wait for them."""

import os
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from powerbench.campaign.order import Step
from powerbench.campaign.work import Work
from powerbench.campaign.workload import workloads
from powerbench.core.plan import Plan

ComingWork = Future[Work[Any] | None]


def work_of(plan: Plan, step: Step) -> Work[Any] | None:
    """Make the op and the inputs of one trial."""
    cell = plan.cells[step.cell]
    return workloads()[cell.tag].work(cell, step.seed)


def inputs_ahead(plan: Plan, steps: Sequence[Step], ahead: int) -> Generator[ComingWork, None, None]:
    """Yield each step's work, which is begun `ahead` steps early. With 0, it is made between trials."""
    threads = ThreadPoolExecutor(max(min(ahead, os.cpu_count() or 1), 1), "powerbench-inputs")
    coming: deque[ComingWork] = deque()
    references: dict[int, ComingWork] = {}
    try:
        for step in steps:
            coming.append(references.get(step.cell) or threads.submit(work_of, plan, step))
            if plan.cells[step.cell].traits.is_reference:
                references[step.cell] = coming[-1]
            if len(coming) > ahead:
                yield coming.popleft()
        while coming:
            yield coming.popleft()
    finally:
        threads.shutdown(cancel_futures=True)
