"""Energy against the bit metrics of the inputs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import FigureBase

from powerbench.core.trace import Floats
from powerbench.report.figures.sweeps import Family, scale_of
from powerbench.results.charts import Group, Panel, SeriesStyle
from powerbench.stats.trends import metric_correlation

_METRICS = {
    "toggle_k": ("Toggles along k", "share of bits that differ between neighbours"),
    "hamming_weight": ("Hamming weight", "set bits per element"),
    "alignment": ("Bit alignment", "share of bits on which A and B agree"),
}
_LEAST_CELLS = 5


def bits_group(families: Sequence[Family], op: str) -> list[Group]:
    """A panel for each bit metric. Empty unless a family has enough cells with bits."""
    found = [each for each in families if sum(bool(x.bits and x.power_w) for x in each.cells) >= _LEAST_CELLS]
    if not found:
        return []
    scale, panels = scale_of(found, op), []
    for metric, (title, label) in _METRICS.items():
        points = {
            each.style: (
                np.array([(x.bits or {}).get(metric) for x in each.cells], float),
                scale.of(each, each.cells)[0],
            )
            for each in found
        }
        draw = partial(_draw, points, label, scale.label, scale.top(found))
        panels.append(Panel(f"bits-{metric.replace('_', '-')}", title, draw))
    caption = "A point for each input measured. ρ is Spearman's rank correlation over the points."
    simulated = any(each.simulated for each in found)
    return [Group("bits", "Energy against bits", caption, panels, [each.style for each in found], simulated)]


def _draw(
    points: dict[SeriesStyle, tuple[Floats, Floats]], x_label: str, y_label: str, top: float, place: FigureBase
) -> None:
    axes = place.subplots()
    for style, (x, y) in points.items():
        rho = metric_correlation(x, y)
        label = None if rho is None else f"ρ = {rho:+.2f}".replace("-", "−")
        axes.plot(x, y, style.marker, color=style.colour, markersize=3.5, markeredgewidth=0, alpha=0.65, label=label)
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, top))
    if 0 < len(axes.get_legend_handles_labels()[1]) <= 6:
        text_only: dict[str, Any] = {"handlelength": 0, "markerscale": 0, "handletextpad": 0, "labelcolor": "linecolor"}
        axes.legend(loc="lower center", ncols=2, columnspacing=0.6, borderaxespad=0, **text_only)
