"""Plots energy against the bit metrics of the inputs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import FigureBase

from powerbench.core.trace import Floats
from powerbench.report.figures.sweeps import Family, scale_of
from powerbench.results.charts import Panel, PlotGroup, SeriesStyle
from powerbench.stats.trends import metric_correlation

_METRICS = {
    "toggle_k": ("Toggles along k", "share of bits that differ between neighbours"),
    "hamming_weight": ("Hamming weight", "set bits per element"),
    "alignment": ("Bit alignment", "share of bits on which A and B agree"),
}
"""The title and the axis label of each bit metric."""
_LEAST_CELLS = 5
_MOST_LEGEND_ENTRIES = 6


def bits_group(families: Sequence[Family], op: str) -> list[PlotGroup]:
    """Return one group with a plot of energy against each bit metric, or none if too few cells have bit metrics."""
    shown = [
        family for family in families if sum(bool(cell.bits and cell.power_w) for cell in family.cells) >= _LEAST_CELLS
    ]
    if not shown:
        return []
    scale = scale_of(shown, op)
    panels = []
    for metric, (title, x_label) in _METRICS.items():
        if all((cell.bits or {}).get(metric) is None for family in shown for cell in family.cells):
            continue
        points = {}
        for family in shown:
            metric_values = np.array([(cell.bits or {}).get(metric) for cell in family.cells], float)
            heights, _ = scale.values_and_whiskers(family, family.cells)
            points[family.style] = metric_values, heights
        draw = partial(_draw_scatter, points, x_label, scale.label, scale.top(shown))
        panels.append(Panel(f"bits-{metric.replace('_', '-')}", title, draw))
    caption = "A point for each input measured. ρ is Spearman's rank correlation over the points."
    styles = [family.style for family in shown]
    simulated = any(family.simulated for family in shown)
    return [PlotGroup("bits", "Energy against bits", caption, panels, styles, simulated)]


def _draw_scatter(
    points: dict[SeriesStyle, tuple[Floats, Floats]], x_label: str, y_label: str, top: float, figure: FigureBase
) -> None:
    """Draw each series as a scatter plot, with its rank correlation in the legend."""
    axes = figure.subplots()
    for style, (x, y) in points.items():
        rho = metric_correlation(x, y)
        label = None if rho is None else f"ρ = {rho:+.2f}".replace("-", "−")
        axes.plot(x, y, style.marker, color=style.colour, markersize=3.5, markeredgewidth=0, alpha=0.65, label=label)
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, top))
    _, labels = axes.get_legend_handles_labels()
    if 0 < len(labels) <= _MOST_LEGEND_ENTRIES:
        text_only: dict[str, Any] = {"handlelength": 0, "markerscale": 0, "handletextpad": 0, "labelcolor": "linecolor"}
        axes.legend(loc="lower center", ncols=2, columnspacing=0.6, borderaxespad=0, **text_only)
