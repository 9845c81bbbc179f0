"""Finds the rows of a log that bear on a window, and the time in it that they do not cover."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from powerbench.core.clock import NS
from powerbench.core.imported import Part
from powerbench.core.trace import Bools, Channel, Floats, Series
from powerbench.energy.arrays import midpoints
from powerbench.energy.screening.screen import ScreenedTrace

_STALL_ROWS, _STALL_S = 10, 2.0
"""A log has stalled if it is silent for longer than both this many usual rows and this time."""
_NEIGHBOURS = 5
"""A gap is also judged against this many gaps on either side, since a second log may have another rate."""
_MARGIN_NS, _MARGIN_ROWS = 2 * NS, 32
"""Rows this far beyond a window, and then this many more, are enough to place its edges and to judge its gaps."""


def long_gaps(gaps_s: Floats, times: float, least_s: float) -> Bools:
    """Return which gaps between rows are over `least_s`, and over so many `times` the usual gap.

    The usual gap is the longest of three medians: that of all gaps, and those of the five on either side.
    """
    long: Bools = gaps_s > least_s
    if long.any():
        long &= gaps_s > times * np.quantile(gaps_s, 0.5, method="lower")
        candidates = np.flatnonzero(long)
        neighbours_s = sliding_window_view(np.pad(gaps_s, _NEIGHBOURS), _NEIGHBOURS)
        before_s = np.median(neighbours_s[candidates], axis=1)
        after_s = np.median(neighbours_s[candidates + _NEIGHBOURS + 1], axis=1)
        long[candidates] = gaps_s[candidates] > times * np.maximum(before_s, after_s)
    return long


def joined_pairs(rows: Series, log_starts: Series) -> Bools:
    """Return, for each two successive rows, whether they are of one log, with no pause or restart between them."""
    return np.asarray(np.diff(np.searchsorted(log_starts.t_ns, rows.t_ns, side="right")) == 0)


@dataclass(frozen=True)
class LogWindow:
    """A window in one part of a log, with one GPU's rows in it and just around it."""

    screened: ScreenedTrace
    start_ns: int
    end_ns: int
    power: Series
    counter: Series
    log_starts: Series
    """The rows at which the log starts, or starts again."""

    @classmethod
    def of(cls, screened: ScreenedTrace, part: Part, start_ns: int, end_ns: int) -> Self | None:
        """Return a window with its rows, or None if the GPU has neither power nor a counter near it."""
        power = _rows_around(screened.trace[Channel.LOGGED_W], part, start_ns, end_ns)
        counter = _rows_around(screened.trace[Channel.COUNTER_J], part, start_ns, end_ns)
        present = [series for series in (power, counter) if len(series)]
        if not present:
            return None
        first_ns = min(int(series.t_ns[0]) for series in present)
        last_ns = max(int(series.t_ns[-1]) for series in present)
        log_starts = screened.trace[Channel.LOG_START].between(first_ns, last_ns)
        return cls(screened, start_ns, end_ns, power, counter, log_starts)

    @property
    def rows(self) -> Series:
        """The rows that tell the window's time: those of power, or without any, those of the counter."""
        return self.power if len(self.power) else self.counter

    @cached_property
    def covered_s(self) -> float:
        """The window's seconds that lie between two rows of one log."""
        return float(np.diff(self.rows.t_ns.clip(self.start_ns, self.end_ns))[self._joined].sum()) / NS

    @cached_property
    def usual_row_s(self) -> float:
        """The median time between two rows of one log, or 0 if there are no two."""
        return float(np.median(self._gaps_s[self._joined])) if self._joined.any() else 0.0

    def spans_several_logs(self) -> bool:
        """Return whether the log pauses or starts again inside the window."""
        return bool(np.any(~self._joined & self._pairs_inside))

    def missing_s(self) -> float | None:
        """Return the window's seconds in which rows stalled or falsely read 0 W, or None if there are none."""
        missing = np.zeros(len(self._gaps_s), bool)
        missing[self._joined] = long_gaps(self._gaps_s[self._joined], _STALL_ROWS, _STALL_S)
        firsts_s, lasts_s = self.screened.dropouts_s(Channel.LOGGED_W)
        if len(self.power) and len(firsts_s):
            middles_s = midpoints((self.power.t_ns - self.screened.origin_ns) / NS)
            missing |= np.searchsorted(firsts_s, middles_s) > np.searchsorted(lasts_s, middles_s)
        missing &= self._joined & self._pairs_inside
        if not missing.any():
            return None
        overlaps_s = np.diff(self.rows.t_ns.clip(self.start_ns, self.end_ns)) / NS
        return float(np.minimum(overlaps_s, self._gaps_s - self.usual_row_s).clip(0)[missing].sum())

    def dropouts_at_ends_s(self) -> float:
        """Return the window's seconds before its first valid row and after its last, in which rows read 0 W."""
        if len(self.power) == 0:
            return 0.0
        firsts_s, lasts_s = self.screened.dropouts_s(Channel.LOGGED_W)
        ends_ns = [(self.start_ns, self.power.t_ns[0]), (self.power.t_ns[-1], self.end_ns)]
        ends_s = (np.array(ends_ns) - self.screened.origin_ns) / NS
        return float(sum((lasts_s.clip(*bounds_s) - firsts_s.clip(*bounds_s)).sum() for bounds_s in ends_s))

    @cached_property
    def _joined(self) -> Bools:
        """Whether each two successive rows are of one log."""
        return joined_pairs(self.rows, self.log_starts)

    @cached_property
    def _gaps_s(self) -> Floats:
        """The seconds between each two successive rows."""
        return np.diff(self.rows.t_ns) / NS

    @cached_property
    def _pairs_inside(self) -> Bools:
        """Whether the time between each two successive rows overlaps the window."""
        return (self.rows.t_ns[1:] > self.start_ns) & (self.rows.t_ns[:-1] < self.end_ns)


def _rows_around(series: Series, part: Part, start_ns: int, end_ns: int) -> Series:
    """Return a channel's rows in a window, and enough of its part's rows on either side to place its edges."""
    part_first, part_end = np.searchsorted(series.t_ns, (part.start_ns, part.end_ns + 1))
    first, end = np.searchsorted(series.t_ns, (start_ns - _MARGIN_NS, end_ns + _MARGIN_NS))
    rows = slice(max(part_first, first - _MARGIN_ROWS), min(part_end, end + _MARGIN_ROWS))
    return Series(series.t_ns[rows], series.values[rows])
