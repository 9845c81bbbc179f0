"""Notices when a sensor that sees only part of each period may be beating against a periodic load.

Such a sensor samples the load at a phase that slides, so its readings wander between the load's levels while the
true mean stays put. Level readings and lone steps are believed. Any other movement may be a beat.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from powerbench.core.response import Response
from powerbench.core.trace import Bools, Floats

_STEP = 0.04
"""A change of this share between two updates is part of a step."""
_LEAST_WANDER = 0.08
"""Warming and noise move the readings by less than this share."""
_LEAST_MISS = 0.03
"""Between two of its readings, a counter misses sound samples by less than this share."""
_REACH_S, _REACH_UPDATES = 5.0, (6, 50)
"""For how long a slow beat can rest at one level on either side of a window, and the bounds on that."""


class Beating:
    """How far one source's updates wander around each of them."""

    def __init__(self, t_s: Floats, power_w: Floats, response: Response) -> None:
        self._t_s, self._period_s = t_s, response.period_s
        reach = int(np.clip(_REACH_S / response.period_s, *_REACH_UPDATES))
        changes_w = np.diff(power_w, prepend=power_w[:1])
        large = np.abs(changes_w) > _STEP * _around(power_w, 1).max(axis=1)
        changes_w[large & (np.convolve(large, np.ones(11))[5:-5] <= 4)] = 0.0
        wander_w = np.ptp(_around(np.cumsum(changes_w), reach), axis=1)
        near_w = _around(power_w, reach)
        highest_w = near_w.max(axis=1)
        wander_w = np.minimum(wander_w, highest_w - near_w.min(axis=1))
        wander_w[wander_w < _LEAST_WANDER * highest_w] = 0.0
        self._error_j = 0.4 * math.sqrt(response.unseen) * wander_w * response.period_s
        # Errors are alike for about half as many updates as the readings take to cross their range.
        self._alike = wander_w / np.maximum(2 * _around(np.abs(changes_w), reach).mean(axis=1), 1e-9)

    def sigma_j(self, start_s: float, end_s: float) -> float:
        """The standard error that a beat would leave in a window."""
        low, high = np.searchsorted(self._t_s, (start_s, end_s))
        near = slice(max(min(low, high - 1), 0), max(high, 1))
        updates = (end_s - start_s) / self._period_s
        variance = self._error_j[near] ** 2 * np.minimum(np.maximum(self._alike[near], 1.0), updates)
        return math.sqrt(variance.mean() * updates)


def beat_doubt(
    t_s: Floats, samples_w: Floats, at_s: Floats, counted_j: Floats, scaled_j: Floats, fair: Bools
) -> Floats:
    """For each segment between the counter's readings `at_s`, the standard error that a beat leaves in the samples.

    It is a share of them, and 0 unless they miss the counter again and again: a misdated reading spoils only two.
    """
    jumps = np.append(0, np.cumsum(np.abs(np.diff(samples_w)) > 3 * _STEP * samples_w[:-1]))
    count, jumped = (np.diff(np.interp(at_s, t_s, each)) for each in (np.arange(len(t_s)), jumps))
    # Samples miss some of a short burst too, which the interval allows for already.
    fair = fair & ((jumped < 0.5) | (jumped > 0.4 * count))
    miss = np.abs(np.divide(counted_j, scaled_j, out=np.ones_like(counted_j), where=fair) - 1)
    again = np.convolve(miss > _LEAST_MISS, np.ones(7))[3:-3] >= 4
    near = np.convolve(again, np.ones(7))[3:-3] > 0
    return np.where(near, 0.7 * _around(miss, 4).max(axis=1), 0.0)


def _around(values: Floats, reach: int) -> Floats:
    """A row for each value, of those within `reach` of it."""
    return sliding_window_view(np.pad(values, reach, mode="edge"), 2 * reach + 1)
