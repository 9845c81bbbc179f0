"""Chooses calls that draw as much power as all of a step's do, where those do not fit on the device at once."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from powerbench.profiler.capture import CallGroup, total_s
from powerbench.profiler.cell import WindowPath
from powerbench.profiler.dataflow import ModulePlace
from powerbench.profiler.kinds import ARITHMETIC, COMPILED, OTHER

_MOST_MISSING = 0.01
"""The share of the time that may have no stand-in."""


def stand_ins(groups: Sequence[CallGroup], room_bytes: float) -> list[CallGroup]:
    """Return groups that fit in `room_bytes`, with more calls to fill the time of similar groups that do not fit.

    The list is empty if too much of the time has no stand-in.
    """
    by_class: dict[Hashable, list[CallGroup]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: group.loaded_bytes / group.total_s):
        by_class[_power_class(group)].append(group)
    one_of_each_class_in_turn = filter(None, chain(*zip_longest(*by_class.values())))
    fitting: dict[Hashable, list[CallGroup]] = defaultdict(list)
    for group in one_of_each_class_in_turn:
        if group.loaded_bytes <= room_bytes:
            room_bytes -= group.loaded_bytes
            fitting[_power_class(group)].append(group)
    chosen: list[CallGroup] = []
    for power_class, of_class in fitting.items():
        chosen += _scaled_to_time(of_class, total_s(by_class[power_class]))
    covered_share = total_s(chosen) / (total_s(groups) or 1.0)
    return chosen if abs(covered_share - 1) <= _MOST_MISSING else []


def _power_class(group: CallGroup) -> Hashable:
    """Return a key that groups share if they draw about the same power, so that one can stand in for another.

    Operators that only stream through memory draw about the same. What a user's own operator draws is unknown.
    """
    kind = group.operator.kind
    if group.is_short:
        return "short"
    if kind in (COMPILED, OTHER):
        return group.operator.name, group.phase
    return kind if kind in ARITHMETIC else "memory"


def _scaled_to_time(groups: Sequence[CallGroup], wanted_s: float) -> Iterator[CallGroup]:
    """Yield copies of groups whose numbers of calls are scaled so that together they take `wanted_s`.

    The shortest calls come last, and make up for the rounding of the others.
    """
    left_s = total_s(groups)
    for group in sorted(groups, key=lambda group: -(group.time_s or 0.0)):
        count = max(round(group.count * wanted_s / left_s), 1)
        places: Counter[tuple[ModulePlace, WindowPath]] = Counter({(ModulePlace(""), ()): count})
        scaled = replace(group, places=places, cold_bytes=group.cold_bytes * count // group.count)
        yield scaled
        wanted_s -= scaled.total_s
        left_s -= group.total_s
