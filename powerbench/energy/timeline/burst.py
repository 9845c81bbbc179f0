"""A short burst between idle neighbours, fitted to its few readings with the help of its marks.

A few readings cannot tell both a burst's edges and its shape. The marks give the edges, and the neighbours give the
level that it rose from. The power between is one rise plus a random unevenness. Every reading is linear in those, so
the joules and their error follow as in Gaussian-process regression.
"""

import math
from dataclasses import dataclass

import numpy as np

from powerbench.core.response import LONGEST_POLLED_S, Response
from powerbench.core.trace import Floats
from powerbench.energy.timeline.burst_readings import (
    BurstReadings,
    CounterPolls,
    SensedPower,
    from_buffer,
    with_counter,
)

BURST_SUFFIX = "+idle"
"""Ends the method's name where the fit was used."""
_LONGEST_PERIODS = 3.2
"""The longest burst that is fitted to samples alone. In a longer one, the timeline finds the steps as well."""
_LEAST_RISE = 0.04
"""The smallest burst, as a share of idle power."""
_WORST_MISFIT = 2.0
_SLACK_S = 0.001
"""How far the work may begin or end from its mark (standard deviation)."""
_UNEVENNESS, _ODDS = (0.05, 0.5, 1.3, 3.0), (0.15, 0.3, 0.4, 0.15)
"""How far power may stray inside a burst, as shares of its rise, and how likely each is before the readings."""
_PARTS = 32
_ALIKE = np.exp(-np.abs(np.subtract.outer(np.arange(_PARTS), np.arange(_PARTS))) / (0.2 * _PARTS))
"""The correlation between the equal parts of a burst. A load stays alike for about a fifth of it."""
_WARM, _WARM_S = 0.004, 0.1
"""The share of its rise that a warm chip still draws after a burst, and for how long."""
_GAIN_DOUBT = 0.003
"""The share by which the samples usually differ from the counter."""
_HEAVY_TAILS, _FLOOR = 1.2, 0.01
"""The factor on the standard error at which real bursts are covered, and its least share of the joules."""


@dataclass(frozen=True)
class Burst:
    """A fitted burst's energy."""

    energy_j: float
    sigma_j: float
    counted: bool
    """Whether the counter was part of the fit. If not, the joules are the samples' own."""


def longest_burst_s(response: Response) -> float:
    """The longest window that may be fitted."""
    return max(LONGEST_POLLED_S, _LONGEST_PERIODS * response.period_s)


def fit_burst(
    samples: SensedPower, polls: CounterPolls, usual_gain: float, response: Response, start_s: float, end_s: float
) -> Burst | None:
    """A burst's energy, or None if the readings show more than it. `usual_gain` takes the samples to the counter."""
    readings = with_counter(samples, polls, math.hypot(_GAIN_DOUBT, usual_gain - 1), response, start_s, end_s)
    if readings is not None and (found := _regress(readings, response, start_s, end_s)) is not None:
        return Burst(*found, counted=True)
    if end_s - start_s > _LONGEST_PERIODS * response.period_s:
        return None
    readings = from_buffer(samples, response, start_s, end_s)
    if readings is not None and (found := _regress(readings, response, start_s, end_s)) is not None:
        return Burst(*found, counted=False)
    return None


def _regress(readings: BurstReadings, response: Response, start_s: float, end_s: float) -> tuple[float, float] | None:
    """Joules and their standard error. Each unevenness gives its own, weighted by how well it explains the readings."""
    t_s, weights, duration_s = readings.t_s, readings.weights, end_s - start_s

    def sensed(edges_s: Floats, smoothing_s: float = response.smoothing_s) -> Floats:
        """The smoothed power of 1 W between each two edges."""
        return np.diff(np.exp(-np.maximum(t_s[:, None] - edges_s, 0.0) / smoothing_s))

    def moved(rise_s: float, fall_s: float) -> Floats:
        """How a level burst's smoothed power changes if its edges move by so much."""
        shift_s = np.array([rise_s, fall_s])
        return np.asarray((sensed(marks_s + shift_s) - sensed(marks_s - shift_s))[:, 0] / 2)

    marks_s, usual_s = np.array([start_s, end_s]), response.edge_error_s
    level, idle = sensed(marks_s)[:, 0], np.ones(len(t_s))
    idle_w, rise_w = np.linalg.lstsq(weights @ np.column_stack((idle, level)), readings.power_w, rcond=None)[0]
    if not rise_w > _LEAST_RISE * idle_w > 0:
        return None

    # One standard error of each unknown: what it adds to the smoothed power, and to the joules, for each watt of rise.
    unknowns = (
        (10 * idle_w / rise_w * idle, 10 * idle_w / rise_w * duration_s),
        (10 * level, 10 * duration_s),
        (moved(_SLACK_S, 0.0), -_SLACK_S),
        (moved(0.0, -_SLACK_S), -_SLACK_S),
        (moved(usual_s, usual_s), 0.0),
        (sensed(marks_s, response.smoothing_s + usual_s / 2)[:, 0] - level, 0.0),
        (_WARM * (np.exp(-np.maximum(t_s - end_s, 0.0) / _WARM_S) - 1 + sensed(np.array([end_s, np.inf]))[:, 0]), 0.0),
    )
    # The joules are one more row, below the readings.
    even = rise_w * np.column_stack([np.append(weights @ power, seconds) for power, seconds in unknowns])
    even = np.column_stack((even, np.pad(readings.errors_w, ((0, 1), (0, 0)))))
    parts = weights @ sensed(np.linspace(start_s, end_s, _PARTS + 1))
    parts = rise_w * np.vstack((parts, np.full(_PARTS, duration_s / _PARTS)))
    # A reading that may be from either side of an edge is as uncertain as the steeper side.
    slope = np.max([np.abs(sensed(marks_s + s)[:, 0] - level) for s in (-_SLACK_S, _SLACK_S)], axis=0) / _SLACK_S
    inside = (t_s > start_s) & (t_s < end_s)

    fits = []
    for unevenness in _UNEVENNESS:
        mistimed_w = (
            rise_w * np.hypot(slope, np.where(inside, unevenness / response.smoothing_s, 0.0)) * readings.doubt_s
        )
        covariance = even @ even.T + unevenness**2 * parts @ _ALIKE @ parts.T
        among, across = covariance[:-1, :-1] + np.diag(weights**2 @ mistimed_w**2), covariance[:-1, -1]
        by_readings, by_across = np.linalg.solve(among, np.column_stack((readings.power_w, across))).T
        chi_square, log_volume = readings.power_w @ by_readings, np.linalg.slogdet(among)[1]
        fits.append((across @ by_readings, covariance[-1, -1] - across @ by_across, chi_square, log_volume))
    joules, variances, chi_squares, log_volumes = np.array(fits).T
    log_odds = np.log(_ODDS) - (chi_squares + log_volumes) / 2
    odds = np.exp(log_odds - np.logaddexp.reduce(log_odds))
    mean_j, misfit = float(odds @ joules), math.sqrt(odds @ chi_squares / (len(readings.power_w) - 2))
    if misfit > _WORST_MISFIT or mean_j <= 0:
        return None
    sigma_j = math.sqrt(odds @ (variances + (joules - mean_j) ** 2))
    return mean_j, math.hypot(sigma_j * max(misfit, 1.0) * _HEAVY_TAILS, _FLOOR * mean_j)
