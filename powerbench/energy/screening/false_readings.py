"""Finds the readings of power and of the energy counter that cannot be true.

A dropout is a reading of 0 that stands for no reading. Any other false reading is called impossible.
The thresholds here have been tried on the wattmeter's recordings, on `sim` and on a stand-in for NVML.
"""

import numpy as np

from powerbench.core.response import NVML_PERIOD_S
from powerbench.core.trace import Bools, Floats
from powerbench.energy.arrays import constant_runs, mask_of_ranges, true_runs
from powerbench.energy.screening.limits import (
    BRIEF_OVERSHOOT,
    LARGEST_STEP_W,
    LASTING_OVERSHOOT,
    LASTING_S,
    most_energy_j,
)

_STEADY_WITHIN = 0.2
"""Power is steady around a reading of 0 if it returns to within this share of where it was."""
_AWAKE_W = 5.0
"""A device that draws less than this may really fall to 0 W between two readings."""
_FEWEST_FAST_RISES = 3
"""A counter must rise too fast this many times in a row. A single jump is a reset, which is handled elsewhere."""
_LARGEST_RISE_LIMITS = 10
"""One rise counts for at most this many times the limit, so that a reset cannot condemn the rises beside it."""


def power_dropouts(power_w: Floats, *, can_read_zero: bool) -> Bools:
    """Return which readings of 0 W stand for no reading.

    A device that `can_read_zero` does so while it sleeps, but not briefly amid steady power.
    """
    zero: Bools = power_w == 0
    if not can_read_zero or not zero.any():
        return zero
    firsts, ends = constant_runs(power_w)
    lengths = ends - firsts
    levels_w = power_w[firsts]
    before_w, level_w, after_w = levels_w[:-2], levels_w[1:-1], levels_w[2:]
    brief = lengths[1:-1] <= max(2 * np.median(lengths), 2)
    steady_around = (np.abs(after_w - before_w) < _STEADY_WITHIN * before_w) & (before_w > _AWAKE_W)
    dropped = (level_w == 0) & brief & steady_around
    return mask_of_ranges(firsts[1:-1][dropped], ends[1:-1][dropped], len(power_w))


def power_out_of_range(t_s: Floats, power_w: Floats, limit_w: float) -> Bools:
    """Return which readings are negative, over twice the limit, or over 1.3 times the limit for a second."""
    firsts, ends = true_runs(power_w > LASTING_OVERSHOOT * limit_w)
    lasting = (t_s[ends - 1] - t_s[firsts] > LASTING_S) | (ends - firsts == len(t_s))
    in_range = (power_w >= 0) & (power_w <= BRIEF_OVERSHOOT * limit_w)
    return ~in_range | mask_of_ranges(firsts[lasting], ends[lasting], len(t_s))


def spikes_in_average(t_s: Floats, power_w: Floats, limit_w: float) -> Bools:
    """Return which readings leave their neighbours' level and return to it faster than a 1 s mean can."""
    firsts, ends = constant_runs(power_w)
    levels_w = power_w[firsts]
    rise_w = np.diff(levels_w)[:-1]
    fall_w = -np.diff(levels_w)[1:]
    # The updates on either side came at most a period before they were read.
    around_s = t_s[firsts[2:]] - t_s[ends[:-2] - 1] + NVML_PERIOD_S
    most_w = LASTING_OVERSHOOT * min(limit_w, LARGEST_STEP_W) * around_s / 2
    spike = (np.minimum(rise_w, fall_w) > most_w) | (np.maximum(rise_w, fall_w) < -most_w)

    # Between two spikes the true level looks like one too, but it is nearer to the usual power.
    usual_w = np.median(power_w) if spike.any() else 0.0
    from_usual_w = np.abs(levels_w - usual_w)
    further_than_a_neighbour = from_usual_w[1:-1] > np.minimum(from_usual_w[:-2], from_usual_w[2:])
    beside_a_spike = np.roll(spike, 1) | np.roll(spike, -1)
    spike &= further_than_a_neighbour | ~beside_a_spike
    return mask_of_ranges(firsts[1:-1][spike], ends[1:-1][spike], len(t_s))


def counter_dropouts(energy_j: Floats) -> Bools:
    """Return which readings of 0 J stand for no reading. After a real reset, a counter does not come back."""
    firsts, ends = true_runs(energy_j == 0)
    padded_j = np.append(energy_j, 0.0)
    comes_back = (firsts > 0) & (padded_j[ends] >= padded_j[firsts - 1])
    return mask_of_ranges(firsts[comes_back], ends[comes_back], len(energy_j))


def impossible_counts(t_s: Floats, energy_j: Floats, dropouts: Bools, limit_w: float) -> Bools:
    """Return which of a counter's readings are negative, not finite, out of order, or keep rising too fast."""
    impossible = ~((energy_j >= 0) & np.isfinite(energy_j))
    usable = ~(dropouts | impossible)
    impossible[usable] = _out_of_order(energy_j[usable])
    return impossible | _rising_too_fast(t_s, energy_j, ~(dropouts | impossible), limit_w)


def _out_of_order(energy_j: Floats) -> Bools:
    """Return which of a counter's readings hold a value that does not lie between the values on either side."""
    firsts, ends = constant_runs(energy_j)
    levels_j = energy_j[firsts]
    before_j, level_j, after_j = levels_j[:-2], levels_j[1:-1], levels_j[2:]
    stray = (before_j < after_j) & ((level_j < before_j) | (level_j > after_j))
    # A stray value's neighbour can look stray too, but only the stray one is far from both of its own neighbours.
    distance_j = np.minimum(np.abs(level_j - before_j), np.abs(level_j - after_j))
    stray_distance_j = np.pad(distance_j * stray, 1)
    stray &= (distance_j >= stray_distance_j[:-2]) & (distance_j >= stray_distance_j[2:])
    return mask_of_ranges(firsts[1:-1][stray], ends[1:-1][stray], len(energy_j))


def _rising_too_fast(t_s: Floats, energy_j: Floats, usable: Bools, limit_w: float) -> Bools:
    """Return which of a counter's readings lie in a run of rises that no power within the limit could cause."""
    indices = np.flatnonzero(usable)
    updates = indices[constant_runs(energy_j[indices])[0]]
    if len(updates) <= _FEWEST_FAST_RISES:
        return np.zeros(len(t_s), bool)
    widths_s = np.diff(t_s[updates])
    rises_j = np.diff(energy_j[updates])
    # Polls see updates late, so one rise may look slow. Half the rate makes a candidate, and the run's total decides.
    firsts, ends = true_runs(rises_j > LASTING_OVERSHOOT * limit_w * widths_s / 2)
    longest_s = t_s[updates[ends]] - t_s[updates[firsts]] + np.median(widths_s) + NVML_PERIOD_S
    total_j = np.append(0.0, np.cumsum(np.minimum(rises_j, _LARGEST_RISE_LIMITS * limit_w * widths_s).clip(0)))
    too_fast = total_j[ends] - total_j[firsts] > most_energy_j(limit_w, longest_s)
    too_fast &= ends - firsts >= _FEWEST_FAST_RISES
    return mask_of_ranges(updates[firsts[too_fast]], np.append(updates, len(t_s))[ends[too_fast] + 1], len(t_s))
