"""Keeps a device busy with one job."""

from collections import deque
from collections.abc import Iterator

from powerbench.backends.protocol import Job
from powerbench.records.work import Span

_QUEUED_S = 0.16
"""A driver call can hold the host up for 100 ms, and the device must not run dry meanwhile."""
_MOST_OPS = 1000


def size_batch(job: Job, batch_s: float, within: float = 0.1) -> tuple[int, float]:
    """The ops that take `batch_s`, give or take the share `within`, and how long they did take. It warms the job up."""
    job.submit(1)()
    ops, seconds = 1, job.submit(1)().seconds
    for _ in range(2):
        better = min(max(round(ops * batch_s / max(seconds, 1e-7)), 1), _MOST_OPS)
        if abs(better - ops) > within * ops:
            ops, seconds = better, job.submit(better)().seconds
    return ops, seconds


def keep_busy(job: Job, ops: int, seconds: float) -> Iterator[Span]:
    """Batches of `ops`, which take about `seconds`, without end. Each is yielded once it has run."""
    depth = min(max(round(_QUEUED_S / max(seconds, 1e-7)), 2), 16)
    queued = deque(job.submit(ops) for _ in range(depth))
    while True:
        yield queued.popleft()()
        queued.append(job.submit(ops))
