"""Plots a run's costs, and the energy roofline: the most flops that a joule buys, against flops for each byte."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import FigureBase
from msgspec.structs import replace

from powerbench.core.costs import CostTable, Demand, Transfer
from powerbench.report.figures.bars import Bars, bar_panel
from powerbench.report.figures.panels import make_logarithmic
from powerbench.results.charts import COLOURS, Panel, PlotGroup, SeriesStyle
from powerbench.results.floors import floor_of
from powerbench.results.records import LoadedRun
from powerbench.workloads.costs.cost_table import cost_table
from powerbench.workloads.costs.resources import DATA, dtype_of, kind_of
from powerbench.workloads.gemm.number_formats import FORMATS

_FLOPS_PER_BYTE = np.geomspace(2**-2, 2**13, 61)
"""These reach from a sum of fp32 numbers to well past the point where an fp8 GEMM stops waiting for memory."""
_UNIT_TITLES = {"tensor": "Tensor cores", "vector": "Vector units"}
_BAR_TITLES = {"byte": "A byte", "flop": "A flop"}


def roofline_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Return a plot of the energy roofline for each kind of unit, in each run that priced it and reading memory."""
    panels = []
    simulated = False
    for number, run in enumerate(runs, 1):
        table = cost_table(run.result)
        if table is None or "memory-read" not in table.resources:
            continue
        simulated |= run.simulated
        for kind, title in _UNIT_TITLES.items():
            if units := [name for name in table.resources if kind_of(name) == kind]:
                name, of_run = (f"-{number}", f": {run.label}") if len(runs) > 1 else ("", "")
                panels.append(Panel(f"roofline-{kind}{name}", title + of_run, partial(_draw_roofline, table, units)))
    caption = (
        "The most flops that a joule buys, idle power included, for work that does so many flops for each byte that "
        "it reads from memory. On the left the bytes set the cost, and on the right the flops. Solid lines are on "
        "random data, and dotted ones on zeros. They are computed from the costs of the whole chip."
    )
    return PlotGroup("roofline", "Energy roofline", caption, panels, simulated=simulated)


def costs_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Return bar plots of the joules above idle of a byte and of a flop, with a series for each run's kind of data."""
    bars_by_unit: dict[str, Bars] = {}
    styles: dict[SeriesStyle, bool] = {}
    for number, run in enumerate(runs):
        for row in run.result.details.get("costs", ()):
            if row["dynamic_j"] is not None:
                label = f"{run.label}: {row['data']}" if len(runs) > 1 else row["data"]
                style = SeriesStyle(label, len(DATA) * number + DATA.index(row["data"]))
                styles[style] = run.simulated
                bars = bars_by_unit.setdefault(row["per"], {}).setdefault(style, {})
                bars[row["resource"]] = row["dynamic_j"], row["dynamic_ci_j"]
    panels = [
        bar_panel(f"{unit}-costs", _BAR_TITLES[unit], bars, "energy above idle", "J")
        for unit, bars in bars_by_unit.items()
    ]
    caption = "As the whole chip sustains them. Whiskers are 95% intervals."
    return PlotGroup("costs", "What a byte and a flop cost", caption, panels, list(styles), any(styles.values()))


def flops_per_joule(table: CostTable, unit: str, flops_per_byte: float, toggle_share: float) -> float:
    """Return the height of one unit's roofline, which is the inverse of the floor of a flop."""
    only_that_unit = {name: cost for name, cost in table.resources.items() if name == unit or kind_of(name) == "memory"}
    reads = Transfer(size_bytes=1 / flops_per_byte, working_set_bytes=math.inf, toggle_share=toggle_share)
    writes = replace(reads, size_bytes=0)
    demand = Demand(reads=reads, writes=writes, flops=1, flop_toggle_share=toggle_share)
    floor = floor_of(demand, replace(table, resources=only_that_unit))
    return 1 / floor.energy_j if floor else math.nan


def _draw_roofline(table: CostTable, units: Sequence[str], figure: FigureBase) -> None:
    """Draw each unit's roofline on random data and on zeros. A type has the same colour in every plot."""
    axes = figure.subplots()
    for unit in units:
        dtype = dtype_of(unit)
        colour = COLOURS[list(FORMATS).index(dtype) % len(COLOURS)]
        for toggle_share, linestyle, label in ((1.0, "solid", dtype), (0.0, "dotted", None)):
            heights = [flops_per_joule(table, unit, x, toggle_share) / 1e9 for x in _FLOPS_PER_BYTE]
            axes.plot(_FLOPS_PER_BYTE, heights, color=colour, linestyle=linestyle, linewidth=1.1, label=label)
    axes.set(xlabel="flops for each byte of memory", ylabel="GFLOP for a joule")
    make_logarithmic(axes, "x", base=2)
    make_logarithmic(axes, "y")
    axes.legend(loc="lower right", ncols=2, columnspacing=0.8, handlelength=1.2)
