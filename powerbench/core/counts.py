"""Counted work, such as tokens or flops, and what one unit of it costs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import half_width, listing, printable, quantity, shortened

Counts = tuple[tuple[str, float], ...]
"""Pairs of a unit and an amount, in the order in which the user gave them."""


@dataclass(frozen=True)
class UnitCost:
    """The energy of one unit of counted work, and how many units are done in a second. What is unknown is None."""

    unit: str
    count: float
    energy_j: float | None
    energy_ci_j: tuple[float, float] | None
    per_s: float | None

    @classmethod
    def of(
        cls,
        unit: str,
        count: float,
        energy_j: float | None,
        energy_ci_j: tuple[float, float] | None,
        duration_s: float | None,
    ) -> Self:
        """Return the cost of one unit, from the energy, its interval and the time that `count` units took together."""
        per_s = count / duration_s if duration_s and duration_s > 0 else None
        if not count or energy_j is None:
            return cls(unit, count, None, None, per_s)
        interval_j = energy_ci_j and (energy_ci_j[0] / count, energy_ci_j[1] / count)
        return cls(unit, count, energy_j / count, interval_j, per_s)

    def with_count_error(self, share: float) -> Self:
        """Return this cost with an interval that allows for a count that is off by up to this share of it.

        If the whole count is in doubt, the cost has no upper bound, and so no interval.
        """
        if self.energy_ci_j is None or share >= 1:
            return replace(self, energy_ci_j=None)
        low_j, high_j = self.energy_ci_j
        return replace(self, energy_ci_j=(low_j / (1 + share), high_j / (1 - share)))

    def energy_text(self) -> str:
        """Write the energy of one unit with its interval, as in `1.20 ± 0.02 mJ`."""
        return quantity(self.energy_j, "J", half_width(self.energy_ci_j))

    def rate_text(self) -> str:
        """Write the units done in a second, as in `12.8 k/s`."""
        return quantity(self.per_s, "/s").replace(" /", "/")

    def count_text(self) -> str:
        """Write the count with its unit, as in `512 tokens`."""
        is_whole = float(self.count).is_integer() and self.count < 1e12
        amount = f"{self.count:,.0f}" if is_whole else f"{self.count:.4g}"
        return f"{amount} {shortened(self.unit, 20)}"

    def describe(self) -> str:
        """Write the count, the energy and the rate, as in `512 tokens: 1.20 ± 0.02 mJ each, 12.8 k/s`."""
        counted = self.count_text()
        costs = []
        if self.energy_j is not None:
            costs.append(f"{self.energy_text()} each")
        if self.per_s:
            costs.append(self.rate_text())
        return f"{counted}: {', '.join(costs)}" if costs else counted


def unit_columns(costs: Iterable[UnitCost]) -> dict[str, Any]:
    """Return each unit's columns of a table: `count_UNIT`, `j_per_UNIT`, `j_per_UNIT_ci` and `UNIT_per_s`."""
    columns: dict[str, Any] = {}
    for cost in costs:
        columns[f"count_{cost.unit}"] = cost.count
        columns[f"j_per_{cost.unit}"] = cost.energy_j
        # Beside the unit `jobs`, a unit `jobs_ci` keeps its own energy under this name.
        columns.setdefault(interval_column(cost.unit), cost.energy_ci_j)
        columns.setdefault(rate_column(cost.unit), cost.per_s)
    return columns


def interval_column(unit: str) -> str:
    """Name the column that holds the interval of a unit's energy."""
    return f"j_per_{unit}_ci"


def rate_column(unit: str) -> str:
    """Name the column that holds a unit's rate. `ops_per_s` is already the rate of the calls themselves."""
    return "count_ops_per_s" if unit == "ops" else f"{unit}_per_s"


def chosen_unit(units: Collection[str], wanted: str | None) -> str | None:
    """Return `wanted` if it is among `units`, and else the first of them. With none, return None."""
    return wanted if wanted in units else next(iter(units), None)


def with_first(counts: Mapping[str, float], unit: str | None) -> Counts:
    """Return counts as pairs of a unit and an amount, with `unit` first, which makes it the one that results go by."""
    return tuple(sorted(counts.items(), key=lambda count: count[0] != unit))


def require_counted(wanted: str | None, units: Collection[str]) -> None:
    """Raise PowerbenchError if a unit was asked for that is not among `units`."""
    if wanted is None or wanted in units:
        return
    counted = f"These are counted: {printable(listing(units))}." if units else "No work is counted at all."
    raise PowerbenchError(f"nothing counts {printable(shortened(repr(wanted)))}, the unit to go by. {counted}")
