"""The backend that runs our kernels through PyCUDA. NVRTC compiles them, so no nvcc is needed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycuda import driver

from powerbench.backends.cuda_stream import CudaDevice
from powerbench.backends.event_stream import EventStream
from powerbench.backends.kernel_jobs import Grid, KernelBackend, Launch
from powerbench.backends.nvrtc import compile_cubin
from powerbench.core.clock import Clock
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call one of PyCUDA's functions and return its value. Raises DeviceError if it fails."""
    try:
        return function(*arguments)
    except driver.Error as error:
        raise DeviceError(f"PyCUDA failed: {str(error).splitlines()[0]}") from error


class PycudaStream(EventStream):
    """Holds one job's PyCUDA buffers, and runs and times its launches on a shared stream."""

    def __init__(self, stream: Any, side: Any, clock: Clock) -> None:
        super().__init__(clock)
        self._stream = stream
        self._side = side
        self._buffers: list[Any] = []

    def allocate(self, size: int) -> int:
        """Allocate `size` bytes on the device until this queue closes, and return the buffer."""
        self._buffers.append(_call(driver.mem_alloc, size))
        return int(self._buffers[-1])

    def fill(self, buffer: int, byte: int, size: int) -> None:
        """Queue a fill of the first `size` bytes of a buffer with one byte."""
        _call(driver.memset_d8_async, buffer, byte, size, self._stream)
        self._mark_last()

    def upload(self, buffer: int, array: NDArray[Any]) -> None:
        """Copy an array from the host into a buffer on the device."""
        self._copy(driver.memcpy_htod_async, buffer, array.view(np.uint8))

    def download(self, array: NDArray[Any], buffer: int, offset: int) -> None:
        """Fill an array on the host from a buffer, starting at the byte `offset`."""
        self._copy(driver.memcpy_dtoh_async, array, buffer + offset)

    def launcher(self, kernel: Any, grid: Grid, buffers: Sequence[int], numbers: Sequence[np.generic]) -> Launch:
        """Return a function that queues one launch of a kernel with these arguments."""
        kernel.prepare("P" * len(buffers) + "".join("I" if number.itemsize == 4 else "Q" for number in numbers))
        arguments = (grid[0], 1), (grid[1], 1, 1), self._stream, *buffers, *(number.item() for number in numbers)
        return lambda: _call(kernel.prepared_async_call, *arguments)

    def close(self) -> None:
        """Wait for the queued work, and free this job's memory."""
        # After a fault every call fails, and the first error is the one to report.
        with suppress(driver.Error):
            self._stream.synchronize()
            while self._buffers:
                self._buffers.pop().free()

    def _copy(self, function: Callable[..., Any], target: object, source: object) -> None:
        """Wait for this job's work, and then copy bytes on the side stream and wait for them."""
        self._finish()
        _call(function, target, source, self._side)
        _call(self._side.synchronize)

    def _record(self, event: Any | None, aside: bool = False) -> Any:
        """Record an event, or with None a new one, on the main or the side stream, and return it."""
        return _call((_call(driver.Event) if event is None else event).record, self._side if aside else self._stream)

    def _wait(self, event: Any) -> None:
        """Block until an event has happened on the device."""
        _call(event.synchronize)

    def _elapsed_ms(self, start: Any, end: Any) -> float:
        """Return the milliseconds between two events that have happened."""
        return float(_call(end.time_since, start))


class PycudaBackend(KernelBackend):
    """Holds a CUDA context of its own through PyCUDA, for the thread that opened it."""

    def __init__(self, device: Device, clock: Clock) -> None:
        super().__init__(device, clock)
        self._device = CudaDevice(device)
        self._context = _call(_call(driver.Device, self._device.ordinal).make_context)
        self._streams = [_call(driver.Stream) for _ in range(2)]
        self.multiprocessors = self._device.multiprocessors

    def close(self) -> None:
        """Forget the compiled kernels, and release the context."""
        self.clear_kernels()
        self._streams.clear()
        with suppress(driver.Error):
            self._context.pop()
            self._context.detach()

    def queue(self) -> PycudaStream:
        """Return a new queue for one job's memory and launches."""
        return PycudaStream(self._streams[0], self._streams[1], self.clock)

    def _compile(self, source: str, name: str) -> Any:
        """Compile source for the device, and return the kernel of this name."""
        module = _call(driver.module_from_buffer, compile_cubin(source, self._device.capability))
        return _call(module.get_function, name)
