"""Runs a plan's trials in order, and stores each as it ends."""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing

from powerbench.analysis.estimator import Estimator
from powerbench.analysis.settling import is_settled
from powerbench.backends.protocol import Backend
from powerbench.campaign.plans import Step, trial_order
from powerbench.campaign.rig import Rig
from powerbench.campaign.trials import Bench
from powerbench.records.clock import NS
from powerbench.records.errors import PowerbenchError, SensorError
from powerbench.records.plan import Cell, IdleCell, Plan
from powerbench.records.response import SensorModel
from powerbench.records.run import Trial
from powerbench.records.trace import Reading, Trace
from powerbench.sensors.sampler import Sampler
from powerbench.store.writer import RunWriter

Progress = Callable[[int, int, Cell], None]
"""Told the trials done, the trials in all, and the cell that comes next."""


class Runner:
    def __init__(self, rig: Rig, plan: Plan, model: SensorModel, writer: RunWriter) -> None:
        self._rig = rig
        self._plan = plan
        self._model = model
        self._writer = writer
        self._bench = Bench(plan, rig.clock, self._is_settled)
        self._sampler = Sampler(rig.sensor, rig.clock, self._keep) if rig.sensor else None
        self._recent: deque[Reading] = deque()
        self._backend: Backend | None = None
        self._exits = ExitStack()

    def run(self, progress: Progress) -> None:
        order = trial_order(self._plan)
        done = {(trial.round, trial.cell) for trial in self._writer.trials}
        with self._exits:
            if self._sampler:
                self._exits.enter_context(self._sampler)
            just_ran = None
            for index, step in enumerate(order):
                if (step.round, step.cell) in done:
                    continue
                cell = self._plan.cells[step.cell]
                progress(len(done), len(order), cell)
                if cell == IdleCell(experiment="hot") and just_ran is None:
                    # On resuming, the GPU has cooled. The load before it runs again, and is not stored.
                    self._carry_out(order[index - 1])
                just_ran = self._carry_out(step)
                self._store(just_ran)
                done.add((step.round, step.cell))

    def _carry_out(self, step: Step) -> Trial:
        cell = self._plan.cells[step.cell]
        if cell == IdleCell(experiment="no-context"):
            return self._bench.idle(step)
        if self._backend is None:
            self._backend = self._exits.enter_context(closing(self._rig.open_backend()))
        return self._bench.idle(step) if isinstance(cell, IdleCell) else self._bench.load(step, cell, self._backend)

    def _store(self, trial: Trial) -> None:
        clock, sensor = self._rig.clock, self._rig.device.sensor
        if self._sampler and sensor:
            clock.sleep((trial.end_ns - clock.now_ns()) / NS + self._model.best(sensor.sources).tail_s)
            self._sampler.refresh()
            while not self._sampler.answering and self._sampler.failure is None:
                clock.sleep(0.5)
            if isinstance(failure := self._sampler.failure, PowerbenchError) and not isinstance(failure, SensorError):
                raise failure
            if failure is not None:
                raise SensorError(f"the sampler died: {failure}. Run `powerbench doctor`.") from failure
        self._writer.add_mark(trial)

    def _keep(self, readings: list[Reading]) -> None:
        self._writer.add_readings(0, readings)
        self._recent += readings
        oldest_ns = self._rig.clock.now_ns() - round((self._plan.count_s + 3) * NS)
        while self._recent and self._recent[0][0] < oldest_ns:
            self._recent.popleft()

    def _is_settled(self, step: Step, start_ns: int, end_ns: int) -> bool:
        if self._sampler is None:
            return True
        self._sampler.refresh()
        estimator = Estimator(Trace.from_readings(self._recent.copy()), self._model, self._rig.device)
        return is_settled(estimator, self._plan.cells[step.cell], start_ns, end_ns)
