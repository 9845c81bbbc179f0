"""The plots of `bench`: each sweep's cost and speed, each op's energy, and each variant's energy against its time."""

from collections.abc import Sequence
from functools import partial

from matplotlib.figure import FigureBase

from powerbench.benchmarking.cell import BenchCell
from powerbench.benchmarking.contests import Contest, contests
from powerbench.core.counts import UnitCost
from powerbench.core.flags import WORK_MISSING
from powerbench.core.formats import shortened
from powerbench.report.cell_text import cell_names
from powerbench.report.figures.bars import Bars, bar_panel
from powerbench.report.figures.panels import INK, make_logarithmic, prefixed, whisker_lengths
from powerbench.results.charts import Panel, PlotGroup, SeriesStyle
from powerbench.results.records import CellResult, LoadedRun

_MOST_PANELS = 12
_MOST_NAMED_POINTS = 8
"""With more points than this, only those that no other beats get a name."""
_MOST_TICKS = 16
_WIDE_RANGE = 30
"""Values that span more than this factor are drawn on a logarithmic axis."""
_Series = dict[SeriesStyle, list[CellResult]]


def contests_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Make two plots for each sweep that counts its work: the energy of a unit, and the units in a second."""
    swept = [
        (run, contest)
        for run in runs
        for contest in contests(list(run.result.cells.values()), run.result.per)
        if len(set(map(_axis_values_text, contest.cells))) > 1
    ][: _MOST_PANELS // 2]
    names = dict.fromkeys(cell.name for _, contest in swept for cell in contest.cells)
    styles = {name: SeriesStyle(name, number) for number, name in enumerate(names)}
    panels = []
    for number, (run, contest) in enumerate(swept, 1):
        benchmark = shortened(contest.cells[0].benchmark + (f" in {run.label}" if len(runs) > 1 else ""), 40)
        for metric, winner in (("energy", contest.cheapest), ("rate", contest.fastest)):
            if winner is not None:
                title = f"{benchmark}: {metric}, by {contest.unit}"
                draw = partial(_draw_contest, contest, metric, winner, styles)
                panels.append(Panel(f"sweep-{metric}-{number}", title, draw, height_in=2.8))
    caption = "Means over trials. Energy has its 95% interval."
    simulated = any(run.simulated for run, _ in swept)
    return PlotGroup("sweeps", "The cheapest and the fastest", caption, panels, list(styles.values()), simulated)


def _axis_values_text(cell: BenchCell) -> str:
    """Write the values of a cell's axes, without its pattern, as the label of its place along a sweep."""
    return ", ".join(str(value) for _, value in cell.values_without_pattern)


def _draw_contest(
    contest: Contest, metric: str, winner: CellResult, styles: dict[str, SeriesStyle], figure: FigureBase
) -> None:
    """Draw each variant's energy for a unit, or its units in a second, along a sweep, with a ring around the winner."""
    axes = figure.subplots()
    is_energy = metric == "energy"
    cells = contest.cells
    costs = [contest.cost(entry) for entry in contest.entries]
    values = [(cost.energy_j if is_energy else cost.per_s) or float("nan") for cost in costs]
    known = [value for value in values if value > 0]
    divisor, unit = prefixed(known, "J" if is_energy else "/s")
    places = list(dict.fromkeys(map(_axis_values_text, cells)))
    positions = [places.index(_axis_values_text(cell)) for cell in cells]
    for name in dict.fromkeys(cell.name for cell in cells):
        rows = [row for row, cell in enumerate(cells) if cell.name == name]
        whiskers = None
        if is_energy:
            whiskers = (
                whisker_lengths([values[row] for row in rows], [costs[row].energy_ci_j for row in rows]) / divisor
            )
        x = [positions[row] for row in rows]
        y = [values[row] / divisor for row in rows]
        axes.errorbar(x, y, whiskers, elinewidth=0.7, linewidth=0.9, **styles[name].points)

    best = contest.entries.index(winner)
    point = positions[best], values[best] / divisor
    axes.plot(*point, "o", markersize=9, markerfacecolor="none", markeredgecolor=INK)
    axes.annotate(
        "cheapest" if is_energy else "fastest", point, xytext=(0, 8), textcoords="offset points", ha="center", size=7.5
    )

    ticks = range(0, len(places), len(places) // _MOST_TICKS + 1)
    labels = [shortened(places[tick], 14) for tick in ticks]
    axes.set_xticks(ticks, labels, rotation=90 if sum(map(len, labels)) > 36 else 0)
    axis_names = dict.fromkeys(axis for cell in cells for axis, _ in cell.values_without_pattern)
    axes.set(xlabel=shortened(", ".join(axis_names), 50), xlim=(-0.6, len(places) - 0.4))
    axes.set(ylabel=f"energy/{contest.unit} ({unit})" if is_energy else f"{contest.unit} ({unit})")
    if max(known) > _WIDE_RANGE * min(known):
        axes.set(ylim=(min(known) / divisor / 1.6, max(known) / divisor * 2.5))
        make_logarithmic(axes, "y")
    else:
        axes.set(ylim=(0, 1.2 * max(known) / divisor))


def energy_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Make bar plots of each op's energy, for the unit of work that it is compared by, apart from swept patterns."""
    bars_by_unit: dict[str | None, Bars] = {}
    for number, run in enumerate(runs):
        results = [
            result
            for result in run.result.cells.values()
            if isinstance(result.cell, BenchCell) and result.parameter is None and WORK_MISSING.isdisjoint(result.flags)
        ]
        for name, result in zip(cell_names([result.cell for result in results], short=True), results, strict=True):
            unit = result.own["per"]
            if (cost := _cost_of_unit(result, unit)).energy_j:
                of_run = bars_by_unit.setdefault(unit, {}).setdefault(SeriesStyle(run.label, number), {})
                of_run[name] = cost.energy_j, cost.energy_ci_j
    panels = []
    for number, (unit, bars) in enumerate(list(bars_by_unit.items())[:_MOST_PANELS], 1):
        title = "Energy of one op" if unit is None else f"Energy, by {shortened(unit)}"
        panels.append(bar_panel(f"variant-energy-{number}", title, bars, f"energy/{shortened(unit or 'op', 20)}", "J"))
    styles = list(dict.fromkeys(style for bars in bars_by_unit.values() for style in bars))
    caption = "Means over trials. The shorter bar is the cheaper. Whiskers are 95% intervals."
    return PlotGroup(
        "variants", "Energy", caption, panels, styles, any(runs[style.number].simulated for style in styles)
    )


def pareto_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Make a plot of energy against time for each set of variants that are compared with one another."""
    variant_sets: dict[tuple[str, str | None], _Series] = {}
    for number, run in enumerate(runs):
        cells = [(result, result.cell) for result in run.result.cells.values() if isinstance(result.cell, BenchCell)]
        with_variants = {cell.first for _, cell in cells if cell.first != cell.label()}
        for result, cell in cells:
            if cell.first in with_variants and result.own["pareto"] is not None and result.parameter is None:
                series = variant_sets.setdefault((cell.first, result.own["per"]), {})
                series.setdefault(SeriesStyle(run.label, number), []).append(result)
    panels = [
        Panel(f"pareto-{number}", shortened(f"{first}, and its variants", 60), partial(_draw_pareto, series, unit))
        for number, ((first, unit), series) in enumerate(list(variant_sets.items())[:_MOST_PANELS], 1)
    ]
    styles = list(dict.fromkeys(style for series in variant_sets.values() for style in series))
    caption = "Means over trials, with 95% intervals. A hollow point is clearly beaten in both by another variant."
    caption += (
        f" These are the first {_MOST_PANELS} of {len(variant_sets)} sets." if len(variant_sets) > _MOST_PANELS else ""
    )
    simulated = any(runs[style.number].simulated for style in styles)
    keys = [("beaten in both", {"color": INK, "marker": "o", "linestyle": "none", "markerfacecolor": "white"})]
    return PlotGroup("pareto", "Energy against time", caption, panels, styles, simulated, keys)


def _cost_of_unit(result: CellResult, unit: str | None) -> UnitCost:
    """Return a cell's energy and rate for one unit of its work, or for one op if `unit` is None."""
    if unit is not None:
        return result.costs[unit]
    return UnitCost.of("op", 1, result.energy_per_op_j, result.energy_per_op_ci_j, result.time_per_op_s)


def _draw_pareto(series: _Series, unit: str | None, figure: FigureBase) -> None:
    """Draw each variant as a point of energy against time. A point is hollow if another beats it in both."""
    axes = figure.subplots()
    points = [(style, result, _cost_of_unit(result, unit)) for style, results in series.items() for result in results]
    times_s = [1 / cost.per_s if cost.per_s else 0.0 for *_, cost in points]
    time_divisor, time_unit = prefixed(times_s, "s")
    energy_divisor, energy_unit = prefixed([cost.energy_j or 0.0 for *_, cost in points], "J")
    for (style, result, cost), time_s in zip(points, times_s, strict=True):
        x = time_s / time_divisor
        y = (cost.energy_j or 0.0) / energy_divisor
        whiskers = whisker_lengths([cost.energy_j or 0.0], [cost.energy_ci_j]) / energy_divisor
        face = style.colour if result.own["pareto"] else "white"
        axes.errorbar([x], [y], whiskers, elinewidth=0.7, markerfacecolor=face, **style.points)
        cell = result.cell
        if isinstance(cell, BenchCell) and (len(points) <= _MOST_NAMED_POINTS or result.own["pareto"]):
            name = shortened(cell.variant or cell.benchmark, 20)
            axes.annotate(name, (x, y), xytext=(0, 5), textcoords="offset points", ha="center", size=7.5)
    axes.set(xlabel=f"time/{unit or 'op'} ({time_unit})", ylabel=f"energy/{unit or 'op'} ({energy_unit})")
    axes.set(xlim=(0, 1.15 * axes.get_xlim()[1]), ylim=(0, 1.15 * axes.get_ylim()[1]))
