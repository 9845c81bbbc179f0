"""Turns the windows of format 2 into rows of today's table.

Format 2 stored a window's path with its name, and as its parent the window that it opened in. Today a path follows from
the parents, a parent is a window that was still open at the end, and one that never closed has a row too.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.window_table import STILL_OPEN, rows_of_numbers


def with_parents_of_today(rows: NDArray[Any], within: Mapping[int, int]) -> NDArray[Any]:
    """Return a process's rows, which are in the order of their numbers, with today's parents.

    `within` has, for the id of each name, that of the name around it, or 0.
    """
    # One open row for each name stands for all its windows that never closed. They are numbered below zero.
    stand_ins = np.zeros(len(within), rows.dtype)
    stand_ins["id"] = sorted(within, reverse=True)
    stand_ins["number"] = -1 - stand_ins["id"].astype(np.int64)
    stand_ins["parent"] = [-1 - within[name] if within[name] else 0 for name in stand_ins["id"].tolist()]
    stand_ins["end"] = STILL_OPEN
    rows = rows.copy()
    has_lost_parent = rows_of_numbers(rows["number"], rows["parent"]) < 0
    lost = stand_ins["parent"][rows_of_numbers(stand_ins["number"], -1 - rows["id"][has_lost_parent].astype(np.int64))]
    rows["parent"][has_lost_parent] = lost
    needed = set(lost.tolist())
    for number, parent in zip(stand_ins["number"].tolist(), stand_ins["parent"].tolist(), strict=True):
        if number in needed:
            needed.add(parent)
    rows = np.concatenate((stand_ins[np.isin(stand_ins["number"], list(needed))], rows))

    while True:
        parent = rows_of_numbers(rows["number"], rows["parent"])
        outlived = (parent >= 0) & (rows["end"] > rows["end"][parent])
        if not outlived.any():
            return rows
        rows["parent"][outlived] = rows["parent"][parent[outlived]]
