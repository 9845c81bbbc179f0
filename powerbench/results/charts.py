"""What a workload's plots are made of. Describing them loads no Matplotlib, and drawing them does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
"""Okabe and Ito's palette, which the colour-blind can tell apart. pages/page.css has their dark twins."""
SHADE_OPACITY = 0.3
"""A colour that shades the background of a plot is this opaque."""
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "p": "⬟"}


@dataclass(frozen=True)
class SeriesStyle:
    """The label, colour and marker of one series. Its marker tells it apart without colour."""

    label: str
    number: int

    @property
    def colour(self) -> str:
        """The series' colour as a hex code. Colours repeat once the palette runs out."""
        return COLOURS[self.number % len(COLOURS)]

    @property
    def marker(self) -> str:
        """Matplotlib's code for the shape of the series' points."""
        return list(MARKERS)[self.number % len(MARKERS)]

    @property
    def glyph(self) -> str:
        """The character that looks like the series' marker, for a legend in text."""
        return MARKERS[self.marker]

    @property
    def points(self) -> dict[str, Any]:
        """The keyword arguments with which Matplotlib draws the series' points."""
        return {"color": self.colour, "marker": self.marker, "markersize": 3.8, "markeredgewidth": 0.9}


@dataclass(frozen=True)
class Panel:
    """One plot with its title, which is drawn only when it is needed."""

    name: str
    """The name of its file. It has no text of a user's that is not safe there."""
    title: str
    draw: Callable[["FigureBase"], object]
    height_in: float = 2.5
    wide: bool = False
    fitted: bool = False
    """Whether its labels are names, whose room must be measured. That doubles the time to draw it."""


@dataclass(frozen=True)
class PlotGroup:
    """Plots that are shown together, under one heading, caption and legend."""

    name: str
    heading: str
    caption: str
    panels: Sequence[Panel]
    legend: Sequence[SeriesStyle] = ()
    simulated: bool = False
    keys: Sequence[tuple[str, dict[str, Any]]] = ()
    """What else a legend must explain where the caption is not at hand: labels, with the style of their lines."""
    shades: Sequence[SeriesStyle] = ()
    """What the colours of the plots' backgrounds stand for."""

    def with_prefix(self, prefix: str) -> "PlotGroup":
        """Return the group with a prefix on its name and its panels', for a report that may have it of GEMMs too."""
        panels = [replace(panel, name=prefix + panel.name) for panel in self.panels]
        return replace(self, name=prefix + self.name, panels=panels)
