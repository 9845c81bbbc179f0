"""Finds the cell of one run that stands for a cell of another."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from powerbench.results.analysis import analysis_of
from powerbench.results.records import CellResult

_Cells = Mapping[int, CellResult]


def match_cells(a: _Cells, b: _Cells) -> list[tuple[int, int]]:
    """Pair the cells of run A with their counterparts in run B, and return the pairs of indices in A's order.

    What must agree is eased step by step. A cell with two equally good matches gets none.
    """
    pairs: dict[int, int] = {}
    for tag in dict.fromkeys(result.cell.tag for result in a.values()):
        in_a = {index: result for index, result in a.items() if result.cell.tag == tag}
        in_b = {index: result for index, result in b.items() if result.cell.tag == tag}
        for ignored in _axes_to_ignore(list(in_a.values()), list(in_b.values())):
            free_in_a = _by_unique_key(in_a, pairs.keys(), ignored)
            free_in_b = _by_unique_key(in_b, set(pairs.values()), ignored)
            pairs |= {index: free_in_b[key] for key, index in free_in_a.items() if key in free_in_b}
    return sorted(pairs.items())


def differing_axes(a: CellResult, b: CellResult) -> list[str]:
    """Name the axes in which two cells that were matched still differ."""
    axes_a, axes_b = a.axis_columns(), b.axis_columns()
    return [name for name in axes_a | axes_b if axes_a.get(name) != axes_b.get(name)]


def _axes_to_ignore(a: list[CellResult], b: list[CellResult]) -> Iterator[set[str]]:
    """Yield ever larger sets of axes that the cells of one workload need not agree in."""
    yield set()
    yield from analysis_of(a[0].cell).loose_axes
    op_axes_a = {name for result in a for name in result.op}
    op_axes_b = {name for result in b for name in result.op}
    # An imported cell tells only a part of its op.
    yield op_axes_a ^ op_axes_b
    if all(len({result.op_key for result in cells}) == 1 for cells in (a, b)):
        # Two runs of one op each are there to set those ops against each other.
        yield op_axes_a | op_axes_b


def _by_unique_key(cells: _Cells, taken: Collection[int], ignored: set[str]) -> dict[object, int]:
    """Return the indices of the unmatched cells by their matching keys, leaving out cells that share a key."""
    keys = {index: _matching_key(result, ignored) for index, result in cells.items() if index not in taken}
    counts = Counter(keys.values())
    return {key: index for index, key in keys.items() if counts[key] == 1}


def _matching_key(result: CellResult, ignored: set[str]) -> frozenset[object]:
    """Return the names and values of a cell's axes, apart from those that are ignored or have no value."""
    axes = result.axis_columns()
    return frozenset((name, value) for name, value in axes.items() if name not in ignored and value is not None)
