"""The CUDA context that the user's library opened, through the driver alone, so that it needs no extra."""

import ctypes
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from typing import Any

from powerbench.backends.event_stream import EventStream
from powerbench.backends.kernel_jobs import Launch
from powerbench.core.clock import NS, Clock, Span
from powerbench.core.cuda_driver import load_driver
from powerbench.core.errors import DeviceError

_L2_CACHE_SIZE = 38
"""This is the driver's CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE."""
_TIE_EVERY_NS = 10 * NS
"""The GPU's clock is tied to the host's this often, since they drift apart, and an event's time is a float32."""


def _call(name: str, *arguments: object) -> None:
    """Call a function of the CUDA driver by its name. Raise DeviceError if it fails."""
    status = getattr(load_driver(), name)(*arguments)
    if status:
        error_name = c_char_p()
        load_driver().cuGetErrorName(status, byref(error_name))
        raise DeviceError(f"CUDA failed in {name}: {error_name.value.decode() if error_name.value else status}")


def _call_for_value(name: str, c_type: Any, *arguments: object) -> Any:
    """Call a function of the CUDA driver that writes a `c_type` to its first argument, and return that value."""
    result = c_type()
    _call(name, byref(result), *arguments)
    return result.value


def captured_nodes(stream: int) -> int:
    """Return how many kernels and copies are so far in the CUDA graph that a stream is capturing."""
    capture_status = c_int()
    graph = c_void_p()
    _call("cuStreamGetCaptureInfo_v2", c_void_p(stream), byref(capture_status), None, byref(graph), None, None)
    count = c_size_t()
    _call("cuGraphGetNodes", graph, None, byref(count))
    return count.value


def context_handle(ordinal: int | None) -> int | None:
    """Return the handle of the primary CUDA context of a device that is in use, or with None, of this thread's context.

    It opens no context, and returns None if there is none.
    """
    if load_driver() is None:
        return None
    if ordinal is not None:
        device = _call_for_value("cuDeviceGet", c_int, ordinal)
        # The libraries that use a primary context keep it until the process ends, so it is never released.
        return int(_call_for_value("cuDevicePrimaryCtxRetain", c_void_p, device))
    handle = c_void_p()
    failed = load_driver().cuCtxGetCurrent(byref(handle))
    return None if failed else handle.value


def l2_bytes(pci: str) -> int | None:
    """Return the size of the L2 cache of the card at a PCI address, or None if CUDA does not see that card.

    It opens no context.
    """
    driver = load_driver()
    card = c_int()
    if driver is None or driver.cuInit(0) or driver.cuDeviceGetByPCIBusId(byref(card), pci.encode()):
        return None
    return int(_call_for_value("cuDeviceGetAttribute", c_int, _L2_CACHE_SIZE, card))


class CudaContext:
    """A CUDA context that the user's library opened, whose streams can be timed and waited for."""

    def __init__(self, handle: int, clock: Clock) -> None:
        self._handle = c_void_p(handle)
        self.clock = clock
        self._streams: dict[int, _Stream] = {}
        self._last_stream: _Stream | None = None
        self.events: list[c_void_p] = []
        """Every event that its streams have made, for `close` to destroy."""
        with self.current():
            self.ordinal: int = _call_for_value("cuCtxGetDevice", c_int)
        uuid_bytes = ctypes.create_string_buffer(16)
        _call("cuDeviceGetUuid", uuid_bytes, self.ordinal)
        self.uuid = f"GPU-{uuid.UUID(bytes=uuid_bytes.raw)}"
        self.cache_bytes: int = _call_for_value("cuDeviceGetAttribute", c_int, _L2_CACHE_SIZE, self.ordinal)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the thread's current CUDA context for the length of a `with` block."""
        _call("cuCtxPushCurrent_v2", self._handle)
        try:
            yield
        finally:
            load_driver().cuCtxPopCurrent_v2(byref(c_void_p()))

    def wait(self) -> None:
        """Wait until all the work on all of the context's streams has finished."""
        with self.current():
            _call("cuCtxSynchronize")
        self._last_stream = None

    def submit(self, stream_handle: int, launch: Launch) -> Callable[[], Span]:
        """Queue a launch between two events on a stream, and return a function that waits and tells when it ran.

        It never runs beside what was submitted on another stream.
        """
        stream = self._streams.setdefault(stream_handle, _Stream(self, stream_handle))
        is_stale = stream.tied_ns is None or self.clock.now_ns() - stream.tied_ns > _TIE_EVERY_NS
        if is_stale or stream is not self._last_stream:
            self.wait()
        if is_stale:
            # Batches that are yet to be waited for keep the tie that they began with.
            stream = _Stream(self, stream_handle)
            self._streams[stream_handle] = stream
            stream.tie_clocks()
            stream.tied_ns = self.clock.now_ns()
        self._last_stream = stream
        return stream.submit(launch, ops=1)

    def close(self) -> None:
        """Destroy the events that were made for timing. The context itself is the user's, and stays open."""
        while self.events:
            load_driver().cuEventDestroy_v2(self.events.pop())


class _Stream(EventStream):
    """One of the user's CUDA streams, timed with events that are made through the driver's own library."""

    def __init__(self, context: CudaContext, handle: int) -> None:
        super().__init__(context.clock)
        self._context = context
        self._handle = c_void_p(handle)
        self.tied_ns: int | None = None
        """When the GPU's clock was tied to the host's, or None if it has not been."""

    def _record(self, event: Any | None, aside: bool = False) -> Any:
        with self._context.current():
            if event is None:
                event = c_void_p(_call_for_value("cuEventCreate", c_void_p, 0))
                self._context.events.append(event)
            _call("cuEventRecord", event, self._handle)
        return event

    def _wait(self, event: Any) -> None:
        with self._context.current():
            _call("cuEventSynchronize", event)

    def _elapsed_ms(self, start: Any, end: Any) -> float:
        with self._context.current():
            return float(_call_for_value("cuEventElapsedTime", c_float, start, end))
