"""Estimates how one cell's trials differ from another's in the same run."""

import math
from dataclasses import dataclass

import numpy as np

from powerbench.core.trace import Floats
from powerbench.stats.drift import Drift
from powerbench.stats.intervals import Interval, t_quantile


@dataclass(frozen=True)
class CellValues:
    """One value from each of a cell's trials, with the round that each is from."""

    values: Floats
    rounds: tuple[int, ...]
    leverage: Floats
    """The share by which their mean would fall, if each of the drift's slopes were 1 more."""


@dataclass(frozen=True)
class Effect:
    """A cell's change against its baseline, with its standard error and that error's degrees of freedom."""

    change: float
    """The difference of their means, as a share of the baseline's."""
    error: float | None
    degrees: float

    def interval(self, comparisons: int = 1) -> Interval | None:
        """Return the change's 95% interval, which holds for all `comparisons` at once, or None if it has no error."""
        if self.error is None:
            return None
        # This is Bonferroni's rule.
        half_width = t_quantile(self.degrees, 1 - 0.025 / comparisons) * self.error
        return self.change - half_width, self.change + half_width

    def is_clear(self, comparisons: int = 1) -> bool:
        """Return whether the change is significant: its 95% interval, for so many comparisons at once, excludes 0."""
        interval = self.interval(comparisons)
        return interval is not None and not interval[0] <= 0 <= interval[1]


def effect(cell: CellValues, baseline: CellValues, drift: Drift | None = None) -> Effect:
    """Return the relative change of a cell's mean against its baseline's, with its standard error by Welch's rule.

    The standard errors of the drift's slopes are a third source of error, beside the scatter of the two cells.
    """
    ratio = float(cell.values.mean() / baseline.values.mean())
    if min(len(cell.values), len(baseline.values)) < 2:
        return Effect(change=ratio - 1, error=None, degrees=0.0)
    # Each component is a relative variance, with its degrees of freedom.
    components = [_relative_variance_of_mean(cell.values), _relative_variance_of_mean(baseline.values)]
    if drift is not None:
        net_leverage = cell.leverage - baseline.leverage
        components.append((float(net_leverage @ drift.covariance @ net_leverage), drift.degrees))
    variance = max(sum(part for part, _ in components), float(np.finfo(float).eps))
    denominator = sum(part**2 / degrees for part, degrees in components)
    most_degrees = sum(degrees for _, degrees in components)
    welch_degrees = min(variance**2 / denominator, most_degrees) if denominator else 1.0
    return Effect(change=ratio - 1, error=ratio * math.sqrt(variance), degrees=welch_degrees)


def _relative_variance_of_mean(values: Floats) -> tuple[float, int]:
    """Return the variance of the values' mean as a share of that mean squared, and its degrees of freedom."""
    return float(values.var(ddof=1) / len(values) / values.mean() ** 2), len(values) - 1
