"""Draws horizontal bars, with a row for each name and a bar for each run."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.figure import FigureBase

from powerbench.core.formats import shortened
from powerbench.report.figures.panels import INK, prefixed, whisker_lengths
from powerbench.results.charts import Panel, SeriesStyle
from powerbench.stats.intervals import Interval

Bar = tuple[float | None, Interval | None]
"""A value and its interval."""
Bars = dict[SeriesStyle, dict[str, Bar]]
"""Each run's bars, by the name of their row."""
MOST_BAR_ROWS = 32


def bar_panel(
    name: str, title: str, bars: Bars, metric: str, unit: str, colours: Mapping[str, str] | None = None
) -> Panel:
    """Make a panel of horizontal bars, as tall as its rows need. With `colours`, each row has its own."""
    row_names = list(dict.fromkeys(row_name for of_run in bars.values() for row_name in of_run))
    if len(row_names) > MOST_BAR_ROWS:
        title += f" (the first {MOST_BAR_ROWS} of {len(row_names):,})"
    row_names = row_names[:MOST_BAR_ROWS]
    height_in = 0.65 + len(row_names) * (0.13 + 0.13 * len(bars))
    draw = partial(_draw_bars, bars, row_names, metric, unit, colours)
    return Panel(name, title, draw, height_in, wide=True, fitted=True)


def _draw_bars(
    bars: Bars, row_names: list[str], metric: str, unit: str, colours: Mapping[str, str] | None, figure: FigureBase
) -> None:
    """Draw a row of horizontal bars for each name, with one bar for each run, its whiskers and its value."""
    axes = figure.subplots()
    thickness = 0.76 / len(bars)
    divisor, shown_unit = prefixed([value or 0.0 for of_run in bars.values() for value, _ in of_run.values()], unit)
    for index, (style, of_run) in enumerate(bars.items()):
        rows = [row for row, name in enumerate(row_names) if name in of_run]
        if not rows:
            continue
        values, intervals = zip(*(of_run[row_names[row]] for row in rows), strict=True)
        centres = np.array(rows) + (index - (len(bars) - 1) / 2) * thickness
        lengths = np.array(values) / divisor
        whiskers = whisker_lengths(values, intervals) / divisor
        axes.barh(
            centres,
            lengths,
            0.92 * thickness,
            color=[colours[row_names[row]] for row in rows] if colours else style.colour,
        )
        axes.errorbar(lengths, centres, xerr=whiskers, fmt="none", ecolor=INK, elinewidth=0.8)
        for end, centre, length in zip(lengths + np.nan_to_num(whiskers[1]), centres, lengths, strict=True):
            label = f"{length:#.3g}" if length < 100 else f"{length:.0f}"
            axes.annotate(label, (end, centre), xytext=(3, 0), textcoords="offset points", va="center", size=7.5)
    axes.set_yticks(range(len(row_names)), [shortened(name, 34) for name in row_names])
    axes.set(xlabel=f"{metric} ({shown_unit})", ylim=(len(row_names) - 0.45, -0.55), xlim=(0, 1.1 * axes.get_xlim()[1]))
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
