"""Has the user's ops take turns, for as many rounds as their precision needs and their time allows.

An op may hold the host for as long as it runs, and a driver queues only so many launches. So unlike the runner's own
slots, a turn leaves the host nothing else to do until all of it is queued.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from statistics import median
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from powerbench.benchmarking import columns
from powerbench.benchmarking.cell import OwnCell
from powerbench.benchmarking.paired import LEAST_ROUNDS, PILOT_ROUNDS
from powerbench.campaign.footprint import SWITCH_S
from powerbench.campaign.order import Step, trial_order
from powerbench.campaign.slots import PAUSE_S
from powerbench.campaign.trials import TrialTimer
from powerbench.core.clock import NS, Span
from powerbench.core.energy import Energy
from powerbench.core.errors import DeviceError
from powerbench.core.flags import Flag
from powerbench.core.plan import USUAL_SWING_S, Plan
from powerbench.core.run import Outcome
from powerbench.results.derive import derive
from powerbench.store.reader import open_run
from powerbench.usercode.errors import failure_of, log_failure

if TYPE_CHECKING:
    from powerbench.benchmarking.rigs import OwnRig
    from powerbench.campaign.runner import Runner
    from powerbench.energy.estimator import Estimator

_ALIKE, _KERNELS_ALIKE = 1.03, 1.1
"""Ops whose clocks are within the first factor need no more time to settle than the sensor does. At the cap their
power must be within it too. Below it, that of different kernels must be within the second."""
_LONG_COUNT_S = 0.25
_LONG_OP_S = 2.0
"""An op this long is counted with no call before it or after it."""


@dataclass(frozen=True)
class _Turn:
    first: Span
    counted: list[Span]
    ops: int

    def energy(self, estimator: Estimator) -> Energy:
        return estimator.energy(self.counted[0].start_ns, self.counted[-1].end_ns)


class Turns:
    """The trials of one run."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._clock = runner, runner.rig.clock
        self._cells = cast(Sequence[OwnCell], runner.plan.cells)
        failed = {each.cell for each in runner.writer.manifest.failures}
        self._rig = cast("OwnRig", runner.rig)
        self._ops = {at: self._rig.ops[cell.label()] for at, cell in enumerate(self._cells) if at not in failed}
        self._batch_s = {at: op.job.batch[1] for at, op in self._ops.items()}
        # SciPy takes long to load, and would otherwise do so while the device waits after the pilot.
        import_module("scipy.special")
        self._deadline_ns = self._clock.now_ns() + round(self._cells[0].options.seconds_for(len(self._cells)) * NS)
        self._round, self._is_piloted = -1, False
        self._overrun: list[Callable[[], Span]] = []
        self._busy_until_ns = 0
        self._first_round: dict[int, _Turn] = {}
        """Probes that were as good as trials."""

    def choose_lengths(self) -> None:
        """By a short turn of each op. A resumed run keeps the lengths that it has."""
        runner, plan = self._runner, self._runner.plan
        if runner.writer.trials:
            return
        if runner.rig.sensor:
            plan = self._probed(plan)
        fitting = max(self._rounds_left(plan.settle_s, plan.count_s) + bool(self._first_round), LEAST_ROUNDS)
        runner.revise(replace(plan, rounds=min(fitting, plan.rounds)))

    def take(self, step: Step) -> None:
        runner = self._runner
        if step.round > self._round:
            self._round = step.round
            self._plan_rounds()
        if step.round >= (plan := runner.plan).rounds or step.cell not in self._ops:
            return
        if turn := self._first_round.pop(step.cell, None) or self._run(step.cell, plan.settle_s, plan.count_s):
            timer = TrialTimer(step, self._clock, plan.settle_s, plan.count_s, 0.0, lambda *_: True)
            outcome = partial(Outcome, bits=self._ops[step.cell].bits)
            runner.add(timer.counted(turn.first, turn.counted, turn.ops), outcome)

    def close(self) -> None:
        self._rig.close()

    def _probed(self, plan: Plan) -> Plan:
        seen: list[Energy] = []
        for _, turn, estimator in self._probes(plan):
            # A count is shorter than the trough of a swing, so the cap is looked for in the settling too.
            if Flag.POWER_CAPPED in estimator.energy(turn.first.start_ns, turn.counted[-1].end_ns).flags:
                return self._probed_at_cap(replace(plan, count_s=plan.whole_periods_s(USUAL_SWING_S)[1]))
            seen.append(turn.energy(estimator))
        one_kernel = len({cell.kernel for cell in self._cells}) == 1
        if _are_alike(seen, math.inf if one_kernel else _KERNELS_ALIKE):
            return plan
        return replace(plan, settle_s=max(plan.settle_s, SWITCH_S), count_s=max(plan.count_s, _LONG_COUNT_S))

    def _probed_at_cap(self, plan: Plan) -> Plan:
        """Only whole swings tell whether the power controller must start anew with each op."""
        turns, seen = {}, []
        for at, turn, estimator in self._probes(plan):
            turns[at] = turn
            seen.append(turn.energy(estimator))
            if not _are_alike(seen, _ALIKE):
                return replace(plan, settle_s=plan.whole_periods_s(USUAL_SWING_S)[0])
        self._first_round = turns
        return plan

    def _probes(self, plan: Plan) -> Iterator[tuple[int, _Turn, Estimator]]:
        """A turn of each op in the order of the first round, with the readings up to its end."""
        for step in trial_order(replace(plan, rounds=1)):
            if step.cell in self._ops:
                self._runner.tell(f"probing {self._cells[step.cell].label()}", None)
                if turn := self._run(step.cell, plan.settle_s, plan.count_s):
                    yield step.cell, turn, self._runner.monitor.estimator()

    def _plan_rounds(self) -> None:
        """As a round begins. Only the pilot and the clock end a run early, and never how its result looks."""
        runner, plan = self._runner, self._runner.plan
        rounds = plan.rounds if self._rounds_left(plan.settle_s, plan.count_s) > 0 else self._round
        if rounds > self._round >= PILOT_ROUNDS and not self._is_piloted:
            self._is_piloted = True
            runner.store()
            rounds = min(rounds, columns.rounds_needed(derive(open_run(runner.writer.path)).trials))
        begun = max((trial.round + 1 for trial in runner.writer.trials), default=0)
        if (rounds := max(rounds, LEAST_ROUNDS, self._round, begun)) < plan.rounds:
            runner.revise(replace(plan, rounds=rounds))

    def _rounds_left(self, settle_s: float, count_s: float) -> int:
        round_s = sum(sum(self._batches(at, settle_s, count_s)) * self._batch_s[at] for at in self._ops)
        return int((self._deadline_ns - self._clock.now_ns()) / NS / round_s) if round_s else 0

    def _batches(self, at: int, settle_s: float, count_s: float) -> tuple[int, int, int]:
        """To settle, to count, and to run on for, or the sensor would blur what follows into the count."""
        each_s, overrun_s = self._batch_s[at], self._runner.monitor.period_s
        least = 1 if each_s < _LONG_OP_S else 0
        after = max(round(overrun_s / each_s), least) if overrun_s else 0
        return max(round(settle_s / each_s), least), max(round(count_s / each_s), 1), after

    def _run(self, at: int, settle_s: float, count_s: float) -> _Turn | None:
        """Returns as the count ends, with the overrun still running. None if the op raised."""
        if self._runner.rig.sensor and self._clock.now_ns() - self._busy_until_ns > PAUSE_S * NS:
            settle_s = max(settle_s, SWITCH_S)
        before, counted, after = self._batches(at, settle_s, count_s)
        job = self._ops[at].job
        with self._guarded(at):
            waits = [job.submit(job.batch[0]) for _ in range(before + counted + after)]
        if at not in self._ops:
            return None
        # The device has the most queued now, so it is least likely to run dry while the disk is written.
        self._runner.store_due()
        for wait in self._overrun:
            wait()
        self._overrun = waits[before + counted :]
        spans = [wait() for wait in waits[: before + counted]]
        self._batch_s[at] = max(median(span.seconds for span in spans[before:]), 1e-4)
        self._busy_until_ns = spans[-1].end_ns + round(after * self._batch_s[at] * NS)
        return _Turn(spans[0], spans[before:], job.batch[0] * counted)

    @contextmanager
    def _guarded(self, at: int) -> Iterator[None]:
        """What an op raises ends its turns, and the others go on."""
        try:
            yield
        except DeviceError:
            raise
        except (Exception, SystemExit) as error:
            # A kernel's fault shows in whichever op calls next. If the device is lost, this raises and blames none.
            self._ops[at].job.wait()
            log_failure(failure := failure_of(self._cells[at].label(), error, at))
            self._runner.writer.revise(failures=(*self._runner.writer.manifest.failures, failure))
            del self._ops[at]


def _are_alike(seen: Sequence[Energy], power_factor: float) -> bool:
    return _spread(x.sm_mhz for x in seen) <= _ALIKE and _spread(x.power_w for x in seen) <= power_factor


def _spread(values: Iterable[float | None]) -> float:
    """The highest over the lowest."""
    known = [each for each in values if each]
    return max(known) / min(known) if known else 1.0
