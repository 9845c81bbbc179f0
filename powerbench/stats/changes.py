"""Decides whether a value differs between two runs. docs/reports.md explains the interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, variance
from typing import Literal

from powerbench.stats.intervals import Interval, t_quantile

_KNOWN_DEGREES = 1000
"""A variance that is not estimated from these trials is given so many degrees of freedom."""
_LARGEST_LOG_HALF_WIDTH = 20.0
"""A wider interval of the logarithm is cut to this, so that its exponential cannot overflow."""

Direction = Literal["higher", "lower", "same", "unresolved"]


@dataclass(frozen=True)
class Change:
    """One value in run A and in run B, and the verdict on their difference. The field names are keys of --json."""

    a: float
    b: float
    change: float
    """The change from A to B, as a share of A."""
    change_ci: Interval | None
    verdict: Direction


@dataclass(frozen=True)
class Repeats:
    """The trials' values of one quantity, for one cell in one run, and the errors that their scatter cannot show."""

    values: Sequence[float]
    between_runs: float
    """The standard deviation, as a share, of what moves all of a run's trials alike."""
    sensor: float | None = None
    """The standard error of a lone trial of a steady state, as a share."""

    @property
    def scatter(self) -> float | None:
        """The variance of the trials, as a share of their mean squared, or None for a lone trial."""
        return variance(self.values) / fmean(self.values) ** 2 if len(self.values) > 1 else None


def usual_scatter(cells: Sequence[Repeats]) -> float:
    """Return the median of the cells' relative variances, or 0 if no cell has several trials.

    A few trials can agree by luck, so no cell is taken to scatter less than this.
    """
    scatters = [cell.scatter for cell in cells]
    known = [scatter for scatter in scatters if scatter is not None]
    return median(known) if known else 0.0


def error_of(a: Repeats, b: Repeats, least_scatter: float, heat_error: float) -> tuple[float, float] | None:
    """Return the standard error of log(B / A) and its degrees of freedom, by Welch's rule.

    `heat_error` is the relative error that the runs' difference in temperature adds. Return None if a run has a lone
    trial whose error is not known.
    """
    # Each component is a relative variance, with its degrees of freedom.
    components = [(a.between_runs**2 + b.between_runs**2 + heat_error**2, _KNOWN_DEGREES)]
    for run in (a, b):
        scatter = run.scatter
        trials = len(run.values)
        if scatter is not None:
            components.append((max(scatter, least_scatter) / trials, trials - 1))
        elif run.sensor is not None:
            components.append((run.sensor**2, _KNOWN_DEGREES))
        else:
            return None
    total_variance = sum(part for part, _ in components)
    welch_degrees = total_variance**2 / sum(part**2 / degrees for part, degrees in components)
    return math.sqrt(total_variance), welch_degrees


def change_of(a: Repeats, b: Repeats, error: tuple[float, float] | None, comparisons: int, margin: float) -> Change:
    """Return the relative change from run A to run B, with its 95% interval and its verdict.

    `error` is what `error_of` returns. The interval holds for all `comparisons` at once, by Bonferroni's rule.
    """
    mean_a, mean_b = fmean(a.values), fmean(b.values)
    ratio = mean_b / mean_a
    if error is None:
        return Change(mean_a, mean_b, change=ratio - 1, change_ci=None, verdict="unresolved")
    standard_error, degrees = error
    log_half_width = t_quantile(degrees, 1 - 0.025 / comparisons) * standard_error
    factor = math.exp(min(log_half_width, _LARGEST_LOG_HALF_WIDTH))
    interval = ratio / factor - 1, ratio * factor - 1
    return Change(mean_a, mean_b, change=ratio - 1, change_ci=interval, verdict=_verdict(interval, margin))


def _verdict(interval: Interval, margin: float) -> Direction:
    """Return `same` if a change's interval is within ± `margin`, else the side of 0 that it is on, or `unresolved`."""
    low, high = interval
    if -margin <= low <= high <= margin:
        return "same"
    if low > 0:
        return "higher"
    if high < 0:
        return "lower"
    return "unresolved"
