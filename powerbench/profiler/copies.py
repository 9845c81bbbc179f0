"""Copies of a call's arguments. A replay touches nothing else, so the user's tensors stay as they are."""

from typing import Any, NamedTuple

import torch

from powerbench.profiler.operators import is_plain
from powerbench.profiler.torch_internals import storage_id, tree_flatten, tree_unflatten

_ALIGNMENT = 256
"""Libraries choose kernels by the alignment of an address, so a copy keeps it."""
_MOST_PADDING = 4096
"""A generated kernel may write padding past a tensor's last element, so a storage's tail up to this size is copied."""


class _View(NamedTuple):
    """A tensor, as a place in a block of copied bytes."""

    block: int
    dtype: Any
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _ByteRange(NamedTuple):
    """The bytes of one storage that some tensors reach."""

    storage: Any
    start: int
    end: int


class _Block(NamedTuple):
    """A copy of a tensor, with the device that its original was on and whether that was pinned."""

    values: Any
    device: Any
    is_pinned: bool = False

    def loaded(self, fresh: bool) -> Any:
        """Return the copied values on their original device. With `fresh`, they are copied again even if there."""
        values = self.values.to(self.device, copy=fresh)
        return values.pin_memory() if self.is_pinned else values


class ArgumentsCopy:
    """A copy of one call's arguments, which keeps their values, their strides and the memory that they share.

    With `whole_storages`, it also has the bytes of each storage that lie outside the tensors.
    """

    def __init__(self, arguments: object, on_host: bool, whole_storages: bool = False) -> None:
        self.on_host = on_host
        leaves, self._structure = tree_flatten(arguments)
        ranges = _byte_ranges(leaves, whole_storages)
        self._blocks = {key: self._copy_tensor(_as_byte_tensor(byte_range)) for key, byte_range in ranges.items()}
        self._leaves = [self._stored_form(leaf, ranges) for leaf in leaves]

    def loaded(self, fresh: bool) -> Any:
        """Rebuild the arguments, each on its own device. With `fresh`, writing to them leaves this copy as it is."""
        storages = {key: block.loaded(fresh).untyped_storage() for key, block in self._blocks.items()}

        def rebuild(leaf: object) -> object:
            """Turn one stored argument back into a tensor, or return it as it is if it was none."""
            if isinstance(leaf, _View):
                empty = torch.empty(0, dtype=leaf.dtype, device=storages[leaf.block].device)
                return empty.set_(storages[leaf.block], leaf.offset, leaf.size, leaf.stride)
            return leaf.loaded(fresh=True) if isinstance(leaf, _Block) else leaf

        return tree_unflatten(list(map(rebuild, self._leaves)), self._structure)

    def _copy_tensor(self, tensor: Any) -> _Block:
        """Copy a tensor to the host or within its device, and note where it came from."""
        is_pinned = torch.cuda.is_initialized() and tensor.is_cpu and is_plain(tensor) and tensor.is_pinned()
        values = tensor.detach().to("cpu" if self.on_host else tensor.device, copy=True)
        return _Block(values, tensor.device, is_pinned)

    def _stored_form(self, leaf: Any, ranges: dict[int, _ByteRange]) -> object:
        """Return what to keep of one argument: a place in the copied bytes, a copy of its own, or a plain value."""
        if isinstance(leaf, torch.Generator):
            # The replay draws from the default generator, whose state is put back.
            return None
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if not _has_byte_range(leaf):
            return self._copy_tensor(leaf)
        key = storage_id(leaf.untyped_storage())
        offset = leaf.storage_offset() - ranges[key].start // leaf.element_size()
        return _View(key, leaf.dtype, offset, tuple(leaf.shape), leaf.stride())


def copied_bytes(tensors: list[Any], whole_storages: bool = False) -> int:
    """Return the bytes that a copy of these tensors takes. Memory that they share counts once."""
    special_bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors if not _has_byte_range(tensor))
    return int(special_bytes + sum(end - start for _, start, end in _byte_ranges(tensors, whole_storages).values()))


def _has_byte_range(leaf: Any) -> bool:
    """Whether an argument is a plain tensor that is not empty, so that a range of its storage's bytes holds it."""
    return isinstance(leaf, torch.Tensor) and is_plain(leaf) and leaf.numel() > 0


def _byte_ranges(leaves: list[Any], whole_storages: bool) -> dict[int, _ByteRange]:
    """Return, for each storage behind these arguments, the aligned range of bytes that their tensors reach."""
    ranges: dict[int, _ByteRange] = {}
    for tensor in filter(_has_byte_range, leaves):
        storage = tensor.untyped_storage()
        first = tensor.storage_offset()
        last = first + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        start = first * tensor.element_size() // _ALIGNMENT * _ALIGNMENT
        end = (last + 1) * tensor.element_size()
        if whole_storages or storage.nbytes() - end <= _MOST_PADDING:
            end = storage.nbytes()
        if whole_storages:
            start = 0
        so_far = ranges.get(storage_id(storage), _ByteRange(storage, start, end))
        ranges[storage_id(storage)] = _ByteRange(storage, min(start, so_far.start), max(end, so_far.end))
    return ranges


def _as_byte_tensor(byte_range: _ByteRange) -> Any:
    """Return a tensor of uint8 that views a range of a storage, without copying it."""
    storage, start, end = byte_range
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage, start, (end - start,), (1,))
