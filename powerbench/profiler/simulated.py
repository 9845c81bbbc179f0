"""A profile on the simulated GPU. The CPU computes, and each operator is charged by a model whose truth is known."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import flop_registry

from powerbench.backends.sim import SimJob
from powerbench.campaign.drive import BATCH_S
from powerbench.campaign.rig import sim_rig
from powerbench.campaign.turns import BatchedJob
from powerbench.core.clock import Span
from powerbench.profiler.kinds import ARITHMETIC
from powerbench.profiler.operators import Operator, is_plain, tensors_in
from powerbench.profiler.players import Player
from powerbench.profiler.replay import Replay
from powerbench.profiler.state import Step
from powerbench.profiler.watching import Call, Observer
from powerbench.sim.gpu import SimGpu
from powerbench.usercode.devices import sim_in_use
from powerbench.usercode.sites import Site

_LAUNCH_S, _FLOPS_PER_S, _BYTES_PER_S = 2e-6, 1e11, 2e10
_HOST_S = 1e-5
"""In the step, the GPU waits after an operator that is shorter than this."""
_ARITHMETIC_W, _MEMORY_W = 650.0, 200.0
"""What an operator adds to idle power. On inputs that are all zeros, it adds half of that."""


class Cost(NamedTuple):
    """Time, and energy above idle."""

    seconds: float
    added_j: float


class SimPlayer(Player):
    """A step with the attribute `sim_cost`, seconds and added watts, costs that, whatever its operators do."""

    pauses = True

    def __init__(self) -> None:
        self._gpu = sim_in_use()
        super().__init__(sim_rig(self._gpu), Site(self._gpu.clock), torch.device("cpu"))
        self._step = Cost(0.0, 0.0)

    def charging(self, observer: Observer) -> Observer:
        """An observer that also learns what the step costs, from every call on its own tensors."""

        def observe(call: Call) -> Callable[[Operator, object], None]:
            finish, cost = observer(call), charge(call.operator, call.args, call.kwargs)

            def finished(operator: Operator, output: object) -> None:
                finish(operator, output)
                seconds, added_j = cost(output)
                self._step = Cost(self._step.seconds + max(seconds, _HOST_S), self._step.added_j + added_j)

            return finished

        return observe

    def step_job(self, step: Step, calls: int | None, call_s: float, batch_s: float) -> BatchedJob:
        """A batch's real calls, one by default, stand for as many as fill `batch_s`."""
        seconds, watts = getattr(step.function, "sim_cost", (self._step[0], self._step[1] / self._step[0]))

        def really(ops: int) -> None:
            for _ in range(min(ops, calls or 1)):
                step()

        return _Charged(self._gpu, Cost(seconds, seconds * watts), max(batch_s, (calls or 1) * seconds), really)

    def time_s(self, replay: Replay) -> float:
        return _cost([replay]).seconds / replay.group.count

    def replay_job(self, replays: Sequence[Replay], paused: bool) -> BatchedJob:
        seconds, added_j = _cost(replays)
        return _Charged(self._gpu, Cost((1 + paused) * seconds, added_j), BATCH_S)

    def pause_job(self) -> BatchedJob:
        return _Charged(self._gpu, Cost(BATCH_S, 0.0), BATCH_S)


class _Charged:
    """Runs a batch in short pieces at its mean power, which is all that the power controller sees."""

    def __init__(self, gpu: SimGpu, cost: Cost, batch_s: float, really: Callable[[int], None] = lambda _: None) -> None:
        self._gpu, self._cost, self._really = gpu, cost, really
        ops = math.ceil(batch_s / cost.seconds)
        self.batch = ops, ops * cost.seconds

    def submit(self, ops: int) -> Callable[[], Span]:
        self._really(ops)
        seconds, added_j = self._cost
        pieces = max(round(ops * seconds / BATCH_S), 1)
        job = SimJob(self._gpu, ops * seconds / pieces, added_j / seconds, np.empty(0))
        waits = [job.submit(1) for _ in range(pieces)]
        return lambda: Span(waits[0]().start_ns, waits[-1]().end_ns)


def _cost(replays: Sequence[Replay]) -> Cost:
    """Of their calls in one step. Each copy is really called."""
    costs: list[Cost] = []
    for replay in replays:
        pairs = zip(replay.arguments, replay.calls, strict=True)
        own = [charge(replay.group.operator, *arguments)(call()) for arguments, call in pairs]
        costs += islice(cycle(own), replay.group.count)
    return Cost(*map(sum, zip(*costs, strict=True)))


def charge(operator: Operator, args: Any, kwargs: Any) -> Callable[[object], Cost]:
    """Reads a call's inputs. What it returns gives the cost, from the output."""
    inputs = [each for each in tensors_in(args, kwargs) if is_plain(each) and each.is_cpu]
    input_bytes, numbers = sum(each.nbytes for each in inputs), sum(each.numel() for each in inputs)
    filled = sum(int(each.ne(0).sum()) for each in inputs) / numbers if numbers else 1.0
    watts = (_ARITHMETIC_W if operator.kind in ARITHMETIC else _MEMORY_W) * (1 + filled) / 2
    formula = flop_registry.get(getattr(operator.function, "overloadpacket", None))

    def cost(output: object) -> Cost:
        flops = formula(*args, **kwargs, out_val=output) if formula else 0
        output_bytes = 0 if operator.writes else sum(each.nbytes for each in tensors_in(output) if is_plain(each))
        seconds = _LAUNCH_S + flops / _FLOPS_PER_S + (input_bytes + output_bytes) / _BYTES_PER_S
        return Cost(seconds, seconds * watts)

    return cost
