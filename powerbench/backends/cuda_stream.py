"""The few CUDA driver calls that the backend needs: memory, graphs and timing on one stream."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from cuda.bindings import driver
from numpy.typing import NDArray

from powerbench.backends.output import Output, padded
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

    def __init__(self, stream: Any, clock: Clock, output: Output) -> None:
        self.stream = stream
        self._clock = clock
        self._output = output
        self._buffers: list[int] = []
        self._graphs: dict[int, Any] = {}
        self._events: list[Any] = []
        self._spare_events: list[Any] = []
        self._launch: Callable[[], None] | None = None
        self._multiple = 1
        self.exits = ExitStack()
        self.output_pointer = self._allocate(output.size_bytes)

    def allocate_inputs(self, *arrays: NDArray[Any], multiple: int = 1) -> list[int]:
        """Room for matrices whose sides `refill` pads with zeros to a multiple of `multiple`."""
        self._multiple = multiple
        return [self._allocate(padded(array, multiple).nbytes) for array in arrays]

    def arm(self, launch: Callable[[], None]) -> None:
        """Take the function that queues one op. It runs once now, since lazy loading cannot be captured."""
        self._launch = launch
        launch()

    def refill(self, *arrays: NDArray[Any]) -> None:
        call(driver.cuMemsetD8Async, self.output_pointer, self._output.fill, self._output.size_bytes, self.stream)
        for pointer, array in zip(self._buffers[1:], arrays, strict=True):
            whole = padded(array, self._multiple)
            call(driver.cuMemcpyHtoDAsync, pointer, whole.ctypes.data, whole.nbytes, self.stream)
            call(driver.cuStreamSynchronize, self.stream)
        # The two clocks drift apart, and an event's time loses digits as it grows.
        self._origin, self._origin_ns = self._tie_clocks()

    def submit(self, ops: int) -> Callable[[], Span]:
        if ops not in self._graphs:
            self._graphs[ops] = self._capture(ops)
        start = self._record()
        call(driver.cuGraphLaunch, self._graphs[ops], self.stream)
        end = self._record()

        def wait() -> Span:
            call(driver.cuEventSynchronize, end)
            start_ns = self._origin_ns + _elapsed_ns(self._origin, start)
            span = Span(start_ns, start_ns + _elapsed_ns(start, end))
            self._spare_events += (start, end)
            return span

        return wait

    def output(self) -> NDArray[Any]:
        call(driver.cuStreamSynchronize, self.stream)
        return self._output.read(
            lambda part, at: call(driver.cuMemcpyDtoH, part.ctypes.data, self.output_pointer + at, part.nbytes)
        )

    def close(self) -> None:
        # Statuses are ignored: after a fault every call fails, and the first error is the one to report.
        driver.cuStreamSynchronize(self.stream)
        while self._graphs:
            driver.cuGraphExecDestroy(self._graphs.popitem()[1])
        while self._events:
            driver.cuEventDestroy(self._events.pop())
        while self._buffers:
            driver.cuMemFree(self._buffers.pop())
        self.exits.close()

    def _allocate(self, size: int) -> int:
        self._buffers.append(int(call(driver.cuMemAlloc, size)))
        return self._buffers[-1]

    def _capture(self, ops: int) -> Any:
        assert self._launch is not None
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call(driver.cuStreamBeginCapture, self.stream, mode)
        try:
            for _ in range(ops):
                self._launch()
        finally:
            graph = call(driver.cuStreamEndCapture, self.stream)
        executable = call(driver.cuGraphInstantiate, graph, 0)
        call(driver.cuGraphDestroy, graph)
        call(driver.cuGraphUpload, executable, self.stream)
        return executable

    def _record(self) -> Any:
        if not self._spare_events:
            self._events.append(call(driver.cuEventCreate, 0))
            self._spare_events.append(self._events[-1])
        event = self._spare_events.pop()
        call(driver.cuEventRecord, event, self.stream)
        return event

    def _tie_clocks(self) -> tuple[Any, int]:
        """An event and its host time. The host can only see an event late, so the earliest of a few counts."""
        origin = self._record()
        guesses_ns = []
        for _ in range(5):
            event = self._record()
            call(driver.cuEventSynchronize, event)
            guesses_ns.append(self._clock.now_ns() - _elapsed_ns(origin, event))
            self._spare_events.append(event)
        return origin, min(guesses_ns)


def _elapsed_ns(start: Any, end: Any) -> int:
    return round(float(call(driver.cuEventElapsedTime, start, end)) * 1e6)
