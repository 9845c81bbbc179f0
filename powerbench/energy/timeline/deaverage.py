"""Undoes a moving average.

Many signals have the same moving average. This finds the one with the least total change, by reweighted least squares,
which keeps steps sharp. The constants were tuned on recordings of H100s and on `sim`.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded

from powerbench.core.trace import Floats

_PASSES = 8
"""The weights are worked out anew this many times."""
_STEP_COST = 0.003
"""A step costs this much against a squared residual, with both as shares of the mean power."""
_FIRST_STEP, _LEAST_STEP = 0.3, 0.01
"""The first pass weighs every step as one of the first size. No pass weighs a step as smaller than the second."""


def deaverage(
    ends_s: Floats, averages_w: Floats, *, window_s: float, period_s: float, most_w: float
) -> tuple[Floats, Floats, Floats]:
    """Find the power, from 0 to `most_w`, whose means over the `window_s` before each of `ends_s` are `averages_w`.

    Return the edges of its pieces, the power in each, and by how much it misses each average.
    """
    lead_s = np.linspace(window_s, 0, max(round(window_s / period_s), 1), endpoint=False)
    edges_s = np.append(ends_s[0] - lead_s, ends_s)
    count = len(edges_s) - 1
    averaging, width = _averaging_matrix(edges_s, ends_s, window_s)
    normal = averaging.T @ averaging
    bands = np.array([np.pad(normal.diagonal(offset), (0, offset)) for offset in range(min(max(width, 2), count))])
    scale_w = max(float(averages_w.mean()), 1e-9)
    target = averaging.T @ (averages_w / scale_w)

    steps = np.full(count - 1, _FIRST_STEP)
    for _ in range(_PASSES):
        step_weights = _STEP_COST / np.maximum(np.abs(steps), _LEAST_STEP)
        system = bands.copy()
        system[0] += np.pad(step_weights, (0, 1)) + np.pad(step_weights, (1, 0))
        system[1, :-1] -= step_weights
        relative_power = solveh_banded(system, target, lower=True)
        steps = np.diff(relative_power)
    power_w = np.clip(relative_power * scale_w, 0.0, most_w)
    return edges_s, power_w, averaging @ power_w - averages_w


def _averaging_matrix(edges_s: Floats, ends_s: Floats, window_s: float) -> "tuple[sparse.csr_array, int]":
    """Return the matrix that takes the pieces' power to the moving averages, and the most pieces in one average."""
    count = len(edges_s) - 1
    starts_s = ends_s - window_s
    first = np.clip(np.searchsorted(edges_s, starts_s, side="right") - 1, 0, count - 1)
    width = int((np.searchsorted(edges_s, ends_s) - first).max())
    edges = first[:, None] + np.arange(width + 1)
    weights = np.diff(np.clip(edges_s[np.minimum(edges, count)], starts_s[:, None], ends_s[:, None]), axis=1)
    weights /= weights.sum(axis=1, keepdims=True)
    rows = np.repeat(np.arange(len(ends_s)), width)
    columns = np.minimum(edges[:, :-1], count - 1).ravel()
    return sparse.csr_array((weights.ravel(), (rows, columns)), shape=(len(ends_s), count)), width
