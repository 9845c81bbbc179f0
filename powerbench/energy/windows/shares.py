"""Divides a device's energy among stored windows that overlap.

At each moment, the open windows that lie directly in one window, or in none, take equal parts of its energy.
"""

import numpy as np

from powerbench.core.trace import Bools, Floats, Ints


def enclosing_windows(parent: Ints, start_ns: Ints, end_ns: Ints, included: Bools) -> Ints:
    """Return, for each window, its nearest `included` ancestor that spans all of its time, or -1 if it has none."""
    enclosing = parent.copy()
    rows = np.flatnonzero(enclosing >= 0)
    while len(rows):
        around = enclosing[rows]
        rows = rows[~(included[around] & (start_ns[around] <= start_ns[rows]) & (end_ns[rows] <= end_ns[around]))]
        enclosing[rows] = parent[enclosing[rows]]
        rows = rows[enclosing[rows] >= 0]
    return enclosing


def shares_j(enclosing: Ints, marks_ns: Ints, marks_j: Floats) -> Floats:
    """Return each window's share of the energy, where windows that are open side by side divide each moment evenly.

    `enclosing` is from `enclosing_windows`. `marks_ns` has a row of start and end for each window, and `marks_j` holds
    the device's running total at those times.
    """
    ancestor, depth = enclosing.copy(), np.zeros(len(enclosing), np.int64)
    while np.any(ancestor >= 0):
        rows = np.flatnonzero(ancestor >= 0)
        depth[rows] += 1
        ancestor[rows] = enclosing[ancestor[rows]]
    marks_j = marks_j.copy()
    # Going inward, each level turns the total at every deeper mark into the part that one window of it gets.
    for level in range(int(depth.max(initial=-1)) + 1):
        rows = np.flatnonzero(depth >= level)
        # Each window is grouped by the window of the level above in which it lies.
        group, steps = enclosing[rows], depth[rows] - level
        while np.any(steps > 0):
            group[steps > 0] = enclosing[group[steps > 0]]
            steps -= 1
        order = np.lexsort((marks_ns[rows].ravel(), np.repeat(group, 2)))
        change = np.outer(depth[rows] == level, np.array([1, -1], np.int8)).ravel()
        open_windows = np.cumsum(change[order], dtype=np.int32)[:-1]
        if open_windows.max() > 1:
            joules = marks_j[rows].ravel()
            joules[order] = np.append(
                0.0, np.cumsum(np.where(open_windows > 0, np.diff(joules[order]) / np.maximum(open_windows, 1), 0))
            )
            marks_j[rows] = joules.reshape(-1, 2)
    return np.asarray(marks_j[:, 1] - marks_j[:, 0])
