"""Estimates the error from aliasing, in a sensor that sees only part of each period of a load that repeats.

Such a sensor samples the load at a phase that slides, so its readings wander between the load's levels while the true
mean stays put. Steady readings, and a single step between two levels, are taken at face value. Any other movement may
be aliasing.

The constants here were tuned on the simulated cards of scripts/bench_sim_cards.py and the wattmeter's recordings.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from powerbench.core.response import Response
from powerbench.core.trace import Bools, Floats

_STEP = 0.04
"""A change of this share between two updates is part of a step."""
_SINGLE_STEP_REACH, _SINGLE_STEP_CHANGES = 5, 4
"""A step is a single one if the updates within this reach of it hold no more large changes than this."""
_LEAST_WANDER = 0.08
"""Warming and noise move the readings by less than this share."""
_REACH_S = 5.0
"""Slow aliasing can rest at one level for this long on either side of a window."""
_FEWEST_UPDATES, _MOST_UPDATES = 6, 50
"""Whatever the period, that reach is kept between these numbers of updates."""
_WANDER_SIGMA = 0.4
"""A reading that sees none of its period has this standard error, as a share of the range over which it wanders."""

_SAMPLE_JUMP = 3 * _STEP
"""A sample has jumped if it differs from the one before by this share."""
_MOSTLY_JUMPING = 0.4
"""Samples that jump this often follow a load that repeats. Fewer jumps are the edges of bursts."""
_LEAST_MISS = 0.03
"""Between two of its readings, a counter misses valid samples by less than this share."""
_MISS_REACH, _FEWEST_MISSES = 3, 4
"""Aliasing shows as this many misses within this reach. A misdated reading of the counter causes only two."""
_WORST_MISS_REACH, _MISS_SIGMA = 4, 0.7
"""The standard error of aliased samples is this share of their worst miss within this reach."""


class AliasingEstimate:
    """Tells how large an error aliasing could leave in any window, from how far one source's updates wander."""

    def __init__(self, t_s: Floats, power_w: Floats, response: Response) -> None:
        self._t_s = t_s
        self._period_s = response.period_s
        reach = int(np.clip(_REACH_S / response.period_s, _FEWEST_UPDATES, _MOST_UPDATES))
        changes_w = np.diff(power_w, prepend=power_w[:1])
        large = np.abs(changes_w) > _STEP * _neighbourhoods(power_w, 1).max(axis=1)
        changes_w[large & (_count_within(large, _SINGLE_STEP_REACH) <= _SINGLE_STEP_CHANGES)] = 0.0

        nearby_w = _neighbourhoods(power_w, reach)
        highest_w = nearby_w.max(axis=1)
        wander_w = np.ptp(_neighbourhoods(np.cumsum(changes_w), reach), axis=1)
        wander_w = np.minimum(wander_w, highest_w - nearby_w.min(axis=1))
        wander_w[wander_w < _LEAST_WANDER * highest_w] = 0.0
        self._update_sigma_j = _WANDER_SIGMA * math.sqrt(response.unseen_share) * wander_w * response.period_s
        # Errors are correlated over about half as many updates as the readings take to cross their range.
        mean_change_w = _neighbourhoods(np.abs(changes_w), reach).mean(axis=1)
        self._correlated_updates = wander_w / np.maximum(2 * mean_change_w, 1e-9)

    def sigma_j(self, start_s: float, end_s: float) -> float:
        """Return the standard error that aliasing would leave in a window's energy."""
        low, high = np.searchsorted(self._t_s, (start_s, end_s))
        inside = slice(max(min(low, high - 1), 0), max(high, 1))
        updates = (end_s - start_s) / self._period_s
        correlated = np.minimum(np.maximum(self._correlated_updates[inside], 1.0), updates)
        return math.sqrt((self._update_sigma_j[inside] ** 2 * correlated).mean() * updates)


def aliasing_shown_by_counter(
    t_s: Floats, samples_w: Floats, *, anchors_s: Floats, counted_j: Floats, sampled_j: Floats, comparable: Bools
) -> Floats:
    """Return the relative standard error that aliasing leaves in the samples, between each two of `anchors_s`.

    It is 0 unless the samples' energy, `sampled_j`, misses the counter's again and again where they are `comparable`.
    """
    jumps_so_far = np.append(0, np.cumsum(np.abs(np.diff(samples_w)) > _SAMPLE_JUMP * samples_w[:-1]))
    samples = np.diff(np.interp(anchors_s, t_s, np.arange(len(t_s))))
    jumps = np.diff(np.interp(anchors_s, t_s, jumps_so_far))
    # Samples miss some of a short burst too, which the interval allows for already.
    comparable = comparable & ((jumps < 0.5) | (jumps > _MOSTLY_JUMPING * samples))
    miss = np.abs(np.divide(counted_j, sampled_j, out=np.ones_like(counted_j), where=comparable) - 1)
    repeated = _count_within(miss > _LEAST_MISS, _MISS_REACH) >= _FEWEST_MISSES
    aliased = _count_within(repeated, _MISS_REACH) > 0
    return np.where(aliased, _MISS_SIGMA * _neighbourhoods(miss, _WORST_MISS_REACH).max(axis=1), 0.0)


def _neighbourhoods(values: Floats, reach: int) -> Floats:
    """Return a row for each value, which holds the values up to `reach` places before and after it."""
    return sliding_window_view(np.pad(values, reach, mode="edge"), 2 * reach + 1)


def _count_within(mask: Bools, reach: int) -> Floats:
    """Return, for each item of a mask, how many items up to `reach` places before and after it are True."""
    return np.convolve(mask, np.ones(2 * reach + 1))[reach:-reach]
