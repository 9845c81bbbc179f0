"""Divides a device's energy among stored windows that overlap, by the convention of meter/nesting.py."""

import numpy as np

from powerbench.core.trace import Bools, Floats, Ints


def holders(parent: Ints, start_ns: Ints, end_ns: Ints, counted: Bools) -> Ints:
    """For each window, the nearest counted one around it that holds all its time, or -1."""
    holder = parent.copy()
    rows = np.flatnonzero(holder >= 0)
    while len(rows):
        around = holder[rows]
        rows = rows[~(counted[around] & (start_ns[around] <= start_ns[rows]) & (end_ns[rows] <= end_ns[around]))]
        holder[rows] = parent[holder[rows]]
        rows = rows[holder[rows] >= 0]
    return holder


def shares_j(holder: Ints, marks_ns: Ints, marks_j: Floats) -> Floats:
    """Each window's share. `marks_ns` has a row of start and end for each, and `marks_j` the running total there.

    It goes inward a level at a time. Each turns the total at every deeper mark into the part that one window gets.
    """
    outer, depth = holder.copy(), np.zeros(len(holder), np.int64)
    while (rows := np.flatnonzero(outer >= 0)).size:
        depth[rows] += 1
        outer[rows] = holder[outer[rows]]
    marks_j = marks_j.copy()
    for level in range(int(depth.max(initial=-1)) + 1):
        rows = np.flatnonzero(depth >= level)
        # The window of the level above that each lies in.
        group, steps = holder[rows], depth[rows] - level
        while (deeper := steps > 0).any():
            group[deeper], steps = holder[group[deeper]], steps - 1
        order = np.lexsort((marks_ns[rows].ravel(), np.repeat(group, 2)))
        change = np.outer(depth[rows] == level, np.array([1, -1], np.int8)).ravel()
        count = np.cumsum(change[order], dtype=np.int32)[:-1]
        if count.max() > 1:
            joules = marks_j[rows].ravel()
            joules[order] = np.append(
                0.0, np.cumsum(np.where(count > 0, np.diff(joules[order]) / np.maximum(count, 1), 0))
            )
            marks_j[rows] = joules.reshape(-1, 2)
    return np.asarray(marks_j[:, 1] - marks_j[:, 0])
