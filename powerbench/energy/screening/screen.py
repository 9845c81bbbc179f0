"""Takes readings that cannot be true out of a trace. Every figure, live, stored or imported, is from what is left."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.architectures import is_driver_530
from powerbench.core.clock import NS
from powerbench.core.device import Device
from powerbench.core.flags import Flag
from powerbench.core.trace import Bools, Channel, Floats, Ints, Series, Trace
from powerbench.energy.screening.flagged_spans import Caveat

_BRIEFLY, _LASTING = 2.0, 1.3
"""How many times its limit a card can draw for a moment, and for a second. An H100 swings by 15% at its limit."""
_ANY_LIMIT_W, _WALL_LIMIT_W = 10_000.0, 1e8
"""Stand for the limit of a device whose sensor states none, and of what a meter at the wall sees."""
_POWERS = (Channel.SAMPLE_W, Channel.AVERAGE_W, Channel.INSTANT_W, Channel.LOGGED_W)
_RANGES = {Channel.SM_MHZ: (-1, 20_000), Channel.TEMP_C: (-200, 200), Channel.POWER_LIMIT_W: (0, _ANY_LIMIT_W)}


@dataclass(frozen=True)
class Screened:
    """The readings that can be true, and where the others were."""

    trace: Trace
    origin_ns: int
    """The caveats' times are seconds since this, which keeps their nanoseconds in a float64."""
    caveats: dict[int, list[Caveat]]
    """By channel."""
    limit_w: float
    ceiling_w: float
    """The most that the device is taken to draw unseen: the limit that it tells, or else its highest reading."""

    def flags(self, channel: int, start_ns: int, end_ns: int) -> set[Flag]:
        start_s, end_s = (start_ns - self.origin_ns) / NS, (end_ns - self.origin_ns) / NS
        return {caveat.flag for caveat in self.caveats.get(channel, ()) if caveat.touches(start_s, end_s)}

    def dropouts_s(self, channel: int) -> tuple[Floats, Floats]:
        """Return the times of the readings before and after each run of a channel's readings that read 0."""
        for caveat in self.caveats.get(channel, ()):
            if caveat.flag is Flag.SENSOR_GAP:
                return caveat.starts_s, caveat.ends_s
        return np.empty(0), np.empty(0)

    def seconds(self, channel: int) -> tuple[Floats, Floats]:
        """A channel's times since the origin, and its values."""
        series = self.trace[channel]
        return (series.t_ns - self.origin_ns) / NS, series.values


def most_energy_j(limit_w: float, seconds: Floats) -> Floats:
    """The most that a card with this limit can draw in so long."""
    return limit_w * np.minimum(_BRIEFLY * seconds, _LASTING * np.maximum(seconds, 1.0))


def screen(trace: Trace, device: Device | None, timed: bool = True) -> Screened:
    """Screens every channel. Without `timed`, the trace's times only count a log's rows."""
    if device and device.sensor and device.sensor.facts.counter_only:
        trace = Trace({channel: each for channel, each in trace.series.items() if channel not in _POWERS})
    series = dict(trace.series)
    for channel, (low, high) in _RANGES.items():
        if channel in series:
            series[channel] = _kept(series[channel], (series[channel].values > low) & (series[channel].values < high))
    limit_w, origin_ns = _limit_w(Trace(series), device), trace.start_ns
    caveats: dict[int, list[Caveat]] = {}
    for channel in (*_POWERS, Channel.COUNTER_J):
        if len(readings := trace[channel]) == 0:
            continue
        t_s = (readings.t_ns - origin_ns) / NS
        if channel == Channel.COUNTER_J:
            missing, impossible = _screen_counter(t_s, readings.values, limit_w if timed else _ANY_LIMIT_W)
        else:
            missing, impossible = _screen_power(t_s, readings.values, limit_w, device is None or device.has_nvml_power)
        if channel == Channel.AVERAGE_W and timed and not (device and is_driver_530(device)):
            rest = np.flatnonzero(~(missing | impossible))
            impossible[rest] = _too_quick_for_an_average(t_s[rest], readings.values[rest], limit_w)
        if (keep := ~(missing | impossible)).all():
            continue
        caveats[channel] = [_around(Flag.SENSOR_GAP, t_s, missing), _around(Flag.IMPOSSIBLE_READING, t_s, impossible)]
        series[channel] = _kept(readings, keep)
        if channel == Channel.COUNTER_J and len(trace[Channel.COUNTER_CALL_S]) == len(keep):
            series[Channel.COUNTER_CALL_S] = _kept(trace[Channel.COUNTER_CALL_S], keep)
    kept = Trace(series)
    highest_w = max(float(kept[channel].values.max(initial=0.0)) for channel in _POWERS)
    return Screened(kept, origin_ns, caveats, limit_w, _told_limit_w(kept, device) or highest_w)


def runs(mask: Bools) -> tuple[Ints, Ints]:
    """The first index of each run of True, and the index after its last."""
    firsts, ends = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).T
    return firsts, ends


def within(firsts: Ints, ends: Ints, count: int) -> Bools:
    """The mask of the indices that lie in any of these ranges."""
    if len(firsts) == 0:
        return np.zeros(count, bool)
    return np.cumsum(np.bincount(firsts, minlength=count + 1) - np.bincount(ends, minlength=count + 1))[:count] > 0


def _limit_w(trace: Trace, device: Device | None) -> float:
    """The highest limit that was in force. A module's sensor covers more than its GPU's limit does."""
    if device is None or device.sensor is None or device.sensor.scope == "module":
        return _ANY_LIMIT_W
    if device.sensor.scope == "wall":
        return _WALL_LIMIT_W
    return _told_limit_w(trace, device) or device.sensor.facts.default_limit_w or _ANY_LIMIT_W


def _told_limit_w(trace: Trace, device: Device | None) -> float:
    """Return the highest power limit that the device reported, or 0 if none bounds what its sensor covers."""
    if device is None or device.sensor is None or device.sensor.scope in ("module", "wall"):
        return 0.0
    return float(trace[Channel.POWER_LIMIT_W].values.max(initial=device.sensor.power_limit_w or 0.0))


def _screen_power(t_s: Floats, power_w: Floats, limit_w: float, never_zero: bool) -> tuple[Bools, Bools]:
    """The readings that stand for no reading, and those out of the card's range."""
    missing = power_w == 0
    if not never_zero and missing.any():
        # Other devices read 0 while they sleep, but not for one reading amid steady power.
        firsts, ends = _level_runs(power_w)
        before_w, level_w, after_w = power_w[firsts[:-2]], power_w[firsts[1:-1]], power_w[firsts[2:]]
        brief = (ends - firsts)[1:-1] <= max(2 * np.median(ends - firsts), 2)
        dropped = (level_w == 0) & brief & (np.abs(after_w - before_w) < 0.2 * before_w) & (before_w > 5.0)
        missing = within(firsts[1:-1][dropped], ends[1:-1][dropped], len(power_w))
    firsts, ends = runs(power_w > _LASTING * limit_w)
    lasting = (t_s[ends - 1] - t_s[firsts] > 1.0) | (ends - firsts == len(t_s))
    possible = (power_w >= 0) & (power_w <= _BRIEFLY * limit_w)
    return missing, ~possible | within(firsts[lasting], ends[lasting], len(t_s))


def _too_quick_for_an_average(t_s: Floats, power_w: Floats, limit_w: float) -> Bools:
    """Values that leave their neighbours' level and return to it faster than a mean over a second can."""
    firsts, ends = _level_runs(power_w)
    rise_w, fall_w = np.diff(power_w[firsts])[:-1], -np.diff(power_w[firsts])[1:]
    # The updates on either side came at most a period before they were read.
    around_s = t_s[firsts[2:]] - t_s[ends[:-2] - 1] + 0.1
    most_w = _LASTING * min(limit_w, 1000.0) * around_s / 2
    spike = (np.minimum(rise_w, fall_w) > most_w) | (np.maximum(rise_w, fall_w) < -most_w)
    # Between two spikes, the true level looks like one too.
    usual_w = np.median(power_w) if spike.any() else 0.0
    off_w = np.abs(power_w[firsts] - usual_w)
    spike &= (off_w[1:-1] > np.minimum(off_w[:-2], off_w[2:])) | ~(np.roll(spike, 1) | np.roll(spike, -1))
    return within(firsts[1:-1][spike], ends[1:-1][spike], len(t_s))


def _screen_counter(t_s: Floats, energy_j: Floats, limit_w: float) -> tuple[Bools, Bools]:
    """The readings that stand for no reading, and those that are out of order or rise too fast."""
    impossible = ~((energy_j >= 0) & np.isfinite(energy_j))
    # A counter that was reset does not come back to where it was.
    firsts, ends = runs(energy_j == 0)
    padded_j = np.append(energy_j, 0.0)
    back = (firsts > 0) & (padded_j[ends] >= padded_j[firsts - 1])
    missing = within(firsts[back], ends[back], len(t_s))
    rest = np.flatnonzero(~(missing | impossible))
    firsts, ends = _level_runs(energy_j[rest])
    before_j, level_j, after_j = (energy_j[rest[each]] for each in (firsts[:-2], firsts[1:-1], firsts[2:]))
    stray = (before_j < after_j) & ((level_j < before_j) | (level_j > after_j))
    # A stray value's neighbour can look stray too, but only the stray one is far from both of its own.
    apart_j = np.minimum(np.abs(level_j - before_j), np.abs(level_j - after_j))
    stray &= (apart_j >= np.append(0.0, apart_j * stray)[:-1]) & (apart_j >= np.append(apart_j * stray, 0.0)[1:])
    impossible[rest] = within(firsts[1:-1][stray], ends[1:-1][stray], len(rest))

    rest = np.flatnonzero(~(missing | impossible))
    new = rest[_level_runs(energy_j[rest])[0]]
    if len(new) > 3:
        # A single jump is a reset, which is dealt with where the counter is read. Here it must keep rising too fast.
        width_s = np.diff(t_s[new])
        firsts, ends = runs(np.diff(energy_j[new]) > _LASTING * limit_w * width_s / 2)
        seconds = t_s[new[ends]] - t_s[new[firsts]] + np.median(width_s) + 0.1
        rises_j = np.minimum(np.diff(energy_j[new]), 10 * limit_w * width_s).clip(0)
        total_j = np.append(0.0, np.cumsum(rises_j))
        fast = (total_j[ends] - total_j[firsts] > most_energy_j(limit_w, seconds)) & (ends - firsts > 2)
        impossible |= within(new[firsts[fast]], np.append(new, len(t_s))[ends[fast] + 1], len(t_s))
    return missing, impossible


def _level_runs(values: Floats) -> tuple[Ints, Ints]:
    """The first index of each run of one value, and the index after its last."""
    firsts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    return firsts, np.append(firsts, len(values))[1:]


def _around(flag: Flag, t_s: Floats, mask: Bools) -> Caveat:
    """A flag from the reading before each run of `mask` to the reading after it."""
    firsts, ends = runs(mask)
    padded_s = np.concatenate((t_s[:1] - 1e-3, t_s, t_s[-1:] + 1e-3))
    return Caveat(flag, padded_s[firsts], padded_s[ends + 1])


def _kept(series: Series, keep: Bools) -> Series:
    return series if keep.all() else Series(series.t_ns[keep], series.values[keep])
