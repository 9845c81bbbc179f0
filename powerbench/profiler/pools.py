"""Chooses which groups of calls are measured together, since the sensor needs as long for a small one as a large."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from powerbench.profiler.capture import Group, total_s
from powerbench.profiler.kinds import ARITHMETIC

_MOST_POOLS, _LEAST_SHARE = 30, 0.005
_NAMES: tuple[Callable[[Group], str], ...] = (
    lambda group: f"{group.operator.name} {group.shape}, {group.phase}",
    lambda group: f"{group.operator.name}, other shapes, {group.phase}",
    lambda group: f"remaining {group.operator.kind} operators",
)
"""From the finest pool that a group can be in, to the coarsest."""


class Pool(NamedTuple):
    """Groups that share one replay."""

    name: str
    groups: list[Group]

    @property
    def total_s(self) -> float:
        return total_s(self.groups)

    @property
    def is_eager(self) -> bool:
        return self.groups[0].is_eager

    @property
    def is_hungry(self) -> bool:
        """Such calls reach the power limit too often to be worth a try without pauses."""
        return self.groups[0].operator.kind in ARITHMETIC and not self.groups[0].is_short


def pooled(groups: Sequence[Group]) -> list[Pool]:
    """The longest first. A group that is too short joins others of its operator, or else of its kind.

    Short calls draw little more than idle power, so they never share a pool with long ones.
    """
    whole_s = total_s(groups)
    least_s = _LEAST_SHARE * whole_s
    while len(pools := _pools(groups, least_s)) > _MOST_POOLS and least_s < whole_s:
        least_s *= 1.1
    return sorted(pools, key=lambda pool: -pool.total_s)


def in_parts(pools: Sequence[Pool], room_bytes: float) -> list[list[Pool]]:
    """The pools, in sets that fit on the device at once."""
    parts, left = list[list[Pool]](), 0.0
    for pool in pools:
        if (needed := sum(each.loaded_bytes for each in pool.groups)) > left or not parts:
            parts.append([])
            left = room_bytes
        parts[-1].append(pool)
        left -= needed
    return parts


def _pools(groups: Sequence[Group], least_s: float) -> list[Pool]:
    found: list[Pool] = []
    for name_of in _NAMES:
        candidates: dict[str, Pool] = {}
        for each in groups:
            name = name_of(each) + (
                ", called by the host" if each.is_eager else ", short calls" if each.is_short else ""
            )
            candidates.setdefault(name, Pool(name, [])).groups.append(each)
        groups = []
        for pool in candidates.values():
            if pool.total_s >= least_s or name_of is _NAMES[-1]:
                found.append(pool)
            else:
                groups += pool.groups
    return found
