"""Computes in NumPy exactly what kernels/pi.c computes, with the same rounding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.workloads.pi.cell import PiCell, PiDtype, PointRange
from powerbench.workloads.pi.generators import GENERATORS, Words

_STREAMS_AT_ONCE = 8192
"""So many streams are drawn side by side. With fewer, NumPy's time goes on calls, and with more, on memory."""
_LEAST_PIECE_POINTS = 16
"""A stream is not cut into pieces that are shorter than this."""


def inside(dtype: PiDtype, x_words: Words, y_words: Words) -> NDArray[np.bool_]:
    """Return a mask of the points that lie inside the circle, tested in the same arithmetic as the kernel's."""
    x: NDArray[Any] = x_words.view(np.int32)
    y: NDArray[Any] = y_words.view(np.int32)
    if dtype == "int32":
        x, y = x >> 16, y >> 16
        return np.asarray(x * (x + 1) + y * (y + 1) < 1 << 30)
    if dtype == "fp64":
        return np.asarray(np.square(y, dtype=float) < (2.0**31 - x) * (2.0**31 + x))
    if dtype == "int64":
        x, y = x.astype(np.int64), y.astype(np.int64)
        return np.asarray(x * (x + 1) < (1 << 62) - y * (y + 1))
    # The squares are exact in int64, so rounding the difference once is the kernel's fused multiply-add.
    x, y = x.astype(np.float32).astype(np.int64), y.astype(np.float32).astype(np.int64)
    return np.asarray(y * y < ((1 << 62) - x * x).astype(np.float32).astype(np.int64))


def counts_of(output: Words) -> NDArray[np.uint64]:
    """Return each work item's 64-bit count of points inside the circle, from two rows of a kernel's output."""
    return np.asarray((output[1].astype(np.uint64) << 32) | output[0])


def end_states(cell: PiCell, starts: Words, drawn: PointRange) -> Words:
    """Return the state that each work item's generator must be in, after the launch that draws these points."""
    jump = GENERATORS[cell.generator].jump
    points_done = drawn.first + drawn.points
    parts = (starts[:, : drawn.extra], points_done + 1), (starts[:, drawn.extra :], points_done)
    # A draw gives two points, and an odd last point takes a whole draw.
    return np.hstack([jump(states, (points + 1) // 2) for states, points in parts])


def launch_output(cell: PiCell, starts: Words, drawn: PointRange, before: Words | None = None) -> Words:
    """Compute in NumPy the output of one launch of the kernel.

    A launch that is not an estimate's first goes on from the output `before`.
    """
    if before is None or not drawn.first:
        counts = np.zeros(cell.jobs, np.uint64)
        states = starts.copy()
    else:
        counts = counts_of(before)
        states = before[2:].copy()
    for start, end, points in ((0, drawn.extra, drawn.points + 1), (drawn.extra, cell.jobs, drawn.points)):
        for first_item in range(start, end, _STREAMS_AT_ONCE):
            items = slice(first_item, min(first_item + _STREAMS_AT_ONCE, end))
            counts[items] += count_inside(cell, states[:, items], points)
    return np.vstack([counts.astype(np.uint32), (counts >> 32).astype(np.uint32), states])


def count_inside(cell: PiCell, states: Words, points: int) -> NDArray[np.uint64]:
    """Count how many of each stream's next `points` points lie inside the circle, and advance `states` in place."""
    generator = GENERATORS[cell.generator]
    streams = states.shape[1]
    counts = np.zeros(streams, np.uint64)
    # Few streams are cut into pieces that are drawn side by side.
    while (pieces := min(_STREAMS_AT_ONCE // streams, points // _LEAST_PIECE_POINTS)) > 1:
        draws = points // 2 // pieces
        piece_states = generator.streams(states, draws, pieces)
        counts += _count_draw_by_draw(cell, piece_states, 2 * draws).reshape(pieces, streams).sum(axis=0)
        states[:] = piece_states[:, -streams:]
        points -= 2 * draws * pieces
    return counts + _count_draw_by_draw(cell, states, points)


def _count_draw_by_draw(cell: PiCell, states: Words, points: int) -> NDArray[np.uint64]:
    """Count each stream's next points that lie inside the circle, two to a draw, and advance `states` in place."""
    counts = np.zeros(states.shape[1], np.uint64)
    for points_left in range(points, 0, -2):
        words = GENERATORS[cell.generator].draw(states)
        counts += inside(cell.dtype, *words[:2])
        if points_left > 1:
            counts += inside(cell.dtype, *words[2:])
    return counts
