"""Puts readings on an even grid of times, and measures one segment of that grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.trace import Floats, Ints
from powerbench.energy.windows import FastReadings
from powerbench.stats.spectra import quick_length, variance_spectrum

_LONGEST_SEGMENT_S = 320
"""A recording is cut into equal segments of up to about this length, which bounds the memory and the longest period."""
_COARSEST_STEP_NS, _FINEST_STEP_NS = 10_000_000, 500_000
"""The grid has two points for each of an H100's samples, and is finer for a log with closer rows."""
_RAMP_S = 0.1
"""Ramps are taken over this time, or over the first multiple of it that holds two readings."""
_OVERLAP_NS = NS
"""A segment's grid runs on into the next for this long, so that no ramp is cut in two."""
_TYPICAL_WITHIN_S = 10
_LEAST_SEEN_SHARE, _FEWEST_READINGS = 0.9, 40
"""A segment has a spectrum only if it has so many readings, and they cover this share of it."""


@dataclass(frozen=True)
class SegmentGrid:
    """Evenly spaced times over a recording, in segments of equal length."""

    start_ns: int
    step_ns: int
    points: int
    """How many times one segment has."""
    segments: int

    @classmethod
    def over(cls, start_ns: int, end_ns: int, shortest_period_s: float = math.inf) -> Self:
        """Return the grid over a span of time, fine enough for readings that are `shortest_period_s` apart."""
        step_ns = round(max(min(shortest_period_s * NS / 2, _COARSEST_STEP_NS), _FINEST_STEP_NS))
        all_points = max((end_ns - start_ns) // step_ns, 1)
        segments = math.ceil(all_points * step_ns / NS / _LONGEST_SEGMENT_S)
        if segments == 1:
            return cls(start_ns, step_ns, all_points, segments)
        # Longer segments leave the last one partly empty. It may then give no spectrum, but its peak and ramps count.
        points = quick_length(math.ceil(all_points / segments))
        return cls(start_ns, step_ns, points, math.ceil(all_points / points))

    @property
    def step_s(self) -> float:
        """The seconds between two times."""
        return self.step_ns / NS

    @property
    def segment_s(self) -> float:
        """The seconds of one segment."""
        return self.points * self.step_s

    def span_ns(self, segment: int) -> tuple[int, int]:
        """Return the first time of a segment and the last, which lies a little way into the next if there is one."""
        start_ns = self.start_ns + segment * self.points * self.step_ns
        overlap_ns = _OVERLAP_NS if segment < self.segments - 1 else 0
        return start_ns, start_ns + self.points * self.step_ns + overlap_ns

    def segments_in(self, start_ns: int, end_ns: int) -> range:
        """Return the segments whose spans reach into a span of time."""
        segment_ns = self.points * self.step_ns
        first = (start_ns - _OVERLAP_NS - self.start_ns) // segment_ns
        return range(max(first, 0), min((end_ns - self.start_ns) // segment_ns + 1, self.segments))

    def times_ns(self, segment: int) -> Ints:
        """Return all times in a segment's span."""
        start_ns, end_ns = self.span_ns(segment)
        return np.arange(start_ns, end_ns + 1, self.step_ns)


class GridPower(NamedTuple):
    """Power at the times of one segment. It is NaN where there are no readings."""

    power_w: Floats
    period_s: float
    """The time between two of the readings that it is drawn from."""


class Ramp(NamedTuple):
    """The steepest rise and fall, and the time over which they are taken."""

    duration_s: float
    rise_w_per_s: float
    fall_w_per_s: float


def on_grid(sources: Sequence[FastReadings], t_ns: Ints) -> GridPower | None:
    """Return power at some times, along straight lines between readings, or None if no source covers any of them."""
    power_w = np.full(len(t_ns), np.nan)
    period_s = 0.0
    for readings in sources:
        near = readings.around(int(t_ns[0]), int(t_ns[-1]))
        # How many of the times lie before the first reading, between each reading and the next, and after the last.
        time_counts = np.diff(np.searchsorted(t_ns, near.t_ns), prepend=0, append=len(t_ns))
        is_seen = np.repeat(np.concatenate([[False], ~near.is_gap, [False]]), time_counts)
        if is_seen.any():
            power_w[is_seen] = np.interp(t_ns[is_seen] - t_ns[0], near.t_ns - t_ns[0], near.power_w)
            period_s = max(period_s, readings.period_s)
    return GridPower(power_w, period_s) if period_s else None


def steepest_ramp(power: GridPower, grid: SegmentGrid) -> Ramp | None:
    """Return a segment's steepest rise and fall, or None if its readings never last as long as a ramp."""
    duration_s = round(_RAMP_S * max(math.ceil(round(2 * power.period_s / _RAMP_S, 1)), 1), 3)
    steps = round(duration_s / grid.step_s)
    changes_w = power.power_w[steps:] - power.power_w[:-steps]
    changes_w = changes_w[~np.isnan(changes_w)]
    if not len(changes_w):
        return None
    return Ramp(duration_s, float(changes_w.max(initial=0)) / duration_s, float(-changes_w.min(initial=0)) / duration_s)


def short_swings_w(power: GridPower, grid: SegmentGrid) -> list[float]:
    """Return the highest power less the lowest in each ten seconds of a segment that are mostly seen."""
    slice_points = round(_TYPICAL_WITHIN_S / grid.step_s)
    slices_w = power.power_w[: grid.points // slice_points * slice_points].reshape(-1, slice_points)
    slices_w = slices_w[np.mean(~np.isnan(slices_w), axis=1) >= _LEAST_SEEN_SHARE]
    swings_w: list[float] = (np.nanmax(slices_w, axis=1) - np.nanmin(slices_w, axis=1)).tolist()
    return swings_w


def without_gaps(power: GridPower, grid: SegmentGrid) -> Floats | None:
    """Return a segment's own power with lines across its gaps, or None if too little is seen for a spectrum."""
    power_w = power.power_w[: grid.points]
    seen = np.flatnonzero(~np.isnan(power_w))
    if len(seen) < _LEAST_SEEN_SHARE * grid.points or grid.segment_s < _FEWEST_READINGS * power.period_s:
        return None
    return np.interp(np.arange(grid.points), seen, power_w[seen])


def resolved_spectrum(power_w: Floats, period_s: float, grid: SegmentGrid) -> Floats:
    """Return the variance of a segment's readings in each bin, up to half their rate."""
    period_s = max(period_s, 2 * grid.step_s)
    variances = variance_spectrum(power_w)[: int(grid.segment_s / period_s / 2) + 1]
    # The straight lines between readings weaken each frequency by the square of a sinc, which is undone.
    return np.asarray(variances / np.sinc(np.arange(len(variances)) / grid.segment_s * period_s) ** 4)
