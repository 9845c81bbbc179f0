"""Sets cells against one another round by round, so that what drifts through a run cancels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from powerbench.benchmarking.cell import BenchCell
from powerbench.core.flags import WORK_MISSING
from powerbench.results.cells import by_cell
from powerbench.results.records import TrialResult
from powerbench.stats.intervals import Interval
from powerbench.stats.stopping import log_half_width

ByRound = Mapping[int, float]
"""One metric of a cell, by the number of the round."""


class PairedChange(NamedTuple):
    """How far a value is above its baseline's, as a share of that, with its 95% interval."""

    share: float | None = None
    interval: Interval | None = None


@dataclass(frozen=True)
class CellRounds:
    """A cell's energy and time for one op, in each round."""

    cell: BenchCell
    energy_j: ByRound
    time_s: ByRound

    def per(self, unit: str | None) -> "CellRounds":
        """Return the energies and times for one unit of the cell's work, in place of one op. None keeps the op."""
        count = dict(self.cell.counts)[unit] if unit else 1.0
        energy_j = {round_: joules / count for round_, joules in self.energy_j.items()}
        time_s = {round_: seconds / count for round_, seconds in self.time_s.items()}
        return CellRounds(self.cell, energy_j, time_s)


def rounds_by_label(trials: Sequence[TrialResult]) -> dict[str, CellRounds]:
    """Return the energy and time in each round of every cell of `bench` among some trials, by the cell's label.

    A cell whose work is missing has no rounds, and so it has no effect, beats none, and is no other's baseline.
    """
    rounds = {}
    for of_cell in by_cell(trials).values():
        cell = of_cell[0].cell
        if isinstance(cell, BenchCell):
            valid = [trial for trial in of_cell if WORK_MISSING.isdisjoint(trial.energy.flags)]
            rounds[cell.label()] = CellRounds(cell, _energies_j(valid), _times_s(valid))
    return rounds


def _energies_j(trials: Sequence[TrialResult]) -> ByRound:
    """Return the energy of one op in each round that has it."""
    return {
        trial.trial.round: trial.energy_per_op_j
        for trial in trials
        if trial.energy_per_op_j and trial.energy_per_op_j > 0
    }


def _times_s(trials: Sequence[TrialResult]) -> ByRound:
    """Return the time of one op in each round that has it."""
    return {trial.trial.round: trial.time_per_op_s for trial in trials if trial.time_per_op_s}


def log_ratios(cell: ByRound, baseline: ByRound | None) -> list[float]:
    """Return log(cell / baseline) for each round that both have. With no baseline, return log(cell)."""
    if baseline is None:
        return [math.log(cell[round_]) for round_ in sorted(cell)]
    return [math.log(cell[round_] / baseline[round_]) for round_ in sorted(cell) if round_ in baseline]


def change(cell: ByRound, baseline: ByRound) -> PairedChange:
    """Return the change from the baseline to a cell, as the geometric mean of the rounds' ratios."""
    ratios = log_ratios(cell, baseline)
    if len(ratios) < 2:
        return PairedChange(math.expm1(ratios[0]) if ratios else None)
    mean = fmean(ratios)
    half_width = log_half_width(ratios)
    return PairedChange(math.expm1(mean), (math.expm1(mean - half_width), math.expm1(mean + half_width)))
