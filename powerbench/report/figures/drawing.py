"""Turns panels into SVG for a page, and into files for a paper."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from powerbench.core.formats import shortened
from powerbench.report.figures.panels import GRID, INK
from powerbench.results.charts import SHADE_OPACITY, Panel, PlotGroup

COLUMN_IN = 3.4
"""The width of a paper's column."""
PAGE_IN = 7.0
"""The width of a paper's page."""
_MOST_PANELS_ON_SHEET = 30
_SMALL_PANEL_WIDTH_IN = 2.9
_SMALL_PANEL_HEIGHT_IN = 2.1
"""Panels are this small on a sheet that has three columns."""
_LEGEND_ROW_IN = 0.17
_PRINT_DOTS_PER_IN = 300
_STYLE: dict[str, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": GRID,
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.1,
    "path.simplify": False,
    "text.parse_math": False,
    # Publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
}
_NO_METADATA: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "pdf": dict.fromkeys(("Creator", "Producer", "CreationDate")),
    "png": dict.fromkeys(("Software",)),
}


def inline_svg(panel: Panel, simulated: bool, width_in: float, salt: str) -> str:
    """Draw a panel as SVG to embed in a page. `salt` keeps its ids apart from those of the page's other pictures."""
    with _our_style({"svg.fonttype": "none", "svg.hashsalt": salt}):
        height_in = panel.height_in
        picture = Figure((width_in, height_in), layout="constrained" if panel.fitted else None)
        if not panel.fitted:
            picture.subplots_adjust(
                left=0.62 / width_in, bottom=0.44 / height_in, right=1 - 0.14 / width_in, top=1 - 0.08 / height_in
            )
        panel.draw(picture)
        if simulated:
            _stamp_simulated(picture)
        return _compact_svg(_saved(picture, "svg", transparent=True).decode())


def _compact_svg(svg: str) -> str:
    """Shrink Matplotlib's SVG for a page: drop its prolog, size, styles, group ids, spaces and spare decimals."""
    svg = re.sub(r'^.*?<svg[^>]*?( viewBox="[^"]*")[^>]*>', r'<svg\1 aria-hidden="true">', svg, count=1, flags=re.S)
    # A user's text cannot hold a `<`, so these touch only markup.
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    svg = re.sub(r"<style.*?</style>|(?<=>)\s+(?=<)", "", svg, flags=re.S)
    return re.sub(r"<(?:path|use)[^>]*>", lambda tag: re.sub(r"(\.\d\d)\d+| (?=\n)", r"\1", tag[0]), svg)


def files(group: PlotGroup, suffix: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of a picture file for each of a group's panels, and of one sheet with all of them."""
    for panel in group.panels:
        yield f"{panel.name}.{suffix}", encode(sheet(group, [panel]), suffix, salt=group.name)
    if len(group.panels) > 1 and not any(panel.wide for panel in group.panels):
        yield (
            f"{group.name}.{suffix}",
            encode(sheet(group, group.panels[:_MOST_PANELS_ON_SHEET]), suffix, salt=group.name),
        )


def sheet(group: PlotGroup, panels: Sequence[Panel]) -> Figure:
    """Draw some of a group's panels in a grid, above its legend, at the width of a paper's column or page."""
    columns = {1: 1, 2: 2, 4: 2}.get(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    panel_width_in = COLUMN_IN if columns < 3 else _SMALL_PANEL_WIDTH_IN
    panel_height_in = panels[0].height_in if columns < 3 else _SMALL_PANEL_HEIGHT_IN
    width_in = PAGE_IN if panels[0].wide else columns * panel_width_in
    legend = [(style.label, style.points) for style in group.legend] if len(group.legend) > 1 else []
    legend += group.keys
    legend += [(style.label, {"color": style.colour, "alpha": SHADE_OPACITY, "linewidth": 7}) for style in group.shades]
    legend_columns = 1 if width_in < PAGE_IN - 1 else 2
    height_in = rows * panel_height_in + _LEGEND_ROW_IN * math.ceil(len(legend) / legend_columns)
    with _our_style({}):
        picture = Figure((width_in, height_in), layout="constrained")
        for panel, subfigure in zip(panels, picture.subfigures(rows, columns, squeeze=False).flat, strict=False):
            panel.draw(subfigure)
            if group.simulated:
                _stamp_simulated(subfigure)
            subfigure.axes[0].set_title(shortened(panel.title, 80 if panel.wide else 40), loc="left")
        if legend:
            handles = [Line2D([], [], label=shortened(label, 58), **line) for label, line in legend]
            picture.legend(handles=handles, loc="outside lower center", ncols=legend_columns)
        return picture


def encode(picture: Figure, suffix: str, salt: str = "", dots_per_in: int = _PRINT_DOTS_PER_IN) -> bytes:
    """Return a sheet as the bytes of a PDF, SVG or PNG file. `salt` makes the ids in an SVG the same each time."""
    with _our_style({"svg.hashsalt": salt}):
        return _saved(picture, suffix, dots_per_in)


def _stamp_simulated(figure: Figure | SubFigure) -> None:
    """Write SIMULATED as a watermark across a figure's first plot."""
    axes = figure.get_axes()[0]
    axes.text(
        0.5, 0.5, "SIMULATED", transform=axes.transAxes, ha="center", va="center", size=18, alpha=0.3, weight="bold"
    )


def _saved(picture: Figure, suffix: str, dots_per_in: int = _PRINT_DOTS_PER_IN, transparent: bool = False) -> bytes:
    """Return a drawn figure as the bytes of a PDF, SVG or PNG file, with no date or other metadata."""
    content = io.BytesIO()
    picture.savefig(content, format=suffix, dpi=dots_per_in, transparent=transparent, metadata=_NO_METADATA[suffix])
    return content.getvalue()


@contextmanager
def _our_style(extra_settings: dict[str, Any]) -> Iterator[None]:
    """Draw in our style within the block, in place of a user's matplotlibrc, with no warning of missing letters."""
    with (
        matplotlib.style.context(["default", _STYLE | extra_settings]),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield
