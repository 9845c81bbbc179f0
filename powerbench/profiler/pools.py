"""Chooses which groups of calls are measured together, since the sensor needs as long for a small one as a large."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from powerbench.profiler.capture import CallGroup, total_s
from powerbench.profiler.kinds import ARITHMETIC

_MOST_POOLS = 30
_LEAST_SHARE = 0.005
"""A pool with less than this share of the time joins a coarser one. It rises until the pools are few enough."""
_LEAST_SHARE_GROWTH = 1.1
_POOL_NAMERS: tuple[Callable[[CallGroup], str], ...] = (
    lambda group: f"{group.operator.name} {group.shape}, {group.phase}",
    lambda group: f"{group.operator.name}, other shapes, {group.phase}",
    lambda group: f"remaining {group.operator.kind} operators",
)
"""These name the pools, from the finest that a group can be in, to the coarsest."""


class Pool(NamedTuple):
    """Groups of calls that are measured together, in one replay."""

    name: str
    groups: list[CallGroup]

    @property
    def total_s(self) -> float:
        """The time of all the pool's calls in one step."""
        return total_s(self.groups)

    @property
    def is_eager(self) -> bool:
        """Whether the host must take part in the pool's calls, so that no CUDA graph can hold them."""
        return self.groups[0].is_eager

    @property
    def is_high_power(self) -> bool:
        """Whether its calls are long arithmetic, which reaches the power limit too often to try without pauses."""
        return self.groups[0].operator.kind in ARITHMETIC and not self.groups[0].is_short


def pool_groups(groups: Sequence[CallGroup]) -> list[Pool]:
    """Sort groups into the pools to measure, longest first. A small group joins others of its operator, or its kind.

    Short calls draw little more than idle power, so they never share a pool with long ones.
    """
    whole_s = total_s(groups)
    least_s = _LEAST_SHARE * whole_s
    pools = _pools_of_at_least(groups, least_s)
    while len(pools) > _MOST_POOLS and least_s < whole_s:
        least_s *= _LEAST_SHARE_GROWTH
        pools = _pools_of_at_least(groups, least_s)
    return sorted(pools, key=lambda pool: -pool.total_s)


def split_into_parts(pools: Sequence[Pool], room_bytes: float) -> list[list[Pool]]:
    """Split pools, in their order, into parts whose replays each fit in `room_bytes` of the device's memory."""
    parts: list[list[Pool]] = []
    left_bytes = 0.0
    for pool in pools:
        needed_bytes = sum(group.loaded_bytes for group in pool.groups)
        if needed_bytes > left_bytes or not parts:
            parts.append([])
            left_bytes = room_bytes
        parts[-1].append(pool)
        left_bytes -= needed_bytes
    return parts


def _pools_of_at_least(groups: Sequence[CallGroup], least_s: float) -> list[Pool]:
    """Put each group in the finest pool that takes at least `least_s` of the step, or else in the coarsest."""
    pools: list[Pool] = []
    unplaced = list(groups)
    for name_of in _POOL_NAMERS:
        candidates: dict[str, Pool] = {}
        for group in unplaced:
            name = name_of(group)
            if group.is_eager:
                name += ", called by the host"
            elif group.is_short:
                name += ", short calls"
            candidates.setdefault(name, Pool(name, [])).groups.append(group)
        unplaced = []
        for pool in candidates.values():
            if pool.total_s >= least_s or name_of is _POOL_NAMERS[-1]:
                pools.append(pool)
            else:
                unplaced += pool.groups
    return pools
