"""Checks against the energy counter that a frequency in the readings is one that power really has.

Readings every 20 ms show a loop of 49 Hz as a wave of 1 Hz. The counter adds up all of the time, so it has that wave
only if the wave is real: of an alias at f it keeps at most f / (rate - f), where `rate` is that of the readings.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from powerbench.core.trace import Floats, Ints
from powerbench.energy.windows import MeanPowers
from powerbench.stats.spectra import SpectralPeak, band_passed

HIGHEST_CHECKED_SHARE = 0.25
"""Up to this share of the readings' rate, the counter keeps at most a third of an alias. It cannot tell above it."""
_LEAST_GAIN, _STANDARD_ERRORS = 0.5, 3.0
"""The counter must have this share of the wave, with so many standard errors to spare."""
_FEWEST_INTERVALS = 12


class CounterCheck(NamedTuple):
    """Sums over the counter's intervals, for regressing what it adds to the readings on the wave in those readings."""

    cycles: float
    """The wave's frequency, in cycles a segment."""
    intervals: int
    wave_squares: float
    products: float
    excess_squares: float


def check_segment(t_ns: Ints, power_w: Floats, counted: MeanPowers, peak: SpectralPeak) -> CounterCheck | None:
    """Set the counter against the wave at a peak of one segment's spectrum. Return None if it has too few readings."""
    is_inside = (counted.start_ns >= t_ns[0]) & (counted.end_ns <= t_ns[-1]) & (counted.end_ns > counted.start_ns)
    if np.count_nonzero(is_inside) < _FEWEST_INTERVALS:
        return None
    grid_ns = t_ns - t_ns[0]
    start_ns, end_ns = counted.start_ns[is_inside] - t_ns[0], counted.end_ns[is_inside] - t_ns[0]

    def means_in_intervals(values: Floats) -> Floats:
        """Return the mean of values on the grid in each of the counter's intervals."""
        integral = np.append(0.0, np.cumsum((values[1:] + values[:-1]) / 2 * np.diff(grid_ns)))
        rises = np.interp(end_ns, grid_ns, integral) - np.interp(start_ns, grid_ns, integral)
        return np.asarray(rises / (end_ns - start_ns))

    wave_w = means_in_intervals(band_passed(power_w, peak.band))
    excess_w = counted.power_w[is_inside] - means_in_intervals(power_w)
    wave_w, excess_w = wave_w - wave_w.mean(), excess_w - excess_w.mean()
    return CounterCheck(peak.cycles, len(wave_w), wave_w @ wave_w, wave_w @ excess_w, excess_w @ excess_w)


def is_confirmed(checks: Sequence[CounterCheck]) -> bool:
    """Return whether the counter clearly has the wave, over all the segments that were checked for it."""
    if not checks:
        return False
    _, intervals, wave_squares, products, excess_squares = np.sum(checks, axis=0).tolist()
    if not wave_squares > 0:
        return False
    slope = products / wave_squares
    residual_variance = max(excess_squares - slope * products, 0.0) / (intervals - len(checks) - 1)
    # With a real wave the counter adds nothing to the readings, and with an alias it takes the wave away.
    return bool(1 - abs(slope) - _STANDARD_ERRORS * math.sqrt(residual_variance / wave_squares) > _LEAST_GAIN)
