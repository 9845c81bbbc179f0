"""Thins a series to fewer readings that still have every peak and every dip."""

import numpy as np

from powerbench.core.trace import Series


def thinned(series: Series, slices: int) -> Series:
    """Return only the lowest and highest reading in each of so many equal slices of time, and the series' two ends."""
    if len(series) <= 2 * slices:
        return series
    t_ns, values = series.t_ns, series.values
    offsets_ns = np.linspace(0, t_ns[-1] - t_ns[0], slices, endpoint=False).astype(np.int64)
    slice_starts = np.unique(np.searchsorted(t_ns, t_ns[0] + offsets_ns))
    slice_sizes = np.diff(slice_starts, append=len(series))
    picks = [np.array([0, len(series) - 1])]
    for extreme in (np.minimum, np.maximum):
        slice_extremes = extreme.reduceat(values, slice_starts)
        extreme_indices = np.flatnonzero(values == np.repeat(slice_extremes, slice_sizes))
        # Where a slice reaches its extreme several times, the first is kept.
        picks.append(extreme_indices[np.searchsorted(extreme_indices, slice_starts)])
    kept = np.unique(np.concatenate(picks))
    return Series(t_ns[kept], values[kept])
