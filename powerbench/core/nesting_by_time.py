"""Nests a command's lines of marks and its windows of `measure` in each other, since neither knows of the other."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from powerbench.core.trace import Bools, Ints

_MOST_OVERHANG_NS = 10_000_000
"""A window may reach this far out of the one that it lies in, since `exec` looks for new lines only every 5 ms."""


class CommandRows(NamedTuple):
    """Says which rows of a table of windows belong to one command under `exec`, and how that command made each."""

    marked: Ints
    """The indices of the rows that the command made by writing lines to POWERBENCH_MARKS."""
    measured: Ints
    """The indices of the rows that the command's Python processes made with `measure`."""


def parents_by_time(parent: Ints, spans_ns: Ints, is_closed: Bools, commands: Iterable[CommandRows]) -> Ints:
    """Return each row's parent, where a window lies in the innermost one of the other sort that lasts throughout it.

    A window keeps its own parent if that is further in. `spans_ns` has each row's start and end, around its children's.
    """
    new_parent = parent.copy()
    for command in commands:
        marked, measured = (rows[is_closed[rows]] for rows in command)
        for rows, others in ((marked, measured), (measured, marked)):
            holders = _innermost_holders(spans_ns, rows, others)
            rows, holders = rows[holders >= 0], holders[holders >= 0]
            own = parent[rows]
            is_further_in = (own < 0) | ~is_closed[own] | _holds(spans_ns[own], spans_ns[holders])
            new_parent[rows[is_further_in]] = holders[is_further_in]
    return new_parent


def _innermost_holders(spans_ns: Ints, rows: Ints, others: Ints) -> Ints:
    """Return, for each of `rows`, the one of `others` that holds it and started last, or -1."""
    others = others[np.lexsort((-spans_ns[others, 1], spans_ns[others, 0]))]
    next_to_try = _earlier_that_last_as_long(spans_ns[others, 1])
    latest_start_ns = spans_ns[rows, 0] + _overhang_ns(spans_ns[rows])
    place = np.searchsorted(spans_ns[others, 0], latest_start_ns, side="right") - 1
    unsettled = np.flatnonzero(place >= 0)
    while len(unsettled):
        unsettled = unsettled[~_holds(spans_ns[others[place[unsettled]]], spans_ns[rows[unsettled]])]
        place[unsettled] = next_to_try[place[unsettled]]
        unsettled = unsettled[place[unsettled] >= 0]
    return np.asarray(np.append(others, -1)[place])


def _earlier_that_last_as_long(ends_ns: Ints) -> Ints:
    """Return, for each window in order of starts, the place of the nearest earlier one that ends no sooner, or -1."""
    places = []
    candidates: list[tuple[int, int]] = []
    for place, end_ns in enumerate(ends_ns.tolist()):
        while candidates and candidates[-1][1] < end_ns:
            candidates.pop()
        places.append(candidates[-1][0] if candidates else -1)
        candidates.append((place, end_ns))
    return np.array(places, np.int64)


def _holds(outer_ns: Ints, inner_ns: Ints) -> Bools:
    """Return whether each outer span lasts throughout its inner one. It must be the longer, so no cycle can form."""
    overhang_ns = _overhang_ns(inner_ns)
    starts_in_time = outer_ns[:, 0] <= inner_ns[:, 0] + overhang_ns
    ends_in_time = outer_ns[:, 1] >= inner_ns[:, 1] - overhang_ns
    return np.asarray(starts_in_time & ends_in_time & (np.diff(outer_ns) > np.diff(inner_ns))[:, 0])


def _overhang_ns(spans_ns: Ints) -> Ints:
    """Return how far each span may reach out of one that holds it. Its middle always lies inside."""
    return np.asarray(np.minimum(_MOST_OVERHANG_NS, np.diff(spans_ns)[:, 0] // 2))
