"""Copies of a call's arguments. A replay touches nothing else, so the user's tensors stay as they are."""

from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from powerbench.profiler.operators import is_plain

_ALIGNMENT = 256
"""Libraries choose kernels by the alignment of an address, so a copy keeps it."""


class _View(NamedTuple):
    """A tensor, as a place in a block of copied bytes."""

    block: int
    dtype: Any
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _Block(NamedTuple):
    """A copy, and where its original was."""

    values: Any
    device: Any
    is_pinned: bool = False

    def loaded(self, fresh: bool) -> Any:
        values = self.values.to(self.device, copy=fresh)
        return values.pin_memory() if self.is_pinned else values


class Copy:
    """The arguments of one call, with their values, their strides and the memory that they share."""

    def __init__(self, arguments: object, on_host: bool) -> None:
        self.on_host = on_host
        leaves, self._structure = tree_flatten(arguments)
        spans = _spans(leaves)
        self._blocks = {key: self._copied(_octets(*span)) for key, span in spans.items()}
        self._leaves = [self._kept(each, spans) for each in leaves]

    def loaded(self, fresh: bool) -> Any:
        """The arguments, each on its own device. With `fresh`, writing to them leaves this copy as it is."""
        storages = {key: block.loaded(fresh).untyped_storage() for key, block in self._blocks.items()}

        def rebuilt(leaf: object) -> object:
            if isinstance(leaf, _View):
                empty = torch.empty(0, dtype=leaf.dtype, device=storages[leaf.block].device)
                return empty.set_(storages[leaf.block], leaf.offset, leaf.size, leaf.stride)
            return leaf.loaded(True) if isinstance(leaf, _Block) else leaf

        return tree_unflatten(list(map(rebuilt, self._leaves)), self._structure)

    def _copied(self, tensor: Any) -> _Block:
        is_pinned = torch.cuda.is_initialized() and tensor.is_cpu and is_plain(tensor) and tensor.is_pinned()
        return _Block(tensor.detach().to("cpu" if self.on_host else tensor.device, copy=True), tensor.device, is_pinned)

    def _kept(self, leaf: Any, spans: dict[int, tuple[Any, int, int]]) -> object:
        if isinstance(leaf, torch.Generator):
            # The replay draws from the default generator, whose state is put back.
            return None
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if not _has_span(leaf):
            return self._copied(leaf)
        key = leaf.untyped_storage()._cdata
        offset = leaf.storage_offset() - spans[key][1] // leaf.element_size()
        return _View(key, leaf.dtype, offset, tuple(leaf.shape), leaf.stride())


def copied_bytes(tensors: list[Any]) -> int:
    """The size that a copy of these tensors has."""
    others = sum(each.numel() * each.element_size() for each in tensors if not _has_span(each))
    return int(others + sum(end - start for _, start, end in _spans(tensors).values()))


def _has_span(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and is_plain(leaf) and leaf.numel() > 0


def _spans(leaves: list[Any]) -> dict[int, tuple[Any, int, int]]:
    """Each storage, with the range of its bytes that the tensors reach."""
    spans: dict[int, tuple[Any, int, int]] = {}
    for each in filter(_has_span, leaves):
        storage, first = each.untyped_storage(), each.storage_offset()
        last = first + sum((size - 1) * stride for size, stride in zip(each.shape, each.stride(), strict=True))
        start, end = first * each.element_size() // _ALIGNMENT * _ALIGNMENT, (last + 1) * each.element_size()
        _, other_start, other_end = spans.get(storage._cdata, (storage, start, end))
        spans[storage._cdata] = storage, min(start, other_start), max(end, other_end)
    return spans


def _octets(storage: Any, start: int, end: int) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage, start, (end - start,), (1,))
