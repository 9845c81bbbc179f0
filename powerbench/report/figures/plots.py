"""Gives a run's plots as Matplotlib figures, which a notebook shows."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from matplotlib.figure import Figure

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import listing
from powerbench.report.figures.drawing import encode, sheet
from powerbench.results.charts import PlotGroup

_DOTS_PER_IN, _PIXELS_PER_IN = 200, 100
"""A picture has twice the dots that it is shown with, for a sharp screen."""


class Plots(Mapping[str, Figure]):
    """The plots of a run's page, as Matplotlib figures by name. Each is drawn when it is first wanted."""

    def __init__(self, groups: Sequence[PlotGroup], names: Sequence[str] = ()) -> None:
        panels = {panel.name: (group, panel) for group in groups for panel in group.panels}
        if unknown := [name for name in names if name not in panels]:
            raise PowerbenchError(f"this run has no plot {unknown[0]!r}. It has: {listing(panels, most=40) or 'none'}.")
        self._panels = {name: panels[name] for name in names or panels}
        self._figures: dict[str, Figure] = {}

    def __getitem__(self, name: str) -> Figure:
        if name not in self._figures:
            group, panel = self._panels[name]
            self._figures[name] = sheet(group, [panel])
        return self._figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._panels)

    def __len__(self) -> int:
        return len(self._panels)

    def __repr__(self) -> str:
        return f"<Plots {listing(self, most=40)}>"

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook shows: each plot as a picture, which needs no backend of Matplotlib's."""
        images = []
        for name, figure in self.items():
            content = b64encode(encode(figure, "png", dots_per_in=_DOTS_PER_IN)).decode()
            width = round(figure.get_figwidth() * _PIXELS_PER_IN)
            images.append(f'<img alt="{escape(name)}" width="{width}" src="data:image/png;base64,{content}">')
        return f"<div>{' '.join(images)}</div>"
