"""The two plain ways to a log's joules: the integral of its power, and the rise of its counter."""

import math
from typing import NamedTuple

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.response import NVML_AVERAGE_S
from powerbench.core.trace import Floats
from powerbench.energy.arrays import dot
from powerbench.energy.windows.logs.rows import LogWindow, joined_pairs

COUNTER_METHOD, TRAPEZOID_METHOD = "counter", "trapezoid"
_LAG_SIGMA_S = 0.35
"""This is the standard error in the time of a logged power, which on most cards is a mean over the second before."""
_AROUND_MARK_S = np.linspace(-0.2, 1.1, 14)
"""A step at a mark shows in the rows at these times from it, since a 1 s mean takes that long to follow."""
_LEAST_SIGMA = 0.0015
"""Under a steady load, logged power and the counter still differ by this share."""
_UNIFORM_VARIANCE = 1 / 12
"""This is the variance of a value that may lie anywhere between 0 and 1."""
_FEWEST_UPDATES_IN_MARK = 10
"""A mark uses the counter only if it moves this often inside it, unless the log has no power."""
_LONG_UPDATE = 2
"""The counter has a gap where it holds still for this many times as long as usual."""


class CountedMark(NamedTuple):
    """The counter's rise over a mark, and the mark's time that the counter does not account for."""

    energy: Energy
    across_restarts_s: float
    """The time across resets and pauses, which takes the mean power of the rest."""
    in_divided_gaps_s: float
    """The time in gaps whose total is known, but not how it divides at an end of the mark."""


def power_integral(window: LogWindow, duration_s: float, *, is_mark: bool) -> Energy | None:
    """Return the trapezoid integral of a window's power, with its standard error, or None if it has no two rows.

    Any of `duration_s` that the rows do not reach takes their mean power.
    """
    power = window.power
    joined = joined_pairs(power, window.log_starts)
    if not joined.any():
        return None
    end_s = (window.end_ns - window.start_ns) / NS
    t_s = (power.t_ns - window.start_ns) / NS
    clipped_s = t_s.clip(0, end_s)
    widths_s = np.where(joined, np.diff(clipped_s), 0.0)
    if not widths_s.any():
        return None
    power_w = np.interp(clipped_s, t_s, power.values)
    energy_j = dot(power_w[1:] + power_w[:-1], widths_s) / 2

    # A step may lie anywhere between its two rows.
    variance = _UNIFORM_VARIANCE * float(np.square(np.diff(power.values) * widths_s).sum())
    variance += _unseen_variance(power.values, widths_s)
    variance += (_LEAST_SIGMA * energy_j) ** 2
    if is_mark:
        for mark_s in (0.0, end_s):
            variance += (_LAG_SIGMA_S * float(np.ptp(np.interp(mark_s + _AROUND_MARK_S, t_s, power.values)))) ** 2
    else:
        variance += (_LAG_SIGMA_S * (power_w[-1] - power_w[0])) ** 2
    return Energy(duration_s, energy_j * (duration_s / window.covered_s), math.sqrt(variance), TRAPEZOID_METHOD)


def _unseen_variance(power_w: Floats, widths_s: Floats) -> float:
    """Return the variance of the energy that a slow log misses, where power varies between its rows.

    Rows that scatter make each change undo the last, so minus the mean product of the two is their variance. Ramps and
    single steps add nothing to that. A row tells the power of at most a second.
    """
    changes_w = np.diff(power_w)
    shorter_s = np.minimum(widths_s[1:], widths_s[:-1])
    return max(dot(-changes_w[1:] * changes_w[:-1], shorter_s * (shorter_s - NVML_AVERAGE_S).clip(0)), 0.0)


def counter_rise_over_log(window: LogWindow, duration_s: float) -> Energy | None:
    """Return the counter's rise over a whole log, or None if it never rises or is in under half of the rows."""
    counter = window.counter
    rises_j = np.where(joined_pairs(counter, window.log_starts), np.diff(counter.values), 0.0)
    if not np.any(rises_j > 0) or 2 * len(counter) < len(window.power):
        return None
    first_log, last_log = np.searchsorted(window.log_starts.t_ns, counter.t_ns[[0, -1]], side="right")
    sigma_j = _sigma_of_two_ends_j(rises_j) * math.sqrt(1 + last_log - first_log)
    return Energy(duration_s, float(rises_j.sum()), sigma_j, COUNTER_METHOD)


def counter_rise_over_mark(window: LogWindow, *, has_power: bool) -> CountedMark | None:
    """Return the counter's rise over a mark, or None if it does not span the mark or moves too seldom inside it."""
    counter, start_ns, end_ns = window.counter, window.start_ns, window.end_ns
    joined = joined_pairs(counter, window.log_starts)
    rises_j = np.where(joined, np.diff(counter.values), 0.0)
    if not np.any(rises_j > 0):
        return None
    moved = (rises_j > 0) | ~joined
    moved_ns = counter.t_ns[np.append(True, moved)]
    moves_inside = np.count_nonzero((moved_ns > start_ns) & (moved_ns < end_ns))
    if (has_power and moves_inside < _FEWEST_UPDATES_IN_MARK) or moved_ns[0] > start_ns or moved_ns[-1] < end_ns:
        return None

    # Each rise is spread evenly over the time since the counter last moved.
    widths_ns = np.diff(moved_ns)
    overlaps_ns = np.diff(moved_ns.clip(start_ns, end_ns))
    counted_ns = int(overlaps_ns[joined[moved]].sum())
    if not counted_ns:
        return None
    duration_ns = end_ns - start_ns
    energy_j = float(rises_j[moved] @ (overlaps_ns / widths_ns.clip(1))) * (duration_ns / counted_ns)
    divided_ns = np.minimum(overlaps_ns, widths_ns - overlaps_ns)[widths_ns > _LONG_UPDATE * np.median(widths_ns)]
    return CountedMark(
        Energy(duration_ns / NS, energy_j, _sigma_of_two_ends_j(rises_j), COUNTER_METHOD),
        across_restarts_s=(duration_ns - counted_ns) / NS,
        in_divided_gaps_s=float(divided_ns.sum()) / NS,
    )


def _sigma_of_two_ends_j(rises_j: Floats) -> float:
    """Return the standard error of a counter's rise. It moves in jumps, so each end is off by any part of a jump."""
    return math.sqrt(2 * _UNIFORM_VARIANCE * float(np.square(rises_j[rises_j > 0]).mean()))
