"""Divides a device's energy among windows that overlap, whether they are live, stored or marks on a log.

At each moment, the open windows that lie directly in one window, or in none, take equal parts of its energy.
"""

import numpy as np

from powerbench.core.trace import Floats, Ints
from powerbench.core.window_table import MeasuredWindows, ShareClaim, rows_by_depth
from powerbench.energy.windows.accumulator import EnergyCurve


def share_fractions(windows: MeasuredWindows, curve: EnergyCurve) -> Floats:
    """Return the fraction of its own energy that each window keeps. All the windows are on the curve's device.

    A process with a weaker claim to the GPU gets only the time in which no window of a stronger one is open.
    A window that only watches keeps all its energy, and takes none from any other.
    """
    marks_ns = _marks_around_children(windows)
    whole_j = np.diff(curve.at(marks_ns))[:, 0]
    claim = np.array([label.claim for label in windows.labels], np.int8)[windows.label]
    shares_energy = claim != ShareClaim.ONLY_WATCHES
    share_j = np.where(shares_energy, 0.0, whole_j)
    left_j = curve.joules
    for strength in np.unique(claim[shares_energy])[::-1]:
        has_claim = claim == strength
        places = np.searchsorted(curve.t_ns, marks_ns[has_claim])
        share_j[has_claim] = shares_j(windows.only(has_claim).parent, marks_ns[has_claim], left_j[places])
        opened, closed = (np.bincount(column, minlength=len(left_j)) for column in places.T)
        is_free = np.cumsum(opened - closed)[:-1] == 0
        left_j = np.append(0.0, np.cumsum(np.diff(left_j) * is_free))
    return np.minimum(np.divide(share_j, whole_j, out=np.ones(len(claim)), where=whole_j > 0), 1.0)


def shares_j(parent: Ints, marks_ns: Ints, marks_j: Floats) -> Floats:
    """Return each window's share of the energy, where windows that are open side by side divide each moment evenly.

    Each window lies within its parent. `marks_ns` has a row of start and end for each window, and `marks_j` holds the
    device's running total at those times.
    """
    levels = rows_by_depth(parent)
    depth = np.zeros(len(parent), np.int64)
    for level, rows in enumerate(levels):
        depth[rows] = level
    marks_j = marks_j.copy()
    # Going inward, each level turns the total at every deeper mark into the part that one window of it gets.
    for level in range(len(levels)):
        # Each window is grouped by the window of the level above in which it lies.
        group = parent.copy()
        for deeper in levels[level + 1 :]:
            group[deeper] = group[parent[deeper]]
        rows = np.flatnonzero(depth >= level)
        order = np.lexsort((marks_ns[rows].ravel(), np.repeat(group[rows], 2)))
        change = np.outer(depth[rows] == level, np.array([1, -1], np.int8)).ravel()
        open_windows = np.cumsum(change[order], dtype=np.int32)[:-1]
        if open_windows.max() > 1:
            joules = marks_j[rows].ravel()
            each_gets_j = np.where(open_windows > 0, np.diff(joules[order]) / np.maximum(open_windows, 1), 0)
            joules[order] = np.append(0.0, np.cumsum(each_gets_j))
            marks_j[rows] = joules.reshape(-1, 2)
    return np.asarray(marks_j[:, 1] - marks_j[:, 0])


def _marks_around_children(windows: MeasuredWindows) -> Ints:
    """Return each window's start and end, moved out to those of any window in it that was marked on another clock."""
    start_ns = windows.start_ns.copy()
    end_ns = windows.end_ns.copy()
    for rows in rows_by_depth(windows.parent)[:0:-1]:
        np.minimum.at(start_ns, windows.parent[rows], start_ns[rows])
        np.maximum.at(end_ns, windows.parent[rows], end_ns[rows])
    return np.column_stack((start_ns, end_ns))
