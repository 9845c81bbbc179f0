"""The work that a process has queued on its GPUs: which GPUs those are, and how a window's marks meet that work."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from powerbench.core.clock import Clock
from powerbench.core.cuda_driver import load_driver
from powerbench.core.device import Device
from powerbench.core.window_table import ShareClaim
from powerbench.meter import libraries
from powerbench.meter.captures import Captures
from powerbench.meter.cuda_queue import CudaQueue, active_ordinals, context_id, current_context


class GpuWork:
    """The CUDA contexts of one process, and what its libraries tell of other GPUs. Callers hold `lock`."""

    def __init__(self, clock: Clock, lock: AbstractContextManager[object]) -> None:
        self._clock = clock
        self._driver: Any = load_driver()
        self._captures = Captures(self._driver, lock)
        self._queues: dict[int, CudaQueue] = {}
        self._queues_by_context_id: dict[int | None, CudaQueue] = {}
        """Those that take marks. The driver never uses an id again, so a queue whose context was reset is not found."""
        self.all_queues: list[CudaQueue] = []
        """Every queue that there has been. One whose context was reset may still have marks to report."""
        self._claim = ShareClaim.UNKNOWN

    def queues(self) -> list[CudaQueue]:
        """Return the queue of each NVIDIA GPU on which the process has a primary context."""
        queues = []
        for ordinal in active_ordinals(self._driver) if self._driver is not None else ():
            queue = self._queues.get(ordinal)
            if queue is None or not queue.is_alive:
                queue = self._queues[ordinal] = CudaQueue(self._driver, ordinal, self._clock)
                self.all_queues = [*self.all_queues, queue]
                if queue.has_marks and queue.context_id is not None:
                    self._queues_by_context_id[queue.context_id] = queue
            queues.append(queue)
        return queues

    def queues_to_mark(self, devices: Sequence[Device]) -> list[CudaQueue] | None:
        """Return the queues in which to mark a window on some devices, or None if its marks must wait instead."""
        if self._driver is None:
            return None
        # Most windows are on the one GPU that their thread works on, which a single call of the driver shows.
        current = self._queues_by_context_id.get(context_id(self._driver, None))
        if current is not None and len(devices) == 1 and current.is_on(devices[0]):
            return [current]
        if not all(device.is_nvidia or device.kind == "cpu" for device in devices):
            return None
        queues = self.queues()
        if self._has_own_context(queues) or not all(queue.has_marks for queue in queues):
            return None
        if all(device.kind == "cpu" for device in devices):
            return queues or None
        return [queue for queue in queues if any(map(queue.is_on, devices))]

    def is_capturing(self, queues: Sequence[CudaQueue]) -> bool:
        """Return whether a mark or a wait in these queues would break the capture of a CUDA graph."""
        return bool(queues) and (self._captures.are_under_way() or any(map(CudaQueue.captures_blocking_stream, queues)))

    def waits(self) -> list[Any] | None:
        """Return the calls that together wait for all queued work, or None if they would break a capture."""
        queues = self.queues()
        if self.is_capturing(queues):
            return None
        calls: list[Any] = [queue.wait for queue in queues]
        if self._has_own_context(queues):
            calls.append(self._driver.cuCtxSynchronize)
        return calls or [libraries.wait_for_libraries]

    def claim(self) -> ShareClaim:
        """Return how surely this process uses a GPU."""
        if self._claim is not ShareClaim.USES_GPU:
            queues = self.queues()
            if queues or self._has_own_context(queues) or libraries.ordinals_in_use():
                self._claim = ShareClaim.USES_GPU
            else:
                self._claim = ShareClaim.DATA_LOADER if libraries.is_data_loader() else ShareClaim.UNKNOWN
        return self._claim

    def cards_in_use(self, cards: Sequence[Device]) -> list[int]:
        """Return the indices of those cards on which the driver shows a context, the current one first."""
        current = current_context(self._driver)
        queues = sorted(self.queues(), key=lambda queue: queue.context.value != current)
        return [index for queue in queues for index, card in enumerate(cards) if queue.is_on(card)]

    def _has_own_context(self, queues: Sequence[CudaQueue]) -> bool:
        """Whether this thread works in a context that the program made itself, as with PyCUDA, and may destroy."""
        return current_context(self._driver) not in (None, *(queue.context.value for queue in queues))
