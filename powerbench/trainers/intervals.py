"""Adds up the intervals that the ranks have measured, with each GPU counted once."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from powerbench.core.energy import Energy
from powerbench.energy.windows import in_parallel, in_series
from powerbench.trainers.work import CountedWork


class TrainerPhase(StrEnum):
    """What a trainer is doing. These are the names of its windows."""

    TRAIN = "train"
    EVALUATION = "evaluation"
    CHECKPOINT = "checkpoint"


@dataclass(frozen=True)
class StepInterval:
    """The energy and the work of consecutive windows, on one rank or on all of them."""

    energies: dict[str, dict[TrainerPhase, Energy]]
    """By GPU, under a name that is the same on every rank that shares it, and then by phase."""
    work: CountedWork
    end_step: int | None = None
    """How many steps had been taken at its end, or None if it ends with training."""

    @property
    def duration_s(self) -> float:
        """Its seconds, in all phases."""
        return max((sum(part.duration_s for part in phases.values()) for phases in self.energies.values()), default=0)

    @property
    def is_measured(self) -> bool:
        """Whether every GPU has joules in every phase."""
        return all(part.energy_j is not None for phases in self.energies.values() for part in phases.values())

    def energy(self, phase: TrainerPhase) -> Energy | None:
        """Return a phase's energy on all GPUs, or None if the interval has no such phase."""
        parts = self._on_each_gpu(phase)
        return in_parallel(parts) if parts else None

    def power_w(self, phase: TrainerPhase) -> float:
        """Return the sum of the GPUs' mean powers in a measured phase, whose length may differ between ranks."""
        return sum(part.power_w or 0.0 for part in self._on_each_gpu(phase))

    def _on_each_gpu(self, phase: TrainerPhase) -> list[Energy]:
        """Return a phase's energy on each GPU that had it."""
        return [phases[phase] for phases in self.energies.values() if phase in phases]


def one_after_another(intervals: Sequence[StepInterval]) -> StepInterval:
    """Join consecutive intervals into one."""
    parts: dict[str, dict[TrainerPhase, list[Energy]]] = {}
    for interval in intervals:
        for gpu, phases in interval.energies.items():
            for phase, energy in phases.items():
                parts.setdefault(gpu, {}).setdefault(phase, []).append(energy)
    return StepInterval(
        {gpu: {phase: in_series(series) for phase, series in phases.items()} for gpu, phases in parts.items()},
        CountedWork.total(interval.work for interval in intervals),
        intervals[-1].end_step,
    )


def take_common(by_rank: Sequence[list[StepInterval]]) -> StepInterval | None:
    """Remove each rank's intervals up to the first step at which all ended one, and return their sum, if there is one.

    A GPU that several ranks share gets the energy that the lowest of them measured.
    """
    if not all(by_rank):
        return None
    ends = [[interval.end_step for interval in intervals] for intervals in by_rank]
    common = [step for step in ends[0] if all(step in others for others in ends)]
    if not common:
        return None
    joined = []
    for intervals, steps in zip(by_rank, ends, strict=True):
        length = steps.index(common[0]) + 1
        joined.append(one_after_another(intervals[:length]))
        del intervals[:length]
    energies = {gpu: phases for interval in reversed(joined) for gpu, phases in interval.energies.items()}
    return StepInterval(energies, CountedWork.total(interval.work for interval in joined), common[0])


def ends_interval(step: int, step_s: float, interval_s: float) -> bool:
    """Return whether an interval ends with this step, where a step takes `step_s`.

    It ends at the multiples of the smallest power of two steps that lasts `interval_s`. So ranks need not agree on the
    time: one that takes twice as many steps to an interval as another still shares all its ends with that one.
    """
    largest_power_of_two_factor = step & -step
    return largest_power_of_two_factor * step_s >= interval_s
