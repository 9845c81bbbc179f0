"""Fits a short burst between idle neighbours to its few readings, with the help of its marks.

A few readings cannot tell both a burst's edges and its shape. The marks give the edges, and the neighbours give the
level that it rose from. The power between is one rise plus a random unevenness. Every reading is linear in those, so
the joules and their error follow as in Gaussian-process regression.

The constants here were tuned on recordings of uneven bursts on H100s, other than those that docs/accuracy.md reports.
"""

import math
from dataclasses import dataclass

import numpy as np

from powerbench.core.response import LONGEST_POLLED_S, Response
from powerbench.core.trace import Floats
from powerbench.energy.timeline.burst_readings import BurstReadings, samples_and_counter_around, samples_around
from powerbench.energy.timeline.timeline import Timeline

BURST_SUFFIX = "+idle"
"""This ends the method's name where the fit was used."""
_LONGEST_PERIODS = 3.2
"""No longer burst is fitted to samples alone. In a longer one, the timeline finds the steps as well."""
_GAIN_REACH_S = 10.0
"""The usual gain from the samples to the counter is the median within this time of a burst."""
_GAIN_SIGMA = 0.003
"""The samples usually differ from the counter by this share: under a steady load, an H100's agree within 0.3%."""
_LEAST_RISE = 0.04
"""A burst must add this share of idle power."""
_WORST_MISFIT = 2.0
"""A fit is refused if its residuals are this many times what the readings' errors explain."""
_MARK_SIGMA_S = 0.001
"""The work begins and ends at its marks with this standard deviation."""
_VAGUE_PRIOR = 10
"""Idle power and the rise have priors this many times as wide as their rough values, so the readings decide."""
_UNEVENNESS = (0.05, 0.5, 1.3, 3.0)
"""Inside a burst, power may stray by one of these shares of its rise."""
_UNEVENNESS_PRIOR = (0.15, 0.3, 0.4, 0.15)
"""This is the probability of each, before the readings are seen."""
_PARTS = 32
"""A burst's unevenness is modelled in this many equal parts."""
_CORRELATION_SHARE = 0.2
"""A load stays alike for about this share of a burst."""
_PARTS_APART = np.abs(np.subtract.outer(np.arange(_PARTS), np.arange(_PARTS)))
_PART_CORRELATION = np.exp(-_PARTS_APART / (_CORRELATION_SHARE * _PARTS))
_WARM_SHARE, _WARM_S = 0.004, 0.1
"""After a burst, a warm chip still draws about this share of its rise, which decays with this time constant."""
_HEAVY_TAILS = 1.2
"""The standard error is multiplied by this, at which the intervals of real bursts cover them."""
_LEAST_SIGMA = 0.01
"""A burst's standard error is at least this share of its joules."""


@dataclass(frozen=True)
class FittedBurst:
    """The energy of a burst, as its fit gives it."""

    energy_j: float
    sigma_j: float
    used_counter: bool
    """Whether the counter was part of the fit. If it was not, the joules are on the samples' own scale."""


def fit_burst(timeline: Timeline, start_s: float, end_s: float) -> FittedBurst | None:
    """Return a short window's fitted energy, or None unless its samples show one burst between idle neighbours."""
    response, duration_s = timeline.response, end_s - start_s
    longest_unpolled_s = _LONGEST_PERIODS * response.period_s
    if timeline.counter_polls is None:
        return None
    if not response.shortest_s <= duration_s <= max(LONGEST_POLLED_S, longest_unpolled_s):
        return None

    usual_gain = float(np.median(timeline.gain[timeline.pieces(start_s - _GAIN_REACH_S, end_s + _GAIN_REACH_S)]))
    gain_sigma = math.hypot(_GAIN_SIGMA, usual_gain - 1)
    readings = samples_and_counter_around(
        timeline.sensed, timeline.counter_polls, response, start_s, end_s, gain_sigma=gain_sigma
    )
    fit = _BurstModel(readings, response, start_s, end_s).fit() if readings else None
    if fit is not None:
        return FittedBurst(*fit, used_counter=True)
    if duration_s > longest_unpolled_s:
        return None
    readings = samples_around(timeline.sensed, response, start_s, end_s)
    fit = _BurstModel(readings, response, start_s, end_s).fit() if readings else None
    return None if fit is None else FittedBurst(*fit, used_counter=False)


class _BurstModel:
    """The joint Gaussian of one burst's readings and its joules.

    Its matrices have a row for each reading and one more for the joules, and a column for each unknown.
    """

    def __init__(self, readings: BurstReadings, response: Response, start_s: float, end_s: float) -> None:
        self._readings = readings
        self._response = response
        self._start_s = start_s
        self._end_s = end_s
        self._level_burst = self._sensed_burst()

    def fit(self) -> tuple[float, float] | None:
        """Return the burst's joules and their standard error, or None if the readings show no burst or more than one.

        Each size of unevenness gives its own joules, which are weighted by how well it explains the readings.
        """
        readings = self._readings
        idle_and_burst = readings.weights @ np.column_stack((np.ones(len(readings.t_s)), self._level_burst))
        idle_w, rise_w = np.linalg.lstsq(idle_and_burst, readings.power_w, rcond=None)[0]
        if not rise_w > _LEAST_RISE * idle_w > 0:
            return None
        even = self._effects_of_an_even_burst(idle_w, rise_w)
        parts = rise_w * self._effects_of_parts()
        steepness = self._edge_steepness()
        inside = (readings.t_s > self._start_s) & (readings.t_s < self._end_s)

        fits = []
        for unevenness in _UNEVENNESS:
            slope = np.hypot(steepness, np.where(inside, unevenness / self._response.smoothing_s, 0.0))
            mistimed_w = rise_w * slope * readings.time_sigma_s
            covariance = even @ even.T + unevenness**2 * parts @ _PART_CORRELATION @ parts.T
            covariance[:-1, :-1] += np.diag(readings.weights**2 @ mistimed_w**2)
            fits.append(_conditioned(covariance, readings.power_w))
        energies_j, variances, chi_squares, log_determinants = np.array(fits).T

        log_posterior = np.log(_UNEVENNESS_PRIOR) - (chi_squares + log_determinants) / 2
        posterior = np.exp(log_posterior - np.logaddexp.reduce(log_posterior))
        energy_j = float(posterior @ energies_j)
        degrees_of_freedom = len(readings.power_w) - 2
        misfit = math.sqrt(posterior @ chi_squares / degrees_of_freedom)
        if misfit > _WORST_MISFIT or energy_j <= 0:
            return None
        sigma_j = math.sqrt(posterior @ (variances + (energies_j - energy_j) ** 2))
        return energy_j, math.hypot(sigma_j * max(misfit, 1.0) * _HEAVY_TAILS, _LEAST_SIGMA * energy_j)

    def _effects_of_an_even_burst(self, idle_w: float, rise_w: float) -> Floats:
        """Return what one standard error of each unknown, other than unevenness, adds to the readings and joules."""
        readings, response = self._readings, self._response
        duration_s = self._end_s - self._start_s
        edge_s = response.edge_error_s
        idle_sigma = _VAGUE_PRIOR * idle_w / rise_w
        more_smoothed = self._sensed_burst(smoothing_s=response.smoothing_s + edge_s / 2)
        since_end_s = np.maximum(readings.t_s - self._end_s, 0.0)
        warmth = np.exp(-since_end_s / _WARM_S) - 1 + self._sensed(np.array([self._end_s, np.inf]))[:, 0]
        # For each watt of rise, each pair holds what is added to the smoothed power, and to the joules.
        unknowns = {
            "idle power": (np.full(len(readings.t_s), idle_sigma), idle_sigma * duration_s),
            "the rise": (_VAGUE_PRIOR * self._level_burst, _VAGUE_PRIOR * duration_s),
            "a late start": (self._effect_of_shift(_MARK_SIGMA_S, 0.0), -_MARK_SIGMA_S),
            "an early end": (self._effect_of_shift(0.0, -_MARK_SIGMA_S), -_MARK_SIGMA_S),
            "the sensor's delay": (self._effect_of_shift(edge_s, edge_s), 0.0),
            "the sensor's smoothing": (more_smoothed - self._level_burst, 0.0),
            "the chip's warmth": (_WARM_SHARE * warmth, 0.0),
        }
        effects = [np.append(readings.weights @ power, energy) for power, energy in unknowns.values()]
        return np.column_stack((rise_w * np.column_stack(effects), np.pad(readings.errors_w, ((0, 1), (0, 0)))))

    def _effects_of_parts(self) -> Floats:
        """Return what 1 W in each equal part of the burst adds to the readings and to the joules."""
        edges_s = np.linspace(self._start_s, self._end_s, _PARTS + 1)
        part_s = (self._end_s - self._start_s) / _PARTS
        return np.vstack((self._readings.weights @ self._sensed(edges_s), np.full(_PARTS, part_s)))

    def _edge_steepness(self) -> Floats:
        """Return how fast a 1 W burst's smoothed power changes at each time, on the steeper side of any edge."""
        shifted = [self._sensed_burst(shift_s, shift_s) for shift_s in (-_MARK_SIGMA_S, _MARK_SIGMA_S)]
        return np.asarray(np.abs(np.array(shifted) - self._level_burst).max(axis=0) / _MARK_SIGMA_S)

    def _effect_of_shift(self, start_shift_s: float, end_shift_s: float) -> Floats:
        """Return how a 1 W burst's smoothed power changes at each time, if its start and end move by so much."""
        forward = self._sensed_burst(start_shift_s, end_shift_s)
        backward = self._sensed_burst(-start_shift_s, -end_shift_s)
        return (forward - backward) / 2

    def _sensed_burst(
        self, start_shift_s: float = 0.0, end_shift_s: float = 0.0, smoothing_s: float | None = None
    ) -> Floats:
        """Return the smoothed power at each time of a level burst of 1 W, whose edges may be shifted from the marks."""
        edges_s = np.array([self._start_s + start_shift_s, self._end_s + end_shift_s])
        return self._sensed(edges_s, smoothing_s)[:, 0]

    def _sensed(self, edges_s: Floats, smoothing_s: float | None = None) -> Floats:
        """Return the smoothed power of 1 W between each two edges, with a row for each time of the readings."""
        since_edge_s = np.maximum(self._readings.t_s[:, None] - edges_s, 0.0)
        return np.diff(np.exp(-since_edge_s / (smoothing_s or self._response.smoothing_s)))


def _conditioned(covariance: Floats, readings_w: Floats) -> tuple[float, float, float, float]:
    """Condition a zero-mean Gaussian, whose last variable is the joules, on the values of all of the others.

    Return the joules' mean and variance, the readings' chi-square, and the log determinant of their covariance.
    """
    among_readings, with_joules = covariance[:-1, :-1], covariance[:-1, -1]
    solved_readings, solved_joules = np.linalg.solve(among_readings, np.column_stack((readings_w, with_joules))).T
    mean_j = with_joules @ solved_readings
    variance = covariance[-1, -1] - with_joules @ solved_joules
    return mean_j, variance, readings_w @ solved_readings, np.linalg.slogdet(among_readings)[1]
