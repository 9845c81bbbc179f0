"""The CUDA context that the user's library opened, through the driver alone, so that it needs no extra."""

import ctypes
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

from powerbench.backends.event_stream import EventStream
from powerbench.backends.kernel_jobs import Launch
from powerbench.core.clock import NS, Clock, Span
from powerbench.core.cuda_driver import LIBRARY
from powerbench.core.errors import DeviceError

_L2_CACHE_SIZE = 38
_TIE_EVERY_NS = 10 * NS
"""The GPU's clock and the host's drift apart, and an event's time is a float32."""


@cache
def _driver() -> Any:
    try:
        return ctypes.CDLL(LIBRARY)
    except OSError:
        return None


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        _driver().cuGetErrorName(status, byref(text := c_char_p()))
        raise DeviceError(f"CUDA failed in {name}: {text.value.decode() if text.value else status}")


def _answer(name: str, kind: Any, *arguments: object) -> Any:
    """The value that a call writes to its first argument."""
    _call(name, byref(answer := kind()), *arguments)
    return answer.value


def captured_nodes(stream: int) -> int:
    """How many kernels and copies the capture on a stream holds so far."""
    graph, count = c_void_p(), c_size_t()
    _call("cuStreamGetCaptureInfo_v2", c_void_p(stream), byref(c_int()), None, byref(graph), None, None)
    _call("cuGraphGetNodes", graph, None, byref(count))
    return count.value


def context_handle(ordinal: int | None) -> int | None:
    """The primary context of a device that is in use, or with no ordinal, this thread's context. It opens none."""
    if _driver() is None:
        return None
    if ordinal is not None:
        # The libraries that use a primary context keep it until the process ends, so it is never released.
        return int(_answer("cuDevicePrimaryCtxRetain", c_void_p, _answer("cuDeviceGet", c_int, ordinal)))
    return None if _driver().cuCtxGetCurrent(byref(handle := c_void_p())) else handle.value


def l2_bytes(pci: str) -> int | None:
    """The size of a card's L2, or None if CUDA does not see that card. It opens no context."""
    if (
        _driver() is None
        or _driver().cuInit(0)
        or _driver().cuDeviceGetByPCIBusId(byref(card := c_int()), pci.encode())
    ):
        return None
    return int(_answer("cuDeviceGetAttribute", c_int, _L2_CACHE_SIZE, card))


class CudaContext:
    """A context, and the timing of its streams."""

    def __init__(self, handle: int, clock: Clock) -> None:
        self._handle, self.clock = c_void_p(handle), clock
        self._streams: dict[int, _Stream] = {}
        self._last: _Stream | None = None
        self.events: list[c_void_p] = []
        with self.current():
            self.ordinal: int = _answer("cuCtxGetDevice", c_int)
        _call("cuDeviceGetUuid", raw := ctypes.create_string_buffer(16), self.ordinal)
        self.uuid = f"GPU-{uuid.UUID(bytes=raw.raw)}"
        self.cache_bytes: int = _answer("cuDeviceGetAttribute", c_int, _L2_CACHE_SIZE, self.ordinal)

    @contextmanager
    def current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent_v2", self._handle)
        try:
            yield
        finally:
            _driver().cuCtxPopCurrent_v2(byref(c_void_p()))

    def wait(self) -> None:
        """Waits for all of its streams."""
        with self.current():
            _call("cuCtxSynchronize")
        self._last = None

    def submit(self, handle: int, launch: Launch) -> Callable[[], Span]:
        """Times a launch by events on one stream. It never runs beside what was submitted on another."""
        stream = self._streams.setdefault(handle, _Stream(self, handle))
        is_stale = stream.tied_ns is None or self.clock.now_ns() - stream.tied_ns > _TIE_EVERY_NS
        if is_stale or stream is not self._last:
            self.wait()
        if is_stale:
            # Batches that are yet to be waited for keep the tie that they began with.
            stream = self._streams[handle] = _Stream(self, handle)
            stream.tie_clocks()
            stream.tied_ns = self.clock.now_ns()
        self._last = stream
        return stream.submit(launch, 1)

    def close(self) -> None:
        while self.events:
            _driver().cuEventDestroy_v2(self.events.pop())


class _Stream(EventStream):
    def __init__(self, context: CudaContext, handle: int) -> None:
        super().__init__(context.clock)
        self._context, self._handle = context, c_void_p(handle)
        self.tied_ns: int | None = None

    def _record(self, event: Any | None, aside: bool = False) -> Any:
        with self._context.current():
            if event is None:
                self._context.events.append(event := c_void_p(_answer("cuEventCreate", c_void_p, 0)))
            _call("cuEventRecord", event, self._handle)
        return event

    def _wait(self, event: Any) -> None:
        with self._context.current():
            _call("cuEventSynchronize", event)

    def _elapsed_ms(self, start: Any, end: Any) -> float:
        with self._context.current():
            return float(_answer("cuEventElapsedTime", c_float, start, end))
