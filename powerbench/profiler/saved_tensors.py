"""Saves tensors and their gradients, and puts them back in place."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch

from powerbench.profiler.byte_store import ByteStore
from powerbench.profiler.reach import is_plain_gradient
from powerbench.profiler.torch_internals import dense_parts, storage_id, weak_storage, weak_tensor

Undo = Callable[[], object]
"""A function that puts one thing back as it was."""


class _Layout(NamedTuple):
    """Where a dense tensor's values lie in its storage."""

    dtype: Any
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


class _SavedStorage:
    """The bytes of a storage. It does not keep the storage alive."""

    def __init__(self, storage: Any, store: ByteStore) -> None:
        self._store = store
        self._device = storage.device
        self._size_bytes = storage.nbytes()
        self._chunks = store.save(_as_bytes(storage))
        self._original = weak_storage(storage)
        self.restored: Any = None
        """The storage that has the saved bytes again. It is a new one if the step has freed the original."""

    def restore(self) -> None:
        """Write the saved bytes back."""
        storage = self._original()
        if storage is None:
            storage = torch.empty(self._size_bytes, dtype=torch.uint8, device=self._device).untyped_storage()
        elif storage.nbytes() != self._size_bytes:
            storage.resize_(self._size_bytes)
        self._store.write_back(self._chunks, _as_bytes(storage))
        self.restored = storage


class SavedTensors:
    """The values, the memory and the gradients of some tensors, as they were when each was added."""

    def __init__(self, store: ByteStore) -> None:
        self._store = store
        self._storages: dict[int, _SavedStorage] = {}
        self._tensors: list[Undo] = []
        self._gradients: list[Undo] = []

    def add(self, tensor: Any) -> None:
        """Save a tensor, and its gradient or its lack of one."""
        parts = dense_parts(tensor)
        if all(map(_can_be_read, parts)):
            for part in parts:
                self._save_storage(part)
            if parts:
                self._tensors.append(partial(_restore_memory, tensor, tensor.data))
        if tensor.is_leaf:
            gradient = tensor.grad
            # Gradients are as large as the model, and `zero_grad` frees them, so plain ones are not kept alive.
            if is_plain_gradient(gradient) and _can_be_read(gradient):
                original = weak_tensor(gradient)
                storage = self._save_storage(gradient)
                self._gradients.append(partial(_restore_gradient, tensor, original, storage, _layout_of(gradient)))
            else:
                original = partial(_itself, gradient)
                self._gradients.append(partial(setattr, tensor, "grad", gradient))
            self._tensors.append(partial(_restore_leaf, tensor, tensor.requires_grad, original))

    def undos(self) -> Iterator[Undo]:
        """Yield what puts the tensors back, in an order that frees the new gradients before the old ones return."""
        yield from self._tensors
        yield from (storage.restore for storage in self._storages.values())
        yield from self._gradients

    def _save_storage(self, tensor: Any) -> _SavedStorage:
        """Save the storage of a dense tensor, once for all the tensors that share it."""
        storage = tensor.untyped_storage()
        if storage_id(storage) not in self._storages:
            self._storages[storage_id(storage)] = _SavedStorage(storage, self._store)
        return self._storages[storage_id(storage)]


def _itself(value: object) -> object:
    """Return a value. With its argument bound, it stands for a weak reference that never expires."""
    return value


def _restore_memory(tensor: Any, alias: Any) -> None:
    """Have a tensor view the memory that it had, if `tensor.data = …` or a change of shape has moved it."""
    if _places_of(tensor) != _places_of(alias):
        tensor.data = alias


def _restore_leaf(tensor: Any, requires_grad: bool, original_gradient: Callable[[], Any]) -> None:
    """Take away any gradient that the step gave a tensor, and freeze or unfreeze the tensor as it was."""
    if not tensor.is_leaf:
        tensor.detach_()
    if tensor.grad is not original_gradient():
        tensor.grad = None
    if tensor.requires_grad != requires_grad:
        tensor.requires_grad = requires_grad


def _restore_gradient(tensor: Any, original: Callable[[], Any], storage: _SavedStorage, layout: _Layout) -> None:
    """Give a tensor its saved gradient. That is the original object, unless the step has freed it."""
    rebuilt = torch.empty(0, dtype=layout.dtype, device=storage.restored.device)
    rebuilt.set_(storage.restored, layout.offset, layout.shape, layout.stride)
    gradient = original()
    if gradient is None:
        gradient = rebuilt
    _restore_memory(gradient, rebuilt)
    tensor.grad = gradient


def _can_be_read(tensor: Any) -> bool:
    """Whether a dense tensor has memory of its own. A subclass that wraps other tensors has none, nor has `meta`."""
    with suppress(RuntimeError):
        storage = tensor.untyped_storage()
        return storage.device.type != "meta" and bool(storage.data_ptr() or not storage.nbytes())
    return False


def _places_of(tensor: Any) -> list[tuple[int, _Layout]]:
    """Return the storage and the layout of each dense part of a tensor."""
    return [(storage_id(part.untyped_storage()), _layout_of(part)) for part in dense_parts(tensor)]


def _layout_of(tensor: Any) -> _Layout:
    """Return where a dense tensor's values lie in its storage."""
    return _Layout(tensor.dtype, tensor.storage_offset(), tuple(tensor.size()), tensor.stride())


def _as_bytes(storage: Any) -> Any:
    """Return a tensor of uint8 that views a whole storage."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage, 0, (storage.nbytes(),), (1,))
