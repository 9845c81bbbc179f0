"""Marks a point in all the work that a process has queued on an NVIDIA GPU, through the CUDA driver alone.

A mark is an event that the driver completes once everything queued before it has run, on every stream of the GPU's
primary context, whichever library queued it. Nothing here waits for the GPU, starts CUDA or opens a context.
"""

import ctypes
import uuid
from collections import deque
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_uint, c_ulonglong, c_void_p
from dataclasses import dataclass
from typing import Any

from powerbench.core.clock import NS, Clock
from powerbench.core.device import Device, pci_address

_NOT_READY = 600
_NON_BLOCKING = 1
_TIE_EVERY_NS = NS // 10
"""The GPU's clock is tied to the host's at most this often, since the two drift apart."""
_LONGEST_TIE_NS = 300_000
"""An event on an idle stream takes about 8 µs. With only one queue in hardware, it may wait behind the user's work."""
_BATCH = 64
"""So many marks are reported at a time, which keeps the program's markers waiting for under a millisecond."""
_PCI_ADDRESS_BYTES = 32

Reached = Callable[[int | None], None]
"""Is told the time, on the host's clock, at which the GPU reached a mark, or None if it never will."""


@dataclass(slots=True)
class _Mark:
    """An event that the GPU may not have reached yet."""

    event: c_void_p
    queued_ns: int
    reached: Reached


class CudaQueue:
    """The work that is queued in one GPU's primary context, which must be active. Threads must take turns with it."""

    def __init__(self, driver: Any, ordinal: int, clock: Clock) -> None:
        self.ordinal = ordinal
        self._driver = driver
        self._clock = clock
        self.context = c_void_p()
        driver.cuDevicePrimaryCtxRetain(byref(self.context), ordinal)
        self.has_marks = hasattr(driver, "cuCtxRecordEvent")
        """Drivers have had such events since CUDA 12.5."""
        self.context_id = context_id(driver, self.context)
        self._identities = _identities(driver, ordinal)
        self.marks = deque[_Mark]()
        """Those that the GPU was not yet seen to reach, oldest first."""
        self._spare_events: list[c_void_p] = []
        self._own_stream = c_void_p()
        self._reference: tuple[c_void_p, int] | None = None
        """A completed event, and its time on the host's clock."""
        self._tied_ns = self._last_reached_ns = 0

    @property
    def is_alive(self) -> bool:
        """Whether its context is still the one that it began with. A reset of the device destroys every event."""
        return context_id(self._driver, self.context) == self.context_id

    def is_on(self, device: Device) -> bool:
        """Whether this is the queue of a card, or of a slice of it."""
        return not self._identities.isdisjoint((device.uuid, device.mig_uuid, device.pci))

    def captures_blocking_stream(self) -> bool:
        """Whether any thread is capturing a graph on a stream that waits for the default one. Asking does no harm."""
        return bool(self._in_context(self._driver.cuStreamIsCapturing, None, byref(c_int())))

    def wait(self) -> None:
        """Wait for all that is queued. A fault of the GPU is left for the user's library to report."""
        self._in_context(self._driver.cuCtxSynchronize)

    def mark(self, reached: Reached) -> bool:
        """Queue a mark, and return whether that worked. It would break any capture of a graph in this context."""
        event = self._new_event()
        queued_ns = self._clock.now_ns()
        if event is None or self._driver.cuCtxRecordEvent(self.context, event):
            return False
        self.marks.append(_Mark(event, queued_ns, reached))
        return True

    def report_oldest(self) -> bool:
        """Report a batch of the oldest marks, as far as the GPU has reached them, and return whether more may follow.

        Only `cuEventElapsedTime` is used for that: a query or a wait would break another thread's capture.
        """
        if not self.is_alive:
            while self.marks:
                self.marks.popleft().reached(None)
        elif self._clock.now_ns() - self._tied_ns > _TIE_EVERY_NS:
            self._tie_clocks()
        for _ in range(min(len(self.marks), _BATCH)):
            mark = self.marks[0]
            status, reached_ns = self._time_of(mark.event, mark.queued_ns)
            if status == _NOT_READY:
                return False
            self.marks.popleft()
            self._last_reached_ns = max(reached_ns, self._last_reached_ns)
            mark.reached(None if status else self._last_reached_ns)
        return bool(self.marks)

    def _tie_clocks(self) -> None:
        """Time an event on an idle stream of our own, which ties the GPU's clock to the host's to some microseconds."""
        if not self._own_stream:
            self._in_context(self._driver.cuStreamCreate, byref(self._own_stream), _NON_BLOCKING)
        event = self._new_event()
        self._tied_ns = self._clock.now_ns()
        if not self._own_stream or event is None or self._driver.cuEventRecord(event, self._own_stream):
            return
        while self._time_of(event, self._tied_ns)[0] == _NOT_READY:
            if self._clock.now_ns() - self._tied_ns > _LONGEST_TIE_NS:
                self._spare_events.append(event)
                return

    def _time_of(self, event: c_void_p, queued_ns: int) -> tuple[int, int]:
        """Return the driver's status for an event, and its time on the host's clock. It then becomes the reference.

        No event completes before it is queued, or after it is seen. Those bounds correct the reference as they go.
        """
        reference, reference_ns = self._reference or (event, queued_ns)
        elapsed_ms = c_float()
        status = self._driver.cuEventElapsedTime(byref(elapsed_ms), reference, event)
        if status:
            return status, 0
        time_ns = min(max(reference_ns + round(elapsed_ms.value * 1e6), queued_ns), self._clock.now_ns())
        if reference is not event:
            self._spare_events.append(reference)
        self._reference = event, time_ns
        return 0, time_ns

    def _new_event(self) -> c_void_p | None:
        """Return an event that is not in use, or None if the driver makes none."""
        if self._spare_events:
            return self._spare_events.pop()
        event = c_void_p()
        return None if self._in_context(self._driver.cuEventCreate, byref(event), 0) else event

    def _in_context(self, function: Any, *arguments: object) -> int:
        """Call a function of the driver with this context current, and return its status."""
        if current_context(self._driver) == self.context.value:
            return int(function(*arguments))
        if status := self._driver.cuCtxPushCurrent_v2(self.context):
            return int(status)
        try:
            return int(function(*arguments))
        finally:
            self._driver.cuCtxPopCurrent_v2(byref(c_void_p()))


def context_id(driver: Any, context: c_void_p | None) -> int | None:
    """Return the id of a context, or for None that of this thread's. A destroyed one has none, as on an old driver."""
    answer = c_ulonglong()
    return None if not hasattr(driver, "cuCtxGetId") or driver.cuCtxGetId(context, byref(answer)) else answer.value


def current_context(driver: Any) -> int | None:
    """Return the handle of this thread's CUDA context, or None if it has none or there is no driver."""
    context = c_void_p()
    return None if driver is None or driver.cuCtxGetCurrent(byref(context)) else context.value


def active_ordinals(driver: Any) -> list[int]:
    """Return CUDA's indices of the GPUs on which this process has an active primary context."""
    count = c_int()
    if driver.cuDeviceGetCount(byref(count)):
        # CUDA has not started in this process, or this is a forked child of one in which it had.
        return []
    flags, is_active = c_uint(), c_int()
    return [
        ordinal
        for ordinal in range(count.value)
        if not driver.cuDevicePrimaryCtxGetState(ordinal, byref(flags), byref(is_active)) and is_active.value
    ]


def _identities(driver: Any, ordinal: int) -> set[str]:
    """Return the UUID and the PCI address of one of CUDA's devices, as NVML spells them."""
    uuid_bytes = ctypes.create_string_buffer(16)
    address = ctypes.create_string_buffer(_PCI_ADDRESS_BYTES)
    driver.cuDeviceGetUuid(uuid_bytes, ordinal)
    driver.cuDeviceGetPCIBusId(address, _PCI_ADDRESS_BYTES, ordinal)
    return {f"GPU-{uuid.UUID(bytes=uuid_bytes.raw)}", pci_address(address.value.decode()) or ""}
