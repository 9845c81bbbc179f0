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
        self._buffers.append(_call(driver.mem_alloc, size))
        return int(self._buffers[-1])

    def fill(self, buffer: int, byte: int, size: int) -> None:
        _call(driver.memset_d8_async, buffer, byte, size, self._stream)
        self._mark_last()

    def upload(self, buffer: int, array: NDArray[Any]) -> None:
        self._copy(driver.memcpy_htod_async, buffer, array.view(np.uint8))

    def download(self, array: NDArray[Any], buffer: int, offset: int) -> None:
        self._copy(driver.memcpy_dtoh_async, array, buffer + offset)

    def launcher(self, kernel: Any, grid: Grid, buffers: Sequence[int], numbers: Sequence[np.generic]) -> Launch:
        kernel.prepare("P" * len(buffers) + "".join("I" if number.itemsize == 4 else "Q" for number in numbers))
        arguments = (grid[0], 1), (grid[1], 1, 1), self._stream, *buffers, *(number.item() for number in numbers)
        return lambda: _call(kernel.prepared_async_call, *arguments)

    def close(self) -> None:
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
        return _call((_call(driver.Event) if event is None else event).record, self._side if aside else self._stream)

    def _wait(self, event: Any) -> None:
        _call(event.synchronize)

    def _elapsed_ms(self, start: Any, end: Any) -> float:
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
        self.clear_kernels()
        self._streams.clear()
        with suppress(driver.Error):
            self._context.pop()
            self._context.detach()

    def queue(self) -> PycudaStream:
        return PycudaStream(self._streams[0], self._streams[1], self.clock)

    def _compile(self, source: str, name: str) -> Any:
        module = _call(driver.module_from_buffer, compile_cubin(source, self._device.capability))
        return _call(module.get_function, name)
