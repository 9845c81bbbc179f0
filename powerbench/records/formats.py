"""Figures and names as people read them."""

import math

from powerbench.records.energy import Z95, Energy
from powerbench.records.plan import Cell, GemmCell, IdleCell

_PREFIXES = {-3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T"}
IDLE_NAMES = {"no-context": "idle, no context", "context": "idle, context held", "hot": "idle, just after load"}


def quantity(value: float | None, unit: str, error: float | None = None) -> str:
    """Three significant digits with an SI prefix, or as many as `error` makes meaningful. Unknown is `-`."""
    if value is None:
        return "-"
    size = abs(float(f"{value:.3g}"))
    power = min(max(math.floor(math.log10(size) / 3), -3), 0 if unit == "s" else 4) if size else 0
    scale = 1000.0**power
    decimals = max(2 - math.floor(math.log10(size / scale)), 0) if size else 0
    if not error:
        return f"{value / scale:.{decimals}f} {_PREFIXES[power]}{unit}"
    decimals = min(max(-math.floor(math.log10(error / scale / 3)), 0), decimals + 2)
    return f"{value / scale:.{decimals}f} ± {error / scale:.{decimals}f} {_PREFIXES[power]}{unit}"


def half_width(interval: tuple[float, float] | None) -> float | None:
    return None if interval is None else (interval[1] - interval[0]) / 2


def joules(energy: Energy) -> str:
    return quantity(energy.energy_j, "J", energy.sigma_j and Z95 * energy.sigma_j)


def describe_energy(energy: Energy) -> str:
    duration, flags = (quantity(energy.duration_s, "s"), f" [{', '.join(energy.flags)}]" if energy.flags else "")
    if energy.energy_j is None:
        return f"{duration}, energy not measured{flags}"
    return f"{joules(energy)} in {duration}, {quantity(energy.power_w, 'W')}{flags}"


def cell_name(cell: Cell) -> str:
    if isinstance(cell, IdleCell):
        return IDLE_NAMES[cell.experiment]
    if not isinstance(cell, GemmCell):
        return "Pi"
    share = cell.parameter or 0.0
    if cell.experiment == "8-sort-rows":
        return "GEMM, sorted" if share == 1 else f"GEMM, {100 * share:g}% sorted"
    if cell.experiment == "11-sparsity":
        return "GEMM, all zeros" if share == 1 else f"GEMM, {100 * share:g}% zeros"
    return "GEMM, random"


def printable(text: str) -> str:
    """A user's text with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
