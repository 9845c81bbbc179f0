"""Picks out the readings that follow quick changes of power, for judging how that power swings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.trace import Bools, Floats, Ints
from powerbench.energy.timeline.timeline import GAP_PERIODS, CounterRises, Timeline

SLOWEST_FAST_S = 0.3
"""Readings are fast if there is a new one this often."""
_FEWEST_READINGS = 10


@dataclass(frozen=True)
class MeanPowers:
    """The mean power in each of some intervals of time."""

    start_ns: Ints
    end_ns: Ints
    power_w: Floats


@dataclass(frozen=True)
class FastReadings:
    """One source's readings of power that is not averaged, at the times that they stand for."""

    t_ns: Ints
    power_w: Floats
    period_s: float
    """The usual time between two new readings."""
    counted: MeanPowers | None
    """The power between readings of the energy counter, which misses no time. None without such a second source."""

    @property
    def is_gap(self) -> Bools:
        """Whether the source was silent for long between each reading and the next."""
        return np.diff(self.t_ns) > GAP_PERIODS * self.period_s * NS

    def around(self, start_ns: int, end_ns: int) -> "FastReadings":
        """Return the readings in a span of time, with the nearest one on either side of it."""
        first, last = np.searchsorted(self.t_ns, (start_ns, end_ns), side="right")
        near = slice(max(first - 1, 0), last + 1)
        return replace(self, t_ns=self.t_ns[near], power_w=self.power_w[near])


def fast_readings(of_power: Iterable[Timeline], counter: Timeline | None, origin_ns: int) -> FastReadings | None:
    """Return the first fast source of power, or else the counter if it is fast, or else None."""
    own_rises = _rises(counter) if counter else None
    for timeline in of_power:
        # Beside a sample buffer the counter is read seldom, and only its fit to the samples tells its times.
        is_of_samples = timeline.sensed.edges_s is None
        if readings := _if_fast(timeline, timeline.counter_rises if is_of_samples else own_rises, origin_ns):
            return readings
    return _if_fast(counter, None, origin_ns) if counter else None


def _if_fast(timeline: Timeline, rises: CounterRises | None, origin_ns: int) -> FastReadings | None:
    """Return the readings behind a timeline, or None if they are few, slow or averaged."""
    response, is_seen = timeline.response, _is_seen(timeline)
    t_s, power_w = timeline.sensed.t_s[is_seen], timeline.sensed.power_w[is_seen]
    if response.is_averaged or response.is_smoothed or len(t_s) < _FEWEST_READINGS:
        return None
    period_s = max(response.period_s, round(float(np.median(np.diff(t_s))), 3))
    if period_s > SLOWEST_FAST_S:
        return None
    counted = None
    if rises is not None:
        counted_w = rises.energy_j / (rises.end_s - rises.start_s)
        counted = MeanPowers(_in_ns(rises.start_s, origin_ns), _in_ns(rises.end_s, origin_ns), counted_w)
    return FastReadings(_in_ns(t_s, origin_ns), power_w, period_s, counted)


def _rises(counter: Timeline) -> CounterRises:
    """Return the rises in the energy counter's own timeline, apart from its gaps."""
    edges_s, is_seen = counter.sensed.edges_s, _is_seen(counter)
    assert edges_s is not None
    energy_j = counter.sensed.power_w * np.diff(edges_s)
    return CounterRises(edges_s[:-1][is_seen], edges_s[1:][is_seen], energy_j[is_seen])


def _is_seen(timeline: Timeline) -> Bools:
    """Return whether each of a timeline's sensed values lies outside its gaps."""
    pieces = np.searchsorted(timeline.edges_s, timeline.sensed.t_s) - 1
    return np.asarray(~timeline.gap[pieces.clip(0, len(timeline.gap) - 1)])


def _in_ns(t_s: Floats, origin_ns: int) -> Ints:
    """Convert seconds since an origin to the run's nanoseconds."""
    return np.asarray(origin_ns + np.round(t_s * NS).astype(np.int64))
