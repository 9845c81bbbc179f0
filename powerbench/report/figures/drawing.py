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
from powerbench.results.charts import Group, Panel

COLUMN_IN, PAGE_IN = 3.4, 7.0
"""The widths of a paper's column and of its page."""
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
    """A panel as SVG for a page. `salt` keeps its ids apart from those of the page's other pictures."""
    with _styled({"svg.fonttype": "none", "svg.hashsalt": salt}):
        height_in = panel.height_in
        picture = Figure((width_in, height_in), layout="constrained" if panel.fitted else None)
        if not panel.fitted:
            picture.subplots_adjust(0.62 / width_in, 0.44 / height_in, 1 - 0.14 / width_in, 1 - 0.08 / height_in)
        panel.draw(picture)
        _mark(picture, simulated)
        svg = _saved(picture, "svg", transparent=True).decode()
    svg = re.sub(r'^.*?<svg[^>]*?( viewBox="[^"]*")[^>]*>', r'<svg\1 aria-hidden="true">', svg, count=1, flags=re.S)
    # A user's text cannot hold a `<`, so these touch only markup.
    svg = re.sub(r"<style.*?</style>|(?<=>)\s+(?=<)", "", re.sub(r'<g id="[^"]*"', "<g", svg), flags=re.S)
    return re.sub(r"<(?:path|use)[^>]*>", lambda tag: re.sub(r"(\.\d\d)\d+| (?=\n)", r"\1", tag[0]), svg)


def files(group: Group, suffix: str) -> Iterator[tuple[str, bytes]]:
    """Each panel by itself, and all of them on one sheet."""
    for panel in group.panels:
        yield f"{panel.name}.{suffix}", _sheet(group, [panel], suffix)
    if len(group.panels) > 1 and not any(panel.wide for panel in group.panels):
        yield f"{group.name}.{suffix}", _sheet(group, group.panels[:30], suffix)


def _sheet(group: Group, panels: Sequence[Panel], suffix: str) -> bytes:
    columns = 1 if len(panels) == 1 else 2 if len(panels) in (2, 4) else 3
    rows = math.ceil(len(panels) / columns)
    width_in = PAGE_IN if panels[0].wide else columns * (COLUMN_IN if columns < 3 else 2.9)
    legend = [(style.label, style.points) for style in group.legend if len(group.legend) > 1] + list(group.keys)
    across = 1 if width_in < PAGE_IN - 1 else 2
    height_in = rows * (panels[0].height_in if columns < 3 else 2.1) + 0.17 * math.ceil(len(legend) / across)
    with _styled({"svg.hashsalt": group.name}):
        picture = Figure((width_in, height_in), layout="constrained")
        for panel, place in zip(panels, picture.subfigures(rows, columns, squeeze=False).flat, strict=False):
            panel.draw(place)
            _mark(place, group.simulated)
            place.axes[0].set_title(shortened(panel.title, 80 if panel.wide else 40), loc="left")
        if legend:
            handles = [Line2D([], [], label=shortened(label, 58), **line) for label, line in legend]
            picture.legend(handles=handles, loc="outside lower center", ncols=across)
        return _saved(picture, suffix)


def _mark(place: Figure | SubFigure, simulated: bool) -> None:
    if simulated:
        axes = place.get_axes()[0]
        axes.text(
            0.5, 0.5, "SIMULATED", transform=axes.transAxes, ha="center", va="center", size=18, alpha=0.3, weight="bold"
        )


def _saved(picture: Figure, suffix: str, transparent: bool = False) -> bytes:
    content = io.BytesIO()
    picture.savefig(content, format=suffix, dpi=300, transparent=transparent, metadata=_NO_METADATA[suffix])
    return content.getvalue()


@contextmanager
def _styled(more: dict[str, Any]) -> Iterator[None]:
    """Our style in place of a user's matplotlibrc, and no warning of letters that the font lacks."""
    with (
        matplotlib.style.context(["default", _STYLE | more]),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield
