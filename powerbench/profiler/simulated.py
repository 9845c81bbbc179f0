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
from powerbench.profiler.user_step import UserStep
from powerbench.profiler.watching import Call, CallOutcome, Observer
from powerbench.sim.gpu import SimGpu
from powerbench.usercode.devices import sim_in_use
from powerbench.usercode.sites import Site

_LAUNCH_S = 2e-6
_FLOPS_PER_S = 1e11
_BYTES_PER_S = 2e10
_HOST_S = 1e-5
"""In the step, the GPU waits after an operator that is shorter than this."""
_ARITHMETIC_W = 650.0
_MEMORY_W = 200.0
"""These are what an operator adds to idle power. On inputs that are all zeros, it adds half of that."""


class SimCost(NamedTuple):
    """The time that some work takes on the simulated GPU, and the energy that it adds to idle."""

    seconds: float
    added_j: float


class SimPlayer(Player):
    """Runs a step and its replays on the CPU, and keeps the simulated GPU busy for what a model says they cost.

    A step with the attribute `sim_cost`, seconds and added watts, costs that, whatever its operators do.
    """

    pauses = True

    def __init__(self) -> None:
        self._gpu = sim_in_use()
        super().__init__(sim_rig(self._gpu), Site(self._gpu.clock), torch.device("cpu"))
        self._step_cost = SimCost(seconds=0.0, added_j=0.0)

    def also_costing(self, observer: Observer) -> Observer:
        """Wrap an observer so that it also adds up the step's simulated cost, from every call on its own tensors."""

        def observe(call: Call) -> Callable[[CallOutcome], None]:
            """Show a call to the wrapped observer, and read its inputs for their cost."""
            note_outcome = observer(call)
            cost_of = charge(call.operator, call.args, call.kwargs)

            def note_outcome_and_cost(outcome: CallOutcome) -> None:
                """Show the outcome to the wrapped observer, and add the call's cost to the step's."""
                note_outcome(outcome)
                cost = cost_of(outcome.output)
                self._step_cost = SimCost(
                    seconds=self._step_cost.seconds + max(cost.seconds, _HOST_S),
                    added_j=self._step_cost.added_j + cost.added_j,
                )

            return note_outcome_and_cost

        return observe

    def step_job(self, step: UserStep, calls: int | None, call_s: float, batch_s: float) -> BatchedJob:
        """Return the step as a simulated job. A batch's real calls, one by default, stand for enough to fill it."""
        modelled = self._step_cost.seconds, self._step_cost.added_j / self._step_cost.seconds
        step_s, added_w = getattr(step.function, "sim_cost", modelled)
        real_calls = calls or 1

        def call_step(ops: int) -> None:
            """Make the real calls of the step that stand for a batch of so many ops."""
            for _ in range(min(ops, real_calls)):
                step()

        cost = SimCost(seconds=step_s, added_j=step_s * added_w)
        return _CostedJob(self._gpu, cost, max(batch_s, real_calls * step_s), call_step)

    def time_call_s(self, replay: Replay) -> float:
        return _cost_in_one_step([replay]).seconds / replay.group.count

    def replay_job(self, replays: Sequence[Replay], paused: bool) -> BatchedJob:
        seconds, added_j = _cost_in_one_step(replays)
        return _CostedJob(self._gpu, SimCost(2 * seconds if paused else seconds, added_j), BATCH_S)

    def pause_job(self) -> BatchedJob:
        return _CostedJob(self._gpu, SimCost(seconds=BATCH_S, added_j=0.0), BATCH_S)


class _CostedJob:
    """A job on the simulated GPU whose op has a fixed cost.

    It runs a batch in short pieces at its mean power, which is all that the power controller sees.
    """

    def __init__(
        self, gpu: SimGpu, cost: SimCost, batch_s: float, run_for_real: Callable[[int], None] = lambda _: None
    ) -> None:
        self._gpu = gpu
        self._op_cost = cost
        self._run_for_real = run_for_real
        ops = math.ceil(batch_s / cost.seconds)
        self.batch = ops, ops * cost.seconds

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue so many ops on the simulated GPU. The function that is returned waits, and tells when they ran."""
        self._run_for_real(ops)
        seconds, added_j = self._op_cost
        pieces = max(round(ops * seconds / BATCH_S), 1)
        job = SimJob(self._gpu, ops * seconds / pieces, added_j / seconds, np.empty(0))
        waits = [job.submit(1) for _ in range(pieces)]
        return lambda: Span(waits[0]().start_ns, waits[-1]().end_ns)


def _cost_in_one_step(replays: Sequence[Replay]) -> SimCost:
    """Return the simulated cost of all these replays' calls in one step. Each copy is really called, for its output."""
    costs: list[SimCost] = []
    for replay in replays:
        if replay.restores is not None:
            # This also puts the inputs back, before their values are read for the calls' cost.
            costs.append(_cost_in_one_step([replay.restores]))
        pairs = zip(replay.arguments, replay.calls, strict=True)
        of_copies = [charge(replay.group.operator, *arguments)(call()) for arguments, call in pairs]
        costs += islice(cycle(of_copies), replay.group.count)
    return SimCost(seconds=sum(cost.seconds for cost in costs), added_j=sum(cost.added_j for cost in costs))


def charge(operator: Operator, args: Any, kwargs: Any) -> Callable[[object], SimCost]:
    """Read a call's inputs before it runs, and return a function that gives its simulated cost from its output."""
    input_bytes = sum(tensor.nbytes for tensor in tensors_in(args, kwargs) if is_plain(tensor) and tensor.is_cpu)
    inputs = [tensor for tensor in operator.tensors_read(args, kwargs) if is_plain(tensor) and tensor.is_cpu]
    elements = sum(tensor.numel() for tensor in inputs)
    nonzero_share = sum(int(tensor.ne(0).sum()) for tensor in inputs) / elements if elements else 1.0
    added_w = (_ARITHMETIC_W if operator.kind in ARITHMETIC else _MEMORY_W) * (1 + nonzero_share) / 2
    flop_formula = flop_registry.get(getattr(operator.function, "overloadpacket", None))

    def cost_of(output: object) -> SimCost:
        """Return the call's simulated time and energy, by its flops and the bytes that it reads and writes."""
        flops = flop_formula(*args, **kwargs, out_val=output) if flop_formula else 0
        output_bytes = 0 if operator.writes else sum(tensor.nbytes for tensor in tensors_in(output) if is_plain(tensor))
        seconds = _LAUNCH_S + flops / _FLOPS_PER_S + (input_bytes + output_bytes) / _BYTES_PER_S
        return SimCost(seconds, seconds * added_w)

    return cost_of
