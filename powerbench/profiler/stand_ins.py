"""Chooses calls that draw as much power as all of a step's do, where those do not fit on the device at once."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from powerbench.profiler.capture import Group, total_s
from powerbench.profiler.kinds import ARITHMETIC, COMPILED, OTHER

_MOST_MISSING = 0.01
"""The share of the time that may have no stand-in."""


def stand_ins(groups: Sequence[Group], room_bytes: float) -> list[Group]:
    """Those that fit, with more calls to fill the time of their like that do not. Empty if too much is missing."""
    alike: dict[Hashable, list[Group]] = defaultdict(list)
    for each in sorted(groups, key=lambda group: group.loaded_bytes / group.total_s):
        alike[_likeness(each)].append(each)
    chosen: dict[Hashable, list[Group]] = defaultdict(list)
    for each in filter(None, chain(*zip_longest(*alike.values()))):
        if each.loaded_bytes <= room_bytes:
            room_bytes -= each.loaded_bytes
            chosen[_likeness(each)].append(each)
    found = [each for key, own in chosen.items() for each in _stretched(own, total_s(alike[key]))]
    return found if abs(total_s(found) / (total_s(groups) or 1.0) - 1) <= _MOST_MISSING else []


def _likeness(group: Group) -> Hashable:
    """Operators that only stream through memory draw about the same. What a user's own operator draws is unknown."""
    kind = group.operator.kind
    if group.is_short:
        return "short"
    if kind in (COMPILED, OTHER):
        return group.operator.name, group.phase
    return kind if kind in ARITHMETIC else "memory"


def _stretched(groups: Sequence[Group], wanted_s: float) -> Iterator[Group]:
    """The shortest calls come last, and make up for the rounding of the others."""
    left_s = total_s(groups)
    for each in sorted(groups, key=lambda group: -(group.time_s or 0.0)):
        count = max(round(each.count * wanted_s / left_s), 1)
        yield (more := replace(each, modules=Counter({"": count}), cold_bytes=each.cold_bytes * count // each.count))
        wanted_s, left_s = wanted_s - more.total_s, left_s - each.total_s
