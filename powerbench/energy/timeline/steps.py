"""Builds a timeline from one mean for each update period, by finding where inside a period the power stepped.

GPU power moves in steps. A mean that lies between its neighbours is read as the earlier level followed by the later
one, and its value tells when the change came. The thresholds here were tuned on recordings of H100s and on `sim`.
"""

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Bools, Floats, Ints
from powerbench.energy.arrays import midpoints
from powerbench.energy.timeline.timeline import SensedPower, Timeline

LEAST_STEP = 0.06
"""The smallest change that counts as a step is this share of the power."""
_LOST_TIME_SIGMA = 0.2
"""A period that is longer than usual, because an update was lost, blurs a step by this share of the extra time."""
_LONGEST_PULSE_PERIODS = 2.4
"""Two means hold one pulse only if together they are shorter than this, so that no update was lost between them."""
_LEAST_PULSE_PART = 0.03
"""Each of the two means must hold this share of the pulse."""
_PULSE_BASE_WITHIN = 0.25
"""The levels before and after a pulse must agree to within this share of its size."""
_PULSE_TAIL_WITHIN = 0.025
"""The means beside a pulse may be above their outer neighbours by at most this share of its size."""
_BISECTIONS = 12
"""These find a pulse's level to one part in 4,096."""
_LEAST_WEIGHT = 1e-6
"""A step is kept this far inside its period, so that no piece is empty."""


def stepped_timeline(
    method: str,
    response: Response,
    edges_s: Floats,
    means_w: Floats,
    *,
    gap: Bools,
    guessed: Bools | None = None,
    smoothing_s: float = 0.0,
    relative_sigma: Floats | float = 0.0,
    time_sigma_s: Floats | float = 0.0,
    gain: Floats | None = None,
) -> Timeline:
    """Return a timeline from the mean power between each two edges, with each step placed inside its period.

    Each keyword array has one item for each mean, and means what the timeline's field does. By default every gap is
    guessed. `relative_sigma` is a mean's standard error as a share of it. With `smoothing_s`, a mean weighs the end of
    its period most, with that time constant.
    """
    guessed = gap if guessed is None else guessed
    stepped_edges_s, power_w, period = _place_steps(edges_s, means_w, gap, response.period_s, smoothing_s)
    lost_sigma_s = np.where(gap, 0.0, _LOST_TIME_SIGMA * np.maximum(np.diff(edges_s) - response.period_s, 0.0))
    return Timeline(
        method=method,
        response=response,
        edges_s=stepped_edges_s,
        power_w=power_w,
        time_sigma_s=np.sqrt(lost_sigma_s**2 + time_sigma_s**2)[period],
        gain=np.ones(len(period)) if gain is None else gain[period],
        gap=gap[period],
        guessed=guessed[period],
        level_sigma_w=(means_w * np.where(guessed, 0.0, relative_sigma))[period],
        aliasing_sigma_w=np.zeros(len(period)),
        sensed=SensedPower(midpoints(edges_s), means_w, time_sigma_s=np.zeros(len(means_w)), edges_s=edges_s),
    )


def _place_steps(
    edges_s: Floats, means_w: Floats, gap: Bools, period_s: float, smoothing_s: float
) -> tuple[Floats, Floats, Ints]:
    """Split each period that holds a step in two. Return the new edges, their levels, and the period of each level."""
    widths_s = np.diff(edges_s)
    padded_w = np.pad(means_w, 2, mode="edge")
    before_w = padded_w[1:-3].copy()
    after_w = padded_w[3:-1].copy()
    stepped = _periods_with_a_step(before_w, means_w, after_w)

    # An upward pulse and a downward one each step in two periods, to and from a level that neither mean shows.
    for sign in (1, -1):
        first = _pulses_over_two_periods(sign * padded_w)
        first = first[widths_s[first] + widths_s[first + 1] < _LONGEST_PULSE_PERIODS * period_s]
        both = np.array([first, first + 1])
        base_w = np.array([before_w[first], after_w[first + 1]])
        level_w = _pulse_level_w(means_w[both], base_w, widths_s[both], smoothing_s)
        after_w[first] = before_w[first + 1] = np.maximum(level_w, 0.0)
        stepped[first - 1] = stepped[first + 2] = False
        stepped[both] = True

    split = np.flatnonzero(stepped & ~gap & (after_w != before_w))
    later_weight = (means_w[split] - before_w[split]) / (after_w[split] - before_w[split])
    steps_s = edges_s[split + 1] - _last_part_s(later_weight, widths_s[split], smoothing_s)
    levels_w = means_w.copy()
    levels_w[split] = before_w[split]
    return (
        np.insert(edges_s, split + 1, steps_s),
        np.insert(levels_w, split + 1, after_w[split]),
        np.insert(np.arange(len(means_w)), split + 1, split),
    )


def _periods_with_a_step(before_w: Floats, means_w: Floats, after_w: Floats) -> Bools:
    """Return which means are a mix of the level before them and a clearly different level after them."""
    rise_in_w = means_w - before_w
    rise_out_w = after_w - means_w
    mixed_w = np.where(rise_in_w * rise_out_w > 0, np.minimum(np.abs(rise_in_w), np.abs(rise_out_w)), 0.0)
    # One step fills one period. Where two in a row are mixed, the less mixed is only creep or noise.
    padded_mixed_w = np.pad(mixed_w, 1)
    most_mixed = (mixed_w > padded_mixed_w[:-2]) & (mixed_w >= padded_mixed_w[2:])
    return most_mixed & (np.abs(after_w - before_w) > LEAST_STEP * means_w)


def _last_part_s(weight: Floats, width_s: Floats, smoothing_s: float) -> Floats:
    """Return how long the last part of a period is, given its share of the weight in the period's mean."""
    weight = np.clip(weight, _LEAST_WEIGHT, 1 - _LEAST_WEIGHT)
    if smoothing_s:
        return -smoothing_s * np.log1p(weight * np.expm1(-width_s / smoothing_s))
    return weight * width_s


def _pulses_over_two_periods(padded_w: Floats) -> Ints:
    """Return the first period of each upward pulse that touches just two. The means have two more at each end."""
    count = len(padded_w) - 5
    earlier_w, before_w, first_w, second_w, after_w, later_w = (padded_w[shift : count + shift] for shift in range(6))
    up_w = first_w - before_w
    down_w = second_w - after_w
    size_w = up_w + down_w
    is_pulse = (np.minimum(up_w, down_w) > _LEAST_PULSE_PART * size_w) & (size_w > LEAST_STEP * np.abs(first_w))
    returns_to_base = np.abs(before_w - after_w) < _PULSE_BASE_WITHIN * size_w
    has_no_tail = np.maximum(before_w - earlier_w, after_w - later_w) < _PULSE_TAIL_WITHIN * size_w
    return np.flatnonzero(is_pulse & returns_to_base & has_no_tail)


def _pulse_level_w(means_w: Floats, base_w: Floats, widths_s: Floats, smoothing_s: float) -> Floats:
    """Return the watts of each pulse that straddles two of the sensor's periods, taking it to fill half of the two.

    The arguments are those periods' mean power, their power without the pulse, and their lengths. Each has a row for
    the pulses' first periods and a row for their second.
    """
    excess_w = means_w - base_w
    near_w = np.where(np.abs(excess_w[0]) > np.abs(excess_w[1]), means_w[0], means_w[1])
    far_w = near_w + 2 * excess_w.sum(axis=0)
    for _ in range(_BISECTIONS):
        level_w = (near_w + far_w) / 2
        weight = excess_w / (level_w - base_w)
        length_s = _last_part_s(weight[0], widths_s[0], smoothing_s)
        length_s += widths_s[1] - _last_part_s(1 - weight[1], widths_s[1], smoothing_s)
        too_long = length_s > widths_s.mean(axis=0)
        near_w = np.where(too_long, level_w, near_w)
        far_w = np.where(too_long, far_w, level_w)
    return np.asarray((near_w + far_w) / 2)
