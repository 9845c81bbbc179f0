"""Sets cells against one another round by round, so that what drifts through a run cancels."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from powerbench.results.records import TrialResult
from powerbench.stats.intervals import Interval
from powerbench.stats.stopping import log_half_width

ByRound = Mapping[int, float]
"""One figure of a cell, by the number of the round."""


class PairedChange(NamedTuple):
    """How far a figure is above its baseline's, as a share of that, with its 95% interval."""

    share: float | None = None
    interval: Interval | None = None


def energies_j(trials: Sequence[TrialResult]) -> ByRound:
    """Return the energy of one op in each round that has it."""
    return {trial.trial.round: joules for trial in trials if (joules := trial.energy_per_op_j) and joules > 0}


def times_s(trials: Sequence[TrialResult]) -> ByRound:
    """Return the time of one op in each round that has it."""
    return {trial.trial.round: seconds for trial in trials if (seconds := trial.time_per_op_s)}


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
    mean, half = fmean(ratios), log_half_width(ratios)
    return PairedChange(math.expm1(mean), (math.expm1(mean - half), math.expm1(mean + half)))
