"""Plots the curve of `llm`: an output token's energy against latency, with a point for each level."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np
from matplotlib.figure import FigureBase

from powerbench.llm.cell import Latency, LlmCell
from powerbench.report.figures.panels import INK, make_logarithmic, prefixed, whisker_lengths
from powerbench.results.charts import Panel, PlotGroup, SeriesStyle
from powerbench.results.records import CellResult, LoadedRun

_Curves = Mapping[SeriesStyle, Sequence[CellResult]]
_LATENCY_NAMES = {"tpot": "time per output token", "ttft": "time to the first token"}
_LOGARITHMIC_FROM = 5.0
"""Latencies that differ by this factor get a logarithmic axis."""


def curve_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Plot each run's curve against both latencies. It shows throughput if no run has energy."""
    levels = {
        SeriesStyle(run.label, number): [cell for cell in run.result.cells_of("llm") if cell.experiment == "level"]
        for number, run in enumerate(runs)
    }
    every_level = [cell for cells in levels.values() for cell in cells]
    has_energy = any(cell.energy_per_op_j for cell in every_level)
    limits_s = {name: limit_s for cell in every_level for name, limit_s in cast(LlmCell, cell.cell).options.slo}
    quantity = "Energy" if has_energy else "Throughput"
    panels = []
    styles: dict[SeriesStyle, None] = {}
    for kind, words in _LATENCY_NAMES.items():
        median_only = f"{kind}_p50" in limits_s and f"{kind}_p99" not in limits_s
        latency = cast(Latency, f"{kind}_p50" if median_only else f"{kind}_p99")
        curves = {
            style: shown
            for style, cells in levels.items()
            if (shown := [cell for cell in cells if cell.own[f"{latency}_s"] and _height(cell, has_energy)])
        }
        if curves:
            draw = partial(_draw_curves, curves, latency, limits_s.get(latency), has_energy)
            panels.append(Panel(f"llm-{kind}", f"{quantity} against {words}", draw))
            styles |= dict.fromkeys(curves)
    caption = (
        "Each point is a level, labelled with its concurrency or its requests a second. "
        "Whiskers are 95% intervals, and a dashed line is the SLO."
    )
    simulated = any(runs[style.number].simulated for style in styles)
    return PlotGroup("llm", f"{quantity} against latency", caption, panels, list(styles), simulated)


def _height(cell: CellResult, has_energy: bool) -> float:
    """Return the value that a level is plotted at, or 0 if it has none."""
    return (cell.energy_per_op_j if has_energy else cell.ops_per_s) or 0.0


def _draw_curves(
    curves: _Curves, latency: Latency, limit_s: float | None, has_energy: bool, figure: FigureBase
) -> None:
    """Draw each run's levels against one latency. Concurrencies and rates are joined by separate lines."""
    axes = figure.subplots()
    heights = [_height(cell, has_energy) for cells in curves.values() for cell in cells]
    divisor, unit = prefixed(heights, "J") if has_energy else (1.0, "")
    for style, cells in curves.items():
        for axis, suffix in (("concurrency", ""), ("request_rate", "/s")):
            joined = [cell for cell in cells if cell.op[axis]]
            if not joined:
                continue
            latencies_ms = [1000 * cell.own[f"{latency}_s"] for cell in joined]
            values = [_height(cell, has_energy) for cell in joined]
            whiskers = whisker_lengths(values, [cell.energy_per_op_ci_j for cell in joined]) / divisor
            axes.errorbar(latencies_ms, np.array(values) / divisor, yerr=whiskers, **style.points)
            for index, (cell, latency_ms, value) in enumerate(zip(joined, latencies_ms, values, strict=True)):
                point = (latency_ms, value / divisor)
                # Past saturation, neighbouring levels lie on one another.
                offset = (4, -9) if index % 2 else (4, 3)
                axes.annotate(f"{cell.op[axis]:g}{suffix}", point, xytext=offset, textcoords="offset points", size=7.5)
    if limit_s is not None:
        axes.axvline(1000 * limit_s, color=INK, linestyle="--", linewidth=0.8)
    if axes.dataLim.xmax > _LOGARITHMIC_FROM * axes.dataLim.xmin:
        make_logarithmic(axes, "x")
    kind, percent = latency.split("_")
    axes.set(
        xlabel=f"{kind.upper()} {percent} (ms)",
        ylabel=f"energy/output token ({unit})" if has_energy else "output tokens/s",
        ylim=(0, 1.08 * axes.get_ylim()[1]),
    )
