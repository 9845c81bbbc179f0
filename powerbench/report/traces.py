"""Gets a run's readings ready to plot, on one time axis without the pauses at which the run was resumed."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.device import Source
from powerbench.core.response import SensorModel
from powerbench.core.run import Manifest
from powerbench.core.trace import POWER_CHANNELS, Channel, Floats, Ints, Series, Trace
from powerbench.stats.thinning import thinned
from powerbench.store.stored_run import StoredRun

POWER = Channel.SAMPLE_W
"""Stands for the best source of power that a device has."""
FOREVER_NS = 2**62
"""A time beyond that of any reading, which still fits in an int64."""
_POWER_CHANNELS_BEST_FIRST = (
    Channel.LOGGED_W,
    Channel.SAMPLE_W,
    Channel.INSTANT_W,
    Channel.AVERAGE_W,
    Channel.COUNTER_J,
)
_SHORTEST_COUNTER_STEP_NS = 40_000_000
"""A change of the energy counter that follows another sooner than this is taken together with the next."""
_LONGEST_COUNTER_STEP_NS = 50 * NS
"""Changes of the energy counter that are further apart may be in two logs, and give no power."""
_LEAD_IN_NS = 5 * NS
"""Readings from this long before a session or a log began belong to it."""
_FEWEST_SLICES_OF_CHUNK = 20_000
_GAP_BETWEEN_LOGS_S = 1.0
_GAP_BETWEEN_SESSIONS_S = 5.0


@dataclass(frozen=True)
class TimeAxis:
    """Turns a run's times into seconds on a plot, on which its sessions or logs are set end to end."""

    starts_ns: Ints
    """When each session or log began."""
    offsets_s: Floats
    """Where each begins on the plot."""

    def seconds(self, t_ns: Ints | list[int]) -> Floats:
        """Return where some of the run's times lie on the plot, in seconds."""
        segment = np.maximum(np.searchsorted(self.starts_ns - _LEAD_IN_NS, t_ns, side="right") - 1, 0)
        return np.asarray((np.asarray(t_ns, np.int64) - self.starts_ns[segment]) / NS + self.offsets_s[segment])


def traces_to_plot(stored: StoredRun, channels: Iterable[int], slices: int) -> tuple[list[Trace], TimeAxis]:
    """Return each device's thinned readings of power and of these channels, and the time axis to plot them on.

    The run is read and thinned a chunk at a time, so that a long recording is never in memory as a whole.
    """
    manifest = stored.manifest
    wanted = {*channels, *_POWER_CHANNELS_BEST_FIRST}
    pieces_by_device: list[dict[int, list[Series]]] = [{} for _ in manifest.devices]
    for chunk in stored.chunks():
        for pieces, trace in zip(pieces_by_device, chunk, strict=True):
            for channel in wanted.intersection(trace.series):
                series = _power_from_counter(trace) if channel == Channel.COUNTER_J else trace[channel]
                pieces.setdefault(channel, []).append(thinned(series, max(slices, _FEWEST_SLICES_OF_CHUNK)))
    traces = []
    for pieces, model in zip(pieces_by_device, manifest.models, strict=True):
        joined = {channel: Series.join(parts) for channel, parts in pieces.items()}
        traces.append(_with_best_power(joined, model, manifest))
    return traces, _time_axis(manifest, traces)


def _power_from_counter(trace: Trace) -> Series:
    """Return the mean power between the changes of a trace's energy counter, but never across a reset or two logs."""
    counter = trace[Channel.COUNTER_J]
    changes = np.flatnonzero(np.diff(counter.values, prepend=np.nan) != 0)
    changes = changes[np.diff(counter.t_ns[changes], prepend=-FOREVER_NS) > _SHORTEST_COUNTER_STEP_NS]
    t_ns = counter.t_ns[changes]
    rise_j = np.diff(counter.values[changes])
    is_valid = (rise_j > 0) & (np.diff(t_ns) < _LONGEST_COUNTER_STEP_NS)
    middle_ns = (t_ns[1:] + t_ns[:-1]) // 2
    power_w = rise_j / np.diff(t_ns) * NS
    return Series(middle_ns[is_valid], power_w[is_valid])


def _with_best_power(series: dict[int, Series], model: SensorModel, manifest: Manifest) -> Trace:
    """Make a trace that keeps only the best source of power, moved back by its sensor's lag to line up with the work.

    An imported run has only its logged power to choose from, since a log's counter is no measure of power.
    """
    powers = {channel: series.pop(channel, Series()) for channel in _POWER_CHANNELS_BEST_FIRST}
    candidates = [Channel.LOGGED_W] if manifest.imported else list(powers)
    best = next((channel for channel in candidates if len(powers[channel])), None)
    if best:
        source = next((source for source, channel in POWER_CHANNELS.items() if channel == best), Source.COUNTER)
        response = model.responses.get(source) if source is not Source.COUNTER else None
        lag_ns = round(response.lag_s * NS) if response else 0
        series[POWER] = Series(powers[best].t_ns - lag_ns, powers[best].values)
    return Trace(series)


def _time_axis(manifest: Manifest, traces: list[Trace]) -> TimeAxis:
    """Make the axis on which each session or log of a run starts just after the last reading of the one before."""
    segments = manifest.imported.parts if manifest.imported else manifest.stretches
    starts_ns = np.array([segment.start_ns for segment in segments])
    next_starts_ns = np.append(starts_ns[1:] - _LEAD_IN_NS, FOREVER_NS)
    ends_ns = starts_ns.copy()
    for trace in traces:
        for series in trace.series.values():
            if len(series):
                last_readings = np.searchsorted(series.t_ns, next_starts_ns) - 1
                ends_ns = np.maximum(ends_ns, np.where(last_readings >= 0, series.t_ns[last_readings], starts_ns))
    gap_s = _GAP_BETWEEN_LOGS_S if manifest.imported else _GAP_BETWEEN_SESSIONS_S
    widths_s = (ends_ns - starts_ns) / NS + gap_s
    return TimeAxis(starts_ns, offsets_s=np.append(0.0, np.cumsum(widths_s))[:-1])
