"""Each variant's energy against its time."""

from collections.abc import Sequence
from functools import partial

from matplotlib.figure import FigureBase

from powerbench.core.formats import shortened
from powerbench.report.figures.panels import INK, Group, Panel, SeriesStyle, errors, prefixed
from powerbench.results.loading import LoadedRun
from powerbench.results.records import CellResult
from powerbench.workloads.own.cell import OwnCell

_MOST_PANELS, _MOST_NAMED = 12, 8
_Series = dict[SeriesStyle, list[CellResult]]


def pareto_group(runs: Sequence[LoadedRun]) -> Group:
    """A panel for each set of variants."""
    sets: dict[str, _Series] = {}
    for at, run in enumerate(runs):
        for each in run.result.cells.values():
            if isinstance(cell := each.cell, OwnCell) and each.own["pareto"] is not None and each.parameter is None:
                sets.setdefault(cell.first, {}).setdefault(SeriesStyle(run.label, at), []).append(each)
    panels = [
        Panel(f"pareto-{at}", shortened(f"{first}, and its variants", 60), partial(_draw, series))
        for at, (first, series) in enumerate(list(sets.items())[:_MOST_PANELS], 1)
    ]
    styles = list(dict.fromkeys(style for series in sets.values() for style in series))
    caption = "Means over trials, with 95% intervals. A hollow point is clearly beaten in both by another variant."
    caption += f" These are the first {_MOST_PANELS} of {len(sets)} sets." if len(sets) > _MOST_PANELS else ""
    simulated = any(runs[style.number].simulated for style in styles)
    keys = [("beaten in both", {"color": INK, "marker": "o", "linestyle": "none", "markerfacecolor": "white"})]
    return Group("pareto", "Energy against time", caption, panels, styles, simulated, keys)


def _draw(series: _Series, place: FigureBase) -> None:
    axes, every = place.subplots(), [cell for cells in series.values() for cell in cells]
    per_s, time_unit = prefixed([cell.time_per_op_s or 0.0 for cell in every], "s")
    per_j, energy_unit = prefixed([cell.energy_per_op_j or 0.0 for cell in every], "J")
    for style, cells in series.items():
        for cell in cells:
            x, joules = (cell.time_per_op_s or 0.0) / per_s, cell.energy_per_op_j or 0.0
            whiskers = errors([joules], [cell.energy_per_op_ci_j]) / per_j
            face = style.colour if cell.own["pareto"] else "white"
            axes.errorbar([x], [joules / per_j], whiskers, elinewidth=0.7, markerfacecolor=face, **style.points)
            if isinstance(own := cell.cell, OwnCell) and (len(every) <= _MOST_NAMED or cell.own["pareto"]):
                name = shortened(own.variant or own.benchmark, 20)
                axes.annotate(name, (x, joules / per_j), (0, 5), textcoords="offset points", ha="center", size=7.5)
    axes.set(xlabel=f"time per op ({time_unit})", ylabel=f"energy per op ({energy_unit})")
    axes.set(xlim=(0, 1.15 * axes.get_xlim()[1]), ylim=(0, 1.15 * axes.get_ylim()[1]))
