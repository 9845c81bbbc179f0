"""Keeps a device busy with one job, and times it."""

from collections import deque
from collections.abc import Callable
from statistics import median

from powerbench.backends.protocol import Job
from powerbench.core.clock import NS, Clock, Span
from powerbench.core.run import Phases

QUEUED_S = 0.16
"""A driver call can hold the host up for 100 ms, and the device must not run dry meanwhile."""
BATCH_S = 0.02
"""Ops are queued and timed in batches of about this length."""
_MOST_OPS = 1000
"""A batch has at most so many ops, however short they are."""
_SHORTEST_BATCH_S = 1e-7
"""A batch that is timed as shorter counts as this long, so that its time can be divided by."""
_LEAST_QUEUED = 2
"""One batch must be waiting while another runs, or the device would pause between them."""
_MOST_QUEUED = 16
_MOST_TIMINGS = 5
_ENOUGH_TIMED_S = 0.01
"""A phase is timed again until its timings add up to this, or there are _MOST_TIMINGS of them."""

Batch = tuple[int, float]
"""A batch is a number of ops, and the seconds that they took."""


def size_batch(job: Job, batch_s: float, within: float = 0.03) -> Batch:
    """Warm a job up, and return the number of ops that take about `batch_s`, with the seconds that they did take.

    A number that is right to within the share `within` is not refined.
    """
    job.submit(1)()
    ops = 1
    seconds = job.submit(ops)().seconds
    for _ in range(2):
        filling_ops = round(ops * batch_s / max(seconds, _SHORTEST_BATCH_S))
        better_ops = min(max(filling_ops, 1), _MOST_OPS)
        if abs(better_ops - ops) > within * ops:
            ops = better_ops
            seconds = job.submit(ops)().seconds
    return ops, seconds


class Feed:
    """Keeps a device busy by queueing batches of one job ahead of it, and records when each batch ran.

    Batches are numbered from 0, and `each_batch` is called between them. Drivers spin while they wait, so with a
    `clock`, the host sleeps until a batch should have ended.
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
        """The number of ops in a full batch."""
        self._batch_s = max(batch_s, _SHORTEST_BATCH_S)
        self._clock = clock
        self._each_batch = each_batch
        self._depth = min(max(round(QUEUED_S / self._batch_s), _LEAST_QUEUED), _MOST_QUEUED)
        self._queued: deque[tuple[int, Callable[[], Span]]] = deque()
        self.spans: list[Span] = []
        """When each finished batch ran."""
        self.began_ns = clock.now_ns() if clock else 0
        """About when the first batch begins. Whoever knows better sets it."""

    @property
    def submitted(self) -> int:
        """The number of batches that have been queued so far, finished or not."""
        return len(self.spans) + len(self._queued)

    @property
    def busy_until_ns(self) -> int:
        """The time at which the last queued batch is expected to end."""
        return self._expected_end_ns(sum(ops for ops, _ in self._queued))

    def batch_at(self, seconds: float, first: int = 0) -> int:
        """Return the number of the batch that begins nearest to `seconds` after batch `first`, queued or not."""
        wanted_s = self._start_s(first) + seconds
        for number in range(first, len(self.spans)):
            if self._start_s(number) >= wanted_s - self._batch_s / 2:
                return number
        unfinished = max(len(self.spans), first)
        further = round((wanted_s - self._start_s(unfinished)) / self._batch_s)
        return unfinished + max(further, 0)

    def learn_pace(self) -> None:
        """Wait for the first batch to learn how long one takes on these inputs, if enough are queued behind it."""
        if not self.spans and len(self._queued) > 2:
            self._wait_for_oldest()

    def queue_seconds(self, seconds: float, first: int = 0) -> None:
        """Queue until the batches from number `first` on will last about so long. The last are left running."""
        while (
            self.submitted <= first
            or self._start_s(self.submitted) - self._start_s(first) < seconds - self._batch_s / 2
        ):
            self._submit(self.ops)

    def queue_batches(self, count: int) -> None:
        """Queue so many more full batches. The last are left running."""
        for _ in range(count):
            self._submit(self.ops)

    def queue_ops(self, count: int) -> None:
        """Queue exactly so many more ops, in full batches and then a shorter one for the rest."""
        for queued in range(0, count, self.ops):
            self._submit(min(self.ops, count - queued))

    def drain(self) -> None:
        """Wait until every queued batch has finished."""
        while self._queued:
            self._wait_for_oldest()

    def _submit(self, ops: int) -> None:
        """Queue one batch of so many ops. If the queue is full, wait for its oldest first, and call `each_batch`."""
        was_full = len(self._queued) >= self._depth
        if was_full:
            self._wait_for_oldest()
        self._queued.append((ops, self._job.submit(ops)))
        if was_full:
            self._each_batch()

    def _wait_for_oldest(self) -> None:
        """Wait for the oldest queued batch, record when it ran, and take its pace as that of the batches to come."""
        ops, wait = self._queued.popleft()
        if self._clock:
            self._clock.sleep((self._expected_end_ns(ops) - self._clock.now_ns()) / NS)
        span = wait()
        self.spans.append(span)
        self._batch_s = max(span.seconds * self.ops / ops, _SHORTEST_BATCH_S)

    def _expected_end_ns(self, ops: int) -> int:
        """Return when so many ops are expected to end, if they run right after the last finished batch."""
        start_ns = self.spans[-1].end_ns if self.spans else self.began_ns
        return start_ns + round(ops / self.ops * self._batch_s * NS)

    def _start_s(self, number: int) -> float:
        """Return when a batch began or is expected to begin, in seconds from the start of the first batch."""
        if number < len(self.spans):
            return (self.spans[number].start_ns - self.spans[0].start_ns) / NS
        finished_s = (self.spans[-1].end_ns - self.spans[0].start_ns) / NS if self.spans else 0.0
        return finished_s + (number - len(self.spans)) * self._batch_s


def time_phases(job: Job, clock: Clock, host_s: float | None = None) -> Phases:
    """Return how long a job's compiling, its copies and one op take on the host's clock.

    If `host_s` is given, it is the op's time, and the op is not run.
    """
    if host_s is None:
        host_s = _median_duration_s(lambda: job.submit(1)(), clock)
    return Phases(compile_s=job.compile_s, transfer_s=_median_duration_s(job.transfer, clock), host_s=host_s)


def _median_duration_s(action: Callable[[], object], clock: Clock) -> float:
    """Call a function a few times, or once if it is slow, and return the median of its durations."""
    durations_s: list[float] = []
    while len(durations_s) < _MOST_TIMINGS and sum(durations_s) < _ENOUGH_TIMED_S:
        began_ns = clock.now_ns()
        action()
        durations_s.append((clock.now_ns() - began_ns) / NS)
    return median(durations_s)
