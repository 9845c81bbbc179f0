"""Takes the readings that cannot be true out of a trace. Live, stored and imported figures use what is left."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.architectures import is_driver_530
from powerbench.core.clock import NS
from powerbench.core.device import Device
from powerbench.core.flags import Flag
from powerbench.core.trace import Bools, Channel, Floats, Series, Trace
from powerbench.energy.arrays import true_runs
from powerbench.energy.screening import false_readings
from powerbench.energy.screening.flagged_spans import FlaggedSpans
from powerbench.energy.screening.limits import ANY_DEVICE_LIMIT_W, reported_limit_w, screening_limit_w

_POWERS = (Channel.SAMPLE_W, Channel.AVERAGE_W, Channel.INSTANT_W, Channel.LOGGED_W)
_STATUS_RANGES = {
    Channel.SM_MHZ: (-1, 20_000),
    Channel.TEMP_C: (-200, 200),
    Channel.POWER_LIMIT_W: (0, ANY_DEVICE_LIMIT_W),
}
"""A reading of the device's state is kept only if it lies strictly between these bounds."""
_END_MARGIN_S = 1e-3
"""A fault at either end of a trace reaches this far beyond it, so that its span is not empty."""


@dataclass(frozen=True)
class ScreenedTrace:
    """The readings of a trace that can be true, and where the others were."""

    trace: Trace
    origin_ns: int
    """Times in seconds count from this, which keeps their nanoseconds in a float64."""
    faults: dict[int, list[FlaggedSpans]]
    """The spans in which each channel was faulty."""
    limit_w: float
    """The power limit that the readings were screened against."""
    ceiling_w: float
    """The most that the device is taken to draw unseen: the limit that it reported, or else its highest reading."""

    def fault_flags(self, channel: int, start_ns: int, end_ns: int) -> set[Flag]:
        """Return the flags of a channel's faults that overlap a window."""
        start_s = (start_ns - self.origin_ns) / NS
        end_s = (end_ns - self.origin_ns) / NS
        return {fault.flag for fault in self.faults.get(channel, ()) if fault.touches(start_s, end_s)}

    def dropouts_s(self, channel: int) -> tuple[Floats, Floats]:
        """Return the times of the readings before and after each run of a channel's false readings of 0."""
        for fault in self.faults.get(channel, ()):
            if fault.flag is Flag.SENSOR_GAP:
                return fault.starts_s, fault.ends_s
        return np.empty(0), np.empty(0)

    def readings(self, channel: int) -> tuple[Floats, Floats]:
        """Return a channel's times, in seconds since `origin_ns`, and its values."""
        series = self.trace[channel]
        return (series.t_ns - self.origin_ns) / NS, series.values


def screen(trace: Trace, device: Device | None, *, timed: bool = True) -> ScreenedTrace:
    """Leave out every reading that cannot be true, and note where each was.

    Pass `timed=False` for a log whose times only count its rows.
    """
    series = dict(trace.series)
    if device and device.sensor and device.sensor.facts.counter_only:
        series = {channel: readings for channel, readings in series.items() if channel not in _POWERS}
    origin_ns = Trace(series).start_ns
    for channel, (low, high) in _STATUS_RANGES.items():
        if channel in series:
            values = series[channel].values
            series[channel] = _subset(series[channel], (values > low) & (values < high))
    limit_w = screening_limit_w(Trace(series), device)

    faults: dict[int, list[FlaggedSpans]] = {}
    for channel in (*_POWERS, Channel.COUNTER_J):
        readings = series.get(channel)
        if not readings:
            continue
        t_s = (readings.t_ns - origin_ns) / NS
        dropouts, impossible = _false_readings(channel, t_s, readings.values, device, limit_w, timed=timed)
        valid = ~(dropouts | impossible)
        if valid.all():
            continue
        faults[channel] = [_spans(Flag.SENSOR_GAP, t_s, dropouts), _spans(Flag.IMPOSSIBLE_READING, t_s, impossible)]
        series[channel] = _subset(readings, valid)
        if channel == Channel.COUNTER_J and len(trace[Channel.COUNTER_CALL_S]) == len(valid):
            series[Channel.COUNTER_CALL_S] = _subset(trace[Channel.COUNTER_CALL_S], valid)

    kept = Trace(series)
    highest_w = max(float(kept[channel].values.max(initial=0.0)) for channel in _POWERS)
    return ScreenedTrace(kept, origin_ns, faults, limit_w, ceiling_w=reported_limit_w(kept, device) or highest_w)


def _false_readings(
    channel: Channel, t_s: Floats, values: Floats, device: Device | None, limit_w: float, *, timed: bool
) -> tuple[Bools, Bools]:
    """Return which of a channel's readings are dropouts, and which are impossible."""
    if channel == Channel.COUNTER_J:
        dropouts = false_readings.counter_dropouts(values)
        counter_limit_w = limit_w if timed else ANY_DEVICE_LIMIT_W
        return dropouts, false_readings.impossible_counts(t_s, values, dropouts, counter_limit_w)
    dropouts = false_readings.power_dropouts(values, can_read_zero=device is not None and not device.has_nvml_power)
    impossible = false_readings.power_out_of_range(t_s, values, limit_w)
    if channel == Channel.AVERAGE_W and timed and not (device and is_driver_530(device)):
        usable = ~(dropouts | impossible)
        impossible[usable] = false_readings.spikes_in_average(t_s[usable], values[usable], limit_w)
    return dropouts, impossible


def _spans(flag: Flag, t_s: Floats, faulty: Bools) -> FlaggedSpans:
    """Return a flag that holds from the reading before each run of faulty readings to the reading after it."""
    firsts, ends = true_runs(faulty)
    padded_s = np.concatenate((t_s[:1] - _END_MARGIN_S, t_s, t_s[-1:] + _END_MARGIN_S))
    return FlaggedSpans(flag, padded_s[firsts], padded_s[ends + 1])


def _subset(series: Series, keep: Bools) -> Series:
    """Return the readings of a series for which `keep` is True."""
    return series if keep.all() else Series(series.t_ns[keep], series.values[keep])
