"""Makes the CUDA driver calls that the backends need: to find a device, and for memory, graphs and timing."""

import ctypes
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from powerbench.backends.event_stream import EventStream
from powerbench.backends.kernel_jobs import Grid, Launch
from powerbench.core.clock import Clock
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError

_STIRS, _FEWEST_UNSTIRRED = 12, 16
"""A batch is stirred this many times, with at least this many ops between two stirs.

Each stir takes 1.4 µs, so together they add 0.1% to a batch of 20 ms.
"""


def call(function: Callable[..., tuple[Any, ...]], *args: object) -> Any:
    """Call a function of the CUDA driver and return its value. Raises DeviceError if its status is not success."""
    answer = function(*args)
    if answer[0]:
        raise DeviceError(f"CUDA failed in {function.__name__}: {answer[0].name}")
    return answer[-1]


class CudaDevice:
    """CUDA's handle and attributes of a device. It is found by UUID, since CUDA_VISIBLE_DEVICES moves ordinals."""

    def __init__(self, device: Device) -> None:
        try:
            call(driver.cuInit, 0)
        except RuntimeError as error:
            raise DeviceError(f"the CUDA driver did not load: {str(error).splitlines()[0]}") from error
        wanted = (device.mig_uuid or device.uuid or "")[4:].replace("-", "")
        handles = [call(driver.cuDeviceGet, ordinal) for ordinal in range(call(driver.cuDeviceGetCount))]
        # In CUDA 12 the plain call gives a MIG slice its card's UUID. In CUDA 13 it is the second version.
        get_uuid = getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)
        uuids = [bytes(call(get_uuid, handle).bytes).hex() for handle in handles]
        if wanted not in uuids:
            raise DeviceError(f"CUDA does not see {device.name} ({device.uuid}). Check CUDA_VISIBLE_DEVICES.")
        self.ordinal = uuids.index(wanted)
        self.handle = handles[self.ordinal]
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self.capability = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR")

    def _attribute(self, name: str) -> int:
        """Return one of CUDA's attributes of the device, by the end of its name."""
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute, attribute, self.handle))


class CudaStream(EventStream):
    """Captures repeats of one launch in a graph, so that the GPU does not wait for Python between them.

    Repeats of a kernel give each multiprocessor the same tiles as last time. Which tiles depends on the kernel before
    them, and moves a GEMM's power by 0.6% through L2's hit rate. `stirrer` is an empty kernel: launched between the
    repeats on grids of random sizes, it deals the tiles anew, so that a trial measures the mean of many deals.
    """

    def __init__(self, handle: Any, side: Any, clock: Clock, stirrer: Any = None, is_confined: bool = False) -> None:
        super().__init__(clock)
        self.handle = handle
        self._side = side
        self._stirrer = stirrer
        self._is_confined = is_confined
        self.exits = ExitStack()
        self._graphs: dict[tuple[Launch, int], Any] = {}

    def allocate(self, size: int) -> int:
        """Allocate `size` bytes on the device until this queue closes, and return the buffer."""
        pointer = int(call(driver.cuMemAlloc, size))
        self.exits.callback(driver.cuMemFree, pointer)
        return pointer

    def fill(self, buffer: int, byte: int, size: int) -> None:
        """Queue a fill of the first `size` bytes of a buffer with one byte."""
        call(driver.cuMemsetD8Async, buffer, byte, size, self.handle)
        self._mark_last()

    def upload(self, buffer: int, array: NDArray[Any]) -> None:
        """Copy an array from the host into a buffer on the device."""
        self._copy(driver.cuMemcpyHtoDAsync, buffer, array.ctypes.data, array.nbytes)

    def download(self, array: NDArray[Any], buffer: int, offset: int) -> None:
        """Fill an array on the host from a buffer, starting at the byte `offset`."""
        self._copy(driver.cuMemcpyDtoHAsync, array.ctypes.data, buffer + offset, array.nbytes)

    def launcher(self, kernel: Any, grid: Grid, buffers: Sequence[int], numbers: Sequence[np.generic]) -> Launch:
        """Return a function that queues one launch of a kernel with these arguments."""
        values = (*buffers, *(number.item() for number in numbers))
        kinds = [ctypes.c_uint if number.itemsize == 4 else ctypes.c_ulonglong for number in numbers]
        types = (*[ctypes.c_void_p] * len(buffers), *kinds)
        sizes = (grid[0], 1, 1, grid[1], 1, 1)
        return lambda: call(driver.cuLaunchKernel, kernel, *sizes, 0, self.handle, (values, types), 0)

    def close(self) -> None:
        """Wait for the queued work, and free this job's memory."""
        # Statuses are ignored: after a fault every call fails, and the first error is the one to report.
        driver.cuStreamSynchronize(self.handle)
        self.exits.close()

    def _copy(self, function: Callable[..., tuple[Any, ...]], target: int, source: int, size: int) -> None:
        """Wait for this job's work, and then copy bytes on the side stream and wait for them."""
        self._finish()
        call(function, target, source, size, self._side)
        call(driver.cuStreamSynchronize, self._side)

    def _repeated(self, launch: Launch, ops: int) -> Launch:
        """Return a launch of a CUDA graph that holds `ops` repeats, capturing the graph on first use."""
        if (launch, ops) not in self._graphs:
            mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
            call(driver.cuStreamBeginCapture, self.handle, mode)
            try:
                self._launch_stirred(launch, ops)
            finally:
                graph = call(driver.cuStreamEndCapture, self.handle)
            self._graphs[launch, ops] = self._instantiated(graph)
            self.exits.callback(driver.cuGraphExecDestroy, self._graphs[launch, ops])
            call(driver.cuGraphDestroy, graph)
            call(driver.cuGraphUpload, self._graphs[launch, ops], self.handle)
        return lambda: call(driver.cuGraphLaunch, self._graphs[launch, ops], self.handle)

    def _instantiated(self, graph: Any) -> Any:
        """Return the executable form of a captured graph, which is launchable from the device if it is confined.

        Otherwise the driver sends a confined graph a kernel at a time, and makes the host spin once 512 are queued.
        Not every graph and driver allows it.
        """
        if self._is_confined:
            whole = driver.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH
            failed, executable = driver.cuGraphInstantiate(graph, int(whole))
            if not failed:
                return executable
        return call(driver.cuGraphInstantiate, graph, 0)

    def _launch_stirred(self, launch: Launch, ops: int) -> None:
        """Launch `ops` repeats, with the empty stirring kernel on a grid of random size after every so many."""
        every = max(ops // _STIRS, _FEWEST_UNSTIRRED)
        grids = random.Random(0)
        for done in range(1, ops + 1):
            launch()
            if self._stirrer is not None and done % every == 0:
                grid = grids.randint(1, 256)
                call(driver.cuLaunchKernel, self._stirrer, grid, 1, 1, 32, 1, 1, 0, self.handle, 0, 0)

    def _record(self, event: Any | None, aside: bool = False) -> Any:
        """Record an event, or with None a new one, on the main or the side stream, and return it."""
        if event is None:
            event = call(driver.cuEventCreate, 0)
            self.exits.callback(driver.cuEventDestroy, event)
        call(driver.cuEventRecord, event, self._side if aside else self.handle)
        return event

    def _wait(self, event: Any) -> None:
        """Block until an event has happened on the device."""
        call(driver.cuEventSynchronize, event)

    def _elapsed_ms(self, start: Any, end: Any) -> float:
        """Return the milliseconds between two events that have happened."""
        return float(call(driver.cuEventElapsedTime, start, end))
