"""Queues a plan's trials so that the device never waits: the next is loaded, and the last is read, while one runs."""

from collections.abc import Callable, Hashable
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

from powerbench.backends.program import Backend
from powerbench.backends.protocol import AnyJob, Job
from powerbench.campaign.drive import BATCH_S, Batch, Feed, size_batch, time_phases
from powerbench.campaign.lengths import SETTLE_AFTER_PAUSE_S, Lengths
from powerbench.campaign.loaded import LoadedJobs, op_key
from powerbench.campaign.order import PlannedTrial, kernel_key
from powerbench.campaign.rig import Rig
from powerbench.campaign.session import Session
from powerbench.campaign.slots import Oscillation, Slot, SlotQueue
from powerbench.campaign.trials import TrialTimer
from powerbench.campaign.work import Work
from powerbench.core.cell import Stage
from powerbench.core.run import Outcome, Trial
from powerbench.energy.windows import is_far_below_cap, is_settled


class Pipeline:
    """Runs the trials of a session on powerbench's own backends. A workload runs its trials through it."""

    def __init__(self, session: Session, rig: Rig) -> None:
        self.session = session
        self.rig = rig
        self.plan = session.plan
        self.tell: Callable[[str, str | None], None] = lambda *_: None
        """Shows what is being done, and the time that a long op still needs."""
        self.overlaps = rig.device.kind != "cpu"
        """Whether the host may work while a trial runs. On a CPU it would compete with the trial."""
        self._slots = SlotQueue(rig.clock, settle_after_pause_s=SETTLE_AFTER_PAUSE_S if rig.sensor else 0.0)
        self._batches: dict[Hashable, Batch] = {}
        self._last_kernel: Hashable = None
        self._kernel_changed = False

    @cached_property
    def backend(self) -> Backend:
        """The device's backend. It is opened on first use, so that idle can be measured with no context."""
        return self.session.keep_open(self.rig.open_backend())

    def begin(self, planned: PlannedTrial) -> None:
        """Take note of the trial that comes next. After another kernel's, it must settle for longer."""
        kernel = kernel_key(self.plan.cells[planned.cell])
        self._kernel_changed = kernel != self._last_kernel
        self._last_kernel = kernel

    def keep_busy_until(self, is_made: Callable[[], bool]) -> None:
        """Let the current trial run on until the next one's inputs are made, and the checker has room."""
        self._slots.fill_until(lambda: is_made() and self.session.checker.has_room)

    def load(self, planned: PlannedTrial, work: Work[AnyJob]) -> AnyJob:
        """Load a job while the last slot plays. It must not run before it is given to `play`, or `pause` is called."""
        cell = self.plan.cells[planned.cell]
        if self._kernel_changed or not self._jobs.fits(cell):
            self.pause()
            self._jobs.make_room(cell)
        job = self._jobs.take(cell, work)
        self._slots.exclude_copies()
        return cast(AnyJob, job)

    def play(
        self, planned: PlannedTrial, work: Work[Any], job: Job, period_s: float | None = None, phased: bool = False
    ) -> None:
        """Queue a trial right behind the last. It is then read, checked and stored, and its job is taken back.

        `period_s` is that of power at the cap. With `phased`, one call of the op is first timed on the host's clock,
        for which the device pauses.
        """
        cell = self.plan.cells[planned.cell]
        checker = self.session.checker
        batch = self._batches.get(op_key(cell))
        if phased or batch is None:
            self.pause()
        timer = self.timer(planned, period_s)
        phases = time_phases(job, self.rig.clock) if phased else None
        if batch is None:
            batch = size_batch(job, BATCH_S)
            self._batches[op_key(cell)] = batch

        def when_queued() -> Callable[[Trial], None]:
            """Ask for the job's output, and return a function that hands the finished trial to the checker."""
            read_output = work.reader(job)
            return lambda trial: self.add(replace(trial, phases=phases), partial(work.check, read_output()), job)

        oscillation = None
        if period_s is not None:
            whole_periods_s = timer.lengths.at_cap(period_s).count_s
            oscillation = Oscillation(period_s, whole_periods_s, self._is_far_below_cap)
        slot = Slot(timer, self.feed(job, batch), cell.traits.counted_ops, oscillation, when_queued)
        if self.overlaps:
            self._slots.play(slot, checker.store_due)
        else:
            checker.store_due()
            finish = slot.queue_remainder(earliest=0)
            finish()

    def rest(self, planned: PlannedTrial, work: Work[Any] | None, chore: Callable[[], object] | None) -> None:
        """Measure a trial in which no kernel runs, while the device holds `work` and the host does `chore`."""
        self.pause()
        backend = self.backend if self.plan.cells[planned.cell].traits.holds_context else None
        if backend is None or work is None:
            trial = self.timer(planned).rest(self.session.checker.store, chore)
            self.add(trial, check=Outcome)
            return
        with closing(backend.load(work)) as job:
            trial = self.timer(planned).rest(self.session.checker.store, chore)
            read_output = work.reader(job)
            self.add(trial, partial(work.check, read_output()))

    def pause(self) -> None:
        """Play the last slot to its end, so that the device is free."""
        self._slots.drain()

    def store(self) -> None:
        """Pause, and wait until every trial so far is stored."""
        self.pause()
        self.session.checker.store()

    def add(self, trial: Trial, check: Callable[[], Outcome], job: Job | None = None) -> None:
        """Have a finished trial checked and stored, and take back the job that `load` gave for it."""
        if job is not None:
            self._jobs.give_back(job)
        self.session.add(trial, check)

    def feed(self, job: Job, batch: Batch) -> Feed:
        """Return a feed of a job's batches, between which the finished trials are stored."""
        ops, batch_s = batch
        clock = self.rig.clock if self.overlaps else None
        return Feed(job, ops, batch_s, clock, each_batch=self.session.checker.store_due)

    def timer(self, planned: PlannedTrial, period_s: float | None = None) -> TrialTimer:
        """Return the timer of a trial that begins now. With the `period_s` of the cap, it sits out the overshoot."""
        cell = self.plan.cells[planned.cell]
        monitor = self.session.monitor
        lengths = Lengths(*self.plan.lengths_s(cell))
        if cell.traits.stage is Stage.LOAD:
            # Its slot lengthens the measurement to whole periods, unless the load turns out to stay under the cap.
            lengths = lengths._replace(settle_s=lengths.at_cap(period_s).settle_s)
            if self.rig.sensor and (self._kernel_changed or (self.overlaps and self._slots.has_paused)):
                lengths = lengths.after_pause()

        def is_steady(start_ns: int, end_ns: int) -> bool:
            """Return whether the cell's power had settled in a window. With no sensor, it always has."""
            return self.rig.sensor is None or is_settled(monitor.estimator(), cell, start_ns, end_ns)

        return TrialTimer(planned, self.rig.clock, lengths, trailing_s=monitor.period_s, is_steady=is_steady)

    @cached_property
    def _jobs(self) -> LoadedJobs:
        """The jobs that are loaded on the device. The first use opens the backend."""
        return self.session.keep_open(LoadedJobs(self.backend, self.rig.device.memory_bytes))

    def _is_far_below_cap(self, start_ns: int, end_ns: int) -> bool:
        """Return whether the device's power stayed well under its limit in a recent window."""
        return is_far_below_cap(self.session.monitor.estimator(), self.rig.device, start_ns, end_ns)
