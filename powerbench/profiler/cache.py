"""Which of a step's tensors are still in the GPU's L2 when an operator reads them."""

from typing import Any

from powerbench.profiler.copies import copied_bytes
from powerbench.profiler.operators import is_plain


class Cache:
    """A tensor stays until the step has touched a cache's worth of other bytes. `earlier` saw the step before."""

    def __init__(self, size_bytes: float, earlier: "Cache | None") -> None:
        self.size_bytes = size_bytes
        self._touched_bytes: int = earlier._touched_bytes if earlier else 0
        self._last: dict[int, int] = {}

    def missed_bytes(self, tensors: list[Any]) -> int:
        """Touches tensors, and tells how much of them had to come from memory."""
        missed = 0
        for each in filter(is_plain, tensors):
            key, size = each.untyped_storage()._cdata, copied_bytes([each])
            if self._touched_bytes - self._last.get(key, 0) > self.size_bytes:
                missed += size
            self._touched_bytes += size
            self._last[key] = self._touched_bytes
        return missed
