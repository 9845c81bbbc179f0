"""Decides whether a value moves with a sweep's parameter, or with a bit metric."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from powerbench.core.trace import Floats
from powerbench.stats.effects import CellValues, effect

Trend = Literal["rises", "falls", "peaks", "dips", "none found"]
_CRITICAL_Z = 2.2414
"""The two shapes, a slope and a bend, each get half of the 5% of false findings."""
_LEAST_TURN = 0.05
"""A peak or a dip must stand out from both ends by this share of the sweep's range."""
_STRICTER_WITHOUT_RANKS = 10
"""A short sweep has too few ranks to show a turn. Its intervals alone may, if they are so many times surer."""
_LEAST_RANGE = 0.005
"""A bit metric that moves less than this varies only by the luck of the draw."""


def rank_correlation(x: Floats, y: Floats) -> float | None:
    """Return Spearman's rank correlation of two arrays, or None if either does not vary."""
    return _correlation(_ranks(x), _ranks(y))


def metric_correlation(metric: Floats, energy_j: Floats) -> float | None:
    """Return the rank correlation of a bit metric with energy, or None if the metric is too sparse or hardly varies."""
    known = ~np.isnan(metric)
    if known.sum() < 3 or np.ptp(metric[known]) < _LEAST_RANGE * max(metric[known].max(), 1.0):
        return None
    return rank_correlation(metric[known], energy_j[known])


def trend(sweep: Sequence[CellValues]) -> Trend:
    """Return whether a sweep's values rise, fall, peak or dip. Its cells are in the order of its parameter.

    Cells are ranked within each round, as in Page's test. Their order in time was random, so with no true effect
    every ranking is as likely as any other, whatever heat and drift did.
    """
    rounds = _ranked_rounds(sweep)
    slope_z = _pooled_z(rounds)
    bend_z = _pooled_z([((places - places.mean()) ** 2, values) for places, values in rounds])
    if turn := _clear_turn(sweep, ranks_show_shape=max(abs(slope_z), abs(bend_z)) > _CRITICAL_Z):
        return turn
    if abs(slope_z) <= _CRITICAL_Z:
        return "none found"
    return "rises" if slope_z > 0 else "falls"


def _ranked_rounds(sweep: Sequence[CellValues]) -> list[tuple[Floats, Floats]]:
    """Return two arrays for each round: the ranks of its trials' places in the sweep, and the ranks of their values."""
    by_round: dict[int, list[tuple[int, float]]] = {}
    for place, cell in enumerate(sweep):
        for round_number, value in zip(cell.rounds, cell.values, strict=True):
            by_round.setdefault(round_number, []).append((place, value))
    ranked = []
    for trials in by_round.values():
        places, values = np.array(trials).T
        ranked.append((_ranks(places), _ranks(values)))
    return ranked


def _clear_turn(sweep: Sequence[CellValues], ranks_show_shape: bool) -> Trend | None:
    """Return `peaks` or `dips` if a cell inside a sweep is significantly above or below both ends, and else None."""
    means = np.array([cell.values.mean() for cell in sweep])
    end_means = means[[0, -1]]
    turns: list[tuple[float, int, Trend]] = [
        (means.max() - end_means.max(), int(means.argmax()), "peaks"),
        (end_means.min() - means.min(), int(means.argmin()), "dips"),
    ]
    height, place, turn = max(turns)
    comparisons = len(sweep) - 2
    if not ranks_show_shape:
        comparisons *= _STRICTER_WITHOUT_RANKS
    is_clear = all(effect(sweep[place], end).is_clear(comparisons) for end in (sweep[0], sweep[-1]))
    return turn if is_clear and height > _LEAST_TURN * np.ptp(means) else None


def _pooled_z(rounds: Sequence[tuple[Floats, Floats]]) -> float:
    """Return one z-score for the correlations between the two arrays of every round.

    Over all orders, the correlation of n pairs has a variance of 1 / (n - 1), so it gets the weight n - 1.
    """
    weighted = []
    for predictor, values in rounds:
        correlation = _correlation(predictor, values)
        if correlation is not None:
            weighted.append((len(predictor) - 1, correlation))
    total_weight = sum(weight for weight, _ in weighted)
    if not total_weight:
        return 0.0
    return sum(weight * correlation for weight, correlation in weighted) / math.sqrt(total_weight)


def _ranks(values: Floats) -> Floats:
    """Return the rank of each value, from 1. Equal values share the mean of their ranks."""
    # Importing `scipy.stats.rankdata` would add 0.7 s to every `show`.
    _, distinct_index, counts = np.unique(values, return_inverse=True, return_counts=True)
    mean_ranks = np.cumsum(counts) - (counts - 1) / 2
    return np.asarray(mean_ranks[distinct_index], float)


def _correlation(x: Floats, y: Floats) -> float | None:
    """Return Pearson's correlation of two arrays, or None if either does not vary."""
    return float(np.corrcoef(x, y)[0, 1]) if len(x) > 1 and np.ptp(x) and np.ptp(y) else None
