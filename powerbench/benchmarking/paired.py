"""Sets cells against one another round by round, and plans how many rounds that takes."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from powerbench.results.records import TrialResult
from powerbench.stats.intervals import Interval, t95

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


class Change(NamedTuple):
    """A figure against its baseline's, as a share of that."""

    share: float | None = None
    interval: Interval | None = None


def change(cell: Rounds, baseline: Rounds) -> Change:
    """By the geometric mean of the rounds' ratios."""
    if len(ratios := log_ratios(cell, baseline)) < 2:
        return Change(math.expm1(ratios[0]) if ratios else None)
    mean, half = fmean(ratios), _half_width(ratios)
    return Change(math.expm1(mean), (math.expm1(mean - half), math.expm1(mean + half)))


def rounds_needed(ratios: Sequence[float], precision: float) -> int:
    """Stein's rule. The pilot alone decides: stopping once the interval looks tight would make it too narrow."""
    if len(pilot := ratios[:PILOT_ROUNDS]) < 2:
        return LEAST_ROUNDS
    return math.ceil(min(_SPARE * (t95(len(pilot) - 1) * stdev(pilot) / precision) ** 2, 1e9))


def falls_short(ratios: Sequence[float], precision: float) -> bool:
    """Whether the run ended before the rounds that were needed, with an interval wider than `precision`."""
    return len(ratios) < 2 or (_half_width(ratios) > precision and len(ratios) < rounds_needed(ratios, precision))


def _half_width(ratios: Sequence[float]) -> float:
    """Stein's 95% interval, or a wider one if later rounds scatter more than the pilot did."""
    pilot = ratios[:PILOT_ROUNDS]
    return t95(len(pilot) - 1) * max(max(stdev(pilot), stdev(ratios)) / math.sqrt(len(ratios)), _LEAST_ERROR)
