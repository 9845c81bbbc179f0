"""Works out a rank's closed windows away from the training loop. On rank 0, it adds up those of all ranks."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from powerbench.meter.measurement import Measurement
from powerbench.trainers.intervals import StepInterval, TrainerPhase, one_after_another, take_common
from powerbench.trainers.ranks import Ranks
from powerbench.trainers.work import STEPS, BatchCounter, CountedWork


class PhaseWindow(NamedTuple):
    """A window of one phase, and the work that was queued in it."""

    phase: TrainerPhase
    window: Measurement
    counter: BatchCounter


class IntervalEnd(NamedTuple):
    """Follows the last window of an interval."""

    step: int | None
    """How many steps had been taken, or None at the end of training."""


class IntervalCollector:
    """Turns what the training loop appends to `closed` into intervals. Threads must take turns in calling `collect`."""

    def __init__(
        self, ranks: Ranks, replicas: int, gpu_names: Mapping[str, str], deliver: Callable[[StepInterval], None]
    ) -> None:
        self.closed = deque[PhaseWindow | IntervalEnd]()
        self.is_done = False
        """Whether this rank has passed on its last interval. For rank 0, that is the last one of the whole job."""
        self._ranks = ranks
        self._replicas = replicas
        self._gpu_names = gpu_names
        self._deliver = deliver
        self._windows: list[StepInterval] = []
        self._units: list[str] = []
        self._by_rank: list[list[StepInterval]] = [[] for _ in range(ranks.size)]
        self._passed = [0] * ranks.size
        """How many intervals each rank has passed to rank 0."""

    def collect(self) -> None:
        """Work out the windows that are ready, and deliver the intervals that all ranks have reported."""
        self.collect_own()
        # Until rank 0 has ended an interval itself, there is no need to ask the others.
        if self._ranks.rank == 0 and self._by_rank[0]:
            for rank in range(1, self._ranks.size):
                self._fetch(rank)
            while (interval := take_common(self._by_rank)) is not None:
                self._deliver(interval)
                self.is_done = interval.end_step is None

    def collect_own(self) -> None:
        """Work out this rank's windows, as far as the GPU and the sensor have come."""
        while self.closed:
            oldest = self.closed[0]
            if isinstance(oldest, IntervalEnd):
                self._windows.append(StepInterval({}, CountedWork(), oldest.step))
                self._pass_on(one_after_another(self._windows))
                self._windows.clear()
            elif oldest.window.ready and oldest.counter.has_arrived:
                self._windows.append(self._work_out(oldest))
            else:
                return
            self.closed.popleft()

    def _work_out(self, closed: PhaseWindow) -> StepInterval:
        """Return a window's energy and work, and give it its counts, which a stored run then has too."""
        work = closed.counter.work(self._ranks.size, self._replicas)
        if closed.phase is TrainerPhase.TRAIN:
            if work.batches:
                self._units = list(work.amounts)
            # A stored run charges a unit only with the windows that count it, so one with no batch counts 0.
            closed.window.count(**{unit: work.amounts.get(unit, 0) for unit in self._units}, **{STEPS: work.steps})
        energies = {self._gpu_names[index]: {closed.phase: energy} for index, energy in closed.window.devices.items()}
        return StepInterval(energies, work)

    def _pass_on(self, interval: StepInterval) -> None:
        """Hand one of this rank's intervals to rank 0."""
        rank = self._ranks.rank
        if rank == 0:
            self._by_rank[0].append(interval)
        else:
            self._ranks.post(f"interval/{self._passed[rank]}", interval)
            self._passed[rank] += 1
            self.is_done = interval.end_step is None

    def _fetch(self, rank: int) -> None:
        """Take the intervals that another rank has posted."""
        while self._ranks.have_posted(topic := f"interval/{self._passed[rank]}", [rank]):
            self._by_rank[rank].append(self._ranks.read(topic, rank, StepInterval))
            self._ranks.remove(topic, rank)
            self._passed[rank] += 1
