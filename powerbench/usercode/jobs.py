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

_GRAPH_S, _MOST_IN_GRAPH = 0.002, 200
_LEFT_OVER = 0.01
"""The share of a batch that may still be running after the event that ends it."""
_FEW_LAUNCHES = 32
"""So many do not fill the driver's queue, which would hold the host up."""
HOST_BOUND = 0.85
"""Two times are alike if one is over this share of the other, in judging whether the host sets the pace."""
_SIM_W, _SIM_TIMED_S = 150.0, 5e-4


class OpJob:
    """Calls an op, or its copies in turn. The host's clock times it, until `find_stream` finds one for events."""

    def __init__(self, copies: Sequence[Op], site: Site) -> None:
        self.site = site
        self._first = copies[0]
        # A whole number of turns ends with the first copy, whose output is the one that can be checked.
        self._order = [*copies[1:], copies[0]]
        self._turns = cycle(self._order)
        self._copies = len(copies)
        self._replay: Op | None = None
        self._graph_output: object = None
        self._in_graph = 1
        self.stream: int | None = None
        self.batch = 1, 0.0
        """The ops of one batch, and their seconds."""

    def submit(self, ops: int) -> Callable[[], Span]:
        if self.site.context is not None and self.stream is not None:
            return self.site.context.submit(self.stream, partial(self.calls, ops))
        self.wait()
        start_ns = self.site.clock.now_ns()
        self.site.wait(self.calls(ops))
        span = Span(start_ns, self.site.clock.now_ns())
        return lambda: span

    def wait(self) -> None:
        """Waits for all that is queued on its CUDA context. Raises DeviceError if a kernel has broken that."""
        if self.site.context is not None:
            self.site.context.wait()

    def calls(self, ops: int) -> object:
        """Returns the last call's output. Each of the others is freed before the next call, as in a plain loop."""
        if self._replay is not None:
            replays, ops = divmod(ops, self._in_graph)
            for _ in range(replays):
                self._replay()
        if not ops:
            return None
        for op in islice(self._turns, ops - 1):
            op()
        return next(self._turns)()

    def checked_call(self) -> object:
        """Run the op once as it is measured, which may be in its graph. Return its output once that is ready."""
        # What the check has just written may be on another stream than the op's.
        self.wait()
        if self._replay is None:
            output = self._first()
        else:
            self._replay()
            output = self._graph_output
        self.site.wait(output)
        return output

    def size_batch(self) -> None:
        """Finds `batch`, which warms the op up."""
        units = 1
        while True:
            seconds = max(self.submit(units * self._in_graph)().seconds, 1e-9)
            if seconds > BATCH_S / 4:
                break
            units = math.ceil(units * min(BATCH_S / 2 / seconds, 8))
        if seconds < BATCH_S * 5:
            seconds = min(seconds, self.submit(units * self._in_graph)().seconds)
        filling = max(round(units * BATCH_S / max(seconds, 1e-9)), 1)
        self.batch = filling * self._in_graph, seconds * filling / units

    def capture(self, arrays: Sequence[Any]) -> None:
        """From now on, replay a CUDA graph of a whole number of turns through the copies."""
        assert self.site.context is not None
        wanted = min(_GRAPH_S * self.batch[0] / self.batch[1], _MOST_IN_GRAPH)
        count = math.ceil(wanted / self._copies) * self._copies
        self._turns = cycle(self._order)
        self._replay, self._graph_output = captured(self.calls, count, arrays, self.site.context.ordinal)
        self._in_graph = count
        self.submit(count)()
        self.size_batch()

    def find_stream(self) -> None:
        """Take the first stream whose events enclose all of the op's work."""
        self.stream = next(filter(self._ends_with, self.site.streams), None)

    def waits_for_host(self) -> bool:
        """Whether the host takes about as long to queue an op as the op takes in all."""
        ops, shares = self._in_graph if self._replay else min(self.batch[0], _FEW_LAUNCHES), []
        for _ in range(self._tries):
            began_ns = self.site.clock.now_ns()
            output = self.calls(ops)
            shares.append(self._seconds_since(began_ns) / ops / (self.batch[1] / self.batch[0]))
            self.site.wait(output)
        return median(shares) > HOST_BOUND

    @property
    def _tries(self) -> int:
        return 3 if self.batch[1] < 5 * BATCH_S else 1

    def _seconds_since(self, then_ns: int) -> float:
        return (self.site.clock.now_ns() - then_ns) / NS

    def _ends_with(self, stream: int) -> bool:
        context, left_s = self.site.context, []
        assert context is not None
        for _ in range(self._tries):
            try:
                context.submit(stream, partial(self.calls, self.batch[0]))()
            except DeviceError:
                # The stream is another context's. If it is the op that failed, so does this wait.
                context.wait()
                return False
            ended_ns = self.site.clock.now_ns()
            context.wait()
            left_s.append(self._seconds_since(ended_ns))
        return median(left_s) < _LEFT_OVER * self.batch[1]


class SimOpJob(SimJob):
    """Takes as long as the op does on the host, at a power that follows the toggles of its inputs.

    An op with the attribute `sim_cost`, seconds and added watts, costs that.
    """

    def __init__(self, gpu: SimGpu, job: OpJob, toggles: float, cost: tuple[float, float] | None) -> None:
        self._job, self._is_timed = job, cost is None
        self._usual_s, watts = cost or (job.batch[1] / job.batch[0], _SIM_W + gpu.spec.toggle_w * toggles / 2)
        super().__init__(gpu, self._usual_s, watts, np.empty(0))
        ops = max(round(BATCH_S / self._usual_s), 1)
        self.batch = ops, ops * self._usual_s

    def submit(self, ops: int) -> Callable[[], Span]:
        """A few real calls stand for the batch, which the simulated GPU runs as one op."""
        calls = math.ceil(_SIM_TIMED_S / self._usual_s) if self._is_timed else 1
        # One pause of the host would otherwise count for every op of the batch.
        each_s = min(self._job.submit(calls)().seconds / calls, 2 * self._usual_s)
        self._op_s = ops * (each_s if self._is_timed else self._usual_s)
        return super().submit(1)

    def wait(self) -> None:
        self._job.wait()
