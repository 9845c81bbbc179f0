"""Bounds the error of a row that got its share of a pool's energy by time.

Calls of one kind that move bytes and do flops at the same rates draw about the same power. So where a row's share of
the pool's work agrees with its share of the time, the share is right. Where they disagree, the truth lies in between.
"""

import math
from collections.abc import Callable, Sequence

from powerbench.profiler.cell import SHORT_CALL_S, Shape, Traffic
from powerbench.profiler.kinds import ARITHMETIC, COPY, ELEMENTWISE, FUSED, NORMALIZATION, REDUCTION

_UNBOUNDED = 0.5
"""Where its work says nothing, a row's power is assumed to be within this share of its pool's."""
_NARROWEST = 0.15
"""No pooled row is taken to be known better than to this share."""
_MODEL_ERROR = 0.1
"""This share of a row is added to what its work suggests, for all that this does not explain."""
_SPREAD_BETWEEN_OPERATORS = 0.5
"""At one rate of bytes, an element-wise operator may draw this share more above idle than another.

On an H200, `add` drew 480 W above idle, and `silu` 680 W.
"""
_RATE_EXPONENT = 0.5
"""The watts above idle of a kernel that fills the chip rise at most with this exponent of its rate of work.

On an H200, `mul` drew 370 W above idle at 1.2 TB/s, and 530 W at 4.2 TB/s. Those of other kernels may follow that rate
in full.
"""
_UNIFORM_COST = 0.55
"""The cost of a byte of zeros, as a share of a random byte's: 27 of 50 pJ in an H200's L2, and 85 of 130 in its HBM."""
_LAUNCH_BYTES = 256 << 10
"""A launch is assumed to cost as much as so many bytes, so that the bytes of tiny calls do not tell them apart."""
_MOST_OVER_LIMIT = 1.6
"""A kernel is assumed to draw at most so many times the power limit. A product has drawn 1,070 W of an H200's 700."""
Calls = Sequence[tuple[Shape, int]]
"""Shapes, each with a number of its calls."""
_Work = Callable[[Shape, Traffic], float]
"""Gives one measure of the work of a call."""
_MEASURES_OF_WORK: tuple[_Work, ...] = (
    lambda shape, _: shape.time_s or 0.0,
    lambda _, traffic: _LAUNCH_BYTES + traffic.moved_bytes,
    lambda shape, _: _flops(shape),
)
"""A call may cost by its time, its bytes or its flops. Cheap bytes from the cache put it between the first two."""


def pooling_allowance_j(row: Calls, pool: Sequence[Shape], pool_j: float, idle_j: float, limit_j: float) -> float:
    """Return how far the energy of some of a pool's calls may be from their share of `pool_j` by time.

    `idle_j` and `limit_j` are what the pool's time would cost at idle power and at the power limit. What the row gets
    too much, the rest of the pool gets too little, so the smaller of the two bounds the error.
    """
    all_calls = [(shape, shape.count) for shape in pool]
    time_share = _time_s(row) / _time_s(all_calls)
    smaller_share = min(time_share, 1 - time_share)
    smaller_j = smaller_share * pool_j
    spread = _spread_between_operators(pool)
    if spread is None:
        return _UNBOUNDED * smaller_j
    exponent = _RATE_EXPONENT if all(map(_fills_chip, pool)) else 1.0
    shares = [
        _cost(row, work, exponent) / pool_cost
        for work in _MEASURES_OF_WORK
        if (pool_cost := _cost(all_calls, work, exponent))
    ]
    above_idle_j = max(pool_j - idle_j, 0.0)
    headroom_j = max(_MOST_OVER_LIMIT * limit_j - pool_j, 0.0)
    more_j = min((max(shares) - time_share) * above_idle_j, time_share * headroom_j)
    less_j = min((time_share - min(shares)) * above_idle_j, (1 - time_share) * headroom_j)
    by_work_j = max(more_j, less_j, 0.0) + _MODEL_ERROR * smaller_j
    return max(math.hypot(by_work_j, spread * smaller_share * above_idle_j), _NARROWEST * smaller_j)


def _spread_between_operators(pool: Sequence[Shape]) -> float | None:
    """Return by what share the powers of a pool's shapes may differ at equal rates of work, or None if not known.

    Indexing touches only some of its bytes. Reductions differ too much from each other: `sum` took 148 pJ a byte, and
    `softmax` 372.
    """
    if any(shape.traffic is None or (shape.kind in ARITHMETIC and not _flops(shape)) for shape in pool):
        return None
    kinds = {shape.kind for shape in pool}
    if len({shape.operator for shape in pool}) == 1:
        return 0.0 if kinds <= {*ARITHMETIC, COPY, ELEMENTWISE, FUSED, NORMALIZATION, REDUCTION} else None
    return _SPREAD_BETWEEN_OPERATORS if kinds <= {COPY, ELEMENTWISE} else None


def _fills_chip(shape: Shape) -> bool:
    """Return whether a call is known to keep the whole chip busy. A short one does not, and a reduction may not."""
    return (shape.time_s or 0.0) > SHORT_CALL_S and shape.kind not in (NORMALIZATION, REDUCTION)


def _flops(shape: Shape) -> float:
    """Return the flops of one call of arithmetic, or 0 for any other call."""
    return shape.demand.flops if shape.demand else 0.0


def _time_s(calls: Calls) -> float:
    """Return the time of some calls."""
    return sum(count * (shape.time_s or 0.0) for shape, count in calls)


def _cost(calls: Calls, work: _Work, exponent: float) -> float:
    """Return the relative cost of some calls whose watts follow their rate of work by an exponent. Zeros cost less."""
    cost = 0.0
    for shape, count in calls:
        if shape.traffic and shape.time_s:
            power = math.pow(work(shape, shape.traffic) / shape.time_s, exponent)
            cost += count * shape.time_s * power * (1 - shape.traffic.uniform_share * (1 - _UNIFORM_COST))
    return cost
