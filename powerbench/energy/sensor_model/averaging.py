"""Tells how a source averages or smooths power, from the shape of the steps in its readings.

The thresholds here were tuned on the simulated cards of scripts/bench_sim_cards.py and the wattmeter's recordings.
"""

from dataclasses import dataclass, replace

import numpy as np

from powerbench.core.response import NVML_AVERAGE_S, NVML_PERIOD_S, SEVERAL_PERIODS
from powerbench.core.trace import Floats, Ints
from powerbench.energy.arrays import true_runs
from powerbench.energy.screening.limits import LARGEST_STEP_W
from powerbench.energy.sensor_model.timings import Timings

_JUDGED_STEPS = 40
"""Only so many of the largest steps are judged."""

# Choosing an average's length.
_FASTEST_AVERAGE_PERIOD_S = 0.04
"""Only cards that do not average update faster than this: Kepler, Pascal and Volta."""
_UNKNOWN_AVERAGING_SIGMA_S = 0.35
"""This is the standard error in the lag of power that may be instant or a mean over a second."""
_SHORTER_AVERAGE, _LONGER_AVERAGE = 0.7, 1.5
"""A rise time between these multiples of the expected average confirms it."""
_SHORT_RISE_SIGMA = 0.2
"""Where an average's length is taken from its rise time, this share of that is the lag's standard error."""
_LAG_SIGMAS = 3
"""Where a lag is uncertain by some time, that time is taken as this many standard errors."""

# Measuring the rise time.
_MOVING = 0.012
"""An update is part of a step if it changes power by this share."""
_LEAST_STEP, _LEAST_SHARP_STEP = 0.2, 0.3
"""A step is judged if it is this share of its higher side, and counts as sharp only from the second share."""
_MISSED_UPDATE_PERIODS = 2.5
"""A step is not judged if it holds a pause of this many periods."""
_RISE_FROM, _RISE_TO, _RISE_SHARE = 0.1, 0.9, 0.8
"""A step is timed from 10% to 90% of its height, which is 80% of a linear ramp."""
_SHORTEST_RAMP_S = 0.2
"""A step that takes a period and this long is the ramp of an average."""
_MIRROR_FROM_S, _MIRROR_TO_S, _MIRROR_HEIGHT = 0.35, 1.25, 0.3
"""A burst enters an average as a quick step, and leaves it this much later as an opposite step of this share."""
_GLITCH_PERIODS, _GLITCH_HEIGHT = 1.5, 0.5
"""A step is a glitch if an opposite one of this share of its height comes within so many periods."""
_STEEPEST_AVERAGE = 1.5
"""In a second, a 1 s mean cannot move by more than this many times the card's limit."""
_END_MARGIN_S = NVML_AVERAGE_S + NVML_PERIOD_S
"""A step this close to either end of the readings may have an opposite step beyond them."""

# Measuring exponential smoothing.
_SLOWEST_SMOOTHED_PERIOD_S = 0.03
"""Only a source that updates this fast shows the tail of a step."""
_TAIL_S = 0.3
"""A step is taken to have reached its new level after this long."""
_MOST_SMOOTHING_S = 0.12
"""A slower tail is the load's own. Kepler, the most smoothed sensor known, has 70 ms."""
_SUDDEN_RISE, _FLAT_BEFORE = 0.04, 0.2
"""A rise is sudden if it is this share of power, and power moved by under this share of the rise before it."""
_LARGEST_FALL = 0.25
"""A step's tail is not used if it falls by this share of the rise."""
_LEAST_TAIL = 0.3
"""A step is not smoothed if less than this share of its steepest rise is left after it."""
_SAME_DECAY = 0.2
"""A tail is exponential if two successive decays agree to within this share."""


def with_averaging(expected: Timings, instant: Timings, rise_s: float | None, *, card_is_known: bool) -> Timings:
    """Return the timings of power that is expected to be a moving average, corrected by how fast its steps rise.

    `rise_s` is from `rise_time_s`. `instant` holds the timings to use if the power turns out not to be averaged.
    """
    response = expected.response
    if rise_s == 0 or (not card_is_known and response.period_s < _FASTEST_AVERAGE_PERIOD_S):
        return instant.assumed()
    if rise_s is None:
        return expected if card_is_known else replace(expected, lag_sigma_s=_UNKNOWN_AVERAGING_SIGMA_S)
    if rise_s < _SHORTER_AVERAGE * response.window_s:
        return replace(expected.assumed(window_s=round(rise_s, 1)), lag_sigma_s=_SHORT_RISE_SIGMA * rise_s)
    if rise_s > _LONGER_AVERAGE * response.window_s:
        # Either the average is longer, or the load itself rose slowly.
        lag_sigma_s = min((rise_s - response.window_s) / _LAG_SIGMAS, _UNKNOWN_AVERAGING_SIGMA_S)
        return replace(expected.assumed(), lag_sigma_s=lag_sigma_s)
    return expected


def rise_time_s(t_s: Floats, power_w: Floats, period_s: float, limit_w: float) -> float | None:
    """Return how long a source's updates take to follow a lasting step in power.

    Return 0 if its steps are too sharp for a moving average, and None if no step shows either.
    """
    stride = max(round(NVML_PERIOD_S / period_s), 1)
    steps = _PowerSteps.of(t_s[::stride], power_w[::stride], stride * period_s)
    sharp_steps = 0
    ramps_s = []
    for step in np.argsort(-np.abs(steps.heights_w))[:_JUDGED_STEPS].tolist():
        if not steps.is_clear(step):
            continue
        width_s = steps.width_s(step)
        if width_s >= _SHORTEST_RAMP_S + steps.period_s:
            if steps.is_lasting(step):
                ramps_s.append(width_s / _RISE_SHARE)
        elif steps.is_too_steep_for_average(step, limit_w) or (
            steps.is_lasting(step) and steps.share(step) > _LEAST_SHARP_STEP
        ):
            sharp_steps += 1
    if sharp_steps > len(ramps_s) / 2:
        return 0.0
    return float(np.median(ramps_s)) if ramps_s else None


@dataclass(frozen=True)
class _PowerSteps:
    """The runs of updates in which power keeps rising or keeps falling. Methods take the number of one run."""

    t_s: Floats
    power_w: Floats
    period_s: float
    firsts: Ints
    lasts: Ints
    heights_w: Floats

    @classmethod
    def of(cls, t_s: Floats, power_w: Floats, period_s: float) -> "_PowerSteps":
        """Find the steps in a source's updates."""
        changes_w = np.diff(power_w)
        moving = np.abs(changes_w) > _MOVING * power_w[1:]
        rises, falls = true_runs(moving & (changes_w > 0)), true_runs(moving & (changes_w < 0))
        firsts, lasts = np.concatenate((rises, falls), axis=1)
        return cls(t_s, power_w, period_s, firsts, lasts, heights_w=power_w[lasts] - power_w[firsts])

    def share(self, step: int) -> float:
        """Return a step's height as a share of its higher side."""
        return float(abs(self.heights_w[step]) / max(self.power_w[self.firsts[step]], self.power_w[self.lasts[step]]))

    def is_clear(self, step: int) -> bool:
        """Return whether a step is large, has no updates missing, and is not undone at once as a glitch is."""
        if self.share(step) < _LEAST_STEP:
            return False
        if np.diff(self.t_s[self._updates(step)]).max() > _MISSED_UPDATE_PERIODS * self.period_s:
            return False
        return not self._opposite_steps(step, 0.0, _GLITCH_PERIODS * self.period_s, _GLITCH_HEIGHT).size

    def width_s(self, step: int) -> float:
        """Return the time that a step takes from 10% to 90% of its height."""
        power_w = self.power_w[self._updates(step)]
        progress = np.abs(power_w - power_w[0]) / abs(self.heights_w[step])
        return float(np.ptp(np.interp((_RISE_FROM, _RISE_TO), progress, self.t_s[self._updates(step)])))

    def is_lasting(self, step: int) -> bool:
        """Return whether a step is a lasting change of load, and not a burst that enters or leaves an average."""
        opposites = self._opposite_steps(step, _MIRROR_FROM_S, _MIRROR_TO_S + self.period_s / 2, _MIRROR_HEIGHT)
        lengths = self.lasts[opposites] - self.firsts[opposites]
        if np.any(lengths <= 2 * (self.lasts[step] - self.firsts[step]) + 1):
            return False
        return bool(self.t_s[0] + _END_MARGIN_S < self.t_s[self._updates(step)].mean() < self.t_s[-1] - _END_MARGIN_S)

    def is_too_steep_for_average(self, step: int, limit_w: float) -> bool:
        """Return whether one update of a step moves further than a 1 s mean of power within the limit can."""
        steepest_w = np.abs(np.diff(self.power_w[self._updates(step)])).max()
        return bool(steepest_w > _STEEPEST_AVERAGE * min(limit_w, LARGEST_STEP_W) * self.period_s)

    def _updates(self, step: int) -> slice:
        """Return the slice of the updates that make up a step."""
        return slice(self.firsts[step], self.lasts[step] + 1)

    def _opposite_steps(self, step: int, nearest_s: float, furthest_s: float, least_share: float) -> Ints:
        """Return the steps the other way that start this near to one, and have `least_share` of its height."""
        apart_s = np.abs(self.t_s[self.firsts] - self.t_s[self.firsts[step]])
        opposite = self.heights_w * self.heights_w[step] < -least_share * self.heights_w[step] ** 2
        return np.flatnonzero(opposite & (apart_s > nearest_s) & (apart_s < furthest_s))


def with_smoothing(timings: Timings, power_w: Floats) -> Timings:
    """Return a fast source's assumed timings, with the exponential smoothing that the tails of its rises show."""
    period_s = timings.response.period_s
    if timings.basis != "assumed" or period_s > _SLOWEST_SMOOTHED_PERIOD_S:
        return timings
    time_constants_s = _time_constants_s(power_w, period_s)
    if not time_constants_s:
        return timings
    smoothing_s = float(np.median(time_constants_s))
    if smoothing_s > SEVERAL_PERIODS * period_s:
        return replace(timings.assumed(smoothing_s=smoothing_s, window_s=0.0), lag_sigma_s=smoothing_s / _LAG_SIGMAS)
    return timings.assumed(smoothing_s=period_s / 2) if timings.response.is_smoothed else timings


def _time_constants_s(power_w: Floats, period_s: float) -> list[float]:
    """Return the time constant of the tail of each large, sudden rise in a source's updates. It is 0 with no tail."""
    rises_w = np.diff(power_w)
    tail = round(_TAIL_S / period_s)
    if len(rises_w) < 2 * tail:
        return []
    slowest_decay = np.exp(-2 * period_s / _MOST_SMOOTHING_S)
    time_constants_s = []
    # Three updates before a rise show whether power was flat.
    for index in (np.argsort(rises_w[3:-tail])[-_JUDGED_STEPS:] + 3).tolist():
        rise_w, nearby_w = rises_w[index], rises_w[index - 1 : index + tail]
        flat_before = abs(power_w[index - 1] - power_w[index - 3]) < _FLAT_BEFORE * rise_w
        sudden = rise_w > _SUDDEN_RISE * power_w[index] and flat_before
        if not sudden or rise_w < nearby_w.max() or nearby_w.min() < -_LARGEST_FALL * rise_w:
            continue
        # After its steepest update, a smoothed step leaves the same share of itself every two periods. A ramp does not.
        left_w = power_w[index + tail] - power_w[index + 1 : index + 6 : 2]
        if left_w[0] < _LEAST_TAIL * rise_w or left_w[1] <= 0:
            time_constants_s.append(0.0)
            continue
        decay, next_decay = left_w[1] / left_w[0], left_w[2] / left_w[1]
        if decay < slowest_decay and abs(next_decay - decay) < _SAME_DECAY * (1 - decay):
            time_constants_s.append(-2 * period_s / np.log(decay))
    return time_constants_s
