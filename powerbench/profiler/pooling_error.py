"""Bounds the error of a row that got its share of a pool's energy by time.

Work that streams through memory costs about the same for each byte. So where a row's share of the pool's bytes agrees
with its share of the time, the share is right, and where they disagree, the truth is taken to lie between them.
"""

from collections.abc import Callable, Sequence

from powerbench.profiler.cell import Shape, Traffic
from powerbench.profiler.kinds import COPY, ELEMENTWISE, FUSED, NORMALIZATION, REDUCTION

_UNBOUNDED = 0.5
"""Where bytes say nothing, a row's power is assumed to be within this share of its pool's."""
_NARROWEST = 0.15
"""No pooled row is taken to be known better than to this share."""
_MODEL_ERROR = 0.1
"""This share of a row is added to what its bytes suggest, for all that they do not explain."""
_SPREAD_BETWEEN_OPERATORS = 1.5
"""A byte of one element-wise operator may cost so many times that of another: `add` took 130 pJ, and `dropout` 193."""
_UNIFORM_COST = 0.55
"""The cost of a byte of zeros, as a share of a random byte's: 27 of 50 pJ in an H200's L2, and 85 of 130 in its HBM."""
_CACHED_COST = 0.4
"""The cost of a byte from the L2, as a share of one from HBM: 50 of 130 pJ."""
_LAUNCH_BYTES = 256 << 10
"""A launch is assumed to cost as much as so many bytes, so that the bytes of tiny calls do not tell them apart."""
_MOST_OVER_LIMIT = 1.25
"""A kernel that streams through memory is assumed to draw at most so many times the power limit."""
Calls = Sequence[tuple[Shape, int]]
"""Shapes, each with a number of its calls."""
_CostModel = Callable[[float, Traffic], float]
"""Gives the relative cost of a call on random numbers, from its seconds and its traffic."""
_COST_MODELS: tuple[_CostModel, ...] = (
    lambda time_s, _: time_s,
    lambda _, traffic: _LAUNCH_BYTES + traffic.moved_bytes,
    lambda _, traffic: _LAUNCH_BYTES + traffic.moved_bytes * (_CACHED_COST + (1 - _CACHED_COST) * traffic.cold_share),
)
"""A call may cost by its time, by its bytes, or by its bytes and where they lie, which is only an estimate."""


def pooling_allowance_j(row: Calls, pool: Sequence[Shape], pool_j: float, idle_j: float, limit_j: float) -> float:
    """Return how far the energy of some of a pool's calls may be from their share of `pool_j` by time.

    `idle_j` and `limit_j` are what the pool's time would cost at idle power and at the power limit. What the row gets
    too much, the rest of the pool gets too little, so the smaller of the two bounds the error.
    """
    all_calls = [(shape, shape.count) for shape in pool]
    time_share = _time_s(row) / _time_s(all_calls)
    smaller_share = min(time_share, 1 - time_share)
    spread = _spread_of_bytes(pool)
    if spread is None:
        return _UNBOUNDED * smaller_share * pool_j
    model_shares = [_cost(row, model) / _cost(all_calls, model) for model in _COST_MODELS]
    shares = [share * odds / (share * odds + 1 - share) for share in model_shares for odds in (spread, 1 / spread)]
    above_idle_j = max(pool_j - idle_j, 0.0)
    headroom_j = max(_MOST_OVER_LIMIT * limit_j - pool_j, 0.0)
    more_j = min((max(shares) - time_share) * above_idle_j, time_share * headroom_j)
    less_j = min((time_share - min(shares)) * above_idle_j, (1 - time_share) * headroom_j)
    smaller_j = smaller_share * pool_j
    return max(max(more_j, less_j) + _MODEL_ERROR * smaller_j, _NARROWEST * smaller_j)


def _spread_of_bytes(pool: Sequence[Shape]) -> float | None:
    """Return how many times more a byte may cost in one of a pool's shapes than in another, or None if not known.

    Arithmetic is not bound by its bytes, and indexing touches only some of them. Reductions differ too much from
    each other: `sum` took 148 pJ a byte, and `softmax` 372.
    """
    if any(shape.traffic is None for shape in pool):
        return None
    kinds = {shape.kind for shape in pool}
    if len({shape.operator for shape in pool}) == 1:
        return 1.0 if kinds <= {COPY, ELEMENTWISE, FUSED, NORMALIZATION, REDUCTION} else None
    return _SPREAD_BETWEEN_OPERATORS if kinds <= {COPY, ELEMENTWISE} else None


def _time_s(calls: Calls) -> float:
    """Return the time of some calls."""
    return sum(count * (shape.time_s or 0.0) for shape, count in calls)


def _cost(calls: Calls, model: _CostModel) -> float:
    """Return the relative cost of some calls by a model, less what their uniform values save."""
    return sum(
        count * model(shape.time_s or 0.0, shape.traffic) * (1 - shape.traffic.uniform_share * (1 - _UNIFORM_COST))
        for shape, count in calls
        if shape.traffic
    )
