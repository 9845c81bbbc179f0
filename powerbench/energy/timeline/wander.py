"""Estimates the error from aliasing in a sample buffer, where the energy counter cannot show it.

A load that repeats every few milliseconds makes the samples wander around its true mean, and the counter is fed by the
same sensor. Nothing in the readings tells that from a load that really wanders so. The samples are therefore searched
for the two shapes that aliasing takes, and the error is how much windows of the same length differ there:

- a ripple, in which power keeps reversing from one sample to the next few;
- an oscillation, in which it rises and falls regularly, even if it is steady in between.

Steps, ramps and bursts are neither. Only readings that a live measurement waits for are used, so that a window gets the
same allowance live and stored. The constants here were tuned on loops on an H200, on profiles of an H100, and on `sim`.
"""

import math
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from powerbench.core.trace import Floats
from powerbench.energy.arrays import dot, true_runs
from powerbench.energy.timeline.from_samples import unsmoothed_w
from powerbench.energy.timeline.steps import LEAST_STEP
from powerbench.energy.timeline.timeline import Timeline

_BEFORE_S = 2.0
"""The samples of this long before a window are searched. The buffer holds 2.4 s, so a live measurement has them."""
_AFTER_PERIODS = 3
"""So are those of this many periods after it, which is within `Response.tail_s`."""
_END_S = 2.0
"""Wander cancels inside a long window, so only this much of each of its ends is judged."""
_LARGEST_SWING = 1.7
"""Levels that differ by a larger factor are real. Aliasing has been seen to reach ±16%, and this allows for ±26%."""
_LEVEL_REACH = 25
"""Power wanders around the level of this many periods on either side, so a level that lasts half a second is real."""
_SMALL_SAMPLE_FACTOR = 1.2
"""The scatter of the few windows that fit beside one understates its error by about this factor."""
_FEWEST_WINDOWS = 3
"""A scatter is taken over windows that fit at least this many times into the wandering samples."""

_MARK_REACH, _STEP_AT_MARK_CHANGES = 3, 6.0
"""Power steps at a mark if this many periods on either side differ by this many of its usual changes.

The middles of those periods are four apart, and a sine moves by 5.7 of its usual changes in that time at most.
"""
_AT_MARK_PERIODS = 0.5
"""Such a step must lie this near to the mark, so that few steps of an oscillation do so by chance."""

_AT_CAP = 0.93
"""From this share of its limit on, a card may be capped, and then its power really oscillates about once a second."""
_LEVEL_REACH_AT_CAP = 4
"""A level over this few periods on either side follows that oscillation."""
_SHORTEST_CYCLE_AT_CAP_S = 0.6
"""The cap's cycles last about 1.07 s, and a faster oscillation is not the cap's."""

_LEAST_REVERSAL = 0.015
"""A reversal counts if power moves by this share both ways. The samples of a steady H100 scatter by 0.1 to 0.6%."""
_FEWEST_REVERSALS, _REVERSALS_APART = 5, 7
"""A ripple has at least this many reversals, each within this many periods of the one before."""
_RIPPLE_MARGIN = 3
"""A ripple goes on for this many periods beyond its first and last reversals."""
_RIPPLE_MEMORY = 15
"""The size of a ripple is judged from this many periods before the window on, as the load may have been another."""
_MOST_RIPPLE_CHANGES = 3.0
"""A ripple strays from its level by at most this many of its usual changes. What goes beyond is a change of load."""

_LEAST_OSCILLATION = 0.015
"""An oscillation's standard deviation is at least this share of the power, which is more than any steady load's."""
_LEAST_CORRELATION = 0.45
"""An oscillation correlates this well with itself a cycle later. A perfect one does once two cycles have been seen."""
_LEVEL_REACH_CYCLES = 2
"""An oscillation's level is the mean of this many cycles on either side, since aliasing often has two frequencies."""
_SHORTEST_TRIAL_PERIODS = 4.5
"""A steady window of this many periods is believed. Trials take turns regularly, and last for 0.1 s or more."""


@dataclass(frozen=True)
class _Surroundings:
    """The mean power of each sample period in and around one window."""

    ends_s: Floats
    """The time at which each period ends."""
    power_w: Floats
    period_s: float
    start_s: float
    end_s: float
    limit_w: float

    def periods_in_window(self, first: int, last: int, margin: float = 0.0) -> float:
        """Return how many periods of the window lie from one period to another, or within `margin` periods of them."""
        from_s = self.ends_s[first] - (1 + margin) * self.period_s
        until_s = self.ends_s[last] + margin * self.period_s
        return float(max(min(until_s, self.end_s) - max(from_s, self.start_s), 0.0) / self.period_s)

    def period_of_step_at(self, mark_s: float) -> int | None:
        """Return the period that holds a mark if power steps there, as it does where the user's work changes."""
        mark = int(self.ends_s.searchsorted(mark_s))
        if not 0 < mark < len(self.power_w) - 1:
            # Beyond the first and the last period lies a large step.
            return mark
        before_w = median(self.power_w[max(mark - _MARK_REACH, 0) : mark].tolist())
        after_w = median(self.power_w[mark + 1 : mark + 1 + _MARK_REACH].tolist())
        least_w = max(LEAST_STEP * before_w, _STEP_AT_MARK_CHANGES * _usual_change_w(self.power_w))
        if abs(after_w - before_w) <= least_w:
            return None
        # The mix of the two levels in the three periods around the mark tells when the step came.
        periods_after_step = ((self.power_w[mark - 1 : mark + 2] - before_w) / (after_w - before_w)).sum()
        step_s = self.ends_s[mark + 1] - periods_after_step * self.period_s
        return mark if abs(step_s - mark_s) < _AT_MARK_PERIODS * self.period_s else None


def wander_sigma_j(timeline: Timeline, start_s: float, end_s: float, limit_w: float) -> float:
    """Return the standard error of a window's energy if the wander of its samples is aliasing. It is 0 without any.

    `timeline` is a sample buffer's, and `limit_w` is the card's power limit.
    """
    spans_s = [(start_s, end_s)]
    if end_s - start_s > 2 * _END_S:
        spans_s = [(start_s, start_s + _END_S), (end_s - _END_S, end_s)]
    variance = sum(
        max(_ripple_variance(part), _oscillation_variance(part))
        for span_s in spans_s
        for part in _between_large_steps(timeline, *span_s, limit_w)
    )
    return _SMALL_SAMPLE_FACTOR * math.sqrt(variance) * timeline.response.period_s


def _between_large_steps(timeline: Timeline, start_s: float, end_s: float, limit_w: float) -> list[_Surroundings]:
    """Cut a window's surroundings at steps too large for aliasing, and return the parts that may wander in it."""
    response, samples = timeline.response, timeline.sensed
    near = slice(*samples.t_s.searchsorted((start_s - _BEFORE_S, end_s + _AFTER_PERIODS * response.period_s)))
    t_s = samples.t_s[near]
    if len(t_s) <= _FEWEST_REVERSALS:
        return []
    power_w = unsmoothed_w(t_s, samples.power_w[near], response.smoothing_s)
    whole = _Surroundings(t_s[1:], power_w, response.period_s, start_s, end_s, limit_w)
    # A median of three ignores a lone sample that is far out.
    levels_w = _median_of_three(power_w)
    before_w, after_w = np.append(levels_w[0], levels_w[:-1]), np.append(levels_w[1:], levels_w[-1])
    firsts, ends = true_runs(np.maximum(before_w, after_w) < _LARGEST_SWING * np.minimum(before_w, after_w))
    return [
        replace(whole, ends_s=whole.ends_s[first:end], power_w=power_w[first:end])
        for first, end in zip(firsts.tolist(), ends.tolist(), strict=True)
        if end - first > _FEWEST_REVERSALS
        and whole.periods_in_window(first, end - 1)
        and np.ptp(power_w[first:end]) > _LEAST_REVERSAL * power_w[first]
    ]


def _ripple_variance(around: _Surroundings) -> float:
    """Return the variance that ripples leave in the sum of a window's periods, in watts squared."""
    power_w = around.power_w
    reversals = np.flatnonzero(np.abs(power_w - _median_of_three(power_w)) > _LEAST_REVERSAL * power_w)
    if len(reversals) < _FEWEST_REVERSALS:
        return 0.0
    # What lies beyond a step at a mark is other work.
    if (step := around.period_of_step_at(around.start_s)) is not None:
        reversals = reversals[reversals > step]
    if (step := around.period_of_step_at(around.end_s)) is not None:
        reversals = reversals[reversals < step]
    if len(reversals) < _FEWEST_REVERSALS:
        return 0.0
    window_first = int(around.ends_s.searchsorted(around.start_s))
    most_w = _MOST_RIPPLE_CHANGES * _usual_change_w(power_w[max(window_first - _RIPPLE_MARGIN, 0) :])
    variance = 0.0
    for ripple in np.split(reversals, np.flatnonzero(np.diff(reversals) > _REVERSALS_APART) + 1):
        first, last = int(ripple[0]), int(ripple[-1])
        periods = around.periods_in_window(first, last, _RIPPLE_MARGIN)
        if len(ripple) < _FEWEST_REVERSALS or not periods:
            continue
        ripple_w = power_w[first : last + 1]
        recent = slice(max(window_first - first - _RIPPLE_MEMORY, 0), None)
        variance += min(
            _variance_of_sum(_clipped((ripple_w - level_w)[recent], most_w), periods)
            for level_w in _possible_levels_w(ripple_w, around.limit_w)
        )
    return variance


def _possible_levels_w(ripple_w: Floats, limit_w: float) -> list[Floats]:
    """Return the courses that true power may take under a ripple: levels with steps between them, or one ramp."""
    level_w = _running_median(ripple_w, _LEVEL_REACH)
    if level_w.max() > _AT_CAP * limit_w:
        return [_running_median(ripple_w, _LEVEL_REACH_AT_CAP)]
    # A part of one slow cycle looks like a ramp too, so a ramp must be long.
    if len(ripple_w) <= _LEVEL_REACH:
        return [level_w]
    from_middle = np.arange(len(ripple_w), dtype=np.float64) - (len(ripple_w) - 1) / 2
    slope_w = dot(from_middle, ripple_w) / dot(from_middle, from_middle)
    return [level_w, ripple_w.mean() + slope_w * from_middle]


def _oscillation_variance(around: _Surroundings) -> float:
    """Return the variance that a regular oscillation leaves in the sum of a window's periods, in watts squared."""
    power_w = around.power_w
    if _marks_one_level(around):
        return 0.0
    wander_w = power_w - _running_mean(power_w, _LEVEL_REACH)
    cycle = _periods_in_cycle(wander_w) if wander_w.std() > _LEAST_OSCILLATION * power_w.mean() else None
    if cycle is None:
        return 0.0
    low_w, middle_w, high_w = np.quantile(power_w, (0.1, 0.5, 0.9))
    has_bursts = power_w.max() > _LARGEST_SWING * middle_w
    is_the_caps = high_w > _AT_CAP * around.limit_w and cycle * around.period_s > _SHORTEST_CYCLE_AT_CAP_S
    if is_the_caps or has_bursts or high_w > _LARGEST_SWING * low_w:
        return 0.0
    # What is much slower than the cycle, such as a real step under a fast ripple, is no part of the oscillation.
    wander_w = power_w - _running_mean(power_w, min(_LEVEL_REACH_CYCLES * cycle, _LEVEL_REACH))
    return _variance_of_sum(wander_w, around.periods_in_window(0, len(power_w) - 1))


def _periods_in_cycle(wander_w: Floats) -> int | None:
    """Return after how many periods some wander repeats itself best, or None if it does not repeat."""
    covariance = np.correlate(wander_w, wander_w, "full")[len(wander_w) - 1 :]
    # Neighbouring periods are alike in any slow change, so a cycle must first have passed its opposite phase.
    after_opposite = np.where(np.minimum.accumulate(covariance) < 0, covariance, 0.0)
    cycle = int(after_opposite.argmax())
    return cycle if after_opposite[cycle] > _LEAST_CORRELATION * covariance[0] else None


def _marks_one_level(around: _Surroundings) -> bool:
    """Return whether a window seems to hold one of several loads that really take turns.

    Either power steps at both of its marks, or it is steady and as long as a trial.
    """
    if around.end_s - around.start_s >= _SHORTEST_TRIAL_PERIODS * around.period_s:
        # The period that holds a mark is mixed, and a mark's time is uncertain by a part of a period.
        margin_s = around.period_s / 4
        first, last = around.ends_s.searchsorted((around.start_s + margin_s, around.end_s - margin_s)).tolist()
        inside_w = around.power_w[first + 1 : last]
        if len(inside_w) == 0 or np.ptp(inside_w) <= LEAST_STEP * inside_w.max():
            return True
    return all(around.period_of_step_at(mark_s) is not None for mark_s in (around.start_s, around.end_s))


def _variance_of_sum(wander_w: Floats, periods: float) -> float:
    """Return the variance among the sums of so many consecutive values.

    If too few such sums fit, shorter ones are taken, and are assumed to be independent of each other.
    """
    length = max(min(round(periods), len(wander_w) // _FEWEST_WINDOWS), 1)
    sums_w = np.convolve(wander_w, np.ones(length), "valid")
    lengths = periods / length
    return float(sums_w.var()) * min(lengths, lengths**2)


def _usual_change_w(power_w: Floats) -> float:
    """Return the median size of the changes from one period to the next."""
    return float(median(np.abs(np.diff(power_w)).tolist()))


def _clipped(values: Floats, most: float) -> Floats:
    """Return some values, each limited to within `most` of their mean."""
    return (values - float(values.mean())).clip(-most, most)


def _median_of_three(values: Floats) -> Floats:
    """Return the median of each value and its two neighbours. The first and the last value stay as they are."""
    before, after = values[:-2], values[2:]
    medians = values.copy()
    medians[1:-1] = values[1:-1].clip(np.minimum(before, after), np.maximum(before, after))
    return medians


def _running_median(values: Floats, reach: int) -> Floats:
    """Return the median of the values up to `reach` places around each, which are mirrored at the ends."""
    rows = np.lib.stride_tricks.sliding_window_view(np.pad(values, reach, mode="reflect"), 2 * reach + 1)
    return np.sort(rows, axis=1)[:, reach]


def _running_mean(values: Floats, reach: int) -> Floats:
    """Return the mean of the values up to `reach` places around each, of which there are fewer at the ends."""
    weights = np.ones(2 * reach + 1)
    return (np.convolve(values, weights) / np.convolve(np.ones(len(values)), weights))[reach:-reach]
