"""Operations on arrays of readings and times that several stages of the estimator use."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from powerbench.core.trace import Bools, Floats, Ints

FunctionOfTime = Callable[[Floats], Floats]
"""A function from times in seconds to a value at each."""


def true_runs(mask: Bools) -> tuple[Ints, Ints]:
    """Return the first index of each run of True, and the index after its last."""
    changes = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return changes[::2], changes[1::2]


def constant_runs(values: Floats) -> tuple[Ints, Ints]:
    """Return the first index of each run of equal values, and the index after its last."""
    firsts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    return firsts, np.append(firsts, len(values))[1:]


def mask_of_ranges(firsts: Ints, ends: Ints, length: int) -> Bools:
    """Return a mask of `length` items that is True in each range from `firsts[i]` up to `ends[i]`."""
    if len(firsts) == 0:
        return np.zeros(length, bool)
    opened = np.bincount(firsts, minlength=length + 1)
    closed = np.bincount(ends, minlength=length + 1)
    return np.cumsum(opened - closed)[:length] > 0


def change_indices(values: Floats) -> Ints:
    """Return the index of each value that differs from the one before it."""
    return np.flatnonzero(np.diff(values)) + 1


def rising_indices(t_s: Floats, least_step_s: float) -> Ints:
    """Return the indices of the times that are at least `least_step_s` later than every time before them."""
    latest_before_s = np.maximum.accumulate(np.append(-np.inf, t_s))[:-1]
    return np.flatnonzero(t_s - latest_before_s >= least_step_s)


def midpoints(edges: Floats) -> Floats:
    """Return the point halfway between each two neighbouring edges."""
    return (edges[1:] + edges[:-1]) / 2


def running_integral(edges_s: Floats, rate: Floats) -> FunctionOfTime:
    """Return a function that integrates a rate, constant between its edges, from the first edge up to any time."""
    total = np.append(0.0, np.cumsum(rate * np.diff(edges_s)))
    return lambda t_s: np.interp(t_s, edges_s, total)


def block_bounds(t_s: Floats, length_s: float) -> Ints:
    """Return the indices that cut sorted times into blocks of about `length_s`, and at any longer silence."""
    silences = np.flatnonzero(np.diff(t_s) > length_s) + 1
    bounds = [np.zeros(1, np.int64)]
    for low, high in pairwise([0, *silences, len(t_s)]):
        if high > low:
            count = max(round((t_s[high - 1] - t_s[low]) / length_s), 1)
            bounds.append(np.linspace(low, high, min(count, high - low) + 1).astype(np.int64)[1:])
    return np.concatenate(bounds)


def blocks(t_s: Floats, length_s: float) -> Iterator[slice]:
    """Yield the slices that cut sorted times into blocks of about `length_s`, and at any longer silence."""
    for low, high in pairwise(block_bounds(t_s, length_s).tolist()):
        yield slice(low, high)


def dot(first: Floats, second: Floats) -> float:
    """Return a dot product without BLAS, whose threads would wake on a long window and spin on the other cores."""
    return float(np.einsum("i,i", first, second))
