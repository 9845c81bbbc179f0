"""Divides a device's energy among windows that overlap, whether they are live, stored or marks on a log.

At each moment, the open windows that lie directly in one window, or in none, take equal parts of its energy. Where
their claims to the GPU differ, only those with the strongest take any.
"""

import numpy as np

from powerbench.core.trace import Floats, Ints
from powerbench.core.window_table import MeasuredWindows, ShareClaim, rows_by_depth, spans_around_children
from powerbench.energy.windows.accumulator import EnergyCurve


def share_fractions(windows: MeasuredWindows, curve: EnergyCurve) -> Floats:
    """Return the fraction of its own energy that each window keeps. All the windows are on the curve's device.

    A window that only watches keeps all its energy, and takes none from any other.
    """
    marks_ns = spans_around_children(windows.parent, windows.start_ns, windows.end_ns)
    marks_j = curve.at(marks_ns)
    whole_j = np.diff(marks_j)[:, 0]
    claim = windows.claim
    share_j = np.where(claim == ShareClaim.ONLY_WATCHES, whole_j, shares_j(windows.parent, marks_ns, marks_j, claim))
    return np.minimum(np.divide(share_j, whole_j, out=np.ones(len(claim)), where=whole_j > 0), 1.0)


def shares_j(parent: Ints, marks_ns: Ints, marks_j: Floats, claim: Ints | None = None) -> Floats:
    """Return each window's share of the energy, where windows that are open side by side divide each moment evenly.

    Each window lies within its parent. `marks_ns` has a row of start and end for each window, and `marks_j` holds the
    device's running total at those times. A window gets nothing while one beside it has a stronger `claim` to the GPU,
    and its claim is the strongest of its own and of those inside it.
    """
    levels = rows_by_depth(parent)
    depth = np.zeros(len(parent), np.int64)
    for level, rows in enumerate(levels):
        depth[rows] = level
    claim = np.zeros(len(parent), np.int64) if claim is None else claim.copy()
    # Going outward, each window passes its claim on to its parent.
    for rows in reversed(levels[1:]):
        np.maximum.at(claim, parent[rows], claim[rows])
    marks_j = marks_j.copy()
    # Going inward, each level turns the total at every deeper mark into the part that one window of it gets.
    for level in range(len(levels)):
        # The window of this level that each row is, or lies in.
        holder = np.arange(len(parent))
        for deeper in levels[level + 1 :]:
            holder[deeper] = holder[parent[deeper]]
        rows = np.flatnonzero(depth >= level)
        order = np.lexsort((marks_ns[rows].ravel(), np.repeat(parent[holder[rows]], 2)))
        change = np.outer(depth[rows] == level, np.array([1, -1], np.int8)).ravel()[order]
        if np.cumsum(change, dtype=np.int32).max() > 1:
            joules = marks_j[rows].ravel()
            joules[order] = _one_windows_totals_j(joules[order], change, np.repeat(claim[holder[rows]], 2)[order])
            marks_j[rows] = joules.reshape(-1, 2)
    return np.asarray(marks_j[:, 1] - marks_j[:, 0])


def _one_windows_totals_j(totals_j: Floats, change: Ints, claim: Ints) -> Floats:
    """Turn the running totals at marks in order of time into those of one window, with the claim that each mark has.

    `change` is 1 where one of the windows that share opens, and -1 where one closes.
    """
    own_totals_j = np.zeros(len(totals_j))
    left_j = np.diff(totals_j)
    for strength in np.unique(claim)[::-1]:
        has_claim = claim == strength
        open_windows = np.cumsum(change * has_claim, dtype=np.int32)[:-1]
        each_gets_j = np.where(open_windows > 0, left_j / np.maximum(open_windows, 1), 0)
        own_totals_j[has_claim] = np.append(0.0, np.cumsum(each_gets_j))[has_claim]
        left_j = np.where(open_windows > 0, 0, left_j)
    return own_totals_j
