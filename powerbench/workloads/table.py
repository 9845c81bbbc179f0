"""Every workload, by the tag of its cells. Each is imported only when it is needed."""

from collections.abc import Iterable, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import Any

import msgspec

from powerbench.core.cell import Cell, UnknownCell
from powerbench.core.formats import listing
from powerbench.workloads.protocol import Workload

WORKLOADS = {
    "idle": "powerbench.workloads.idle.workload:IdleWorkload",
    "hold": "powerbench.workloads.memory.workload:HoldWorkload",
    "pi": "powerbench.workloads.pi.workload:PiWorkload",
    "gemm": "powerbench.workloads.gemm.workload:GemmWorkload",
    "flip": "powerbench.workloads.memory.workload:FlipWorkload",
}
"""A tag is also the name of a plan's tables. A plan's cells are in this order, and their seeds depend on it."""
_UNPLANNED = {
    "own": "powerbench.benchmarking.workload:OwnWorkload",
    "profile": "powerbench.profiler.workload:ProfileWorkload",
}
"""These have no table in plans."""


class _UnknownWorkload(Workload[UnknownCell]):
    """Stands in for a stored run's workloads that are not in the table. They can be read, and not run."""

    title = "unknown workloads"

    def cells(self, *_: object) -> list[UnknownCell]:
        return []

    def work(self, cell: UnknownCell, seed: int) -> None:
        return None

    def notes(self, cells: Sequence[UnknownCell]) -> list[str]:
        names = listing(dict.fromkeys(f"`{cell.tag}`" for cell in cells))
        return [f"This powerbench does not know the workload {names}, so only its common columns are shown."]


_UNKNOWN = _UnknownWorkload()


@cache
def workload(tag: str) -> Workload[Any]:
    found: Workload[Any] = resolve_name((WORKLOADS | _UNPLANNED)[tag])()
    return found


def workload_of(cell: Cell) -> Workload[Any]:
    return _UNKNOWN if isinstance(cell, UnknownCell) else workload(cell.tag)


def by_workload(cells: Iterable[Cell]) -> dict[Workload[Any], list[Cell]]:
    found: dict[Workload[Any], list[Cell]] = {}
    for cell in cells:
        found.setdefault(workload_of(cell), []).append(cell)
    return found


def stored_cell(stored: dict[str, Any]) -> Cell:
    """A cell from its JSON. Raises msgspec.ValidationError if it is damaged."""
    if (tag := msgspec.convert(stored.get("workload"), str)) in WORKLOADS | _UNPLANNED:
        cell: Cell = msgspec.convert(stored, workload(tag).cell_type)
        return cell
    values = (f"{key}={value}" for key, value in stored.items() if key != "workload" and value is not None)
    return UnknownCell(name=tag[:40], values=", ".join(values))
