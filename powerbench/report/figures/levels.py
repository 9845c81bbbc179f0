"""Bar plots: idle against load, the cells that belong to no sweep, and the cost of a recording's work."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from matplotlib.figure import FigureBase

from powerbench.core.cell import Stage
from powerbench.core.counts import chosen_unit
from powerbench.core.formats import shortened
from powerbench.report.cell_text import cell_names
from powerbench.report.figures.panels import INK, prefixed, whisker_lengths
from powerbench.report.figures.sweeps import LEAST_SWEEP_CELLS
from powerbench.results.analysis import analysis_of
from powerbench.results.charts import Panel, PlotGroup, SeriesStyle
from powerbench.results.records import CellResult, LoadedRun
from powerbench.results.run_counts import whole_run_costs
from powerbench.stats.intervals import Interval

_Bar = tuple[float | None, Interval | None]
"""A value and its interval."""
_Bars = dict[SeriesStyle, dict[str, _Bar]]
"""Each run's bars, by the name of their row."""
_MOST_ROWS = 16


class _BarPlot(NamedTuple):
    """What one bar plot of cells shows."""

    name: str
    title: str
    metric: str
    unit: str
    bar_of: Callable[[CellResult], _Bar]


def levels_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Make bar plots of the cells' power, of each workload's energy per op, and of time where power is unknown."""
    cells = [result.cell for run in runs for result in run.result.cells.values()]
    comparable = {cell.tag: analysis_of(cell).title for cell in cells if cell.traits.family is not None}
    plots = [_BarPlot("power", "Mean power", metric="power", unit="W", bar_of=_power_bar)]
    for tag, title in comparable.items():
        bar_of = partial(_energy_bar, tag)
        plots.append(_BarPlot(f"{tag}-energy", f"Energy of one op: {title}", metric="energy", unit="J", bar_of=bar_of))
    plots.append(_BarPlot("time", "Time of one op", metric="time", unit="s", bar_of=_time_bar))

    panels = []
    styles: dict[SeriesStyle, None] = {}
    for plot in plots:
        bars: _Bars = {}
        for number, run in enumerate(runs):
            if bars_of_run := _bars_by_name(run, plot.bar_of):
                bars[SeriesStyle(run.label, number)] = bars_of_run
        if bars and (plot.metric != "energy" or sum(map(len, bars.values())) > 1):
            panels.append(_bar_panel(plot.name, plot.title, bars, plot.metric, plot.unit))
            styles |= dict.fromkeys(bars)
    heading = "Idle against load" if any(cell.traits.stage in (Stage.COLD, Stage.HOT) for cell in cells) else "Levels"
    simulated = any(runs[style.number].simulated for style in styles)
    return PlotGroup(
        "levels", heading, "Means over trials. Whiskers are 95% intervals.", panels, list(styles), simulated
    )


def unit_costs_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Make bar plots of the energy of one unit of work in recordings: in each window that counts it, and overall."""
    bars_by_unit: dict[str, _Bars] = {}
    for number, run in enumerate(runs):
        result = run.result
        if result.measured is None or (unit := chosen_unit(result.units, result.per)) is None:
            continue
        counting = [total for total in result.window_totals if unit in total.costs][:_MOST_ROWS]
        costs = {" / ".join(total.path): total.costs[unit] for total in counting}
        if counting:
            costs["the whole run"] = whole_run_costs(result)[unit]
        bars_of_run: dict[str, _Bar] = {
            name: (cost.energy_j, cost.energy_ci_j) for name, cost in costs.items() if cost.energy_j
        }
        if bars_of_run:
            bars_by_unit.setdefault(unit, {})[SeriesStyle(run.label, number)] = bars_of_run
    panels = []
    for number, (unit, bars) in enumerate(bars_by_unit.items(), 1):
        title = f"Energy, by {shortened(unit)}"
        panels.append(_bar_panel(f"unit-energy-{number}", title, bars, f"energy/{shortened(unit, 20)}", "J"))
    styles = [style for bars in bars_by_unit.values() for style in bars]
    simulated = any(runs[style.number].simulated for style in styles)
    return PlotGroup("units", "What the work cost", "Whiskers are 95% intervals.", panels, styles, simulated)


def _bar_panel(name: str, title: str, bars: _Bars, metric: str, unit: str) -> Panel:
    """Make a panel of horizontal bars, as tall as its rows need."""
    row_names = list(dict.fromkeys(row_name for of_run in bars.values() for row_name in of_run))[: 2 * _MOST_ROWS]
    height_in = 0.65 + len(row_names) * (0.13 + 0.13 * len(bars))
    return Panel(name, title, partial(_draw_bars, bars, row_names, metric, unit), height_in, wide=True, fitted=True)


def _power_bar(cell: CellResult) -> _Bar:
    """Return a cell's mean power, with its interval."""
    return cell.power_w, cell.power_ci_w


def _energy_bar(tag: str, cell: CellResult) -> _Bar:
    """Return a cell's energy per op, with its interval. The value is None unless its workload is `tag`."""
    return cell.energy_per_op_j if cell.cell.tag == tag else None, cell.energy_per_op_ci_j


def _time_bar(cell: CellResult) -> _Bar:
    """Return a cell's time per op, with no interval. The value is None if its power is known, and is shown instead."""
    return cell.time_per_op_s if cell.power_w is None else None, None


def _bars_by_name(run: LoadedRun, bar_of: Callable[[CellResult], _Bar]) -> dict[str, _Bar]:
    """Return a bar for each of a run's cells, by name. A sweep, or too many cells, gets only a lowest and a highest."""
    cells = [cell for cell in run.result.cells.values() if bar_of(cell)[0] and analysis_of(cell.cell).cells_are_results]
    sweep_sizes = Counter((cell.cell.tag, cell.experiment) for cell in cells if cell.parameter is not None)
    listed = [cell for cell in cells if sweep_sizes[cell.cell.tag, cell.experiment] < LEAST_SWEEP_CELLS][:_MOST_ROWS]
    listed_cells = [cell.cell for cell in listed]
    names = cell_names([cell.cell_as_run for cell in listed], short=True)
    bars = dict(zip(names, map(bar_of, listed), strict=True))
    unlisted = {cell.cell.tag: analysis_of(cell.cell).title for cell in cells if cell.cell not in listed_cells}
    for tag, title in unlisted.items():
        of_workload = [bar_of(cell) for cell in cells if cell.cell.tag == tag]
        bars[f"{title}, lowest"] = min(of_workload, key=itemgetter(0))
        bars[f"{title}, highest"] = max(of_workload, key=itemgetter(0))
    return bars


def _draw_bars(bars: _Bars, row_names: list[str], metric: str, unit: str, figure: FigureBase) -> None:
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
        axes.barh(centres, lengths, 0.92 * thickness, color=style.colour)
        axes.errorbar(lengths, centres, xerr=whiskers, fmt="none", ecolor=INK, elinewidth=0.8)
        for end, centre, length in zip(lengths + np.nan_to_num(whiskers[1]), centres, lengths, strict=True):
            label = f"{length:#.3g}" if length < 100 else f"{length:.0f}"
            axes.annotate(label, (end, centre), xytext=(3, 0), textcoords="offset points", va="center", size=7.5)
    axes.set_yticks(range(len(row_names)), [shortened(name, 30) for name in row_names])
    axes.set(xlabel=f"{metric} ({shown_unit})", ylim=(len(row_names) - 0.45, -0.55), xlim=(0, 1.1 * axes.get_xlim()[1]))
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
