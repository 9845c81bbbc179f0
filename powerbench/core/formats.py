"""Figures and names as people read them."""

import math
import time
from collections.abc import Iterable

from powerbench.core.energy import Z95, Energy

PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T"}


def quantity(value: float | None, unit: str, error: float | None = None) -> str:
    """Three significant digits with an SI prefix, or as many as `error` makes meaningful. Unknown is `-`."""
    if value is None:
        return "-"
    size = abs(float(f"{value:.3g}"))
    power = min(max(math.floor(math.log10(size) / 3), -4), 0 if unit == "s" else 4) if size else 0
    scale = 1000.0**power
    decimals = max(2 - math.floor(math.log10(size / scale)), 0) if size else 0
    if not error:
        return f"{value / scale:.{decimals}f} {PREFIXES[power]}{unit}"
    decimals = min(max(-math.floor(math.log10(error / scale / 3)), 0), decimals + 2)
    return f"{value / scale:.{decimals}f} ± {error / scale:.{decimals}f} {PREFIXES[power]}{unit}"


def half_width(interval: tuple[float, float] | None) -> float | None:
    return None if interval is None else (interval[1] - interval[0]) / 2


def joules(energy: Energy) -> str:
    return quantity(energy.energy_j, "J", energy.sigma_j and Z95 * energy.sigma_j)


def describe_energy(energy: Energy) -> str:
    duration, flags = (quantity(energy.duration_s, "s"), f" [{', '.join(energy.flags)}]" if energy.flags else "")
    if energy.energy_j is None:
        return f"{duration}, energy not measured{flags}"
    return f"{joules(energy)} in {duration}, {quantity(energy.power_w, 'W')}{flags}"


def day(seconds: float) -> str:
    """In UTC."""
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def change(share: float | None, interval: tuple[float, float] | None) -> str:
    """A relative change, as a signed percentage."""
    if share is None:
        return "-"
    half = half_width(interval)
    return f"{share:+.1%}" if half is None else f"{100 * share:+.1f} ± {half:.1%}"


def wide_change(share: float, interval: tuple[float, float] | None, sign: str = "+") -> str | None:
    """A change with its interval's ends, if that is so wide as to be lopsided. With no `sign`, its size."""
    if interval is None or interval[1] - interval[0] <= 0.2:
        return None
    low, high = sorted(100 * (each if sign or share > 0 else -each) for each in interval)
    ends = f"{low:{sign}.0f} to {high:{sign}.0f}"
    if interval[1] >= 100:
        ends = f"{low:{sign}.0f} or more" if high > -low else f"{high:{sign}.0f} or less"
    return f"{share if sign else abs(share):{sign}.0%} ({ends})"


def ratio_change(share: float, interval: tuple[float, float] | None) -> str:
    """As `change`, for an interval that is lopsided when it is wide."""
    return wide_change(share, interval) or change(share, interval)


def in_bytes(count: int) -> str:
    power = min(max((count.bit_length() - 1) // 10, 0), 4)
    return f"{float(f'{count / 1024**power:.3g}'):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def shortened(text: str, most: int = 44) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def listing(items: Iterable[str], most: int = 6, between: str = ", ", longest: int = 80) -> str:
    """The first few items, for a sentence of bounded length, and how many more there are."""
    every = list(items)
    named = between.join(shortened(item, longest) for item in every[:most])
    return named if len(every) <= most else f"{named}{between}and {len(every) - most:,} more"


def printable(text: str) -> str:
    """A user's text with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
