"""Undoes a moving average."""

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded

from powerbench.core.trace import Floats

_PASSES = 8
_STIFFNESS = 0.003
"""How much a step costs against a misfit of the readings, both as shares of the power."""


def deaverage(
    ends_s: Floats, means_w: Floats, window_s: float, period_s: float, most_w: float = np.inf
) -> tuple[Floats, Floats, Floats]:
    """The power whose means over the `window_s` before each of `ends_s` are `means_w`, held between 0 and `most_w`.

    Returns the edges of its pieces, their power, and by how much it misses each mean.

    Many powers have the same moving average. This is the one with the least total change, found by
    reweighted least squares, which keeps steps sharp.
    """
    lead_s = np.linspace(window_s, 0, max(round(window_s / period_s), 1), endpoint=False)
    edges_s = np.append(ends_s[0] - lead_s, ends_s)
    count = len(edges_s) - 1
    first = np.clip(np.searchsorted(edges_s, ends_s - window_s, side="right") - 1, 0, count - 1)
    width = int((np.searchsorted(edges_s, ends_s) - first).max())
    columns = first[:, None] + np.arange(width + 1)
    bounds_s = np.clip(edges_s[np.minimum(columns, count)], (ends_s - window_s)[:, None], ends_s[:, None])
    weights = np.diff(bounds_s, axis=1)
    weights /= weights.sum(axis=1, keepdims=True)
    rows = np.repeat(np.arange(len(ends_s)), width)
    averaging = sparse.csr_array(
        (weights.ravel(), (rows, np.minimum(columns[:, :-1], count - 1).ravel())), shape=(len(ends_s), count)
    )
    normal = averaging.T @ averaging
    bands = np.array([np.pad(normal.diagonal(k), (0, k)) for k in range(min(max(width, 2), count))])
    scale_w = max(float(means_w.mean()), 1e-9)
    target = averaging.T @ (means_w / scale_w)

    steps = np.full(count - 1, 0.3)
    for _ in range(_PASSES):
        stiffness = _STIFFNESS / np.maximum(np.abs(steps), 0.01)
        system = bands.copy()
        system[0] += np.pad(stiffness, (0, 1)) + np.pad(stiffness, (1, 0))
        system[1, :-1] -= stiffness
        power = solveh_banded(system, target, lower=True)
        steps = np.diff(power)
    power_w = np.clip(power * scale_w, 0.0, most_w)
    return edges_s, power_w, averaging @ power_w - means_w
