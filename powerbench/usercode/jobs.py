"""The user's op as a job: timed by CUDA events, on the host's clock, or on the simulated GPU."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from statistics import median
from typing import Any

import numpy as np

from powerbench.backends.sim import SimJob
from powerbench.campaign.drive import BATCH_S
from powerbench.core.clock import NS, Span
from powerbench.core.errors import DeviceError
from powerbench.sim.gpu import SimGpu
from powerbench.usercode.benchmarks import Op
from powerbench.usercode.graphs import captured
from powerbench.usercode.sites import Site

_GRAPH_S = 0.002
"""A CUDA graph holds as many calls as take about this long, up to _MOST_IN_GRAPH."""
_MOST_IN_GRAPH = 200
_MOST_GROWTH = 8
"""In the search for a batch's size, each try is at most so many times as large as the last."""
_LONG_BATCH_S = 5 * BATCH_S
"""A batch this long is timed only once."""
_SHORTEST_BATCH_S = 1e-9
"""A batch that is timed as shorter counts as this long, so that its time can be divided by."""
_LEFT_OVER = 0.01
"""The share of a batch that may still be running after the event that ends it."""
_FEW_LAUNCHES = 32
"""So many do not fill the driver's queue, which would hold the host up."""
HOST_BOUND = 0.85
"""Two times are alike if one is over this share of the other, in judging whether the host sets the pace."""
_SIM_BASE_W = 150.0
"""An op adds this much to the simulated GPU's power, even if no bit of its inputs toggles."""
_SIM_TIMED_S = 5e-4
"""For each simulated batch, the op is really called for about this long."""


class OpJob:
    """Runs and times batches of a user's op, calling its copies in turn if it has several.

    The host's clock times it, until `find_stream` finds a CUDA stream for events.
    """

    def __init__(self, copies: Sequence[Op], site: Site) -> None:
        self.site = site
        self._first_copy = copies[0]
        # A whole number of rotations ends with the first copy, whose output is the one that can be checked.
        self._rotation = [*copies[1:], copies[0]]
        self._next_copies = cycle(self._rotation)
        self._replay_graph: Op | None = None
        self._graph_output: object = None
        self._ops_per_launch = 1
        """The ops in its CUDA graph, or 1 while it has none."""
        self.stream: int | None = None
        """The handle of the CUDA stream on which events time it, or None while the host's clock does."""
        self.batch = 1, 0.0
        """The ops of one batch, and their seconds."""

    @property
    def call_s(self) -> float:
        """The seconds that one call takes among many."""
        batch_ops, batch_s = self.batch
        return batch_s / batch_ops

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue so many calls of the op, and return a function that waits for them and tells when they ran.

        Without a stream to time them on, they run to their end before this returns.
        """
        if self.site.context is not None and self.stream is not None:
            return self.site.context.submit(self.stream, partial(self.calls, ops))
        self.wait()
        start_ns = self.site.clock.now_ns()
        self.site.wait(self.calls(ops))
        span = Span(start_ns, self.site.clock.now_ns())
        return lambda: span

    def wait(self) -> None:
        """Wait for all that is queued on the op's CUDA context. Raise DeviceError if a kernel has broken that."""
        if self.site.context is not None:
            self.site.context.wait()

    def calls(self, ops: int) -> object:
        """Call the op so many times without waiting for the device, by its graph if it has one. Return the last output.

        Each other output is freed before the next call, as in a plain loop. If the graph ran every op, return None.
        """
        if self._replay_graph is not None:
            replays, ops = divmod(ops, self._ops_per_launch)
            for _ in range(replays):
                self._replay_graph()
        if not ops:
            return None
        for op in islice(self._next_copies, ops - 1):
            op()
        return next(self._next_copies)()

    def checked_call(self) -> object:
        """Run the op once as it is measured, which may be in its graph. Return its output once that is ready."""
        # What the check has just written may be on another stream than the op's.
        self.wait()
        if self._replay_graph is None:
            output = self._first_copy()
        else:
            self._replay_graph()
            output = self._graph_output
        self.site.wait(output)
        return output

    def size_batch(self) -> None:
        """Set `batch` to the number of ops that take about BATCH_S, by timing ever more. This warms the op up."""
        launches = 1
        while True:
            seconds = self._time_launches_s(launches)
            if seconds > BATCH_S / 4:
                break
            launches = math.ceil(launches * min(BATCH_S / 2 / seconds, _MOST_GROWTH))
        if seconds < _LONG_BATCH_S:
            seconds = min(seconds, self._time_launches_s(launches))
        batch_launches = max(round(launches * BATCH_S / seconds), 1)
        self.batch = batch_launches * self._ops_per_launch, seconds * batch_launches / launches

    def capture(self, arrays: Sequence[Any]) -> None:
        """Capture calls of the op in a CUDA graph, and run it by replaying that from now on. `arrays` are the op's."""
        assert self.site.context is not None
        batch_ops, batch_s = self.batch
        wanted_ops = min(_GRAPH_S * batch_ops / batch_s, _MOST_IN_GRAPH)
        rotations = math.ceil(wanted_ops / len(self._rotation))
        graph_ops = rotations * len(self._rotation)
        self._next_copies = cycle(self._rotation)
        self._replay_graph, self._graph_output = captured(self.calls, graph_ops, arrays, self.site.context.ordinal)
        self._ops_per_launch = graph_ops
        self.submit(graph_ops)()
        self.size_batch()

    def find_stream(self) -> None:
        """Set `stream` to the first CUDA stream whose events enclose all of the op's work, or to None if none does."""
        self.stream = next(filter(self._work_ends_with, self.site.streams), None)

    def waits_for_host(self) -> bool:
        """Return whether the host sets the op's pace, by taking about as long to queue it as the op takes in all."""
        batch_ops, _ = self.batch
        ops = self._ops_per_launch if self._replay_graph else min(batch_ops, _FEW_LAUNCHES)
        queueing_shares = []
        for _ in range(self._tries):
            began_ns = self.site.clock.now_ns()
            output = self.calls(ops)
            queueing_s = self._seconds_since(began_ns)
            self.site.wait(output)
            # Either time can be too long: this one by the last wait, and the batch's if the host was busy then.
            all_s = min(self._seconds_since(began_ns), ops * self.call_s)
            queueing_shares.append(queueing_s / max(all_s, _SHORTEST_BATCH_S))
        return median(queueing_shares) > HOST_BOUND

    @property
    def _tries(self) -> int:
        """The number of times that a timing is repeated to take its median: three, or one if batches are long."""
        _, batch_s = self.batch
        return 3 if batch_s < _LONG_BATCH_S else 1

    def _time_launches_s(self, launches: int) -> float:
        """Run so many calls of the op, or replays of its graph, and return the seconds that they took."""
        wait = self.submit(launches * self._ops_per_launch)
        return max(wait().seconds, _SHORTEST_BATCH_S)

    def _seconds_since(self, then_ns: int) -> float:
        """Return the seconds that have passed on the op's clock since `then_ns`."""
        return (self.site.clock.now_ns() - then_ns) / NS

    def _work_ends_with(self, stream: int) -> bool:
        """Return whether next to none of a batch's work is still running once an event behind it on `stream` is due."""
        context = self.site.context
        assert context is not None
        batch_ops, batch_s = self.batch
        left_over_s = []
        for _ in range(self._tries):
            try:
                context.submit(stream, partial(self.calls, batch_ops))()
            except DeviceError:
                # The stream is another context's. If it is the op that failed, so does this wait.
                context.wait()
                return False
            ended_ns = self.site.clock.now_ns()
            context.wait()
            left_over_s.append(self._seconds_since(ended_ns))
        return median(left_over_s) < _LEFT_OVER * batch_s


class SimOpJob(SimJob):
    """Plays a user's op on the simulated GPU: as long as it takes on the host, at a power that follows its toggles.

    An op with the attribute `sim_cost`, seconds and added watts, costs that.
    """

    def __init__(self, gpu: SimGpu, job: OpJob, toggles: float, cost: tuple[float, float] | None) -> None:
        self._job = job
        self._is_timed = cost is None
        if cost:
            self._usual_op_s, added_w = cost
        else:
            self._usual_op_s = job.call_s
            added_w = _SIM_BASE_W + gpu.spec.toggle_w * toggles / 2
        super().__init__(gpu, self._usual_op_s, added_w, output=np.empty(0))
        ops = max(round(BATCH_S / self._usual_op_s), 1)
        self.batch = ops, ops * self._usual_op_s

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue a batch on the simulated GPU, timed by a few real calls, and return a function that waits for it."""
        calls = math.ceil(_SIM_TIMED_S / self._usual_op_s) if self._is_timed else 1
        # One pause of the host would otherwise count for every op of the batch.
        call_s = min(self._job.submit(calls)().seconds / calls, 2 * self._usual_op_s)
        # The simulated GPU runs the whole batch as one op.
        self._op_s = ops * (call_s if self._is_timed else self._usual_op_s)
        return super().submit(1)

    def wait(self) -> None:
        """Wait for all that the real calls of the op have queued on its CUDA context, if it has one."""
        self._job.wait()
