"""Estimates which of a step's tensors are still in the GPU's L2 when an operator reads them."""

from typing import Any

from powerbench.profiler.copies import copied_bytes
from powerbench.profiler.operators import is_plain
from powerbench.profiler.torch_internals import storage_id


class L2Model:
    """A model of the L2 cache, in which a tensor stays until the step has touched a cache's worth of other bytes.

    `earlier` is the model that followed the previous call of the step.
    """

    def __init__(self, size_bytes: float, earlier: "L2Model | None") -> None:
        self.size_bytes = size_bytes
        self._touched_bytes: int = earlier._touched_bytes if earlier else 0
        self._last_touch: dict[int, int] = {}
        """For tensor storage, how many bytes the step had touched in all when it last touched that one."""

    def touch(self, tensors: list[Any]) -> int:
        """Note that tensors are read or written, and return how many of their bytes were not in the cache."""
        missed_bytes = 0
        for tensor in filter(is_plain, tensors):
            storage = storage_id(tensor.untyped_storage())
            tensor_bytes = copied_bytes([tensor])
            if self._touched_bytes - self._last_touch.get(storage, 0) > self.size_bytes:
                missed_bytes += tensor_bytes
            self._touched_bytes += tensor_bytes
            self._last_touch[storage] = self._touched_bytes
        return missed_bytes
