"""A panel for each of a workload's experiments, on one scale."""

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
from powerbench.report.figures.panels import INK, errors, logarithmic, prefixed
from powerbench.results.analysis import Analysis, Varied, analysis_of
from powerbench.results.charts import Group, Panel, SeriesStyle
from powerbench.results.records import CellResult, LoadedRun
from powerbench.stats.intervals import Interval

_HOLLOW = {Flag.POWER_CAPPED, Flag.THERMALLY_THROTTLED, Flag.CLOCK_DIFFERS, Flag.NON_FINITE_OUTPUT}
_DASHED: dict[str, Any] = {"linestyle": (0, (4, 3)), "linewidth": 0.8}
_OPEN: dict[str, Any] = {"linestyle": "none", "markerfacecolor": "white"}
_ALIKE = 1.6
_MOST_PANELS, _MOST_SERIES = 40, 24


@dataclass(frozen=True)
class Family:
    """The cells of one op in one run."""

    style: SeriesStyle
    cells: list[CellResult]
    simulated: bool

    @property
    def baseline(self) -> CellResult | None:
        return next((cell for cell in self.cells if cell.experiment == BASELINE), None)


@dataclass(frozen=True)
class Scale:
    """What the vertical axis shows. With no `divisor`, that is a percentage of each family's baseline."""

    figure: str
    label: str
    divisor: float | None

    def raw(self, cell: CellResult) -> tuple[float, Interval | None]:
        if self.figure == "energy":
            return cell.energy_per_op_j or 0.0, cell.energy_per_op_ci_j
        return (cell.power_w or 0.0, cell.power_ci_w) if self.figure == "power" else (cell.time_per_op_s or 0.0, None)

    def of(self, family: Family, cells: Sequence[CellResult]) -> tuple[Floats, Floats]:
        """The values and their whiskers."""
        values, intervals = zip(*map(self.raw, cells), strict=True)
        divisor = self.divisor or self.raw(family.baseline or cells[0])[0] / 100
        return np.array(values) / divisor, errors(values, intervals) / divisor

    def top(self, families: Sequence[Family]) -> float:
        return 1.1 * max(float(self.of(family, family.cells)[0].max()) for family in families)


def families(runs: Sequence[LoadedRun], analysis: Analysis) -> list[Family]:
    """A workload's families that have a sweep. Runs with no power are left out, unless no run has any."""
    found: dict[tuple[int, object], list[CellResult]] = {}
    measured = any(cell.power_w for run in runs for cell in run.result.cells.values())
    for at, run in enumerate(runs):
        for each in run.result.cells.values():
            if type(analysis_of(each.cell)) is type(analysis) and (each.power_w or not measured):
                found.setdefault((at, each.op_key), []).append(each)
    swept = {key: cells for key, cells in found.items() if any(len(x) > 2 for x in _by_experiment(cells).values())}
    several_ops = len({cells[0].op_summary for cells in swept.values()}) > 1
    one_a_run, named = len({at for at, _ in swept}) == len(swept), []
    for number, ((at, _), cells) in enumerate(list(swept.items())[:_MOST_SERIES]):
        name, op = runs[at].label, cells[0].op_summary
        label = name if not several_ops else op if len(runs) == 1 else f"{name}: {op}"
        named.append(Family(SeriesStyle(label, at if one_a_run else number), cells, runs[at].simulated))
    return named


def scale_of(found: Sequence[Family], op: str) -> Scale:
    """Energy where every cell has it. Ops that cost very different amounts are each set against their baseline."""
    cells = [cell for family in found for cell in family.cells]
    figure = "energy" if all(cell.energy_per_op_j for cell in cells) else "power" if cells[0].power_w else "time"
    name, unit = {"energy": (f"energy per {op}", "J"), "power": ("power", "W"), "time": (f"time per {op}", "s")}[figure]
    raw = Scale(figure, "", 1.0).raw
    levels = [raw(family.baseline)[0] for family in found if family.baseline]
    if len(levels) == len(found) and min(levels) > 0 and max(levels) > _ALIKE * min(levels):
        return Scale(figure, f"{figure} (% of baseline)", None)
    divisor, unit = prefixed([raw(cell)[0] for cell in cells], unit)
    return Scale(figure, f"{name} ({unit})", divisor)


def sweep_group(name: str, heading: str, found: Sequence[Family], op: str) -> list[Group]:
    """A panel for each experiment of these families. Empty if there are none."""
    if not found:
        return []
    scale, by_name = scale_of(found, op), [_by_experiment(family.cells) for family in found]
    analysis, top = analysis_of(found[0].cells[0].cell), scale.top(found)
    varied = {each: analysis.experiments.get(each) for own in by_name for each, cells in own.items() if len(cells) > 2}
    names = sorted(varied, key=lambda each: int(each.partition("-")[0]) if varied[each] and each[0].isdigit() else 99)
    panels = []
    for at, each in enumerate(names[:_MOST_PANELS], 1):
        known, series = varied[each], [(x, own[each]) for x, own in zip(found, by_name, strict=True) if each in own]
        file = each if known else f"own-{at}-{re.sub(r'[^A-Za-z0-9]+', '-', each)[:40].strip('-')}"
        title = f"{each.partition('-')[0]}. {known.title}" if known else each
        draw = partial(_draw, known or Varied(each, "parameter x"), series, scale, top)
        panels.append(Panel(f"pattern-{file}", title, draw, 2.3))
    caption = "Means over trials, as measured, with 95% intervals. All panels share one vertical scale."
    keys: list[tuple[str, dict[str, Any]]] = []
    if any(family.baseline for family in found):
        keys.append(("baseline: random inputs", {"color": INK, **_DASHED}))
        caption += " The dashed line is the baseline of random inputs, and its band is its interval."
    if hollow := in_order(_HOLLOW.intersection(flag for x in found for cell in x.cells for flag in cell.flags)):
        keys.append((", ".join(hollow), {"color": INK, "marker": "o", "markersize": 3.8, **_OPEN}))
        caption += f" Hollow points are flagged {' or '.join(hollow)}."
    if len(names) > _MOST_PANELS:
        caption += f" These are the first {_MOST_PANELS} of {len(names)} experiments."
    return [Group(name, heading, caption, panels, [x.style for x in found], any(x.simulated for x in found), keys)]


def _by_experiment(cells: Sequence[CellResult]) -> dict[str, list[CellResult]]:
    found: dict[str, list[CellResult]] = {}
    for cell in sorted((cell for cell in cells if cell.parameter is not None), key=lambda cell: cell.parameter or 0.0):
        found.setdefault(cell.experiment_label, []).append(cell)
    return found


def _draw(
    varied: Varied, series: Sequence[tuple[Family, list[CellResult]]], scale: Scale, top: float, place: FigureBase
) -> None:
    axes = place.subplots()
    for family, cells in series:
        style, x = family.style, np.array([cell.parameter for cell in cells], float)
        if family.baseline:
            (level,), (below, above) = scale.of(family, [family.baseline])
            colour = style.colour if len(series) > 1 and scale.divisor else INK
            axes.axhline(level, color=colour, **_DASHED)
            if scale.divisor and np.isfinite(below[0]):
                axes.axhspan(level - below[0], level + above[0], color=colour, alpha=0.12, linewidth=0)
        y, whiskers = scale.of(family, cells)
        hollow = np.array([bool(_HOLLOW.intersection(cell.flags)) for cell in cells])
        axes.errorbar(x, y, whiskers, color=style.colour, elinewidth=0.7)
        axes.plot(x[~hollow], y[~hollow], linestyle="none", **style.points)
        axes.plot(x[hollow], y[hollow], zorder=3, **_OPEN, **style.points)
    axes.set(xlabel=varied.parameter, ylabel=scale.label, ylim=(0, top))
    if varied.doubles and all((cell.parameter or 0) > 0 for _, cells in series for cell in cells):
        logarithmic(axes, "x", 2)
    elif "bits" in varied.parameter:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 4, 8, 10]))
