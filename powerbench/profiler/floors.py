"""The floors of a profile's calls."""

from collections.abc import Iterable

from powerbench.core.costs import CostTable
from powerbench.profiler.cell import Shape
from powerbench.results.floors import floor_of

_LEAST_TIME_SHARE = 0.8
"""A call that takes less than this share of the time that the card's best rates allow cannot have done all the work
that was counted, as a fused kernel that reads a slice of a buffer does not. It gets no floor."""


def total_floor_j(calls: Iterable[tuple[Shape, int]], table: CostTable | None) -> float | None:
    """Return the floor of so many calls of each of some shapes, or None unless there are some and all have one."""
    total_j = 0.0
    for shape, count in calls:
        floor = floor_of(shape.demand, table) if shape.demand and table else None
        if floor is None or (shape.time_s or 0.0) < _LEAST_TIME_SHARE * floor.fastest_s:
            return None
        total_j += count * floor.energy_j
    return total_j or None
