"""Meters one training on one rank. A callback tells it what the trainer does, and logs what it returns."""

import atexit
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any

from powerbench.core.clock import NS
from powerbench.core.errors import SensorError
from powerbench.meter.measurement import measure
from powerbench.meter.meter import METER
from powerbench.trainers.collector import IntervalCollector, IntervalEnd, PhaseWindow
from powerbench.trainers.devices import name_in_job, training_targets
from powerbench.trainers.intervals import StepInterval, TrainerPhase, ends_interval, one_after_another
from powerbench.trainers.metrics import TrainingTotals, logged_metrics
from powerbench.trainers.options import CallbackOptions
from powerbench.trainers.ranks import Ranks
from powerbench.trainers.storing import storing
from powerbench.trainers.work import BatchCounter

STATE_KEY = "powerbench"
"""The key of the totals in a checkpoint."""
_LOG = logging.getLogger("powerbench")
_COLLECT_EVERY_S = 0.25
_POLL_S = 0.01
_END_WAIT_S = 30.0
"""When training has ended, a rank waits this long at most for its GPU and sensor, and rank 0 for the other ranks."""
_FAILURE_WAIT_S = 2.0
_CHECKPOINT_WAIT_S = 600.0
"""This is NCCL's default timeout, after which a rank that waited for rank 0 in a collective would have failed."""
_DOCTOR = "`powerbench doctor` says what to try"


class TrainingMeter:
    """Divides a training into consecutive windows, each of one phase. A thread of its own works out their results.

    Args:
        options: The callback's arguments.
        torch_devices: The devices that the trainer and its model use.
        first_step: The trainer's step, which is above 0 if it resumes.
        state: What `state` returned for the checkpoint that it resumes from.
        replicas: How many ranks are given the same batch, as under tensor parallelism.
        is_training: For a trainer that does not report errors, tells any thread whether it is still training.
    """

    def __init__(
        self,
        options: CallbackOptions,
        torch_devices: Collection[Any],
        first_step: int,
        state: Mapping[str, float] | None,
        replicas: int = 1,
        is_training: Callable[[], bool] = lambda: True,
    ) -> None:
        self.exits = ExitStack()
        """What is undone when training ends, in whatever way."""
        self._options = options
        self._is_training = is_training
        self._ranks = Ranks(first_step)
        self._pid = os.getpid()
        self._lock = threading.RLock()
        """Is held while results are worked out. The training loop never takes it."""
        self._warned: set[str] = set()
        self._is_metering = self._has_ended = False
        self._open: PhaseWindow | None = None
        self._steps = self._interval_start_step = 0
        self._interval_is_over = False
        self._first_mark_ns: int | None = None
        self._interval_start_ns = self._last_mark_ns = 0
        self._carried = self._totals = TrainingTotals(**state) if state and first_step else TrainingTotals()
        self._whole: StepInterval | None = None
        self._unlogged = deque[tuple[StepInterval, TrainingTotals]]()
        if self._ranks.size > 1 and self._ranks.rank == 0:
            self._ranks.post("begun")
        try:
            targets = training_targets(options.device, torch_devices)
        except SensorError as error:
            if options.device is not None:
                raise
            self._warn_on_rank_zero(f"no energy is logged: {error}")
            return
        if without_sensor := [target.device.name for target in targets if not target.sources]:
            self._warn_on_rank_zero(f"no energy is logged: {without_sensor[0]} has no readable sensor. {_DOCTOR}.")
        elif first_step and not state:
            self._warn_on_rank_zero("the checkpoint holds no energy, so energy/total_j starts from 0 here.")
        self._has_sensors = not without_sensor
        self._device_ids = [target.id for target in targets]
        self._simulated = any(target.device.simulated for target in targets)
        names = {target.id: name_in_job(target) for target in targets}
        self._collector = IntervalCollector(self._ranks, replicas, names, self._add_interval)
        if options.out is not None:
            self.exits.enter_context(storing(options.out, targets, self._ranks))
        self._is_metering = True
        atexit.register(self.abandon)
        self.exits.callback(atexit.unregister, self.abandon)
        METER.clock.repeat(self._collect_in_background)

    def enter(self, phase: TrainerPhase) -> None:
        """Charge a phase with the work that is queued from now on. It costs nothing to enter the same one again."""
        if self._is_metering and (self._open is None or self._open.phase is not phase or self._interval_is_over):
            with self._doing_no_harm():
                self._close_window()
                self._open = PhaseWindow(phase, measure(phase.value, device=self._device_ids).start(), BatchCounter())
                if self._first_mark_ns is None:
                    self._first_mark_ns = self._interval_start_ns = METER.clock.now_ns()

    def begin_batch(self, batch: Any) -> None:
        """Count a batch that is about to be trained on. None stands for one that cannot be seen."""
        self.enter(TrainerPhase.TRAIN)
        if self._is_metering and self._open is not None:
            try:
                amounts = {} if batch is None else self._options.count(batch)
                if not amounts:
                    self._warn_on_rank_zero("it is unclear what a batch holds. Give EnergyCallback a `count` function.")
                self._open.counter.add_batch(amounts)
            except Exception as error:
                self._open.counter.add_batch({})
                self._warn(f"a batch could not be counted: {error!r}", once_for="count")

    def end_step(self) -> None:
        """Count an optimizer step. If it is an interval's last, that ends when the next batch or phase begins."""
        if self._is_metering and self._open is not None:
            self._open.counter.steps += 1
            self._steps += 1
            step_s = (METER.clock.now_ns() - self._interval_start_ns) / NS / (self._steps - self._interval_start_step)
            self._interval_is_over = ends_interval(self._steps, step_s, self._options.interval_s)

    @contextmanager
    def checkpointing_together(self, step: int) -> Iterator[None]:
        """Keep every rank in this block until rank 0 has left it. All of them must enter it at this step.

        A rank that writes nothing would wait for rank 0 in its next step instead, and charge that time to training.
        """
        topic = f"checkpoint/{step}"
        is_awaited = self._ranks.size > 1 and self._ranks.rank == 0
        try:
            yield
        finally:
            if is_awaited:
                with self._doing_no_harm():
                    self._ranks.post(topic)
        if self._ranks.rank > 0 and self._is_metering:
            with self._doing_no_harm():
                if self._ranks.have_posted("begun", [0]):
                    self._ranks.have_posted(topic, [0], _CHECKPOINT_WAIT_S)

    def new_metrics(self) -> dict[str, float]:
        """Return the numbers of the intervals worked out since the last call, if any. Only rank 0 has them."""
        unlogged = [self._unlogged.popleft() for _ in range(len(self._unlogged))]
        if not unlogged:
            return {}
        intervals, totals = zip(*unlogged, strict=True)
        return logged_metrics(one_after_another(intervals), totals[-1], self._simulated)

    def state(self) -> dict[str, float]:
        """Return the totals for a checkpoint. The seconds whose joules are not known yet are kept as unmeasured."""
        totals, carried = self._totals, self._carried
        if self._first_mark_ns is None or self._collector.is_done:
            return asdict(totals)
        elapsed_s = ((self._last_mark_ns or METER.clock.now_ns()) - self._first_mark_ns) / NS
        unmeasured_s = max(elapsed_s - (totals.measured_s - carried.measured_s), 0.0)
        return asdict(replace(totals, unmeasured_s=carried.unmeasured_s + unmeasured_s))

    def finish(self) -> dict[str, float]:
        """End a training that has run to its end, and return the numbers of the whole of it. This waits for them."""
        metrics = {}
        with self._lock, self._ending(None):
            if self._is_metering:
                self._close_window()
                self._collector.closed.append(IntervalEnd(None))
                self._wait(self._collector.collect, lambda: self._collector.is_done, _END_WAIT_S)
                if not self._collector.is_done:
                    self._warn("the last energy is not logged, since a rank did not report. Each needs the callback.")
                elif self._whole is not None:
                    metrics = logged_metrics(self._whole, self._totals, self._simulated)
        return metrics

    def abandon(self, error: BaseException | None = None) -> None:
        """End a training that did not reach its end, without the other ranks. A stored run is marked as failed."""
        if os.getpid() != self._pid:
            return
        with self._lock, self._ending(error or InterruptedError("training stopped before its end")):
            if self._is_metering:
                self._close_window()
                self._wait(self._collector.collect_own, lambda: not self._collector.closed, _FAILURE_WAIT_S)

    def _close_window(self) -> None:
        """Close the open window, if there is one, and with it an interval that is over."""
        closing, self._open = self._open, None
        if closing is not None:
            try:
                closing.counter.start_copies()
            finally:
                closing.window.stop()
            self._collector.closed.append(closing)
        if self._interval_is_over:
            self._collector.closed.append(IntervalEnd(self._steps))
            self._interval_is_over = False
            self._interval_start_step, self._interval_start_ns = self._steps, METER.clock.now_ns()

    def _collect_in_background(self) -> float | None:
        """Work out what is ready, and return the seconds until the next time, or None once training has ended."""
        with self._lock:
            if not self._is_training():
                self.abandon()
            elif self._is_metering:
                with self._doing_no_harm():
                    self._collector.collect()
            return None if self._has_ended else _COLLECT_EVERY_S

    def _add_interval(self, interval: StepInterval) -> None:
        """Take one interval of the whole job."""
        self._totals = self._totals.plus(interval)
        if not interval.is_measured:
            if self._has_sensors:
                self._warn(f"no energy is logged while a rank's sensor gives no readings. {_DOCTOR}.")
        elif interval.energies:
            self._whole = one_after_another([self._whole, interval]) if self._whole else interval
            self._unlogged.append((interval, self._totals))

    def _wait(self, collect: Callable[[], None], is_done: Callable[[], bool], wait_s: float) -> None:
        """Collect results until they are all there, or for so many seconds."""
        until_ns = METER.clock.now_ns() + wait_s * NS
        collect()
        while not is_done() and METER.clock.now_ns() < until_ns:
            METER.clock.sleep(_POLL_S)
            collect()

    @contextmanager
    def _ending(self, error: BaseException | None) -> Iterator[None]:
        """Run the last block of a training, and then undo what it set up. `error` is what stopped it early."""
        self._has_ended = True
        self._last_mark_ns = self._last_mark_ns or METER.clock.now_ns()
        try:
            with self._doing_no_harm():
                yield
        finally:
            self._is_metering = False
            self._unlogged.clear()
            with self._doing_no_harm():
                if self._open is not None:
                    self._close_window()
            with self._doing_no_harm():
                if error is None:
                    self.exits.close()
                else:
                    self.exits.__exit__(type(error), error, error.__traceback__)

    @contextmanager
    def _doing_no_harm(self) -> Iterator[None]:
        """Have an error in this block end the metering, and not the training."""
        try:
            yield
        except Exception as error:
            self._is_metering = False
            self._warn(f"no more energy is logged, and training goes on: {error!r}", once_for="error")

    def _warn_on_rank_zero(self, message: str) -> None:
        """Give a warning that every rank would give alike."""
        if self._ranks.rank == 0:
            self._warn(message)

    def _warn(self, message: str, once_for: str | None = None) -> None:
        """Give a warning once in a training, or once for all those of one kind."""
        if (kind := once_for or message) not in self._warned:
            self._warned.add(kind)
            _LOG.warning("powerbench: %s", message)
