"""Sets cells against one another round by round, and plans how many rounds that takes."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from powerbench.results.records import TrialResult
from powerbench.stats.effects import Effect
from powerbench.stats.intervals import t95

LEAST_ROUNDS, PILOT_ROUNDS, MOST_ROUNDS = 3, 10, 1000
_SPARE = 1.25
"""Without spare rounds, half of all runs would end just short of their precision."""
_LEAST_ERROR = 1e-6

Rounds = Mapping[int, float]
"""One figure of a cell, by round."""


def energies_j(trials: Sequence[TrialResult]) -> Rounds:
    return {each.trial.round: joules for each in trials if (joules := each.energy_per_op_j) and joules > 0}


def times_s(trials: Sequence[TrialResult]) -> Rounds:
    return {each.trial.round: seconds for each in trials if (seconds := each.time_per_op_s)}


def log_ratios(cell: Rounds, baseline: Rounds | None) -> list[float]:
    """In the rounds that both have. With no baseline, the logarithms of its own figures."""
    if baseline is None:
        return [math.log(cell[at]) for at in sorted(cell)]
    return [math.log(cell[at] / baseline[at]) for at in sorted(cell) if at in baseline]


def paired_effect(cell: Rounds, baseline: Rounds) -> Effect | None:
    if not (ratios := log_ratios(cell, baseline)):
        return None
    ratio = math.exp(fmean(ratios))
    if len(ratios) < 2:
        return Effect(ratio - 1, None, 0.0)
    error, degrees = _error(ratios)
    return Effect(ratio - 1, ratio * error, degrees)


def rounds_needed(ratios: Sequence[float], precision: float) -> int:
    """Stein's rule. The pilot alone decides: stopping once the interval looks tight would make it too narrow."""
    if len(pilot := ratios[:PILOT_ROUNDS]) < 2:
        return LEAST_ROUNDS
    return math.ceil(min(_SPARE * (t95(len(pilot) - 1) * stdev(pilot) / precision) ** 2, 1e9))


def falls_short(ratios: Sequence[float], precision: float) -> bool:
    """Whether the run ended before the rounds that were needed, with an interval wider than `precision`."""
    if len(ratios) < 2:
        return True
    error, degrees = _error(ratios)
    return t95(degrees) * error > precision and len(ratios) < rounds_needed(ratios, precision)


def _error(ratios: Sequence[float]) -> tuple[float, int]:
    """Stein's standard error and its degrees of freedom, or a larger error if later rounds scatter more."""
    pilot = ratios[:PILOT_ROUNDS]
    return max(max(stdev(pilot), stdev(ratios)) / math.sqrt(len(ratios)), _LEAST_ERROR), len(pilot) - 1
