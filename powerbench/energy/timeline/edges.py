"""Corrects for the steps of power near a window's ends, and gives the variance that steps add to its energy.

The constants here were tuned on recordings of H100s and on the simulated sensors of scripts/bench_sim_coverage.py.
"""

import math
from itertools import pairwise

import numpy as np

from powerbench.energy.allowances import UNSEEN_SIGMA
from powerbench.energy.arrays import dot
from powerbench.energy.timeline.steps import LEAST_STEP
from powerbench.energy.timeline.timeline import Timeline

_SNAP_PERIODS = 0.2
"""A step this near to a mark is taken to be at the mark. The shift fades to nothing at twice the distance."""
_NEAR_PERIODS, _WIDE_PERIODS = 0.75, 1.5
"""Steps within the first distance of a mark add their timing error to it, and those within the second can blur it."""
_SECOND_STEP_SIGMA_PERIODS = 0.25
"""This is the standard error in the time of a second step near a mark."""

_SURROUNDINGS_PERIODS = 4.5
"""Steps this near to a window show whether its load keeps changing."""
_LOAD_CHANGE = 0.3
"""A step of this share of its higher side shows a change of load. Steady loads ripple by less."""
_AT_MARK_PERIODS = 0.5
"""A step this near to a mark, on either side, is neither inside the window nor outside it."""
_CROWDED_PERIODS, _CROWDED_REACH_PERIODS = 3, 2
"""Two steps are crowded if they are nearer to each other than the first, and to the window than the second."""
_INNER_SIGMA_PERIODS = 0.12
"""This is the standard error in the time of a step inside a window."""
_CROWDED_SIGMA_PERIODS = 0.15
"""This is the standard error in the time of a step that is close to another."""
_RESTLESS_SIGMA_PERIODS = 0.3
"""This is the standard error in the time of one of many steps around a mark."""


def snap_to_mark(timeline: Timeline, mark_s: float) -> tuple[float, float]:
    """Return the joules to move from after a mark to before it, and the variance that the mark adds to a window.

    Work starts and ends at marks, so a step within the timing error of a mark is taken to be at it, and the quieter
    side keeps only its own level. This depends on the mark alone, so adjacent windows still add up.
    """
    response = timeline.response
    period_s = response.period_s
    snap_s = _SNAP_PERIODS * period_s
    near = timeline.pieces(mark_s - _NEAR_PERIODS * period_s, mark_s + _NEAR_PERIODS * period_s)
    # For so few pieces, lists are faster than arrays.
    levels_w = timeline.power_w[near].tolist()
    moved_j = 0.0
    for edge, (before_w, after_w) in enumerate(pairwise(levels_w), near.start + 1):
        into_high_side_s = math.copysign(1, after_w - before_w) * (mark_s - timeline.edges_s[edge])
        moved_j -= (after_w - before_w) * max(snap_s - abs(into_high_side_s - snap_s), 0.0)

    piece = timeline.pieces(mark_s, mark_s).start
    # A long average hides any load that repeats with its own length, so flat power proves little.
    hidden_w = UNSEEN_SIGMA * timeline.power_w[piece] if response.is_averaged else 0.0
    step_w = max(max(levels_w) - min(levels_w), hidden_w)
    variance = (step_w * response.edge_error_s) ** 2 + (moved_j / 2) ** 2
    if not timeline.gap[piece]:
        wide = timeline.pieces(mark_s - _WIDE_PERIODS * period_s, mark_s + _WIDE_PERIODS * period_s)
        wide_w = timeline.power_w[wide].tolist()
        variance += ((max(wide_w) - min(wide_w)) * max(timeline.time_sigma_s[near].tolist())) ** 2
        variance += (_second_step_w(wide_w) * period_s * _SECOND_STEP_SIGMA_PERIODS) ** 2
    return moved_j, float(variance)


def changing_load_variance(timeline: Timeline, start_s: float, end_s: float) -> float:
    """Return the variance in a window's energy from what point samples miss of a load that keeps changing."""
    period_s = timeline.response.period_s
    reach_s = _SURROUNDINGS_PERIODS * period_s
    near = timeline.pieces(start_s - reach_s, end_s + reach_s)
    levels_w = timeline.power_w[near]
    changes_w = np.abs(np.diff(levels_w))
    higher_w = np.maximum(levels_w[:-1], levels_w[1:])
    steps = np.flatnonzero(changes_w > LEAST_STEP * higher_w)
    if len(steps) == 0:
        return 0.0
    steps_s = timeline.edges_s[near.start + 1 + steps]
    steps_w = changes_w[steps]
    periods_outside = np.maximum(start_s - steps_s, steps_s - end_s) / period_s

    # A window of many periods shows by itself that its load was steady, whatever came before and after it.
    # One change just beyond a mark is only where that load began or ended.
    load_changes = periods_outside[(steps_w > _LOAD_CHANGE * higher_w[steps]) & (periods_outside < _AT_MARK_PERIODS)]
    if end_s - start_s > reach_s and len(load_changes) <= 1 and np.all(load_changes > 0):
        return 0.0

    time_sigma_s = timeline.time_sigma_s[near]
    late_periods = np.maximum(time_sigma_s[steps], time_sigma_s[steps + 1]) / period_s
    inner_w = (steps_w * np.hypot(_INNER_SIGMA_PERIODS, late_periods))[periods_outside < -_AT_MARK_PERIODS]
    close_by = periods_outside < _CROWDED_REACH_PERIODS
    crowded = (np.diff(steps_s) < _CROWDED_PERIODS * period_s) & close_by[:-1] & close_by[1:]
    crowded_w = np.minimum(steps_w[:-1], steps_w[1:])[crowded]
    variance = dot(inner_w, inner_w) + _CROWDED_SIGMA_PERIODS**2 * dot(crowded_w, crowded_w)
    for mark_s in (start_s, end_s):
        # Two steps near a mark may be one clean pulse. A third shows a load that keeps changing.
        around_w = sorted(steps_w[np.abs(steps_s - mark_s) < reach_s].tolist())
        if len(around_w) >= 3:
            variance += (_RESTLESS_SIGMA_PERIODS * around_w[-3]) ** 2
    return float(variance) * period_s**2


def _second_step_w(levels_w: list[float]) -> float:
    """Return the size of the second largest step between some levels, or less if it and the largest make one pulse."""
    if len(levels_w) < 3:
        return 0.0
    steps_w = sorted((after_w - before_w for before_w, after_w in pairwise(levels_w)), key=abs)
    second_w, largest_w = steps_w[-2:]
    return min(abs(second_w), abs(largest_w + second_w))
