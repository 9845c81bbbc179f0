"""Draws a flame graph of a step's joules by module."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle
from string import digits
from typing import NamedTuple, cast

from matplotlib.figure import Figure, FigureBase

from powerbench.core.formats import quantity, shortened
from powerbench.profiler.breakdown import (
    POWER_LIMIT,
    UNEXPLAINED,
    WAITING,
    Amount,
    Breakdown,
    ModuleCalls,
    phase_order,
    with_parents,
)
from powerbench.profiler.folding import folded_names
from powerbench.report.figures.panels import prefixed
from powerbench.results.charts import COLOURS, Panel, PlotGroup
from powerbench.results.records import LoadedRun

_NARROWEST_SHARE = 0.002
"""A bar below this share of the step is left out. The gap between neighbours is as wide."""
_MOST_LEVELS = 12
_LETTER_WIDTH_IN = 0.062
_PHASE_COLOURS: dict[str, str] = {"forward": COLOURS[5], "backward": COLOURS[4], "optimizer": COLOURS[2]}
_WINDOW_COLOURS = COLOURS[0], COLOURS[1], COLOURS[3]
_GREY = COLOURS[6]
_Path = tuple[str, ...]
"""The names of the bars under a bar, from the bottom up, and then its own."""


class _Bar(NamedTuple):
    """One bar of a flame graph. Its start and size are in joules, or with no sensor in seconds."""

    name: str
    depth: int
    start: float
    size: float
    colour: str


def flame_group(profiles: Sequence[tuple[LoadedRun, Breakdown]]) -> PlotGroup:
    """Make a flame graph for each profile, of its step's energy, or with no sensor its time, by phase and module."""
    panels = []
    for number, (run, breakdown) in enumerate(profiles, 1):
        bars = _lay_out_bars(breakdown)
        if not bars:
            continue
        metric, unit = ("time", "s") if breakdown.step.energy_j is None else ("energy", "J")
        title = f"One step's {metric}, by module"
        if breakdown.unit is not None:
            count = breakdown.counts[breakdown.unit]
            bars = [bar._replace(start=bar.start / count, size=bar.size / count) for bar in bars]
            metric = f"{metric}/{breakdown.unit}"
            title = f"{metric.capitalize()}, by module"
        name = "flame"
        if len(profiles) > 1:
            name += f"-{number}"
            title += f": {shortened(run.label)}"
        height_in = 1.1 + 0.24 * max(bar.depth for bar in bars)
        panels.append(Panel(name, title, partial(_draw_flame, bars, metric, unit), height_in, wide=True, fitted=True))
    caption = "Each bar stands on the module that holds it. What its children leave uncovered is its own operators'."
    if any(POWER_LIMIT in breakdown.other_rows for _, breakdown in profiles):
        caption += " Bars are at full clock, and leave out what the power limit saves."
    return PlotGroup(
        "flame", "Where the step goes", caption, panels, simulated=any(run.simulated for run, _ in profiles)
    )


def _lay_out_bars(breakdown: Breakdown) -> list[_Bar]:
    """Place a flame graph's bars: the phases at the bottom, and above each its modules in order of name."""
    shown_names = folded_names(breakdown.pieces)

    def paths_of(piece: ModuleCalls) -> list[_Path]:
        """Return the bars that some calls add to: their phase's, their module's, and those of its parents."""
        phase = piece.phase
        return [(phase,), *((phase, *name.split(".")) for name in with_parents(shown_names[piece.module]))]

    def size_of(amount: Amount) -> float:
        """Return an amount's joules, or with no sensor its seconds."""
        return (amount.time_s if breakdown.step.energy_j is None else amount.energy_j) or 0.0

    sizes = {path: size_of(amount) for path, amount in breakdown.totals_by(paths_of).items()}
    sizes[(WAITING,)] = size_of(breakdown.waiting)
    sizes[(UNEXPLAINED,)] = size_of(breakdown.unexplained)
    least_size = _NARROWEST_SHARE * size_of(breakdown.step)
    bars = []
    next_child_starts: dict[_Path, float] = {(): 0.0}
    phases = sorted({piece.phase for piece in breakdown.pieces}, key=phase_order)
    colours = dict(zip(phases, cycle(_WINDOW_COLOURS))) | _PHASE_COLOURS
    bottom_row = [*phases, WAITING, UNEXPLAINED]
    for path in sorted(sizes, key=lambda path: (bottom_row.index(path[0]), list(map(_name_order, path)))):
        parent = path[:-1]
        if sizes[path] > least_size and len(path) <= _MOST_LEVELS and parent in next_child_starts:
            start = next_child_starts[parent]
            next_child_starts[path] = start
            next_child_starts[parent] += sizes[path]
            colour = colours.get(path[0], _GREY)
            bars.append(_Bar(name=path[-1], depth=len(parent), start=start, size=sizes[path], colour=colour))
    return bars


def _name_order(name: str) -> tuple[int, str]:
    """Return the key that orders bars by name, with layer 2 before layer 10."""
    return len(name) - len(name.lstrip(digits)), name


def _draw_flame(bars: Sequence[_Bar], metric: str, unit: str, figure: FigureBase) -> None:
    """Draw a flame graph's bars, each with as much of its name and value as fits in it."""
    axes = figure.subplots()
    total = max(bar.start + bar.size for bar in bars)
    width_in = cast(Figure, figure).bbox.width / cast(Figure, figure).dpi
    divisor, shown_unit = prefixed([total], unit)
    _, depths, starts, sizes, colours = zip(*bars, strict=True)
    # A hairline's gap tells neighbours apart on a page of any colour.
    widths = [max(size - total * _NARROWEST_SHARE, size / 2) / divisor for size in sizes]
    lefts = [start / divisor for start in starts]
    axes.barh(depths, widths, height=0.92, left=lefts, color=colours, alpha=0.5, linewidth=0)
    for bar in bars:
        letters = int(bar.size / total * 0.94 * width_in / _LETTER_WIDTH_IN)
        if letters >= min(len(bar.name), 4):
            label = f"{bar.name}: {quantity(bar.size, unit)}"
            label = label if len(label) <= letters else shortened(bar.name, letters)
            axes.text((bar.start + bar.size / 2) / divisor, bar.depth, label, ha="center", va="center", size=7)
    axes.set(xlabel=f"{metric} ({shown_unit})", xlim=(0, total / divisor), ylim=(-0.55, max(depths) + 0.55), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.grid(False)
