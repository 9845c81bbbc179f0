"""Sorts a step's calls into groups, and keeps copies of some of each group's arguments."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from powerbench.core.costs import Demand
from powerbench.core.formats import listing
from powerbench.profiler.cache import L2Model
from powerbench.profiler.cell import SHORT_CALL_S, Phase, Shape, Traffic, WindowPath
from powerbench.profiler.copies import ArgumentsCopy, copied_bytes
from powerbench.profiler.dataflow import ModulePlace
from powerbench.profiler.kinds import COPY, ELEMENTWISE
from powerbench.profiler.operators import Operator, is_plain, tensors_in
from powerbench.profiler.torch_internals import tree_leaves
from powerbench.profiler.watching import Call, CallOutcome
from powerbench.usercode.errors import failure_of

_GROUP_BYTES = 128 << 20
"""A group's copies should not fit in a GPU's L2, if its calls in the step do not."""
_ALL_GROUPS_BYTES = 16 << 30
"""A step with many groups shares this out among them, and each then gets less than `_GROUP_BYTES`."""
_MOST_COPIES = 32
_CACHE_FILLS = 2.5
"""Inputs that the step read from memory are repeated until they would fill the L2 so many times."""
_MOST_SETS = 16
"""Inputs that would need more repeats than this are not repeated at all."""
_MOST_SHAPES_LISTED = 8


@dataclass
class CallGroup:
    """The calls of one operator, in one phase, whose arguments differ only in their values."""

    operator: Operator
    shape: str
    phase: Phase
    input_bytes: int
    """The size of one copy of a call's arguments."""
    cache_bytes: float
    output_bytes: int = 0
    """The size of the new tensors that one call returns."""
    read_bytes: int = 0
    written_bytes: int = 0
    """The sizes of the tensors that one call reads, and of those that it is known to write."""
    cold_bytes: int = 0
    """The bytes of all its calls' inputs that later work had pushed out of the cache."""
    places: Counter[tuple[ModulePlace, WindowPath]] = field(default_factory=Counter)
    """How many of the calls each module made, inside each path of the step's windows."""
    devices: set[Any] = field(default_factory=set)
    copies: list[ArgumentsCopy] = field(default_factory=list)
    time_s: float | None = None
    """The time of one call, once its replay has been timed."""
    restored: tuple[int, ...] | None = None
    """The indices, among a call's tensors, of those that a replay puts back before each call, once known."""
    restore_s: float = 0.0
    """The time that putting them back takes, which is no part of `time_s`."""
    uniform_share: float | None = None
    """The share of a call's numbers that equal the commonest in their tensor, once its replay has been timed."""
    demand: Demand | None = None
    """The work that one call cannot do without, once its replay has been timed."""
    is_eager: bool = False
    """Whether the host must take part in each call, so that no CUDA graph can hold it."""
    not_replayed: str | None = None
    """Why it cannot be replayed, if it cannot."""

    @property
    def count(self) -> int:
        """How many of these calls one step makes."""
        return self.places.total()

    @property
    def total_s(self) -> float:
        """The time of all these calls in one step, or 0 before they are timed."""
        return self.count * (self.time_s or 0.0)

    @property
    def is_short(self) -> bool:
        """Whether one call is so short that launching it, and not its work, sets its power."""
        return (self.time_s or 0.0) <= SHORT_CALL_S

    @property
    def sets(self) -> int:
        """How many sets of its copied inputs take turns in a replay.

        If the step read them from memory, one set would stay in the cache, and cost too little.
        """
        is_mostly_cached = 2 * self.cold_bytes <= self.count * self.read_bytes
        if is_mostly_cached or not self.copies:
            return 1
        wanted = math.ceil(_CACHE_FILLS * self.cache_bytes / (len(self.copies) * self.input_bytes))
        return wanted if wanted <= _MOST_SETS else 1

    @property
    def loaded_bytes(self) -> int:
        """How much of the device's memory its replay needs, besides the copies that are there already."""
        new_copies = sum(copy.on_host or self.operator.writes for copy in self.copies)
        new_copies += (self.sets - 1) * len(self.copies)
        if self.restored:
            new_copies += sum(copy.on_host for copy in self.copies)
        return new_copies * self.input_bytes + 2 * self.output_bytes

    def to_shape(self) -> Shape:
        """Return the record of this group that a run stores, which has its counts and time but no tensors."""
        calls: Counter[tuple[str, WindowPath]] = Counter()
        for (place, path), count in self.places.items():
            calls[place.module, path] += count
        windows = tuple(path for _, path in calls)
        traffic = None
        if self.uniform_share is not None:
            traffic = Traffic(moved_bytes=self.read_bytes + self.written_bytes, uniform_share=self.uniform_share)
        return Shape(
            operator=self.operator.name,
            shape=self.shape,
            phase=self.phase,
            kind=self.operator.kind,
            calls=tuple((module, count) for (module, _), count in calls.items()),
            windows=windows if any(windows) else (),
            time_s=self.time_s,
            restore_s=self.restore_s,
            traffic=traffic,
            demand=self.demand,
            not_replayed=self.not_replayed,
        )


def total_s(groups: Iterable[CallGroup]) -> float:
    """Return the time that all of these groups' calls take in one step."""
    return sum(group.total_s for group in groups)


class Capture:
    """Observes one call of a step, and sorts its operators' calls into groups.

    Given an `earlier` one, which tells how many calls to expect, it copies calls from all over each group. Copies
    beyond `room_bytes` go to the host, up to `host_bytes`. `open_windows` tells which windows a call is in.
    """

    def __init__(
        self,
        earlier: "Capture | None" = None,
        room_bytes: float = 0,
        host_bytes: float = 0,
        cache_bytes: float = math.inf,
        open_windows: Callable[[], WindowPath] = tuple,
    ) -> None:
        self._open_windows = open_windows
        self._groups: dict[Hashable, CallGroup] = {}
        self._earlier = earlier
        self._room_bytes = room_bytes
        self._host_bytes = host_bytes
        self._cache: L2Model = L2Model(cache_bytes, earlier._cache if earlier else None)

    def __call__(self, call: Call) -> Callable[[CallOutcome], None]:
        """Add a call to its group, and copy its arguments if one is due. Return a function that takes its outcome."""
        inputs = call.inputs
        read = call.operator.tensors_read(call.args, call.kwargs)
        signatures = tuple(map(_kernel_signature, tree_leaves((call.args, call.kwargs))))
        key = call.operator.name, call.operator.identity, call.phase, signatures
        if key not in self._groups:
            self._groups[key] = CallGroup(
                operator=call.operator,
                shape=_describe_shapes(read),
                phase=call.phase,
                input_bytes=copied_bytes(inputs, call.operator.takes_pointers),
                read_bytes=copied_bytes(read),
                cache_bytes=self._cache.size_bytes,
            )
        group = self._groups[key]
        group.not_replayed = group.not_replayed or call.operator.not_replayed
        if self._is_copy_due(key, group):
            try:
                self._copy_arguments(call, group)
            except (RuntimeError, MemoryError) as error:
                group.not_replayed = f"its inputs could not be copied: {failure_of('', error).reason}"
        windows = self._open_windows()
        group.cold_bytes += self._cache.touch(read)
        input_devices = {tensor.device for tensor in inputs}
        group.devices |= input_devices
        # In a graph, attention's backward would take the address of a seed on the host for one on the device.
        reads_host = len(input_devices) > 1 and call.operator.kind != ELEMENTWISE

        def note_outcome(outcome: CallOutcome) -> None:
            """Add to the group what only the finished call shows: its place, its outputs and its effects."""
            operator = outcome.operator
            written = operator.tensors_written(call.args, outcome.output)
            self._cache.touch(written)
            group.places[outcome.place, windows] += 1
            group.shape = group.shape or _describe_shapes(written)
            group.written_bytes = max(group.written_bytes, copied_bytes(written))
            group.output_bytes = max(group.output_bytes, copied_bytes(tensors_in(outcome.output)))
            group.devices |= {tensor.device for tensor in written}
            group.is_eager = reads_host or (operator.kind == COPY and len(group.devices) > 1)
            group.not_replayed = group.not_replayed or operator.not_replayed

        return note_outcome

    @property
    def devices(self) -> set[Any]:
        """The PyTorch devices that the step's tensors are on, apart from `meta`."""
        return {device for group in self._groups.values() for device in group.devices if device.type != "meta"}

    def groups_on(self, device: Any) -> list[CallGroup]:
        """Return the groups with tensors on a device, and those that tell no device, as a CUDA graph does not.

        Beside a GPU, what runs on the CPU is the host's work.
        """
        return [group for group in self._groups.values() if device in group.devices or not group.devices]

    def calls_on(self, device: Any) -> Counter[tuple[str, str]]:
        """Count the step's calls on a device, by operator and shape."""
        counts: Counter[tuple[str, str]] = Counter()
        for group in self.groups_on(device):
            counts[group.operator.name, group.shape] += group.count
        return counts

    def _is_copy_due(self, key: Hashable, group: CallGroup) -> bool:
        """Whether to copy the arguments of a group's next call, so that its copies are spread evenly over the step."""
        if self._earlier is None or group.not_replayed:
            return False
        earlier_groups = self._earlier._groups
        share_bytes = min(_GROUP_BYTES, _ALL_GROUPS_BYTES // max(len(earlier_groups), 1))
        wanted_copies = min(share_bytes // max(group.input_bytes, 1) + 1, _MOST_COPIES)
        expected_calls = earlier_groups[key].count if key in earlier_groups else wanted_copies
        copies = len(group.copies)
        return copies < wanted_copies and copies * expected_calls <= group.count * wanted_copies

    def _copy_arguments(self, call: Call, group: CallGroup) -> None:
        """Keep a copy of a call's arguments on the device, or else on the host. With none, a group is not replayed."""
        arguments = call.args, call.kwargs
        whole_storages = call.operator.takes_pointers
        if group.input_bytes <= self._room_bytes:
            try:
                group.copies.append(ArgumentsCopy(arguments, on_host=False, whole_storages=whole_storages))
                self._room_bytes -= group.input_bytes
                return
            except torch.OutOfMemoryError:
                self._room_bytes = 0
        if group.input_bytes <= self._host_bytes:
            group.copies.append(ArgumentsCopy(arguments, on_host=True, whole_storages=whole_storages))
            self._host_bytes -= group.input_bytes
        elif not group.copies:
            group.not_replayed = "neither the device nor the host has room for a copy of its inputs"


def _kernel_signature(leaf: Any) -> object:
    """Return what about one argument may choose an operator's kernel, such as a tensor's type, shape and strides.

    Of a float, such as a learning rate, only whether it is 0 counts.
    """
    if isinstance(leaf, torch.Tensor):
        layout = (leaf.shape, leaf.stride()) if is_plain(leaf) else (leaf.layout, leaf.numel())
        return leaf.dtype, leaf.device, layout
    if isinstance(leaf, float):
        return leaf == 0
    return leaf if isinstance(leaf, int | str | torch.dtype | torch.device | torch.memory_format) else type(leaf)


def _describe_shapes(tensors: list[Any]) -> str:
    """Write some tensors' shapes and types, as in `8×64, 64×32 float16`."""
    types = "/".join(dict.fromkeys(str(tensor.dtype).removeprefix("torch.") for tensor in tensors))
    if len(tensors) > _MOST_SHAPES_LISTED:
        return f"{len(tensors)} tensors of {sum(tensor.numel() for tensor in tensors):,} numbers {types}"
    shapes = ("nested" if tensor.is_nested else "×".join(map(str, tensor.shape)) or "scalar" for tensor in tensors)
    return f"{listing(shapes, most=_MOST_SHAPES_LISTED)} {types}".strip()
