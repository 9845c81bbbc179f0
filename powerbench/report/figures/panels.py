"""The colours, scales and whiskers that all charts share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from powerbench.core.formats import PREFIXES
from powerbench.stats.intervals import Interval

INK, GRID, SHADE = "#222222", "#dddddd", "#e8e8e8"
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def prefixed(values: Sequence[float], unit: str) -> tuple[float, str]:
    """What to divide the values by, and their unit then."""
    largest = max(map(abs, values), default=0.0)
    power = (
        min(max(math.floor(math.log10(largest / 2) / 3), -4), 0 if unit in ("s", "W") else 4 if unit == "/s" else 2)
        if largest
        else 0
    )
    return 1000.0**power, PREFIXES[power] + unit


def errors(values: Sequence[float], intervals: Sequence[Interval | None]) -> Any:
    """The whiskers of `errorbar`."""
    return np.abs(
        [np.subtract(each or (np.nan, np.nan), value) for value, each in zip(values, intervals, strict=True)]
    ).T


def logarithmic(axes: Axes, which: str, base: int = 10) -> None:
    """Makes an axis logarithmic, without mathtext, which is off so that names stay text."""
    (axes.set_xscale if which == "x" else axes.set_yscale)("log", base=base)
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    first, last = math.ceil(math.log(low, base)), math.floor(math.log(high, base))
    exponents = [each for each in range(first, last + 1) if each % math.ceil((last - first + 1) / 7) == 0]
    ticks = [float(base) ** each for each in exponents]
    if base == 10 and len(ticks) < 3:
        ticks = [
            tick
            for each in range(first - 1, last + 1)
            for step in (1, 2, 5)
            if low <= (tick := step * 10.0**each) <= high
        ]
    elif len(ticks) < 2:
        ticks = [float(f"{tick:.2g}") for tick in np.geomspace(low, high, 7)[1::2]]
    plain = len(ticks) != len(exponents) or all((1 if base == 2 else 0.01) <= tick < 10_000 for tick in ticks)
    labels = (
        [f"{tick:g}" for tick in ticks] if plain else [f"{base}{str(each).translate(_RAISED)}" for each in exponents]
    )
    axis.set_ticks(ticks, labels)
    axis.set_minor_locator(ticker.NullLocator())
