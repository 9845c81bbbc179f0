"""Finds the cell of one run that stands for a cell of another."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from powerbench.results.analysis import analysis_of
from powerbench.results.records import CellResult

_Cells = Mapping[int, CellResult]


def match_cells(a: _Cells, b: _Cells) -> list[tuple[int, int]]:
    """Return pairs of indices, in A's order.

    What must agree is eased step by step. A cell with two equally good matches gets none.
    """
    pairs: dict[int, int] = {}
    for tag in dict.fromkeys(result.cell.tag for result in a.values()):
        in_a, in_b = ({index: result for index, result in run.items() if result.cell.tag == tag} for run in (a, b))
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
    told_by_a, told_by_b = ({name for result in cells for name in result.op} for cells in (a, b))
    # An imported cell tells only a part of its op.
    yield told_by_a ^ told_by_b
    if all(len({result.op_key for result in cells}) == 1 for cells in (a, b)):
        # Two runs of one op each are there to set those ops against each other.
        yield told_by_a | told_by_b


def _by_unique_key(cells: _Cells, taken: Collection[int], ignored: set[str]) -> dict[object, int]:
    """Return the indices of the cells that are not taken and that no other is like, by their axes' values."""
    keys = {
        index: frozenset(
            (name, value) for name, value in result.axis_columns().items() if name not in ignored and value is not None
        )
        for index, result in cells.items()
        if index not in taken
    }
    counts = Counter(keys.values())
    return {key: index for index, key in keys.items() if counts[key] == 1}
