"""Recovers when a source really updated. Sources run on steady grids, and are only seen late."""

from collections.abc import Callable, Iterator
from itertools import pairwise, starmap

import numpy as np

from powerbench.core.trace import Floats, Ints

Curve = Callable[[Floats], Floats]
PHASES = np.arange(100) / 100
"""Candidate positions of a grid, in periods."""
_ON_CIRCLE = np.exp(2j * np.pi * PHASES)
_LATENESS = np.array(
    [
        # Stamped, read, and the standard error of that, in periods after the grid.
        (-0.1, -0.1, 0.0),
        (0.0, 0.0, 0.0),
        (0.12, 0.11, 0.025),
        (0.13, 0.01, 0.025),
        (0.16, 0.01, 0.025),
        (0.44, 0.14, 0.14),
        (0.46, 0.03, 0.06),
        (0.57, 0.07, 0.06),
        (0.58, 0.44, 0.08),
        (0.9, 0.76, 0.08),
    ]
)
"""When a sample was read, by when it was stamped, as measured on H100s' falling edges.

A busy driver reads a sample late, and stamps it 0, 3 or 9 ms later still. `calibrate` tells whether a card does so.
"""


def block_cuts(t_s: Floats, length_s: float) -> Ints:
    """The bounds of stretches short enough for a grid not to drift, cut at long silences, and of about equal length."""
    bounds = [0, *(np.flatnonzero(np.diff(t_s) > length_s) + 1), len(t_s)]
    cuts = [np.zeros(1, np.int64)]
    for low, high in pairwise(bounds):
        if high > low:
            count = max(round((t_s[high - 1] - t_s[low]) / length_s), 1)
            cuts.append(np.linspace(low, high, min(count, high - low) + 1).astype(np.int64)[1:])
    return np.concatenate(cuts)


def blocks(t_s: Floats, length_s: float) -> Iterator[slice]:
    """The slices between `block_cuts`."""
    return starmap(slice, pairwise(block_cuts(t_s, length_s).tolist()))


def best_phase(cost: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """For each row of costs, the middle of the PHASES that cost about the least, and the share of PHASES that do."""
    good = cost <= cost.min(axis=-1, keepdims=True) + tolerance
    return np.angle(np.where(good, _ON_CIRCLE, 0).sum(axis=-1)) / (2 * np.pi) % 1, good.mean(axis=-1)


def sample_times(stamps_s: Floats, period_s: float) -> tuple[Floats, Floats]:
    """When the buffer's samples were read, and the standard errors of that. Stamps come up to a period late.

    Stamps that show no grid of this period stay as they are.
    """
    if len(stamps_s) == 0:
        return stamps_s, stamps_s
    cuts = block_cuts(stamps_s, 10.0)
    firsts, sizes = cuts[:-1], np.diff(cuts)
    turns = stamps_s / period_s
    bins = np.minimum((_fraction(turns) * 100).astype(np.int64), 99) + np.repeat(100 * np.arange(len(sizes)), sizes)
    counts = np.bincount(bins, minlength=100 * len(sizes)).reshape(-1, 100)
    crowd = np.sum([np.roll(counts, shift, axis=1) for shift in range(-2, 3)], axis=0)
    phase = (crowd.argmax(axis=1) + 0.5) / 100
    offsets = _fraction(turns - np.repeat(phase - 0.5, sizes)) - 0.5
    near = np.abs(offsets) <= 0.0251
    phase += np.add.reduceat(np.where(near, offsets, 0.0), firsts) / np.add.reduceat(near, firsts, dtype=np.int64)
    late = _fraction(turns - np.repeat(phase - 0.1, sizes)) - 0.1
    grid_s = np.repeat(np.where(crowd.max(axis=1) >= 0.2 * sizes, period_s, 0.0), sizes)
    read, doubt = (np.interp(late, _LATENESS[:, 0], _LATENESS[:, column]) for column in (1, 2))
    return stamps_s + (read - late) * grid_s, doubt * grid_s


def _fraction(turns: Floats) -> Floats:
    """`turns % 1`, several times faster."""
    return np.asarray(turns - np.floor(turns))


def update_times(asked_s: Floats, answered_s: Floats, values: Floats, period_s: float) -> tuple[Ints, Floats]:
    """The polls of a source that hold a new value, and when each value appeared.

    A reading whose value may be from either of two updates is left out.
    """
    new = np.flatnonzero(np.diff(values)) + 1
    after_s, by_s = np.maximum(asked_s[new - 1], asked_s[new] - period_s), answered_s[new]
    times_s = (after_s + by_s) / 2
    keep = np.ones(len(new), bool)
    for block in blocks(by_s, 20.0):
        low, high = after_s[block] / period_s, by_s[block] / period_s
        holds = np.floor(high[:, None] - PHASES) >= np.ceil(low[:, None] - PHASES)
        misses = len(low) - holds.sum(axis=0)
        if misses.min() <= 0.1 * len(low):
            phase, _ = best_phase(misses.astype(float), 0.01 * len(low))
            times_s[block] = (np.round((low + high) / 2 - phase) + phase) * period_s
            keep[block] = np.floor(high - phase + 0.02) <= np.ceil(low - phase - 0.02)
    new, times_s = new[keep], times_s[keep]
    rising = strictly_rising(times_s, period_s / 4)
    return new[rising], times_s[rising]


def strictly_rising(t_s: Floats, least_s: float) -> Ints:
    """The indices of the times that are at least `least_s` later than all before them."""
    return np.flatnonzero(t_s - np.maximum.accumulate(np.append(-np.inf, t_s))[:-1] >= least_s)


def integral(edges_s: Floats, rate: Floats) -> Curve:
    """The running integral of a rate that is level between edges."""
    total = np.append(0.0, np.cumsum(rate * np.diff(edges_s)))
    return lambda t_s: np.interp(t_s, edges_s, total)
