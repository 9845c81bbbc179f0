"""Finds the cell of one run that stands for a cell of another."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields

from powerbench.core.cell import Axes, UnknownCell
from powerbench.results.records import CellResult
from powerbench.workloads.table import by_workload, workload_of

_AXES = [field.name for field in fields(Axes)]


def match_cells(a: Mapping[int, CellResult], b: Mapping[int, CellResult]) -> list[tuple[int, int]]:
    """Pairs of indices, in A's order. What must agree is eased step by step, and a cell with a rival has no match."""
    pairs: dict[int, int] = {}
    for workload in by_workload(each.cell for each in a.values()):
        ours, theirs = ({at: x for at, x in run.items() if workload_of(x.cell) is workload} for run in (a, b))
        for ignored in (set(), *workload.may_differ(list(ours.values()), list(theirs.values()))):
            names = [name for name in (*_AXES, *workload.own_axes) if name not in ignored]
            left, right = _keys(ours, set(pairs), names), _keys(theirs, set(pairs.values()), names)
            pairs |= {at: right[key] for key, at in left.items() if key in right}
    return sorted(pairs.items())


def differing_axes(a: CellResult, b: CellResult) -> list[str]:
    """Name the axes in which two cells that were matched still differ."""
    columns_a, columns_b = a.columns(), b.columns()
    return [name for name in (*_AXES, *workload_of(a.cell).own_axes) if columns_a.get(name) != columns_b.get(name)]


def _keys(cells: Mapping[int, CellResult], taken: set[int], names: Sequence[str]) -> dict[object, int]:
    keys = {
        at: each.cell if isinstance(each.cell, UnknownCell) else tuple(map(each.columns().get, names))
        for at, each in cells.items()
        if at not in taken
    }
    counts = Counter(keys.values())
    return {key: at for at, key in keys.items() if counts[key] == 1}
