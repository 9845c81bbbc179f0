"""Shades a trace by the phases that were open, as an image whose size does not depend on the number of windows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from powerbench.core.trace import Floats, Ints
from powerbench.report.figures.phases import GREY, named_phases, phase_styles
from powerbench.report.traces import TimeAxis
from powerbench.results.charts import SHADE_OPACITY, SeriesStyle
from powerbench.results.records import MeasuredResult, RunResult, WindowTotal

_COLUMNS, _ROWS = 1400, 24
_MOST_DISTINCT_WINDOWS, _COARSE_COLUMNS = 400, 140
"""More windows than this would only make a pattern of their own, so wider columns average them."""
_FEWEST_TO_MAGNIFY, _MAGNIFIED_REPEATS = 30, 4
_SHORTEST_CLOSE_UP_NS = 300_000_000
"""A close-up has at least 15 of an H100's samples."""


class _OpenTime(NamedTuple):
    """The running total of the time in which any of some windows was open, at each start and end."""

    t_s: Floats
    open_s: Floats

    def shares(self, edges_s: Floats) -> Floats:
        """Return the share of the time between each two edges in which a window was open."""
        if not len(self.t_s):
            return np.zeros(len(edges_s) - 1)
        return np.asarray(np.diff(np.interp(edges_s, self.t_s, self.open_s)) / np.diff(edges_s))


class PhaseShading:
    """Shades each moment by its phase. Where several share a column of the image, each fills its part of the height."""

    def __init__(self, result: RunResult, measured: MeasuredResult, axis: TimeAxis) -> None:
        self._windows, self._axis = measured.windows, axis
        phases = named_phases(result)
        self.styles = phase_styles(phases)
        """The name and colour of each shade."""
        self._totals = [total for style in self.styles if (total := phases[style.label].total)]
        self._layers = [
            (self._open_time([total]), self._open_time(phases[style.label].inner))
            for style, total in zip(self.styles, self._totals, strict=True)
        ]
        is_window = [phase.total is not None for phase in phases.values()]
        has_others = sum(is_window) > len(self.styles) or any(total.share_j is None for total in measured.totals)
        self._any = self._open_time(measured.totals) if has_others else None
        if has_others:
            self.styles.append(SeriesStyle("other windows", GREY))

    def close_up_ns(self) -> tuple[int, int] | None:
        """Return the span of a few repeats of the costliest phase that has too many to see, if one has."""
        total = next((total for total in self._totals if len(total.rows) >= _FEWEST_TO_MAGNIFY), None)
        if total is None:
            return None
        starts_ns = np.sort(self._windows.start_ns[total.rows])
        middle = len(starts_ns) // 2
        start_ns, end_ns = int(starts_ns[middle]), int(starts_ns[middle + _MAGNIFIED_REPEATS])
        return start_ns, max(end_ns, start_ns + _SHORTEST_CLOSE_UP_NS)

    def draw(self, axes: Axes, start_s: float, end_s: float, unit_s: int) -> None:
        """Shade the background of a plot between two times. Its horizontal axis counts `unit_s` seconds."""
        marks = sum(np.ptp(np.searchsorted(whole.t_s, (start_s, end_s))) for whole, _ in self._layers)
        edges_s = np.linspace(
            start_s, end_s, 1 + (_COLUMNS if marks / 2 <= _MOST_DISTINCT_WINDOWS else _COARSE_COLUMNS)
        )
        shares = [(whole.shares(edges_s) - inner.shares(edges_s)).clip(0) for whole, inner in self._layers]
        if self._any is not None:
            shares.append((self._any.shares(edges_s) - sum(shares)).clip(0))
        tops = np.cumsum(shares, axis=0)
        # Windows of several names may be open at once.
        tops /= np.maximum(tops[-1], 1.0)
        heights = (np.arange(_ROWS) + 0.5) / _ROWS
        layer = np.sum(heights[:, None, None] > tops[None], axis=1)
        colours = np.array([*(to_rgba(style.colour, SHADE_OPACITY) for style in self.styles), (0, 0, 0, 0)])
        extent = (start_s / unit_s, end_s / unit_s, *axes.get_ylim())
        axes.imshow(colours[layer], extent=extent, origin="lower", aspect="auto", interpolation="none", zorder=0)

    def _open_time(self, totals: Sequence[WindowTotal]) -> _OpenTime:
        """Return the running total of the time in which any window of some names was open."""
        rows: Ints = np.concatenate([np.zeros(0, np.int64), *(total.rows for total in totals)])
        rows = rows[np.argsort(self._windows.start_ns[rows], kind="stable")]
        ends_s = np.maximum.accumulate(self._axis.seconds(self._windows.end_ns[rows]))
        starts_s = np.maximum(self._axis.seconds(self._windows.start_ns[rows]), np.append(-np.inf, ends_s)[:-1])
        open_s = np.cumsum(ends_s - starts_s)
        before_s = open_s - (ends_s - starts_s)
        return _OpenTime(np.column_stack((starts_s, ends_s)).ravel(), np.column_stack((before_s, open_s)).ravel())
