"""Sorts a step's calls into groups, and keeps copies of some of each group's arguments."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from powerbench.core.formats import listing
from powerbench.profiler.cache import Cache
from powerbench.profiler.cell import Phase, Shape
from powerbench.profiler.copies import Copy, copied_bytes
from powerbench.profiler.kinds import COPY, ELEMENTWISE
from powerbench.profiler.operators import Operator, is_plain, tensors_in
from powerbench.profiler.watching import Call
from powerbench.usercode.errors import failure_of

_GROUP_BYTES, _ALL_BYTES, _MOST_COPIES = 128 << 20, 16 << 30, 32
"""A group's copies should not fit in a GPU's L2, if its calls in the step do not."""
_CACHES, _MOST_REPEATED = 2.5, 16
"""Inputs that the step read from memory are repeated until they would fill the L2 so many times."""
_SHORT_S = 1e-5


@dataclass
class Group:
    """The calls of one operator, in one phase, whose arguments differ only in their values."""

    operator: Operator
    shape: str
    phase: Phase
    input_bytes: int
    cache_bytes: float
    output_bytes: int = 0
    cold_bytes: int = 0
    """Of all its calls' inputs, those that later work had pushed out of the cache."""
    modules: Counter[str] = field(default_factory=Counter)
    devices: set[Any] = field(default_factory=set)
    copies: list[Copy] = field(default_factory=list)
    time_s: float | None = None
    is_eager: bool = False
    """Whether the host must take part in each call, so that no CUDA graph can hold it."""
    not_replayed: str | None = None

    @property
    def count(self) -> int:
        return self.modules.total()

    @property
    def total_s(self) -> float:
        return self.count * (self.time_s or 0.0)

    @property
    def is_short(self) -> bool:
        """Such a kernel is mostly the gap between kernels, and draws less than a long one."""
        return (self.time_s or 0.0) <= _SHORT_S

    @property
    def sets(self) -> int:
        """How many sets of its copies take turns. One set would stay in the cache, and cost too little."""
        if 2 * self.cold_bytes <= self.count * self.input_bytes or not self.copies:
            return 1
        wanted = math.ceil(_CACHES * self.cache_bytes / (len(self.copies) * self.input_bytes))
        return wanted if wanted <= _MOST_REPEATED else 1

    @property
    def loaded_bytes(self) -> int:
        """The device's memory that its replay needs, besides the copies that are there already."""
        moved = sum(each.on_host or self.operator.writes for each in self.copies)
        moved += (self.sets - 1) * len(self.copies)
        return moved * self.input_bytes + 2 * self.output_bytes

    def stored(self) -> Shape:
        return Shape(
            operator=self.operator.name,
            shape=self.shape,
            phase=self.phase,
            kind=self.operator.kind,
            calls=tuple(self.modules.items()),
            time_s=self.time_s,
            not_replayed=self.not_replayed,
        )


def total_s(groups: Iterable[Group]) -> float:
    """The time of all their calls in one step."""
    return sum(each.total_s for each in groups)


class Capture:
    """Observes one call of a step.

    Given an `earlier` one, which tells how many calls to expect, it copies calls from all over each group. Copies
    beyond `room_bytes` go to the host, up to `host_bytes`.
    """

    def __init__(
        self,
        earlier: "Capture | None" = None,
        room_bytes: float = 0,
        host_bytes: float = 0,
        cache_bytes: float = math.inf,
    ) -> None:
        self._groups: dict[Hashable, Group] = {}
        self._earlier, self._room_bytes, self._host_bytes = earlier, room_bytes, host_bytes
        self._cache: Cache = Cache(cache_bytes, earlier._cache if earlier else None)

    def __call__(self, call: Call) -> Callable[[Operator, object], None]:
        inputs = call.inputs
        key = call.operator.name, call.phase, tuple(map(_signature, tree_leaves((call.args, call.kwargs))))
        if key not in self._groups:
            sizes = copied_bytes(inputs), self._cache.size_bytes
            self._groups[key] = Group(call.operator, _described(inputs), call.phase, *sizes)
        group = self._groups[key]
        if self._is_due(key, group):
            try:
                self._copy(call, group)
            except (RuntimeError, MemoryError) as error:
                group.not_replayed = f"its inputs could not be copied: {failure_of('', error).reason}"
        group.modules[call.module] += 1
        group.cold_bytes += self._cache.missed_bytes(inputs)
        group.devices |= (places := {each.device for each in inputs})
        # In a graph, attention's backward would take the address of a seed on the host for one on the device.
        reads_host = len(places) > 1 and call.operator.kind != ELEMENTWISE

        def finish(operator: Operator, output: object) -> None:
            made = tensors_in(output)
            self._cache.missed_bytes(made)
            group.shape = group.shape or _described(made)
            group.output_bytes = max(group.output_bytes, copied_bytes(made))
            group.devices |= {each.device for each in made}
            group.is_eager = reads_host or (operator.kind == COPY and len(group.devices) > 1)
            group.not_replayed = group.not_replayed or operator.not_replayed

        return finish

    @property
    def devices(self) -> set[Any]:
        return {device for group in self._groups.values() for device in group.devices if device.type != "meta"}

    def groups_on(self, device: Any) -> list[Group]:
        """Beside a GPU, what runs on the CPU is the host's work. A CUDA graph tells no device."""
        return [each for each in self._groups.values() if device in each.devices or not each.devices]

    def calls_on(self, device: Any) -> Counter[tuple[str, str]]:
        """How often each operator ran on each shape."""
        found: Counter[tuple[str, str]] = Counter()
        for each in self.groups_on(device):
            found[each.operator.name, each.shape] += each.count
        return found

    def _is_due(self, key: Hashable, group: Group) -> bool:
        if self._earlier is None or group.operator.not_replayed or group.not_replayed:
            return False
        before = self._earlier._groups
        share_bytes = min(_GROUP_BYTES, _ALL_BYTES // max(len(before), 1))
        wanted = min(share_bytes // max(group.input_bytes, 1) + 1, _MOST_COPIES)
        expected = before[key].count if key in before else wanted
        return len(group.copies) < wanted and len(group.copies) * expected <= group.count * wanted

    def _copy(self, call: Call, group: Group) -> None:
        arguments = call.args, call.kwargs
        if group.input_bytes <= self._room_bytes:
            try:
                group.copies.append(Copy(arguments, on_host=False))
                self._room_bytes -= group.input_bytes
                return
            except torch.OutOfMemoryError:
                self._room_bytes = 0
        if group.input_bytes <= self._host_bytes:
            group.copies.append(Copy(arguments, on_host=True))
            self._host_bytes -= group.input_bytes
        elif not group.copies:
            group.not_replayed = "neither the device nor the host has room for a copy of its inputs"


def _signature(leaf: Any) -> object:
    """What may choose an operator's kernel. A float, such as a learning rate, is a value."""
    if isinstance(leaf, torch.Tensor):
        layout = (leaf.shape, leaf.stride()) if is_plain(leaf) else (leaf.layout, leaf.numel())
        return leaf.dtype, leaf.device, layout
    if isinstance(leaf, float):
        return leaf == 0
    return leaf if isinstance(leaf, int | str | torch.dtype | torch.device | torch.memory_format) else type(leaf)


def _described(tensors: list[Any]) -> str:
    """Shapes and types, as in `8×64, 64×32 float16`."""
    types = "/".join(dict.fromkeys(str(each.dtype).removeprefix("torch.") for each in tensors))
    if len(tensors) > 8:
        return f"{len(tensors)} tensors of {sum(each.numel() for each in tensors):,} numbers {types}"
    shapes = ("nested" if each.is_nested else "×".join(map(str, each.shape)) or "scalar" for each in tensors)
    return f"{listing(shapes, 8)} {types}".strip()
