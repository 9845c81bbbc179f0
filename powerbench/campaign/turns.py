"""Measures a job in one blocking turn: warm-up batches, measured batches, and trailing batches.

A user's op may hold the host for as long as it runs, and a driver queues only so many launches. So unlike a slot of
the pipeline, a turn leaves the host nothing else to do until all of it is queued.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple, Protocol

from powerbench.campaign.lengths import Lengths, has_paused, measure_cap_period_s
from powerbench.campaign.order import PlannedTrial
from powerbench.campaign.session import Session
from powerbench.campaign.trials import loaded_trial
from powerbench.core.clock import NS, Span
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.run import Trial
from powerbench.energy.estimator import Estimator

_LONG_BATCH_S = 2.0
"""A batch this long is measured with none before it or after it, since its edges are a small part of it."""
_SHORTEST_BATCH_S = 1e-4
"""A batch that is timed as shorter counts as this long, which bounds the number of batches in a turn."""


class BatchedJob(Protocol):
    """Work that can be queued in batches, each of which is timed."""

    batch: tuple[int, float]
    """The ops of one batch, and the seconds that they take."""

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue so many ops. The function that is returned waits for them, and tells when they ran."""


class Batches(NamedTuple):
    """How many batches each part of a turn has."""

    warm_up: int
    measured: int
    trailing: int
    """Without these, the sensor would blur whatever follows the turn into its measurement."""


@dataclass(frozen=True)
class Turn:
    """The times at which one turn's first batch and its measured batches ran."""

    first: Span
    measured: list[Span]
    ops: int
    """The number of ops in the measured batches."""

    def trial(self, planned: PlannedTrial) -> Trial:
        """Return the marks that store this turn as the trial `planned`."""
        return loaded_trial(planned, self.first, self.measured, self.ops)

    def energy(self, estimator: Estimator) -> Energy:
        """Return the energy of the measured batches."""
        return estimator.energy(self.measured[0].start_ns, self.measured[-1].end_ns)

    def reached_cap(self, estimator: Estimator) -> bool:
        """Whether power met its limit. The warm-up counts too, since a short measurement can fall in a trough."""
        return Flag.POWER_CAPPED in estimator.energy(self.first.start_ns, self.measured[-1].end_ns).flags


class Turns:
    """Gives jobs their turns on a session's device, one right behind the other."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._trailing: list[Callable[[], Span]] = []
        self._busy_until_ns: int | None = None

    def batches(self, job: BatchedJob, lengths: Lengths) -> Batches:
        """Return the numbers of warm-up, measured and trailing batches that fill these lengths."""
        batch_s = job.batch[1]
        least = 1 if batch_s < _LONG_BATCH_S else 0

        def filling(seconds: float) -> int:
            """Return the number of batches that last about so long."""
            return max(round(seconds / batch_s), least) if seconds else 0

        trailing_s = self._session.monitor.period_s
        return Batches(filling(lengths.settle_s), max(filling(lengths.count_s), 1), filling(trailing_s))

    def take(self, job: BatchedJob, lengths: Lengths) -> Turn:
        """Run one turn of a job. It returns as the measurement ends, with the trailing batches still running."""
        if self._session.target.sensor and has_paused(self._busy_until_ns, self._session.clock.now_ns()):
            lengths = lengths.after_pause()
        return self.run(job, self.batches(job, lengths))

    def run(self, job: BatchedJob, batches: Batches, trailing_ops: int | None = None) -> Turn:
        """Run exactly so many batches as one turn. A trailing batch has `trailing_ops`, where that is given."""
        ops = job.batch[0]
        waits = [job.submit(ops) for _ in range(batches.warm_up + batches.measured)]
        trailing = [job.submit(trailing_ops or ops) for _ in range(batches.trailing)]
        # The device has the most queued now, so it is least likely to run dry while the disk is written.
        self._session.checker.store_due()
        self.finish()
        self._trailing = trailing
        spans = [wait() for wait in waits]
        measured = spans[batches.warm_up :]
        batch_s = max(median(span.seconds for span in measured), _SHORTEST_BATCH_S)
        job.batch = ops, batch_s
        trailing_s = batches.trailing * batch_s * (trailing_ops or ops) / ops
        self._busy_until_ns = spans[-1].end_ns + round(trailing_s * NS)
        return Turn(spans[0], measured, ops * batches.measured)

    def finish(self) -> None:
        """Wait for the last turn's trailing batches. The device is then idle."""
        while self._trailing:
            self._trailing.pop(0)()

    def cap_period_s(self, job: BatchedJob, most_s: float = math.inf) -> float | None:
        """Keep a job at the power cap for a few seconds, and return the period of its power, if one shows."""
        turns: list[Turn] = []

        def load(seconds: float) -> tuple[Span, Estimator]:
            """Run the job on until it has run for so long in all, and return that span with an estimator for it."""
            run_s = (turns[-1].measured[-1].end_ns - turns[0].first.start_ns) / NS if turns else 0.0
            turns.append(self.run(job, self.batches(job, Lengths(0.0, max(seconds - run_s, 0.0)))))
            return Span(turns[0].first.start_ns, turns[-1].measured[-1].end_ns), self._session.monitor.estimator()

        return measure_cap_period_s(load, most_s)
