"""An op's time and energy against a count, on logarithmic axes."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import numpy as np
from matplotlib.figure import FigureBase

from powerbench.core.cell import BASELINE
from powerbench.core.trace import Floats
from powerbench.report.figures.panels import INK, logarithmic
from powerbench.results.charts import Group, Panel, SeriesStyle
from powerbench.results.records import CellResult, LoadedRun

Curves = dict[SeriesStyle, tuple[dict[int, list[float]], Sequence[tuple[str, str, Floats, Floats]]]]
"""For each series, its trials' costs by count, and its fitted laws, best first: label, line style, x and y."""
COSTS = (("time", "time_per_op_s", "s"), ("energy", "energy_per_op_j", "J"))


def size_group(
    runs: Sequence[LoadedRun], tag: str, op: str, x_label: str, base: int, size: Callable[[CellResult], int | None]
) -> Group:
    """A workload's cost against its size, for the runs in which only that varies."""
    panels, every = [], []
    for cost, attribute, unit in COSTS:
        found: Curves = {}
        for at, run in enumerate(runs):
            sizes = {x.cell: size(x) for x in run.result.cells_of(tag) if x.experiment in (None, BASELINE)}
            costs: dict[int, list[float]] = {}
            for trial in run.result.trials:
                if (count := sizes.get(trial.cell)) and (value := getattr(trial, attribute)):
                    costs.setdefault(count, []).append(value)
            if len(costs) == len(sizes) > 2:
                found[SeriesStyle(run.label, at)] = dict(sorted(costs.items())), ()
        if found:
            every.append(found)
            draw = partial(draw_costs, found, x_label, base, f"{cost} per {op} ({unit})")
            panels.append(Panel(f"size-{tag}-{cost}", f"{cost.capitalize()} per {op}", draw))
    caption = "Medians over trials, with their range. Times are the device's own."
    return cost_group("sizes", "Cost against size", caption, panels, every, runs)


def cost_group(
    name: str, heading: str, caption: str, panels: list[Panel], curves: list[Curves], runs: Sequence[LoadedRun]
) -> Group:
    styles = list(dict.fromkeys(style for each in curves for style in each))
    return Group(name, heading, caption, panels, styles, any(runs[style.number].simulated for style in styles))


def draw_costs(curves: Curves, x_label: str, base: int, y_label: str, place: FigureBase) -> None:
    axes = place.subplots()
    values = [value for costs, _ in curves.values() for each in costs.values() for value in each if value > 0] or [1.0]
    for style, (costs, laws) in curves.items():
        low, middle, high = (np.array(list(map(pick, costs.values()))) for pick in (min, median, max))
        whiskers, line = (middle - low, high - middle), "none" if laws else "-"
        axes.errorbar(list(costs), middle, whiskers, linestyle=line, elinewidth=0.7, zorder=3, **style.points)
        for label, line, x, y in laws if len(curves) == 1 else laws[:1]:
            colour = INK if len(curves) == 1 else style.colour
            axes.plot(x, np.where(y > 0, y, np.nan), line, color=colour, linewidth=0.8, label=label)
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(min(values) / 1.6, max(values) * 1.6))
    logarithmic(axes, "x", base)
    logarithmic(axes, "y")
    if axes.get_legend_handles_labels()[1]:
        axes.legend(
            loc="upper right", borderaxespad=0, handlelength=1.5, fontsize=7.5, title="law (misfit)", title_fontsize=7.5
        )
