"""kernels/pi.c in NumPy, rounding for rounding."""

import numpy as np
from numpy.typing import NDArray

from powerbench.records.work import PiWork

_Words = NDArray[np.uint64]


def count_inside(work: PiWork, items: NDArray[np.int64]) -> NDArray[np.uint32]:
    """The counts of the work items with these indices."""
    each, extra = divmod(work.samples, work.items)
    state = _first_state(work.seed, items.astype(np.uint64))
    counts = np.zeros(len(items), np.uint32)
    for point in range(each + (extra > 0)):
        state = _advance(state)
        x = _coordinate(state)
        state = _advance(state)
        y = _coordinate(state).astype(np.float64)
        # Exact in float64, so rounding it once to float32 is the kernel's fused multiply-add.
        inside = (y * y + x * x).astype(np.float32) < 1
        counts += inside if point < each else inside & (items < extra)
    return counts


def _first_state(seed: int, items: _Words) -> _Words:
    z = np.uint64(seed) + (items + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((z ^ (z >> np.uint64(31))) >> np.uint64(1)) | np.uint64(1)


def _advance(state: _Words) -> _Words:
    return np.asarray((state & np.uint64(0xFFFFFFFF)) * np.uint64(4294883355) + (state >> np.uint64(32)))


def _coordinate(state: _Words) -> NDArray[np.float32]:
    bits = (state ^ (state >> np.uint64(32))).astype(np.uint32)
    return (np.uint32(0x3F800000) | (bits >> np.uint32(9))).view(np.float32) - np.float32(1 - 2.0**-24)
