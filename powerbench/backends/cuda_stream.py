"""The few CUDA driver calls that the backend needs: memory, graphs and timing on one stream."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from powerbench.backends.protocol import UNWRITTEN
from powerbench.records.clock import Clock
from powerbench.records.errors import DeviceError
from powerbench.records.work import Span


def call(function: Callable[..., tuple[Any, ...]], *args: object) -> Any:
    """A driver call's value. Raises DeviceError in place of its status."""
    answer = function(*args)
    if answer[0]:
        raise DeviceError(f"CUDA failed in {function.__name__}: {answer[0].name}")
    return answer[-1]


class CudaJob:
    """Captures repeats of one launch in a graph, so that the GPU does not wait for Python between them."""

    def __init__(self, stream: Any, clock: Clock, shape: tuple[int, ...], dtype: type[np.generic]) -> None:
        self._stream = stream
        self._clock = clock
        self._host = np.empty(shape, dtype)
        self._buffers: list[int] = []
        self._graphs: dict[int, Any] = {}
        self._events: list[Any] = []
        self._spare_events: list[Any] = []
        self._launch: Callable[[], None] | None = None
        self.output_pointer = self._allocate(self._host.nbytes)
        call(driver.cuMemsetD8Async, self.output_pointer, UNWRITTEN, self._host.nbytes, stream)

    def upload(self, array: NDArray[Any]) -> int:
        pointer = self._allocate(array.nbytes)
        call(driver.cuMemcpyHtoDAsync, pointer, array.ctypes.data, array.nbytes, self._stream)
        call(driver.cuStreamSynchronize, self._stream)
        return pointer

    def arm(self, launch: Callable[[], None]) -> None:
        """Take the function that queues one op. It runs once now, since lazy loading cannot be captured."""
        self._launch = launch
        launch()
        call(driver.cuStreamSynchronize, self._stream)
        self._origin, self._origin_ns = self._tie_clocks()

    def submit(self, ops: int) -> Callable[[], Span]:
        if ops not in self._graphs:
            self._graphs[ops] = self._capture(ops)
        start = self._record()
        call(driver.cuGraphLaunch, self._graphs[ops], self._stream)
        end = self._record()

        def wait() -> Span:
            call(driver.cuEventSynchronize, end)
            start_ns = self._origin_ns + _elapsed_ns(self._origin, start)
            span = Span(start_ns, start_ns + _elapsed_ns(start, end))
            self._spare_events += (start, end)
            return span

        return wait

    def output(self) -> NDArray[Any]:
        call(driver.cuStreamSynchronize, self._stream)
        call(driver.cuMemcpyDtoH, self._host.ctypes.data, self.output_pointer, self._host.nbytes)
        return self._host

    def close(self) -> None:
        # Statuses are ignored: after a fault every call fails, and the first error is the one to report.
        driver.cuStreamSynchronize(self._stream)
        while self._graphs:
            driver.cuGraphExecDestroy(self._graphs.popitem()[1])
        while self._events:
            driver.cuEventDestroy(self._events.pop())
        while self._buffers:
            driver.cuMemFree(self._buffers.pop())

    def _allocate(self, size: int) -> int:
        self._buffers.append(int(call(driver.cuMemAlloc, size)))
        return self._buffers[-1]

    def _capture(self, ops: int) -> Any:
        assert self._launch is not None
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call(driver.cuStreamBeginCapture, self._stream, mode)
        try:
            for _ in range(ops):
                self._launch()
        finally:
            graph = call(driver.cuStreamEndCapture, self._stream)
        executable = call(driver.cuGraphInstantiate, graph, 0)
        call(driver.cuGraphDestroy, graph)
        call(driver.cuGraphUpload, executable, self._stream)
        return executable

    def _record(self) -> Any:
        if not self._spare_events:
            self._events.append(call(driver.cuEventCreate, 0))
            self._spare_events.append(self._events[-1])
        event = self._spare_events.pop()
        call(driver.cuEventRecord, event, self._stream)
        return event

    def _tie_clocks(self) -> tuple[Any, int]:
        """An event and its host time. The host can only see an event late, so the earliest of a few counts."""
        origin = self._record()
        guesses_ns = []
        for _ in range(5):
            event = self._record()
            call(driver.cuEventSynchronize, event)
            guesses_ns.append(self._clock.now_ns() - _elapsed_ns(origin, event))
        return origin, min(guesses_ns)


def _elapsed_ns(start: Any, end: Any) -> int:
    return round(float(call(driver.cuEventElapsedTime, start, end)) * 1e6)
