"""Bar charts: idle against load, the cells that belong to no sweep, and the cost of a recording's work."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter

import numpy as np
from matplotlib.figure import FigureBase

from powerbench.core.cell import Stage
from powerbench.core.counts import chosen_unit
from powerbench.core.formats import shortened
from powerbench.report.cell_text import cell_names
from powerbench.report.figures.panels import INK, errors, prefixed
from powerbench.results.analysis import analysis_of
from powerbench.results.charts import Group, Panel, SeriesStyle
from powerbench.results.records import CellResult, LoadedRun
from powerbench.results.run_counts import whole_run_costs
from powerbench.stats.intervals import Interval

_Bar = tuple[float | None, Interval | None]
_Bars = dict[SeriesStyle, dict[str, _Bar]]
_MOST_ROWS = 16


def levels(runs: Sequence[LoadedRun]) -> Group:
    """Bars of power; of energy, for each workload whose cells can be compared; and of time, where power is unknown."""
    cells = [each.cell for run in runs for each in run.result.cells.values()]
    comparable = {cell.tag: analysis_of(cell).title for cell in cells if cell.traits.family is not None}
    charts: list[tuple[str, str, str, str, Callable[[CellResult], _Bar]]] = [
        ("power", "Mean power", "power", "W", lambda x: (x.power_w, x.power_ci_w)),
        *(
            (f"{tag}-energy", f"Energy of one op: {title}", "energy", "J", partial(_energy, tag))
            for tag, title in comparable.items()
        ),
        ("time", "Time of one op", "time", "s", lambda x: (x.time_per_op_s if x.power_w is None else None, None)),
    ]
    panels, styles = [], dict[SeriesStyle, object]()
    for name, title, figure, unit, bar in charts:
        bars = {SeriesStyle(run.label, at): named for at, run in enumerate(runs) if (named := _rows(run, bar))}
        if bars and (figure != "energy" or sum(map(len, bars.values())) > 1):
            panels.append(_panel(name, title, bars, figure, unit))
            styles |= bars
    heading = "Idle against load" if any(cell.traits.stage in (Stage.COLD, Stage.HOT) for cell in cells) else "Levels"
    simulated = any(runs[style.number].simulated for style in styles)
    return Group("levels", heading, "Means over trials. Whiskers are 95% intervals.", panels, list(styles), simulated)


def unit_costs(runs: Sequence[LoadedRun]) -> Group:
    """Make bars of what one unit of work cost in recordings: in each window that counts it, and in the whole run."""
    bars_by_unit: dict[str, _Bars] = {}
    for number, run in enumerate(runs):
        result = run.result
        if result.measured is None or (unit := chosen_unit(result.units, result.per)) is None:
            continue
        counting = [total for total in result.window_totals if unit in total.costs][:_MOST_ROWS]
        costs = {" / ".join(total.path): total.costs[unit] for total in counting}
        if counting:
            costs["the whole run"] = whole_run_costs(result)[unit]
        if bars := {name: (cost.energy_j, cost.energy_ci_j) for name, cost in costs.items() if cost.energy_j}:
            bars_by_unit.setdefault(unit, {})[SeriesStyle(run.label, number)] = dict(bars)
    panels = [
        _panel(f"unit-energy-{number}", f"Energy, by {shortened(unit)}", bars, f"energy/{shortened(unit, 20)}", "J")
        for number, (unit, bars) in enumerate(bars_by_unit.items(), 1)
    ]
    styles = [style for bars in bars_by_unit.values() for style in bars]
    simulated = any(runs[style.number].simulated for style in styles)
    return Group("units", "What the work cost", "Whiskers are 95% intervals.", panels, styles, simulated)


def _panel(name: str, title: str, bars: _Bars, figure: str, unit: str) -> Panel:
    names = list(dict.fromkeys(name for named in bars.values() for name in named))[: 2 * _MOST_ROWS]
    height_in = 0.65 + len(names) * (0.13 + 0.13 * len(bars))
    return Panel(name, title, partial(_draw, bars, names, figure, unit), height_in, wide=True, fitted=True)


def _energy(tag: str, cell: CellResult) -> _Bar:
    return cell.energy_per_op_j if cell.cell.tag == tag else None, cell.energy_per_op_ci_j


def _rows(run: LoadedRun, bar: Callable[[CellResult], _Bar]) -> dict[str, _Bar]:
    """Where a workload has a sweep, or too many cells to list, its lowest and its highest stand for them."""
    cells = [each for each in run.result.cells.values() if bar(each)[0] and analysis_of(each.cell).cells_are_results]
    swept = Counter((each.cell.tag, each.experiment) for each in cells if each.parameter is not None)
    single = [each for each in cells if swept[each.cell.tag, each.experiment] < 3][:_MOST_ROWS]
    named = dict(zip(cell_names([each.cell for each in single], short=True), map(bar, single), strict=True))
    listed = {each.cell for each in single}
    for tag, title in {x.cell.tag: analysis_of(x.cell).title for x in cells if x.cell not in listed}.items():
        bars = [bar(each) for each in cells if each.cell.tag == tag]
        named |= {f"{title}, lowest": min(bars, key=itemgetter(0)), f"{title}, highest": max(bars, key=itemgetter(0))}
    return named


def _draw(bars: _Bars, names: list[str], figure: str, unit: str, place: FigureBase) -> None:
    axes, thickness = place.subplots(), 0.76 / len(bars)
    scale, unit = prefixed([value or 0.0 for named in bars.values() for value, _ in named.values()], unit)
    for at, (style, named) in enumerate(bars.items()):
        rows = [row for row, name in enumerate(names) if name in named]
        if not rows:
            continue
        values, intervals = zip(*(named[names[row]] for row in rows), strict=True)
        y, x = np.array(rows) + (at - (len(bars) - 1) / 2) * thickness, np.array(values) / scale
        whiskers = errors(values, intervals) / scale
        axes.barh(y, x, 0.92 * thickness, color=style.colour)
        axes.errorbar(x, y, xerr=whiskers, fmt="none", ecolor=INK, elinewidth=0.8)
        for end, middle, value in zip(x + np.nan_to_num(whiskers[1]), y, x, strict=True):
            label = f"{value:#.3g}" if value < 100 else f"{value:.0f}"
            axes.annotate(label, (end, middle), (3, 0), textcoords="offset points", va="center", size=7.5)
    axes.set_yticks(range(len(names)), [shortened(name, 30) for name in names])
    axes.set(xlabel=f"{figure} ({unit})", ylim=(len(names) - 0.45, -0.55), xlim=(0, 1.1 * axes.get_xlim()[1]))
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
