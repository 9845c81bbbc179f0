"""Has the user's ops take turns, for as many rounds as their precision needs and their time allows.

An op may hold the host for as long as it runs, and a driver queues only so many launches. So unlike the runner's own
slots, a turn leaves the host nothing else to do until its count has ended.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from statistics import median
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from powerbench.campaign.footprint import SWITCH_S
from powerbench.campaign.trials import TrialTimer
from powerbench.core.clock import NS, Span
from powerbench.core.energy import Energy
from powerbench.core.errors import DeviceError
from powerbench.core.flags import Flag
from powerbench.core.run import Outcome
from powerbench.energy.swing import USUAL_SWING_S
from powerbench.results.derive import derive
from powerbench.store.reader import open_run
from powerbench.workloads.own import columns
from powerbench.workloads.own.cell import OwnCell
from powerbench.workloads.own.errors import failure_of
from powerbench.workloads.own.paired import LEAST_ROUNDS, PILOT_ROUNDS

if TYPE_CHECKING:
    from powerbench.campaign.order import Step
    from powerbench.campaign.runner import Runner
    from powerbench.workloads.own.rigs import OwnRig

_PAUSE_S = 0.025
"""A shorter pause leaves no trace in the power that follows."""
_ALIKE = 1.1
"""Kernels whose power and clock are within this factor need no more time to settle than the sensor does."""
_LONG_COUNT_S = 0.25
_LONG_OP_S = 2.0
"""An op this long is counted with no call before it or after it."""


@dataclass(frozen=True)
class _Turn:
    first: Span
    counted: list[Span]
    ops: int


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

    def choose_lengths(self) -> None:
        """By a short turn of each op. A resumed run keeps the lengths that it has."""
        runner, plan = self._runner, self._runner.plan
        if runner.writer.trials:
            return
        seen: list[Energy] = []
        for at in list(self._ops) if runner.rig.sensor else ():
            runner.tell(f"probing {self._cells[at].label()}", None)
            if turn := self._run(at, plan.settle_s, plan.count_s):
                seen.append(runner.monitor.estimator().energy(turn.counted[0].start_ns, turn.counted[-1].end_ns))
        if len({cell.kernel for cell in self._cells}) > 1 and _differ(seen):
            plan = replace(plan, settle_s=max(plan.settle_s, SWITCH_S), count_s=max(plan.count_s, _LONG_COUNT_S))
        if any(Flag.POWER_CAPPED in each.flags for each in seen):
            plan = replace(plan, count_s=plan.whole_periods_s(USUAL_SWING_S)[1])
        fitting = max(self._rounds_left(plan.settle_s, plan.count_s), LEAST_ROUNDS)
        runner.revise(replace(plan, rounds=min(fitting, plan.rounds)))

    def take(self, step: Step) -> None:
        runner = self._runner
        if step.round > self._round:
            self._round = step.round
            self._plan_rounds()
        if step.round >= (plan := runner.plan).rounds or step.cell not in self._ops:
            return
        runner.store_due()
        if turn := self._run(step.cell, plan.settle_s, plan.count_s):
            timer = TrialTimer(step, self._clock, plan.settle_s, plan.count_s, 0.0, lambda *_: True)
            outcome = partial(Outcome, bits=self._ops[step.cell].bits)
            runner.add(timer.counted(turn.first, turn.counted, turn.ops), outcome)

    def close(self) -> None:
        self._rig.close()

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
        if self._runner.rig.sensor and self._clock.now_ns() - self._busy_until_ns > _PAUSE_S * NS:
            settle_s = max(settle_s, SWITCH_S)
        before, counted, after = self._batches(at, settle_s, count_s)
        job = self._ops[at].job
        try:
            waits = [job.submit(job.batch[0]) for _ in range(before + counted + after)]
            for wait in self._overrun:
                wait()
            self._overrun = waits[before + counted :]
            spans = [wait() for wait in waits[: before + counted]]
        except DeviceError:
            raise
        except (Exception, SystemExit) as error:
            writer = self._runner.writer
            writer.revise(failures=(*writer.manifest.failures, failure_of(self._cells[at].label(), error, at)))
            del self._ops[at]
            return None
        self._batch_s[at] = max(median(span.seconds for span in spans[before:]), 1e-4)
        self._busy_until_ns = spans[-1].end_ns + round(after * self._batch_s[at] * NS)
        return _Turn(spans[0], spans[before:], job.batch[0] * counted)


def _differ(seen: Sequence[Energy]) -> bool:
    figures = [each.power_w for each in seen if each.power_w], [each.sm_mhz for each in seen if each.sm_mhz]
    return any(max(each) > _ALIKE * min(each) for each in figures if each)
