"""Holds a sensor's raw readings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from powerbench.core.device import Source

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


class Channel(IntEnum):
    """The quantity that a reading measures. Runs store these numbers, so they never change."""

    SAMPLE_W = 1
    """Power from the driver's sample buffer, at the driver's time stamp."""
    COUNTER_J = 2
    """The energy counter, stamped when the call returned."""
    COUNTER_CALL_S = 3
    """How long the call for the counter took."""
    AVERAGE_W = 4
    INSTANT_W = 5
    MEMORY_W = 6
    SM_MHZ = 7
    MEMORY_MHZ = 8
    TEMP_C = 9
    MEMORY_TEMP_C = 10
    EVENT_REASONS = 11
    PROCESSES = 12
    """How many processes hold a compute context, ours included."""
    STALL_S = 13
    """The sampler had not run for this long."""
    SAMPLER_DIED = 14
    SM_ACTIVE = 15
    """The share of the time since the last such reading in which multiprocessors had work."""
    TENSOR_ACTIVE = 16
    MEMORY_ACTIVE = 17
    DCGMI_SILENT_S = 18
    """dcgmi had printed nothing for this long."""
    LOGGED_W = 19
    """The main power column of an imported log."""
    LOG_START = 20
    """An imported log starts, or starts again, at this row."""
    PAUSED_S = 21
    """An imported log paused for this long before this row."""
    LOST_S = 22
    """An imported log has no power of this GPU for this long before this row, or after it if it is the last."""
    ENGINE_ACTIVE = 23
    """The share of the time since the last such reading in which any kernel ran, however little of the chip it used."""
    POWER_LIMIT_W = 32
    """The limit in force, which can be changed while a sampler runs."""


FIRST_COLUMN = 128
"""Channels from this number on are named by their sensor's `columns`."""

POWER_CHANNELS = {
    Source.BUFFER: Channel.SAMPLE_W,
    Source.COUNTER: Channel.COUNTER_J,
    Source.AVERAGE: Channel.AVERAGE_W,
    Source.INSTANT: Channel.INSTANT_W,
}
"""This gives the channel of each source of power or energy, with the best source first."""

Reading = tuple[int, int, float]
"""A reading is its time in nanoseconds, its channel and its value."""


@dataclass(frozen=True)
class Series:
    """One channel's readings, in order of time."""

    t_ns: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    values: Floats = field(default_factory=lambda: np.empty(0, np.float64))

    def __len__(self) -> int:
        return len(self.t_ns)

    def between(self, start_ns: int, end_ns: int) -> "Series":
        """Return the readings from `start_ns` to `end_ns`, both included, without copying them."""
        low, high = self.t_ns.searchsorted((start_ns, end_ns + 1)).tolist()
        return Series(self.t_ns[low:high], self.values[low:high])

    def since(self, start_ns: int) -> "Series":
        """Return a copy that holds the last reading at or before `start_ns`, and all later ones."""
        first = max(int(np.searchsorted(self.t_ns, start_ns, side="right")) - 1, 0)
        return Series(self.t_ns[first:].copy(), self.values[first:].copy())

    @classmethod
    def join(cls, pieces: "Sequence[Series]") -> "Series":
        """Return one series from several that follow one another in time."""
        t_ns = np.concatenate([piece.t_ns for piece in pieces])
        return cls(t_ns, np.concatenate([piece.values for piece in pieces]))


_NO_READINGS = Series()


@dataclass(frozen=True)
class Trace:
    """All readings of one sensor, by channel. A channel that the sensor lacks is empty."""

    series: Mapping[int, Series] = field(default_factory=dict)

    def __getitem__(self, channel: int) -> Series:
        return self.series.get(channel) or _NO_READINGS

    def since(self, start_ns: int) -> "Trace":
        """Return a copy that holds each channel's last reading at or before `start_ns`, and all later ones."""
        return Trace({channel: series.since(start_ns) for channel, series in self.series.items()})

    @property
    def start_ns(self) -> int:
        """The time of the earliest reading, or 0 if there is none."""
        return min((int(series.t_ns[0]) for series in self.series.values() if len(series)), default=0)

    @property
    def end_ns(self) -> int | None:
        """The time of the latest reading, or None if there is none."""
        return max((int(series.t_ns[-1]) for series in self.series.values() if len(series)), default=None)

    @classmethod
    def join(cls, traces: "Sequence[Trace]") -> "Trace":
        """Return one trace from several that follow one another in time."""
        channels = {channel for trace in traces for channel in trace.series}
        return cls({channel: Series.join([trace[channel] for trace in traces]) for channel in channels})

    @classmethod
    def from_columns(cls, t_ns: Ints, channels: NDArray[np.uint8], values: Floats) -> "Trace":
        """Return a trace from three arrays that hold the time, channel and value of each reading, in any order."""
        series = {}
        channel_changes = np.append(True, channels[1:] != channels[:-1])[: len(channels)]
        present_channels = np.flatnonzero(np.bincount(channels[channel_changes]))
        for channel in present_channels.tolist():
            rows = channels == channel
            times_ns = t_ns[rows]
            is_unsorted = np.any(times_ns[1:] < times_ns[:-1])
            order = np.argsort(times_ns, kind="stable") if is_unsorted else slice(None)
            series[channel] = Series(times_ns[order], values[rows][order])
        return cls(series)

    @classmethod
    def from_readings(cls, readings: Iterable[Reading]) -> "Trace":
        """Return a trace from single readings, in any order."""
        table = np.fromiter(readings, dtype=[("t", np.int64), ("channel", np.uint8), ("value", np.float64)])
        return cls.from_columns(table["t"], table["channel"], table["value"])
