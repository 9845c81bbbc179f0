"""Plots an op's time and energy against a count, on logarithmic axes."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import numpy as np
from matplotlib.figure import FigureBase

from powerbench.core.cell import BASELINE
from powerbench.core.trace import Floats
from powerbench.report.figures.panels import INK, make_logarithmic
from powerbench.results.charts import Panel, PlotGroup, SeriesStyle
from powerbench.results.records import CellResult, LoadedRun, RunResult

Curves = dict[SeriesStyle, tuple[dict[int, list[float]], Sequence[tuple[str, str, Floats, Floats]]]]
"""For each series, its trials' costs by count, and its fitted laws, best first: label, line style, x and y."""
COSTS = (("time", "time_per_op_s", "s"), ("energy", "energy_per_op_j", "J"))
"""Each cost's name, the attribute of a trial that holds it, and its unit."""
_LEAST_SIZES = 3
_Y_MARGIN = 1.6
"""The vertical axis reaches beyond the values by this factor."""


def size_group(
    runs: Sequence[LoadedRun], tag: str, op: str, x_label: str, base: int, size: Callable[[CellResult], int | None]
) -> PlotGroup:
    """Make the plots of an op's time and energy against its size, for the runs in which only the size varies.

    `tag` names the workload, `size` gives a cell's size, and `base` is that of the logarithmic axis of sizes.
    """
    panels = []
    curves_of_panels = []
    for cost, attribute, unit in COSTS:
        curves: Curves = {}
        for number, run in enumerate(runs):
            if costs := _costs_by_size(run.result, tag, size, attribute):
                curves[SeriesStyle(run.label, number)] = costs, ()
        if curves:
            curves_of_panels.append(curves)
            draw = partial(draw_costs, curves, x_label, base, f"{cost} per {op} ({unit})")
            panels.append(Panel(f"size-{tag}-{cost}", f"{cost.capitalize()} per {op}", draw))
    caption = "Medians over trials, with their range. Times are the device's own."
    return cost_group("sizes", "Cost against size", caption, panels, curves_of_panels, runs)


def _costs_by_size(
    result: RunResult, tag: str, size_of: Callable[[CellResult], int | None], attribute: str
) -> dict[int, list[float]]:
    """Return the trials' time or energy by size, smallest first. It is empty unless several cells each have a size."""
    sizes = {cell.cell: size_of(cell) for cell in result.cells_of(tag) if cell.experiment in (None, BASELINE)}
    costs: dict[int, list[float]] = {}
    for trial in result.trials:
        size = sizes.get(trial.cell)
        if size and (cost := getattr(trial, attribute)):
            costs.setdefault(size, []).append(cost)
    only_size_varies = len(costs) == len(sizes)
    return dict(sorted(costs.items())) if only_size_varies and len(sizes) >= _LEAST_SIZES else {}


def cost_group(
    name: str, heading: str, caption: str, panels: list[Panel], curves: list[Curves], runs: Sequence[LoadedRun]
) -> PlotGroup:
    """Put panels of cost curves under one heading, with a legend of all their series."""
    styles = list(dict.fromkeys(style for of_panel in curves for style in of_panel))
    simulated = any(runs[style.number].simulated for style in styles)
    return PlotGroup(name, heading, caption, panels, styles, simulated)


def draw_costs(curves: Curves, x_label: str, base: int, y_label: str, figure: FigureBase) -> None:
    """Draw each series' median cost and its range against a count, with its fitted laws, on logarithmic axes."""
    axes = figure.subplots()
    is_only_series = len(curves) == 1
    positive_costs = []
    for style, (costs, laws) in curves.items():
        positive_costs += [cost for of_trials in costs.values() for cost in of_trials if cost > 0]
        low = np.array([min(of_trials) for of_trials in costs.values()])
        middle = np.array([median(of_trials) for of_trials in costs.values()])
        high = np.array([max(of_trials) for of_trials in costs.values()])
        whiskers = middle - low, high - middle
        joining_line = "none" if laws else "-"
        axes.errorbar(list(costs), middle, whiskers, linestyle=joining_line, elinewidth=0.7, zorder=3, **style.points)
        colour = INK if is_only_series else style.colour
        for label, line, x, y in laws if is_only_series else laws[:1]:
            axes.plot(x, np.where(y > 0, y, np.nan), line, color=colour, linewidth=0.8, label=label)
    limits = min(positive_costs, default=1.0) / _Y_MARGIN, max(positive_costs, default=1.0) * _Y_MARGIN
    axes.set(xlabel=x_label, ylabel=y_label, ylim=limits)
    make_logarithmic(axes, "x", base)
    make_logarithmic(axes, "y")
    _, labels = axes.get_legend_handles_labels()
    if labels:
        axes.legend(
            loc="upper right", borderaxespad=0, handlelength=1.5, fontsize=7.5, title="law (misfit)", title_fontsize=7.5
        )
