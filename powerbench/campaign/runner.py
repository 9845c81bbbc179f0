"""Runs a plan's trials in order."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

from powerbench.backends.program import Backend
from powerbench.backends.protocol import AnyClosable, AnyJob, Job
from powerbench.campaign.checker import Checker
from powerbench.campaign.drive import BATCH_S, Batch, Feed, size_batch, time_phases
from powerbench.campaign.footprint import SWITCH_S, trials_ahead
from powerbench.campaign.loaded import LoadedJobs, op_key
from powerbench.campaign.monitor import Monitor
from powerbench.campaign.order import Step, inputs_ahead, trial_order, work_of
from powerbench.campaign.rig import Rig
from powerbench.campaign.slots import Player, Slot, Swing
from powerbench.campaign.trials import TrialTimer
from powerbench.core.cell import Stage
from powerbench.core.plan import Plan
from powerbench.core.response import SensorModel
from powerbench.core.run import Outcome, Trial
from powerbench.energy.windows import is_far_below_cap, is_settled
from powerbench.store.writer import RunWriter
from powerbench.workloads.protocol import Work
from powerbench.workloads.table import by_workload, workload_of

Progress = Callable[[int, int, str, float | None], None]
"""Told the trials stored, the trials in all, what is being done, and the seconds that a long op still needs."""
Chores = Iterable[Callable[[], object]]
"""Work for the host, of which one piece is done in each idle trial before the first load. Some may be left."""
_LOOK_BACK_S = 5.5
"""The readings at hand reach this much further back than one trial, for a workload's own probes."""


class Runner:
    """Carries out one plan. A workload runs its trials through the public members."""

    def __init__(self, rig: Rig, plan: Plan, model: SensorModel, writer: RunWriter, chores: Chores = ()) -> None:
        self.rig, self.plan, self.writer = rig, plan, writer
        self._chores = iter(() if rig.is_small else chores)
        self.monitor = Monitor(rig, model, writer, plan.settle_s + plan.count_s + _LOOK_BACK_S)
        self.tell: Callable[[str, float | None], None] = lambda *_: None
        """Shows what is being done, and the seconds that a long op still needs."""
        self._checker = Checker(writer, self.monitor, rig.clock, check_at_once=rig.is_small)
        self._player = Player(rig.clock, SWITCH_S if rig.sensor else 0.0)
        # On a CPU, the host's work would compete with the trial.
        self._overlaps = rig.device.kind != "cpu"
        self._done = {trial.step for trial in writer.trials}
        self._batches: dict[Hashable, Batch] = {}
        self._last_code: Hashable = None
        self._switched = False
        self._trials = plan.trials
        self._kept: dict[object, Any] = {}
        self._exits = ExitStack()

    def run(self, progress: Progress) -> None:
        plan, order = self.plan, trial_order(self.plan)
        steps = [step for step in order if step.key not in self._done]
        unprepared = by_workload(plan.cells)
        with self._exits as exits:
            self.monitor.start(exits)
            inputs = exits.enter_context(closing(inputs_ahead(plan, steps, self._overlaps * trials_ahead(plan))))
            with closing(self._checker):
                for done, (step, coming) in enumerate(zip(steps, inputs, strict=True), start=len(self._done)):
                    if step.round >= self.plan.rounds < plan.rounds:
                        break
                    cell, self.tell = plan.cells[step.cell], partial(progress, done, self._trials)
                    if cell.traits.stage is Stage.LOAD and unprepared:
                        self.store()
                        for workload in list(unprepared):
                            workload.prepare(self, unprepared.pop(workload))
                    if cell.traits.stage is Stage.HOT and done == len(self._done):
                        # On resuming, the GPU has cooled. The load before it runs again, and is not stored.
                        before = order[order.index(step) - 1]
                        self._carry_out(before, work_of(plan, before))
                    if not self.rig.is_small:
                        self._player.fill_until(partial(self._is_ready_for, coming.done))
                    self.tell(cell.label(), None)
                    self._carry_out(step, coming.result())
                self._player.drain()

    @cached_property
    def backend(self) -> Backend:
        """Opened on first use, so that idle can be measured with no context."""
        return self._exits.enter_context(closing(self.rig.open_backend()))

    def kept(self, make: Callable[["Runner"], AnyClosable]) -> AnyClosable:
        """The run's one `make(runner)`, for what a workload keeps between trials. It is closed as the run ends."""
        if make not in self._kept:
            self._kept[make] = self._exits.enter_context(closing(make(self)))
        kept: AnyClosable = self._kept[make]
        return kept

    def load(self, step: Step, work: Work[AnyJob]) -> AnyJob:
        """Load a job while the last slot plays. It must not run before it is given to `play`, or `pause` is called."""
        cell = self.plan.cells[step.cell]
        if self._switched or not self._jobs.fits(cell):
            self.pause()
            self._jobs.make_room(cell)
        job = self._jobs.take(cell, work)
        self._player.after_copies()
        return cast(AnyJob, job)

    def play(
        self,
        step: Step,
        work: Work[Any],
        job: Job,
        batch: Batch | None = None,
        period_s: float | None = None,
        phased: bool = False,
    ) -> None:
        """Queue a trial right behind the last. The runner then reads, checks and stores it, and takes back the job.

        `batch` is what `size_batch` gave, if it was asked. `period_s` is that of power at the cap. With `phased`,
        one call of the op is first timed on the host's clock, for which the device pauses.
        """
        cell, clock = self.plan.cells[step.cell], self.rig.clock
        batch = batch or self._batches.get(op_key(cell))
        if phased or batch is None:
            self.pause()
        timer = self.timer(step, period_s)
        phases = time_phases(job, clock) if phased else None
        if batch is None:
            batch = self._batches[op_key(cell)] = size_batch(job, BATCH_S)

        def ending() -> Callable[[Trial], None]:
            read = work.reader(job)
            return lambda trial: self.add(replace(trial, phases=phases), partial(work.check, read()), job)

        swing = None
        if period_s is not None:
            swing = Swing(period_s, self.plan.whole_periods_s(period_s)[1], self._is_far_below_cap)
        slot = Slot(timer, self.feed(job, batch), cell.traits.counted_ops, swing, ending)
        if self._overlaps:
            self._player.play(slot, self._checker.store_due)
        else:
            self._checker.store_due()
            slot.queue_rest(0)()

    def pause(self) -> None:
        """Play the last slot to its end, so that the device is free."""
        self._player.drain()

    def store(self) -> None:
        """Pause, and wait until every trial so far is stored."""
        self.pause()
        self._checker.store()

    def store_due(self) -> None:
        """Store the trials that need no waiting, if it is time to."""
        self._checker.store_due()

    def revise(self, plan: Plan) -> None:
        """Go on with the same cells, in trials of other lengths or in fewer rounds, and store that plan."""
        self.writer.revise(plan=plan)
        self.plan, self._trials = plan, plan.trials

    def add(self, trial: Trial, check: Callable[[], Outcome], job: Job | None = None) -> None:
        """Have a finished trial checked and stored, and take back the job that `load` gave for it."""
        if job is not None:
            self._jobs.give_back(job)
        if trial.step not in self._done:
            self._checker.add(trial, check)

    def feed(self, job: Job, batch: Batch) -> Feed:
        return Feed(job, *batch, self.rig.clock if self._overlaps else None, self._checker.store_due)

    def timer(self, step: Step, period_s: float | None = None) -> TrialTimer:
        """For a trial that begins now. With `period_s`, that of power at the cap, it sits out the first overshoot."""
        plan, cell = self.plan, self.plan.cells[step.cell]
        settle_s, count_s = plan.lengths_s(cell)
        if cell.traits.stage is Stage.LOAD:
            settle_s = plan.whole_periods_s(period_s)[0]
            if self.rig.sensor and (self._switched or (self._overlaps and self._player.is_rested)):
                settle_s = max(settle_s, SWITCH_S)

        def settled(start_ns: int, end_ns: int) -> bool:
            return self.rig.sensor is None or is_settled(self.monitor.estimator(), cell, start_ns, end_ns)

        return TrialTimer(step, self.rig.clock, settle_s, count_s, self.monitor.period_s, settled)

    @cached_property
    def _jobs(self) -> LoadedJobs:
        return self._exits.enter_context(closing(LoadedJobs(self.backend, self.rig.device.memory_bytes)))

    def _is_ready_for(self, is_made: Callable[[], bool]) -> bool:
        return is_made() and self._checker.has_room

    def _is_far_below_cap(self, start_ns: int, end_ns: int) -> bool:
        return is_far_below_cap(self.monitor.estimator(), self.rig.device, start_ns, end_ns)

    def _carry_out(self, step: Step, work: Work[Any] | None) -> None:
        cell = self.plan.cells[step.cell]
        code = cell.tag, cell.traits.code
        self._switched, self._last_code = code != self._last_code, code
        if cell.traits.stage is Stage.LOAD:
            workload_of(cell).trial(self, step, work)
            return
        self.pause()
        chore = next(self._chores, None) if cell.traits.stage is Stage.COLD else None

        def rest() -> Trial:
            return self.timer(step).rest(self._checker.store, chore)

        backend = self.backend if cell.traits.holds_context else None
        if backend is None or work is None:
            self.add(rest(), Outcome)
            return
        with closing(backend.load(work)) as job:
            self.add(rest(), partial(work.check, work.reader(job)()))
