"""Plots each of a workload's experiments in a panel of its own, on one scale."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import FigureBase

from powerbench.core.cell import BASELINE
from powerbench.core.flags import Flag, in_order
from powerbench.core.trace import Floats
from powerbench.report.figures.panels import INK, make_logarithmic, prefixed, whisker_lengths
from powerbench.results.analysis import Analysis, Varied, analysis_of
from powerbench.results.charts import Panel, PlotGroup, SeriesStyle
from powerbench.results.records import CellResult, LoadedRun
from powerbench.stats.intervals import Interval

LEAST_SWEEP_CELLS = 3
"""An experiment with fewer cells is not plotted as a sweep."""
_HOLLOW_FLAGS = {Flag.POWER_CAPPED, Flag.THERMALLY_THROTTLED, Flag.CLOCK_DIFFERS, Flag.NON_FINITE_OUTPUT}
"""A cell with one of these is drawn as a hollow point."""
_DASHED_LINE: dict[str, Any] = {"linestyle": (0, (4, 3)), "linewidth": 0.8}
_HOLLOW_POINTS: dict[str, Any] = {"linestyle": "none", "markerfacecolor": "white"}
_MOST_BASELINE_RATIO = 1.6
"""Ops whose baselines differ by more than this factor are each drawn against their own."""
_UNNUMBERED = 99
"""Experiments with no number sort as if they had this one, which puts them last."""
_MOST_PANELS = 40
_MOST_SERIES = 24


@dataclass(frozen=True)
class Family:
    """The cells of one op in one run, which are drawn as one series."""

    style: SeriesStyle
    cells: list[CellResult]
    simulated: bool

    @property
    def baseline(self) -> CellResult | None:
        """The cell that the family's others are set against, if it has one."""
        return next((cell for cell in self.cells if cell.experiment == BASELINE), None)


@dataclass(frozen=True)
class Scale:
    """What a plot's vertical axis shows: energy, power or time, in a unit or as a percentage of the baseline."""

    metric: str
    label: str
    divisor: float | None
    """Turns a value into the axis's unit. With None, values are a percentage of each family's baseline."""

    def values_and_whiskers(self, family: Family, cells: Sequence[CellResult]) -> tuple[Floats, Floats]:
        """Return the heights of some of a family's cells on this axis, and the lengths of their whiskers."""
        values, intervals = zip(*(_value_and_interval(cell, self.metric) for cell in cells), strict=True)
        divisor = self.divisor or _value(family.baseline or cells[0], self.metric) / 100
        return np.array(values) / divisor, whisker_lengths(values, intervals) / divisor

    def top(self, families: Sequence[Family]) -> float:
        """Return the upper end of the axis, a little above the families' highest value."""
        return 1.1 * max(float(self.values_and_whiskers(family, family.cells)[0].max()) for family in families)


def _value_and_interval(cell: CellResult, metric: str) -> tuple[float, Interval | None]:
    """Return a cell's energy per op, power or time per op, with its interval. An unknown value is 0."""
    if metric == "energy":
        return cell.energy_per_op_j or 0.0, cell.energy_per_op_ci_j
    if metric == "power":
        return cell.power_w or 0.0, cell.power_ci_w
    return cell.time_per_op_s or 0.0, None


def _value(cell: CellResult, metric: str) -> float:
    """Return a cell's energy per op, power or time per op, or 0 if that is unknown."""
    return _value_and_interval(cell, metric)[0]


def families(runs: Sequence[LoadedRun], analysis: Analysis) -> list[Family]:
    """Group one workload's cells by run and op, and return the groups that have a sweep, as series to plot.

    Cells with no power are left out, unless no run has any.
    """
    has_power = any(cell.power_w for run in runs for cell in run.result.cells.values())
    by_run_and_op: dict[tuple[int, object], list[CellResult]] = {}
    for run_number, run in enumerate(runs):
        for cell in run.result.cells.values():
            if type(analysis_of(cell.cell)) is type(analysis) and (cell.power_w or not has_power):
                by_run_and_op.setdefault((run_number, cell.op_key), []).append(cell)
    swept = [(run_number, cells) for (run_number, _), cells in by_run_and_op.items() if _sweep_names(cells)]
    has_several_ops = len({cells[0].op_summary for _, cells in swept}) > 1
    is_one_for_each_run = len({run_number for run_number, _ in swept}) == len(swept)

    series = []
    for number, (run_number, cells) in enumerate(swept[:_MOST_SERIES]):
        run = runs[run_number]
        if not has_several_ops:
            label = run.label
        elif len(runs) == 1:
            label = cells[0].op_summary
        else:
            label = f"{run.label}: {cells[0].op_summary}"
        series.append(Family(SeriesStyle(label, run_number if is_one_for_each_run else number), cells, run.simulated))
    return series


def scale_of(families: Sequence[Family], op: str) -> Scale:
    """Choose the vertical axis for some families: energy if every cell has it, or else power, or else time.

    Ops that cost very different amounts are each set against their baseline.
    """
    cells = [cell for family in families for cell in family.cells]
    if all(cell.energy_per_op_j for cell in cells):
        metric, name, unit = "energy", f"energy per {op}", "J"
    elif cells[0].power_w:
        metric, name, unit = "power", "power", "W"
    else:
        metric, name, unit = "time", f"time per {op}", "s"
    baselines = [_value(family.baseline, metric) for family in families if family.baseline]
    all_have_baselines = len(baselines) == len(families) and min(baselines) > 0
    if all_have_baselines and max(baselines) > _MOST_BASELINE_RATIO * min(baselines):
        return Scale(metric, f"{metric} (% of baseline)", divisor=None)
    divisor, shown_unit = prefixed([_value(cell, metric) for cell in cells], unit)
    return Scale(metric, f"{name} ({shown_unit})", divisor)


def sweep_group(name: str, heading: str, families: Sequence[Family], op: str) -> list[PlotGroup]:
    """Return one group with a plot of each experiment that these families sweep, or none if there are no families."""
    if not families:
        return []
    panels = _experiment_panels(families, scale_of(families, op))
    caption = "Means over trials, as measured, with 95% intervals. All panels share one vertical scale."
    keys: list[tuple[str, dict[str, Any]]] = []
    if any(family.baseline for family in families):
        keys.append(("baseline: random inputs", {"color": INK, **_DASHED_LINE}))
        caption += " The dashed line is the baseline of random inputs, and its band is its interval."
    flags = {flag for family in families for cell in family.cells for flag in cell.flags}
    if hollow_flags := in_order(flags & _HOLLOW_FLAGS):
        keys.append((", ".join(hollow_flags), {"color": INK, "marker": "o", "markersize": 3.8, **_HOLLOW_POINTS}))
        caption += f" Hollow points are flagged {' or '.join(hollow_flags)}."
    if len(panels) > _MOST_PANELS:
        caption += f" These are the first {_MOST_PANELS} of {len(panels)} experiments."
    styles = [family.style for family in families]
    simulated = any(family.simulated for family in families)
    return [PlotGroup(name, heading, caption, panels[:_MOST_PANELS], styles, simulated, keys)]


def _experiment_panels(families: Sequence[Family], scale: Scale) -> list[Panel]:
    """Make a panel for each experiment that any family sweeps: the numbered ones in order, and then the user's."""
    analysis = analysis_of(families[0].cells[0].cell)
    top = scale.top(families)
    experiments_of_families = [(family, _by_experiment(family.cells)) for family in families]
    names = dict.fromkeys(name for family in families for name in _sweep_names(family.cells))

    def experiment_number(name: str) -> int:
        """Return the number that starts the name of one of the workload's experiments, to sort them by."""
        return int(name.partition("-")[0]) if name in analysis.experiments and name[0].isdigit() else _UNNUMBERED

    panels = []
    for position, name in enumerate(sorted(names, key=experiment_number), 1):
        if varied := analysis.experiments.get(name):
            file_name = name
            title = f"{name.partition('-')[0]}. {varied.title}"
        else:
            varied = Varied(name, "parameter x")
            file_name = f"own-{position}-{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40].strip('-')}"
            title = name
        series = [(family, cells[name]) for family, cells in experiments_of_families if name in cells]
        draw = partial(_draw_sweep, varied, series, scale, top)
        panels.append(Panel(f"pattern-{file_name}", title, draw, height_in=2.3))
    return panels


def _sweep_names(cells: Sequence[CellResult]) -> list[str]:
    """Name the experiments that have enough of these cells to be plotted as a sweep."""
    return [name for name, members in _by_experiment(cells).items() if len(members) >= LEAST_SWEEP_CELLS]


def _by_experiment(cells: Sequence[CellResult]) -> dict[str, list[CellResult]]:
    """Group the cells that have a parameter by their experiment, each group in rising order of the parameter."""
    with_parameter = [cell for cell in cells if cell.parameter is not None]
    groups: dict[str, list[CellResult]] = {}
    for cell in sorted(with_parameter, key=lambda cell: cell.parameter or 0.0):
        groups.setdefault(cell.experiment_label, []).append(cell)
    return groups


def _draw_sweep(
    varied: Varied, series: Sequence[tuple[Family, list[CellResult]]], scale: Scale, top: float, figure: FigureBase
) -> None:
    """Draw one experiment: each family's values against the parameter, with its baseline as a dashed line."""
    axes = figure.subplots()
    for family, cells in series:
        style = family.style
        if family.baseline:
            (level,), (below, above) = scale.values_and_whiskers(family, [family.baseline])
            colour = style.colour if len(series) > 1 and scale.divisor else INK
            axes.axhline(level, color=colour, **_DASHED_LINE)
            if scale.divisor and np.isfinite(below[0]):
                axes.axhspan(level - below[0], level + above[0], color=colour, alpha=0.12, linewidth=0)
        parameters = np.array([cell.parameter for cell in cells], float)
        values, whiskers = scale.values_and_whiskers(family, cells)
        is_hollow = np.array([bool(_HOLLOW_FLAGS.intersection(cell.flags)) for cell in cells])
        axes.errorbar(parameters, values, whiskers, color=style.colour, elinewidth=0.7)
        axes.plot(parameters[~is_hollow], values[~is_hollow], linestyle="none", **style.points)
        axes.plot(parameters[is_hollow], values[is_hollow], zorder=3, **_HOLLOW_POINTS, **style.points)
    axes.set(xlabel=varied.parameter, ylabel=scale.label, ylim=(0, top))
    if varied.doubles and all((cell.parameter or 0) > 0 for _, cells in series for cell in cells):
        make_logarithmic(axes, "x", base=2)
    elif "bits" in varied.parameter:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 4, 8, 10]))
