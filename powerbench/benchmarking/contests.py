"""Finds the cheapest and the fastest among cells that count the same unit, such as those of a sweep over batch size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from powerbench.benchmarking.cell import BenchCell
from powerbench.core.counts import UnitCost, chosen_unit
from powerbench.core.flags import WORK_MISSING
from powerbench.results.records import CellResult


@dataclass(frozen=True)
class Contest:
    """Cells that can be ranked by a unit of work that all count: those of one benchmark on one pattern of input."""

    unit: str
    entries: Sequence[CellResult]

    @property
    def cells(self) -> list[BenchCell]:
        """The cell behind each entry's result."""
        return [cast(BenchCell, entry.cell) for entry in self.entries]

    @property
    def cheapest(self) -> CellResult | None:
        """The entry with the least energy for one unit. None if no energy was measured."""
        measured = [entry for entry in self.entries if self.cost(entry).energy_j]
        return min(measured, key=lambda entry: self.cost(entry).energy_j or 0.0, default=None)

    @property
    def fastest(self) -> CellResult:
        """The entry that does the most units in a second."""
        return max(self.entries, key=lambda entry: self.cost(entry).per_s or 0.0)

    def cost(self, entry: CellResult) -> UnitCost:
        """Return the energy and the rate of one unit of work in an entry."""
        return entry.costs[self.unit]

    def tied_with_cheapest(self) -> list[CellResult]:
        """Return the other entries whose interval overlaps that of the cheapest."""
        cheapest = self.cheapest
        cheapest_ci_j = None if cheapest is None else self.cost(cheapest).energy_ci_j
        if cheapest_ci_j is None:
            return []
        intervals_j = [(entry, self.cost(entry).energy_ci_j) for entry in self.entries if entry is not cheapest]
        return [entry for entry, interval_j in intervals_j if interval_j and interval_j[0] <= cheapest_ci_j[1]]


def contests(results: Sequence[CellResult], wanted_unit: str | None) -> list[Contest]:
    """Group the cells that can be ranked by a counted unit. Benchmarks that share a baseline make one group."""
    cells = {result.cell.label(): result.cell for result in results if isinstance(result.cell, BenchCell)}
    groups: dict[tuple[str, str | None], list[CellResult]] = {}
    for result in results:
        cell = result.cell
        if isinstance(cell, BenchCell) and cell.counts and WORK_MISSING.isdisjoint(result.flags):
            first_variant = cells.get(cell.first, cell)
            groups.setdefault((first_variant.benchmark, cell.pattern), []).append(result)
    rankable = []
    for entries in groups.values():
        units = [unit for unit in entries[0].costs if all(unit in entry.costs for entry in entries)]
        if len(entries) > 1 and (unit := chosen_unit(units, wanted_unit)):
            rankable.append(Contest(unit, entries))
    return rankable
