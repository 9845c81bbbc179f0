"""Finds the cheapest and the fastest among cells that count the same unit, such as those of a sweep over batch size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from powerbench.benchmarking.cell import BenchCell
from powerbench.core.counts import UnitCost, chosen_unit
from powerbench.results.records import CellResult


@dataclass(frozen=True)
class Contest:
    """The cells of one benchmark on one pattern of input, and the unit of work that all of them count."""

    unit: str
    entries: Sequence[CellResult]

    @property
    def cells(self) -> list[BenchCell]:
        """What each entry ran."""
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
        """Return what one unit costs in an entry."""
        return entry.costs[self.unit]

    def as_cheap(self) -> list[CellResult]:
        """Return the other entries whose interval overlaps that of the cheapest."""
        cheapest = self.cheapest
        if cheapest is None or (lowest_j := self.cost(cheapest).energy_ci_j) is None:
            return []
        intervals_j = [(entry, self.cost(entry).energy_ci_j) for entry in self.entries if entry is not cheapest]
        return [entry for entry, interval_j in intervals_j if interval_j and interval_j[0] <= lowest_j[1]]


def contests(results: Sequence[CellResult], wanted_unit: str | None) -> list[Contest]:
    """Group the cells that can be ranked by a counted unit. Benchmarks that share a baseline make one group."""
    cells = {result.cell.label(): result.cell for result in results if isinstance(result.cell, BenchCell)}
    groups: dict[tuple[str, str | None], list[CellResult]] = {}
    for result in results:
        if isinstance(cell := result.cell, BenchCell) and cell.counts:
            groups.setdefault((cells.get(cell.first, cell).benchmark, cell.pattern), []).append(result)
    found = []
    for entries in groups.values():
        units = [unit for unit in entries[0].costs if all(unit in entry.costs for entry in entries)]
        if len(entries) > 1 and (unit := chosen_unit(units, wanted_unit)):
            found.append(Contest(unit, entries))
    return found
