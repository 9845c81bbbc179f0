"""Writes values and names as people read them."""

import math
import time
from collections.abc import Iterable, Mapping

from powerbench.core.energy import Z95, Energy

PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T"}
"""This gives the SI prefix of each power of 1000."""
_BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_WIDEST_SYMMETRIC = 0.2
"""A change's interval that is wider than this is too lopsided to be written with ±."""
_UNBOUNDED_CHANGE = 100
"""An interval that reaches this share, which is 10,000%, is written as open at that end."""


def quantity(value: float | None, unit: str, error: float | None = None) -> str:
    """Write a value with an SI prefix and its unit, as in `1.20 ± 0.02 mJ`. None is written as `-`.

    It has three significant digits, or as many as `error` makes meaningful.
    """
    if value is None:
        return "-"
    magnitude = abs(float(f"{value:.3g}"))
    exponent = _prefix_exponent(magnitude, unit)
    scale = 1000.0**exponent
    prefixed_unit = PREFIXES[exponent] + unit
    decimals = max(2 - math.floor(math.log10(magnitude / scale)), 0) if magnitude else 0
    if not error:
        return f"{value / scale:.{decimals}f} {prefixed_unit}"
    # An error that begins with 1 or 2 gets two digits, and any other gets one.
    error_decimals = max(-math.floor(math.log10(error / scale / 3)), 0)
    decimals = min(error_decimals, decimals + 2)
    return f"{value / scale:.{decimals}f} ± {error / scale:.{decimals}f} {prefixed_unit}"


def _prefix_exponent(magnitude: float, unit: str) -> int:
    """Return the power of 1000 whose SI prefix suits a magnitude. Seconds never become kiloseconds."""
    if not magnitude:
        return 0
    exponent = math.floor(math.log10(magnitude) / 3)
    highest = 0 if unit == "s" else max(PREFIXES)
    return min(max(exponent, min(PREFIXES)), highest)


def half_width(interval: tuple[float, float] | None) -> float | None:
    """Return half the distance between an interval's ends, or None if there is no interval."""
    return None if interval is None else (interval[1] - interval[0]) / 2


def joules(energy: Energy) -> str:
    """Write an energy with its 95% interval, as in `1.20 ± 0.02 kJ`."""
    return quantity(energy.energy_j, "J", energy.sigma_j and Z95 * energy.sigma_j)


def describe_energy(energy: Energy) -> str:
    """Write a window's energy, duration, mean power and flags in one line, as in `600 ± 4 J in 2.00 s, 300 W`."""
    duration = quantity(energy.duration_s, "s")
    flags = f" [{', '.join(energy.flags)}]" if energy.flags else ""
    if energy.energy_j is None:
        return f"{duration}, energy not measured{flags}"
    return f"{joules(energy)} in {duration}, {quantity(energy.power_w, 'W')}{flags}"


def gpus_among(devices: Mapping[str, Energy]) -> dict[str, Energy]:
    """Return the energies of some devices by their ids, without those of CPUs, whose id is `cpu` or `NODE:cpu`."""
    return {device_id: energy for device_id, energy in devices.items() if device_id.rpartition(":")[2] != "cpu"}


def idle_energy_j(devices: Mapping[str, Energy]) -> float | None:
    """Return the joules of the devices that are known to have idled, or None if any of those has no joules."""
    energies_j = [energy.energy_j for energy in devices.values() if energy.idled]
    return None if None in energies_j else math.fsum(filter(None, energies_j))


def describe_gpus(devices: Mapping[str, Energy]) -> str:
    """Say how many GPUs a total covers and which idled, as in `4 GPUs, with 432 J from idle GPUs 1, 2, 3`.

    `devices` has each device's energy by its id. The text is empty if fewer than two of them are GPUs.
    """
    gpus = gpus_among(devices)
    idle_ids = [printable(device_id) for device_id, energy in gpus.items() if energy.idled]
    if len(gpus) < 2:
        return ""
    count = f"{len(gpus):,} GPUs"
    if not idle_ids:
        return count
    if len(idle_ids) == len(gpus):
        return f"{count}, all idle"
    idle_j = idle_energy_j(gpus)
    added = "" if idle_j is None else f"{quantity(idle_j, 'J')} from "
    return f"{count}, with {added}idle GPU{'s' if len(idle_ids) > 1 else ''} {listing(idle_ids, most=8)}"


def minutes_and_seconds(seconds: float) -> str:
    """Write a duration as M:SS."""
    minutes, rest_s = divmod(round(seconds), 60)
    return f"{minutes}:{rest_s:02d}"


def day(seconds: float) -> str:
    """Write the UTC date of a time in seconds since 1970, as YYYY-MM-DD."""
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def change(share: float | None, interval: tuple[float, float] | None) -> str:
    """Write a relative change as a signed percentage with its interval, as in `+2.5 ± 0.4%`. None is written as `-`."""
    if share is None:
        return "-"
    half = half_width(interval)
    return f"{share:+.1%}" if half is None else f"{100 * share:+.1f} ± {half:.1%}"


def wide_change(share: float, interval: tuple[float, float] | None, sign: str = "+") -> str | None:
    """Write a relative change with both ends of its interval, as in `+50% (+20 to +88)`, if the interval is wide.

    Return None if there is no interval, or it is narrow enough for ±. With an empty `sign`, write the change's size.
    """
    if interval is None or interval[1] - interval[0] <= _WIDEST_SYMMETRIC:
        return None
    keeps_direction = sign or share > 0
    low, high = sorted(100 * (end if keeps_direction else -end) for end in interval)
    ends = f"{low:{sign}.0f} to {high:{sign}.0f}"
    if interval[1] >= _UNBOUNDED_CHANGE:
        ends = f"{low:{sign}.0f} or more" if high > -low else f"{high:{sign}.0f} or less"
    shown_share = share if sign else abs(share)
    return f"{shown_share:{sign}.0%} ({ends})"


def ratio_change(share: float, interval: tuple[float, float] | None) -> str:
    """Write a relative change as a percentage: with ± if its interval is narrow, and with both ends if it is wide."""
    return wide_change(share, interval) or change(share, interval)


def in_bytes(count: int) -> str:
    """Write a number of bytes in a binary unit, to three significant digits, as in `1.5 GiB`."""
    exponent = min(max((count.bit_length() - 1) // 10, 0), len(_BYTE_UNITS) - 1)
    rounded = float(f"{count / 1024**exponent:.3g}")
    return f"{rounded:g} {_BYTE_UNITS[exponent]}"


def shortened(text: str, most: int = 44) -> str:
    """Return a text cut to at most `most` characters, with an ellipsis at its end if it was cut."""
    return text if len(text) <= most else text[: most - 1] + "…"


def listing(items: Iterable[str], most: int = 6, between: str = ", ", longest: int = 80) -> str:
    """Join the first `most` items, each cut to `longest` characters, and say how many more there are."""
    all_items = list(items)
    shown = between.join(shortened(item, longest) for item in all_items[:most])
    return shown if len(all_items) <= most else f"{shown}{between}and {len(all_items) - most:,} more"


def printable(text: str) -> str:
    """Return a text with its unprintable characters escaped, so that a terminal obeys nothing in it."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
