"""The rule for how long a trial settles and how long it is measured, which every way of measuring follows.

A trial settles until the sensor has forgotten the one before it, and for longer if the device has been idle.
At the power cap, power oscillates, so a trial there is measured over whole periods.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from powerbench.core.clock import NS, Span
from powerbench.core.device import Device
from powerbench.core.response import SensorModel
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import oscillation_period_s

SETTLE_AFTER_PAUSE_S = 0.4
"""The least that a load settles for after a pause or another kernel, since its power still creeps for about as long."""
USUAL_CAP_PERIOD_S = 1.0
"""About the period of power at the cap on an H100. It stands in where no period shows, as on an H200, whose power still
overshoots and rings for about a second as a load meets the cap."""
_SHORTEST_PAUSE_S = 0.025
"""A shorter pause leaves no trace in the power that follows."""
_CAP_WATCHES_S = (3.1, 4.6)
"""How long power is watched at the cap, and how long in all if that showed no period. The first holds the overshoot
and two periods of an H100."""
_LONGEST_SENSOR_COUNT_S = 3.0
"""A slow sensor lengthens a trial's measurement interval up to this."""


class Lengths(NamedTuple):
    """The seconds for which a trial settles, and those for which it is then measured."""

    settle_s: float
    count_s: float
    """The measurement interval."""

    def at_cap(self, period_s: float | None) -> "Lengths":
        """Return the lengths for power that oscillates with this period, and overshoots in its first half.

        They hold about the usual period at least, since a much shorter one may be a harmonic, as seen on an H200.
        """
        if period_s is None:
            return self
        periods = max(round(max(self.count_s, USUAL_CAP_PERIOD_S) / period_s), 1)
        return Lengths(max(self.settle_s, period_s / 2), periods * period_s)

    def after_pause(self) -> "Lengths":
        """Return the lengths for a load that follows idle time or another kernel."""
        return self._replace(settle_s=max(self.settle_s, SETTLE_AFTER_PAUSE_S))

    def at_least(self, other: "Lengths") -> "Lengths":
        """Return the longer of each part."""
        return Lengths(max(self.settle_s, other.settle_s), max(self.count_s, other.count_s))


def default_lengths(device: Device, model: SensorModel, short: bool) -> Lengths:
    """Return the lengths that suit a device's sensor. A `short` trial waits only for the sensor to forget the last."""
    if device.sensor is None:
        return Lengths(0.03, 0.1) if short else Lengths(0.1, 0.3)
    response = model.best(device.sensor.sources)
    settle_s = max(response.window_s + 2 * response.lag_s, 2 * response.period_s)
    if short:
        count_s = max(0.1, min(5 * response.shortest_s, _LONGEST_SENSOR_COUNT_S), 5 * response.period_s)
    else:
        settle_s = max(settle_s, SETTLE_AFTER_PAUSE_S)
        count_s = max(1.0, min(10 * response.shortest_s, _LONGEST_SENSOR_COUNT_S), 4 * response.period_s)
    return Lengths(round(settle_s, 2), round(count_s, 2))


def has_paused(busy_until_ns: int | None, now_ns: int) -> bool:
    """Whether a device has been idle for long enough that its next load must settle for longer."""
    return busy_until_ns is None or now_ns - busy_until_ns > _SHORTEST_PAUSE_S * NS


def measure_cap_period_s(load: Callable[[float], tuple[Span, Estimator]], most_s: float = math.inf) -> float | None:
    """Watch a load at the power cap, and return the period of its power. Return None if none shows within `most_s`.

    `load(seconds)` runs until the device has been busy for so long without a break. It returns that whole span, and an
    estimator that has its readings.
    """
    for seconds in _CAP_WATCHES_S:
        if seconds > most_s:
            break
        span, estimator = load(seconds)
        if period_s := oscillation_period_s(estimator, span.start_ns, span.end_ns):
            return period_s
    return None
