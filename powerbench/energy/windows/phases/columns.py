"""The unknowns of the fit, and how the sensor would show each of them.

A phase's power need not be even, so a phase of several milliseconds is cut into a few equal slices. Each slice is a
column, with a power of its own.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.trace import Floats, Ints
from powerbench.energy.windows.phases.pieces import Pieces

_FEWEST_REPEATS = 6
_MOST_PHASES, _MOST_COLUMNS = 48, 120
"""The phases that take the most time are fitted. These limits keep a fit to about a tenth of a second."""
_SLICE_S, _MOST_SLICES = 0.0015, 8
"""An H100 reads its sensor about every millisecond, so finer slices would show nothing."""
_MEMORY_SMOOTHINGS = 8
"""After so many of its time constants, the smoothing has forgotten all but 0.03% of what came before."""


class Slices(NamedTuple):
    """Consecutive spans of time, each of which belongs to one column."""

    edges_s: Floats
    column: Ints
    column_count: int

    def response(self, t_s: Floats, smoothing_s: float) -> Floats:
        """Return what the sensor would read at some sorted times, for one watt in each column alone."""
        t_s = t_s.clip(self.edges_s[0], self.edges_s[-1])
        cuts_s = np.sort(np.concatenate((self.edges_s[self.edges_s < t_s[-1]], t_s)), kind="stable")
        sample = np.searchsorted(t_s, cuts_s[1:])
        column = self.column[np.searchsorted(self.edges_s, cuts_s[:-1], side="right").clip(1, len(self.column)) - 1]
        next_sample_s = t_s[sample]
        weight = np.exp((cuts_s[1:] - next_sample_s) / smoothing_s) - np.exp(
            (cuts_s[:-1] - next_sample_s) / smoothing_s
        )
        size = len(t_s) * self.column_count
        newest = np.bincount(sample * self.column_count + column, weight, size).reshape(len(t_s), -1)

        # Each sample also holds what is left of the periods before its own.
        response = newest.copy()
        period_s = max(float(np.median(np.diff(t_s))), 1e-6)
        for lag in range(1, min(math.ceil(_MEMORY_SMOOTHINGS * smoothing_s / period_s) + 1, len(t_s))):
            response[lag:] += np.exp((t_s[:-lag] - t_s[lag:]) / smoothing_s)[:, None] * newest[:-lag]
        return np.asarray(response, np.float64)


@dataclass(frozen=True)
class Columns:
    """The phases that are fitted, with their columns. A last column stands for all other pieces together."""

    phases: Ints
    """In rising order."""
    slice_counts: Ints
    """For each phase, and then 1 for all the others."""

    @classmethod
    def choose(cls, pieces: Pieces, long_s: float) -> "Columns":
        """Choose the phases that repeat in some pieces, and how many slices each gets. Long ones get one."""
        phases, index, repeats = np.unique(pieces.phase, return_inverse=True, return_counts=True)
        total_s = np.bincount(index, pieces.seconds)
        mean_s = total_s / repeats
        eligible = np.flatnonzero((repeats >= _FEWEST_REPEATS) | (mean_s > long_s))
        chosen = np.sort(eligible[np.argsort(-np.minimum(total_s, repeats * long_s)[eligible])[:_MOST_PHASES]])
        slices = np.where(mean_s[chosen] > long_s, 1, np.round(mean_s[chosen] / _SLICE_S).clip(1, _MOST_SLICES))
        slices = np.maximum(slices * min(_MOST_COLUMNS / max(slices.sum(), 1), 1.0), 1)
        return cls(phases[chosen], np.append(slices, 1).astype(np.int64))

    @property
    def phase_of_column(self) -> Ints:
        """The index of each column's phase."""
        return np.repeat(np.arange(len(self.slice_counts)), self.slice_counts)

    def index_of(self, phase: Ints) -> Ints:
        """Return the index of each piece's phase, which is the last for one that is not fitted."""
        index = np.searchsorted(self.phases, phase)
        return np.where(np.append(self.phases, 0)[index] == phase, index, len(self.phases))

    def slices(self, pieces: Pieces, origin_ns: int) -> Slices:
        """Cut pieces into their slices, whose times count seconds from `origin_ns`."""
        index = self.index_of(pieces.phase)
        counts = self.slice_counts[index]
        piece = np.repeat(np.arange(len(index)), counts)
        place = np.arange(len(piece)) - np.repeat(np.cumsum(counts) - counts, counts)
        edges_s = (pieces.edges_ns - origin_ns) / NS
        starts_s = edges_s[piece] + pieces.seconds[piece] * place / counts[piece]
        first_column = np.cumsum(self.slice_counts) - self.slice_counts
        column = first_column[index[piece]] + place
        return Slices(np.append(starts_s, edges_s[-1]), column, int(self.slice_counts.sum()))
