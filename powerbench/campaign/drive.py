"""Keeps a device busy with one job, and times it."""

from collections import deque
from collections.abc import Callable
from statistics import median

from powerbench.backends.protocol import Job
from powerbench.core.clock import NS, Clock, Span
from powerbench.core.run import Phases

QUEUED_S = 0.16
"""A driver call can hold the host up for 100 ms, and the device must not run dry meanwhile."""
_MOST_OPS = 1000
_MOST_TRIES, _ENOUGH_S = 5, 0.01
BATCH_S = 0.02
Batch = tuple[int, float]
"""So many ops, and the seconds that they took."""


def size_batch(job: Job, batch_s: float, within: float = 0.03) -> Batch:
    """The ops that take `batch_s`, give or take the share `within`, and how long they did take. It warms the job up."""
    job.submit(1)()
    ops, seconds = 1, job.submit(1)().seconds
    for _ in range(2):
        better = min(max(round(ops * batch_s / max(seconds, 1e-7)), 1), _MOST_OPS)
        if abs(better - ops) > within * ops:
            ops, seconds = better, job.submit(better)().seconds
    return ops, seconds


class Feed:
    """Queues batches ahead of the device, and keeps when each ran. `each_batch` is called between them.

    Drivers spin while they wait. With a `clock`, the host sleeps until a batch should have ended.
    """

    def __init__(
        self,
        job: Job,
        ops: int,
        batch_s: float,
        clock: Clock | None = None,
        each_batch: Callable[[], None] = lambda: None,
    ) -> None:
        self._job = job
        self.ops = ops
        self._batch_s = max(batch_s, 1e-7)
        self._clock = clock
        self._each_batch = each_batch
        self._depth = min(max(round(QUEUED_S / self._batch_s), 2), 16)
        self._queued: deque[tuple[int, Callable[[], Span]]] = deque()
        self.spans: list[Span] = []
        self.began_ns = clock.now_ns() if clock else 0
        """About when the first batch begins. Whoever knows better sets it."""

    @property
    def submitted(self) -> int:
        return len(self.spans) + len(self._queued)

    @property
    def busy_until_ns(self) -> int:
        """When the queued batches should end."""
        return self._ends_ns(sum(ops for ops, _ in self._queued))

    def number_at(self, seconds: float, first: int = 0) -> int:
        """The batch that begins nearest to so long after number `first` does. Neither need be queued yet."""
        known, at_s = max(len(self.spans), first), self._start_s(first) + seconds
        near = (number for number in range(first, known) if self._start_s(number) >= at_s - self._batch_s / 2)
        return next(near, known + max(round((at_s - self._start_s(known)) / self._batch_s), 0))

    def learn_pace(self) -> None:
        """Wait for the first batch, if enough follow it. Other data may run at another speed."""
        if not self.spans and len(self._queued) > 2:
            self._wait()

    def queue_seconds(self, seconds: float, first: int = 0) -> None:
        """Queue until the batches from number `first` on will last about so long. The last are left running."""
        while (
            self.submitted <= first
            or self._start_s(self.submitted) - self._start_s(first) < seconds - self._batch_s / 2
        ):
            self._submit(self.ops)

    def queue_batches(self, count: int) -> None:
        for _ in range(count):
            self._submit(self.ops)

    def queue_ops(self, count: int) -> None:
        for done in range(0, count, self.ops):
            self._submit(min(self.ops, count - done))

    def drain(self) -> None:
        while self._queued:
            self._wait()

    def _submit(self, ops: int) -> None:
        waited = len(self._queued) >= self._depth
        if waited:
            self._wait()
        self._queued.append((ops, self._job.submit(ops)))
        if waited:
            self._each_batch()

    def _wait(self) -> None:
        ops, wait = self._queued.popleft()
        if self._clock:
            self._clock.sleep((self._ends_ns(ops) - self._clock.now_ns()) / NS)
        self.spans.append(wait())
        self._batch_s = max(self.spans[-1].seconds * self.ops / ops, 1e-7)

    def _ends_ns(self, ops: int) -> int:
        """When so many ops after the last known batch should end."""
        return (self.spans[-1].end_ns if self.spans else self.began_ns) + round(ops / self.ops * self._batch_s * NS)

    def _start_s(self, number: int) -> float:
        """When a batch began or will begin, from the first's start."""
        if number < len(self.spans):
            return (self.spans[number].start_ns - self.spans[0].start_ns) / NS
        run_s = (self.spans[-1].end_ns - self.spans[0].start_ns) / NS if self.spans else 0.0
        return run_s + (number - len(self.spans)) * self._batch_s


def time_phases(job: Job, clock: Clock, host_s: float | None = None) -> Phases:
    """One call of a job on the host's clock: its compiling, its copies and its op, unless `host_s` has that."""
    host_s = _timed(lambda: job.submit(1)(), clock) if host_s is None else host_s
    return Phases(job.compile_s, _timed(job.transfer, clock), host_s)


def _timed(action: Callable[[], object], clock: Clock) -> float:
    times_s: list[float] = []
    while len(times_s) < _MOST_TRIES and sum(times_s) < _ENOUGH_S:
        began_ns = clock.now_ns()
        action()
        times_s.append((clock.now_ns() - began_ns) / NS)
    return median(times_s)
