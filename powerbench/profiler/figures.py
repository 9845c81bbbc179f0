"""A flame graph of a step's joules by module."""

from collections.abc import Sequence
from functools import partial
from string import digits
from typing import NamedTuple, cast

from matplotlib.figure import Figure, FigureBase

from powerbench.core.formats import quantity, shortened
from powerbench.profiler.breakdown import POWER_LIMIT, UNEXPLAINED, WAITING, Breakdown, with_parents
from powerbench.profiler.cell import PHASES
from powerbench.profiler.folding import folded
from powerbench.report.figures.panels import prefixed
from powerbench.results.charts import COLOURS, Group, Panel
from powerbench.results.records import LoadedRun

_NARROWEST, _DEEPEST, _LETTER_IN = 0.002, 12, 0.062
_COLOURS: dict[str, str] = dict(zip(PHASES, (COLOURS[5], COLOURS[4], COLOURS[2]), strict=True))


class _Bar(NamedTuple):
    name: str
    depth: int
    start: float
    size: float
    colour: str


def flame_group(profiles: Sequence[tuple[LoadedRun, Breakdown]]) -> Group:
    panels = []
    for at, (run, found) in enumerate(profiles, 1):
        figure, unit = ("time", "s") if found.step.energy_j is None else ("energy", "J")
        if bars := _bars(found, f"{figure}_{unit.lower()}"):
            title = f"One step's {figure}, by module"
            if found.unit is not None:
                count, figure = found.counts[found.unit], f"{figure}/{found.unit}"
                bars = [bar._replace(start=bar.start / count, size=bar.size / count) for bar in bars]
                title = f"{figure.capitalize()}, by module"
            title += f": {shortened(run.label)}" if len(profiles) > 1 else ""
            height_in = 1.1 + 0.24 * max(bar.depth for bar in bars)
            name = f"flame-{at}" if len(profiles) > 1 else "flame"
            panels.append(Panel(name, title, partial(_draw, bars, figure, unit), height_in, wide=True, fitted=True))
    caption = "Each bar stands on the module that holds it. What its children leave uncovered is its own operators'."
    if any(POWER_LIMIT in found.rest for _, found in profiles):
        caption += " Bars are at full clock, and leave out what the power limit saves."
    return Group("flame", "Where the step goes", caption, panels, simulated=any(run.simulated for run, _ in profiles))


def _bars(found: Breakdown, figure: str) -> list[_Bar]:
    """Phases at the bottom, and above each its modules by name."""
    paths = {name: [tuple(x.split(".")) for x in with_parents(shown)] for name, shown in folded(found.pieces).items()}
    totals = found.by(lambda x: [(x.shape.phase, *path) for path in ((), *paths[x.module])])
    sizes: dict[tuple[str, ...], float] = {path: getattr(each, figure) or 0.0 for path, each in totals.items()}
    for name, each in ((WAITING, found.waiting), (UNEXPLAINED, found.unexplained)):
        sizes[name,] = getattr(each, figure) or 0.0
    least, bars = _NARROWEST * (getattr(found.step, figure) or 0.0), []
    roots = [*PHASES, WAITING, UNEXPLAINED]
    ends: dict[tuple[str, ...], float] = {(): 0.0}
    for path in sorted(sizes, key=lambda x: (roots.index(x[0]), [(len(y) - len(y.lstrip(digits)), y) for y in x])):
        if sizes[path] > least and len(path) <= _DEEPEST and path[:-1] in ends:
            start = ends[path] = ends[path[:-1]]
            ends[path[:-1]] += sizes[path]
            bars.append(_Bar(path[-1], len(path) - 1, start, sizes[path], _COLOURS.get(path[0], COLOURS[6])))
    return bars


def _draw(bars: Sequence[_Bar], figure: str, unit: str, place: FigureBase) -> None:
    axes, whole = place.subplots(), max(bar.start + bar.size for bar in bars)
    width_in = cast(Figure, place).bbox.width / cast(Figure, place).dpi
    scale, shown = prefixed([whole], unit)
    _, depths, starts, sizes, colours = zip(*bars, strict=True)
    # A hairline's gap tells neighbours apart on a page of any colour.
    widths = [max(size - whole * _NARROWEST, size / 2) / scale for size in sizes]
    axes.barh(depths, widths, 0.92, [each / scale for each in starts], color=colours, alpha=0.5, linewidth=0)
    for bar in bars:
        letters = int(bar.size / whole * 0.94 * width_in / _LETTER_IN)
        if letters >= min(len(bar.name), 4):
            label = f"{bar.name}: {quantity(bar.size, unit)}"
            label = label if len(label) <= letters else shortened(bar.name, letters)
            axes.text((bar.start + bar.size / 2) / scale, bar.depth, label, ha="center", va="center", size=7)
    axes.set(xlabel=f"{figure} ({shown})", xlim=(0, whole / scale), ylim=(-0.55, max(depths) + 0.55), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.grid(False)
