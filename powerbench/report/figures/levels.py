"""Bar plots: idle against load, the cells that belong to no sweep, and the cost of a recording's work."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from powerbench.core.cell import Stage
from powerbench.core.counts import chosen_unit
from powerbench.core.formats import shortened
from powerbench.report.cell_text import cell_names
from powerbench.report.figures.bars import Bar, Bars, bar_panel
from powerbench.report.figures.sweeps import LEAST_SWEEP_CELLS
from powerbench.results.analysis import analysis_of
from powerbench.results.charts import PlotGroup, SeriesStyle
from powerbench.results.records import CellResult, LoadedRun
from powerbench.results.run_counts import whole_run_costs

_MOST_ROWS = 16


class _BarPlot(NamedTuple):
    """What one bar plot of cells shows."""

    name: str
    title: str
    metric: str
    unit: str
    bar_of: Callable[[CellResult], Bar]


def levels_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Make bar plots of the cells' power, of each workload's energy per op, and of time where power is unknown."""
    cells = [result.cell for run in runs for result in run.result.cells.values()]
    analyses = {cell.tag: analysis_of(cell) for cell in cells if cell.traits.family is not None}
    comparable = {tag: analysis.title for tag, analysis in analyses.items() if analysis.ops_are_alike}
    plots = [_BarPlot("power", "Mean power", metric="power", unit="W", bar_of=_power_bar)]
    for tag, title in comparable.items():
        bar_of = partial(_energy_bar, tag)
        plots.append(_BarPlot(f"{tag}-energy", f"Energy of one op: {title}", metric="energy", unit="J", bar_of=bar_of))
    plots.append(_BarPlot("time", "Time of one op", metric="time", unit="s", bar_of=_time_bar))

    panels = []
    styles: dict[SeriesStyle, None] = {}
    for plot in plots:
        bars: Bars = {}
        for number, run in enumerate(runs):
            if bars_of_run := _bars_by_name(run, plot.bar_of):
                bars[SeriesStyle(run.label, number)] = bars_of_run
        if bars and (plot.metric != "energy" or sum(map(len, bars.values())) > 1):
            panels.append(bar_panel(plot.name, plot.title, bars, plot.metric, plot.unit))
            styles |= dict.fromkeys(bars)
    heading = "Idle against load" if any(cell.traits.stage in (Stage.COLD, Stage.HOT) for cell in cells) else "Levels"
    simulated = any(runs[style.number].simulated for style in styles)
    return PlotGroup(
        "levels", heading, "Means over trials. Whiskers are 95% intervals.", panels, list(styles), simulated
    )


def unit_costs_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Make bar plots of the energy of one unit of work in recordings: in each window that counts it, and overall."""
    bars_by_unit: dict[str, Bars] = {}
    for number, run in enumerate(runs):
        result = run.result
        if result.measured is None or (unit := chosen_unit(result.units, result.per)) is None:
            continue
        counting = [total for total in result.window_totals if unit in total.costs][:_MOST_ROWS]
        costs = {" / ".join(total.path): total.costs[unit] for total in counting}
        if counting:
            costs["the whole run"] = whole_run_costs(result)[unit]
        bars_of_run: dict[str, Bar] = {
            name: (cost.energy_j, cost.energy_ci_j) for name, cost in costs.items() if cost.energy_j
        }
        if bars_of_run:
            bars_by_unit.setdefault(unit, {})[SeriesStyle(run.label, number)] = bars_of_run
    panels = []
    for number, (unit, bars) in enumerate(bars_by_unit.items(), 1):
        title = f"Energy, by {shortened(unit)}"
        panels.append(bar_panel(f"unit-energy-{number}", title, bars, f"energy/{shortened(unit, 20)}", "J"))
    styles = [style for bars in bars_by_unit.values() for style in bars]
    simulated = any(runs[style.number].simulated for style in styles)
    return PlotGroup("units", "What the work cost", "Whiskers are 95% intervals.", panels, styles, simulated)


def _power_bar(cell: CellResult) -> Bar:
    """Return a cell's mean power, with its interval."""
    return cell.power_w, cell.power_ci_w


def _energy_bar(tag: str, cell: CellResult) -> Bar:
    """Return a cell's energy per op, with its interval. The value is None unless its workload is `tag`."""
    return cell.energy_per_op_j if cell.cell.tag == tag else None, cell.energy_per_op_ci_j


def _time_bar(cell: CellResult) -> Bar:
    """Return a cell's time per op, with no interval. The value is None if its power is known, and is shown instead."""
    return cell.time_per_op_s if cell.power_w is None else None, None


def _bars_by_name(run: LoadedRun, bar_of: Callable[[CellResult], Bar]) -> dict[str, Bar]:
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
