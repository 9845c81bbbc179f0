"""The charts of `bench`: each sweep's cost and speed for a unit of work, and each variant's energy against its time."""

from collections.abc import Sequence
from functools import partial

from matplotlib.figure import FigureBase

from powerbench.benchmarking.cell import BenchCell
from powerbench.benchmarking.contests import Contest, contests
from powerbench.core.counts import UnitCost
from powerbench.core.formats import shortened
from powerbench.report.figures.panels import INK, errors, logarithmic, prefixed
from powerbench.results.charts import Group, Panel, SeriesStyle
from powerbench.results.records import CellResult, LoadedRun
from powerbench.usercode.benchmarks import PATTERN

_MOST_PANELS, _MOST_NAMED, _MOST_TICKS = 12, 8, 16
_WIDE_RANGE = 30
"""Values that span more than this factor are drawn on a logarithmic axis."""
_Series = dict[SeriesStyle, list[CellResult]]


def sweep_group(runs: Sequence[LoadedRun]) -> Group:
    """Make two panels for each sweep that counts its work: the energy of a unit, and the units in a second."""
    swept = [
        (run, contest)
        for run in runs
        for contest in contests(list(run.result.cells.values()), run.result.per)
        if len(set(map(_place, contest.cells))) > 1
    ][: _MOST_PANELS // 2]
    names = dict.fromkeys(cell.name for _, contest in swept for cell in contest.cells)
    styles = {name: SeriesStyle(name, number) for number, name in enumerate(names)}
    panels = []
    for number, (run, contest) in enumerate(swept, 1):
        title = shortened(contest.cells[0].benchmark + (f" in {run.label}" if len(runs) > 1 else ""), 40)
        for figure, winner in (("energy", contest.cheapest), ("rate", contest.fastest)):
            if winner is not None:
                draw = partial(_draw_sweep, contest, figure, winner, styles)
                panels.append(Panel(f"sweep-{figure}-{number}", f"{title}: {figure}, by {contest.unit}", draw, 2.8))
    caption = "Means over trials. Energy has its 95% interval."
    simulated = any(run.simulated for run, _ in swept)
    return Group("sweeps", "The cheapest and the fastest", caption, panels, list(styles.values()), simulated)


def _place(cell: BenchCell) -> str:
    """Write the values of a cell's axes, which are its place along a sweep."""
    return ", ".join(str(value) for axis, value in cell.values if axis != PATTERN)


def _draw_sweep(
    contest: Contest, figure: str, winner: CellResult, styles: dict[str, SeriesStyle], place: FigureBase
) -> None:
    axes, is_energy = place.subplots(), figure == "energy"
    costs = [contest.cost(entry) for entry in contest.entries]
    values = [(cost.energy_j if is_energy else cost.per_s) or float("nan") for cost in costs]
    known = [value for value in values if value > 0]
    scale, unit = prefixed(known, "J" if is_energy else "/s")
    places = list(dict.fromkeys(map(_place, contest.cells)))
    for name in dict.fromkeys(cell.name for cell in contest.cells):
        rows = [row for row, cell in enumerate(contest.cells) if cell.name == name]
        x = [places.index(_place(contest.cells[row])) for row in rows]
        y = [values[row] for row in rows]
        whiskers = errors(y, [costs[row].energy_ci_j for row in rows]) / scale if is_energy else None
        axes.errorbar(x, [value / scale for value in y], whiskers, elinewidth=0.7, linewidth=0.9, **styles[name].points)
    best = contest.entries.index(winner)
    point = places.index(_place(contest.cells[best])), values[best] / scale
    axes.plot(*point, "o", markersize=9, markerfacecolor="none", markeredgecolor=INK)
    axes.annotate(
        "cheapest" if is_energy else "fastest", point, (0, 8), textcoords="offset points", ha="center", size=7.5
    )
    ticks = range(0, len(places), len(places) // _MOST_TICKS + 1)
    labels = [shortened(places[tick], 14) for tick in ticks]
    axes.set_xticks(ticks, labels, rotation=90 if sum(map(len, labels)) > 36 else 0)
    axis_names = dict.fromkeys(axis for cell in contest.cells for axis, _ in cell.values if axis != PATTERN)
    axes.set(xlabel=shortened(", ".join(axis_names), 50), xlim=(-0.6, len(places) - 0.4))
    axes.set(ylabel=f"energy/{contest.unit} ({unit})" if is_energy else f"{contest.unit} ({unit})")
    if max(known) > _WIDE_RANGE * min(known):
        axes.set(ylim=(min(known) / scale / 1.6, max(known) / scale * 2.5))
        logarithmic(axes, "y")
    else:
        axes.set(ylim=(0, 1.2 * max(known) / scale))


def pareto_group(runs: Sequence[LoadedRun]) -> Group:
    """Make a panel of energy against time for each set of variants."""
    sets: dict[tuple[str, str | None], _Series] = {}
    for number, run in enumerate(runs):
        cells = [(result, result.cell) for result in run.result.cells.values() if isinstance(result.cell, BenchCell)]
        with_variants = {cell.first for _, cell in cells if cell.first != cell.label()}
        for result, cell in cells:
            if cell.first in with_variants and result.own["pareto"] is not None and result.parameter is None:
                series = sets.setdefault((cell.first, result.own["per"]), {})
                series.setdefault(SeriesStyle(run.label, number), []).append(result)
    panels = [
        Panel(f"pareto-{number}", shortened(f"{first}, and its variants", 60), partial(_draw_pareto, series, unit))
        for number, ((first, unit), series) in enumerate(list(sets.items())[:_MOST_PANELS], 1)
    ]
    styles = list(dict.fromkeys(style for series in sets.values() for style in series))
    caption = "Means over trials, with 95% intervals. A hollow point is clearly beaten in both by another variant."
    caption += f" These are the first {_MOST_PANELS} of {len(sets)} sets." if len(sets) > _MOST_PANELS else ""
    simulated = any(runs[style.number].simulated for style in styles)
    keys = [("beaten in both", {"color": INK, "marker": "o", "linestyle": "none", "markerfacecolor": "white"})]
    return Group("pareto", "Energy against time", caption, panels, styles, simulated, keys)


def _cost(result: CellResult, unit: str | None) -> UnitCost:
    if unit is not None:
        return result.costs[unit]
    return UnitCost.of("op", 1, result.energy_per_op_j, result.energy_per_op_ci_j, result.time_per_op_s)


def _draw_pareto(series: _Series, unit: str | None, place: FigureBase) -> None:
    axes = place.subplots()
    points = [(style, result, _cost(result, unit)) for style, results in series.items() for result in results]
    times_s = [1 / cost.per_s if cost.per_s else 0.0 for *_, cost in points]
    scale_s, time_unit = prefixed(times_s, "s")
    scale_j, energy_unit = prefixed([cost.energy_j or 0.0 for *_, cost in points], "J")
    for (style, result, cost), time_s in zip(points, times_s, strict=True):
        x, y = time_s / scale_s, (cost.energy_j or 0.0) / scale_j
        whiskers = errors([cost.energy_j or 0.0], [cost.energy_ci_j]) / scale_j
        face = style.colour if result.own["pareto"] else "white"
        axes.errorbar([x], [y], whiskers, elinewidth=0.7, markerfacecolor=face, **style.points)
        if isinstance(cell := result.cell, BenchCell) and (len(points) <= _MOST_NAMED or result.own["pareto"]):
            name = shortened(cell.variant or cell.benchmark, 20)
            axes.annotate(name, (x, y), (0, 5), textcoords="offset points", ha="center", size=7.5)
    axes.set(xlabel=f"time/{unit or 'op'} ({time_unit})", ylabel=f"energy/{unit or 'op'} ({energy_unit})")
    axes.set(xlim=(0, 1.15 * axes.get_xlim()[1]), ylim=(0, 1.15 * axes.get_ylim()[1]))
