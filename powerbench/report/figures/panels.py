"""The colours, scales and whiskers that all plots share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from powerbench.core.formats import PREFIXES
from powerbench.stats.intervals import Interval

INK = "#222222"
GRID = "#dddddd"
SHADE = "#e8e8e8"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SMALLEST_PREFIX = -4
"""Pico, as a power of 1,000."""
_LARGEST_PREFIX = {"s": 0, "W": 0, "/s": 4}
"""Seconds and watts get no prefix above 1, and rates go up to tera."""
_LARGEST_PREFIX_OF_OTHERS = 2
_MOST_LOG_TICKS = 7


def prefixed(values: Sequence[float], unit: str) -> tuple[float, str]:
    """Choose an SI prefix for an axis of these values. Return what to divide them by, and the unit with that prefix."""
    largest = max(map(abs, values), default=0.0)
    thousands = math.floor(math.log10(largest / 2) / 3) if largest else 0
    thousands = min(max(thousands, _SMALLEST_PREFIX), _LARGEST_PREFIX.get(unit, _LARGEST_PREFIX_OF_OTHERS))
    return 1000.0**thousands, PREFIXES[thousands] + unit


def whisker_lengths(values: Sequence[float], intervals: Sequence[Interval | None]) -> Any:
    """Return how far each interval reaches below and above its value, as `errorbar` takes it. With none it is NaN."""
    offsets = [
        np.subtract(interval or (np.nan, np.nan), value) for value, interval in zip(values, intervals, strict=True)
    ]
    return np.abs(offsets).T


def make_logarithmic(axes: Axes, which: str, base: int = 10) -> None:
    """Make the `x` or the `y` axis logarithmic. Its labels use no mathtext, which is off so that names stay text."""
    if which == "x":
        axes.set_xscale("log", base=base)
        axis: Any = axes.xaxis
    else:
        axes.set_yscale("log", base=base)
        axis = axes.yaxis
    low, high = axis.get_view_interval()
    axis.set_ticks(*_log_ticks(low, high, base))
    axis.set_minor_locator(ticker.NullLocator())


def _log_ticks(low: float, high: float, base: int) -> tuple[list[float], list[str]]:
    """Return the places and labels of a logarithmic axis's ticks: powers of `base`, or finer ones in a narrow range."""
    first = math.ceil(math.log(low, base))
    last = math.floor(math.log(high, base))
    stride = math.ceil((last - first + 1) / _MOST_LOG_TICKS)
    exponents = [exponent for exponent in range(first, last + 1) if exponent % stride == 0]
    ticks = [float(base) ** exponent for exponent in exponents]
    if base == 10 and len(ticks) < 3:
        round_numbers = [digit * 10.0**exponent for exponent in range(first - 1, last + 1) for digit in (1, 2, 5)]
        ticks = [tick for tick in round_numbers if low <= tick <= high]
    elif len(ticks) < 2:
        ticks = [float(f"{tick:.2g}") for tick in np.geomspace(low, high, 7)[1::2]]
    smallest_plain = 1 if base == 2 else 0.01
    if len(ticks) != len(exponents) or all(smallest_plain <= tick < 10_000 for tick in ticks):
        return ticks, [f"{tick:g}" for tick in ticks]
    return ticks, [f"{base}{str(exponent).translate(_SUPERSCRIPTS)}" for exponent in exponents]
