"""Fits how the reference cell's power follows temperature and time, where its trials can tell."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.trace import Floats
from powerbench.stats.intervals import Interval, t95

TEMPERATURE, TIME = 0, 1
"""The columns of a table of conditions: °C and seconds."""
_LEAST_TRIALS = 6
"""No drift is fitted to fewer trials than this."""
_WIDEST_HALF_WIDTH = 0.5
"""A slope is identified if its 95% interval is within this share of it."""
_RANK_TOLERANCE = 1e-6
"""Conditions that vary independently by less than this cannot be told apart."""


@dataclass(frozen=True)
class Drift:
    """A linear fit of power against temperature and time, through their means."""

    centre: Floats
    """The mean of each condition."""
    slopes: Floats
    """The watts for one unit of each condition, or 0 where that is not identified."""
    covariance: Floats
    """The covariance matrix of the slopes."""
    degrees: int
    """The degrees of freedom of the residuals."""

    def watts(self, conditions: Floats) -> Floats:
        """Return the watts that drift adds to the mean power, for each row of temperature and time."""
        return np.asarray(np.nan_to_num(conditions - self.centre) @ self.slopes)

    def slope(self, column: int) -> tuple[float | None, Interval | None]:
        """Return the slope of power against TEMPERATURE or TIME and its 95% interval. Both are None if it has none."""
        if not self.slopes[column]:
            return None, None
        slope = float(self.slopes[column])
        standard_error = float(self.covariance[column, column]) ** 0.5
        half_width = t95(self.degrees) * standard_error
        return slope, (slope - half_width, slope + half_width)


def fit_drift(power_w: Floats, conditions: Floats) -> Drift | None:
    """Fit power against temperature and time, keeping the slopes that are identified. Return None if neither is.

    Temperature counts only by what it explains beside time. A chip that warms steadily cannot tell the two apart,
    and only time is safe to remove then: trials are shuffled in time, but a high-power input is always the hotter.
    """
    if len(power_w) < _LEAST_TRIALS:
        return None
    by_both = _least_squares(power_w, conditions, [TEMPERATURE, TIME])
    if by_both and _is_identified(by_both, TEMPERATURE):
        return by_both if _is_identified(by_both, TIME) else _least_squares(power_w, conditions, [TEMPERATURE])
    by_time = _least_squares(power_w, conditions, [TIME])
    return by_time if by_time and _is_identified(by_time, TIME) else None


def _least_squares(power_w: Floats, conditions: Floats, columns: list[int]) -> Drift | None:
    """Fit power against these columns of the conditions. Return None if they have gaps or do not vary independently."""
    centre = conditions.mean(axis=0)
    design = (conditions - centre)[:, columns]
    if np.isnan(design).any() or np.linalg.matrix_rank(design, tol=_RANK_TOLERANCE) < len(columns):
        return None
    inverse = np.linalg.inv(design.T @ design)
    slopes = np.zeros(2)
    slopes[columns] = inverse @ design.T @ power_w
    residual_w = power_w - power_w.mean() - design @ slopes[columns]
    degrees = len(power_w) - 1 - len(columns)
    covariance = np.zeros((2, 2))
    covariance[np.ix_(columns, columns)] = inverse * (residual_w @ residual_w) / degrees
    return Drift(centre, slopes, covariance, degrees)


def _is_identified(drift: Drift, column: int) -> bool:
    """Return whether the slope against one condition is known well enough to use, by the width of its interval."""
    slope, interval = drift.slope(column)
    if slope is None or interval is None:
        return False
    return interval[1] - slope < _WIDEST_HALF_WIDTH * abs(slope)
