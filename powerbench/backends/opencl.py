"""The backend that runs our kernels through PyOpenCL."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from powerbench.backends.kernel_jobs import Grid, KernelBackend, Launch
from powerbench.backends.opencl_devices import opencl_devices
from powerbench.core.clock import Clock, Span
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError

_TOO_LARGE_A_GROUP = (cl.status_code.INVALID_WORK_GROUP_SIZE, cl.status_code.OUT_OF_RESOURCES)


@contextmanager
def _opencl_errors() -> Iterator[None]:
    """Turn any of PyOpenCL's errors in the block into a DeviceError of one line."""
    try:
        yield
    except cl.Error as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        reason = next((line for line in lines[1:] if "error" in line), "")
        raise DeviceError(f"OpenCL failed: {lines[0]} {reason}".strip()) from error


class OpenclQueue:
    """Holds one job's OpenCL buffers, and runs its launches.

    Jobs share the queue that their ops run on. Their copies take a side queue, so they wait for no other job.
    """

    def __init__(self, queue: Any, side: Any, clock: Clock) -> None:
        self._queue = queue
        self._side = side
        self._last_event: Any = None
        self._clock = clock
        self._buffers: list[Any] = []

    def allocate(self, size: int) -> Any:
        """Allocate `size` bytes on the device until this queue closes, and return the buffer."""
        limit = self._queue.device.max_mem_alloc_size
        if size > limit:
            raise DeviceError(f"this device allocates at most {limit} bytes at once, not {size}")
        with _opencl_errors():
            self._buffers.append(cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size))
        return self._buffers[-1]

    def fill(self, buffer: Any, byte: int, size: int) -> None:
        """Queue a fill of the first `size` bytes of a buffer with one byte."""
        with _opencl_errors():
            self._last_event = cl.enqueue_fill_buffer(self._queue, buffer, np.uint8(byte), 0, size)

    def upload(self, buffer: Any, array: NDArray[Any]) -> None:
        """Copy an array from the host into a buffer on the device."""
        self._copy(buffer, array.reshape(-1).view(np.uint8))

    def download(self, array: NDArray[Any], buffer: Any, offset: int) -> None:
        """Fill an array on the host from a buffer, starting at the byte `offset`."""
        self._copy(array, buffer, src_offset=offset)

    def launcher(self, kernel: Any, grid: Grid, buffers: Sequence[Any], numbers: Sequence[np.generic]) -> Launch:
        """Return a function that queues one launch of a kernel with these arguments."""

        def launch() -> Any:
            # Jobs share a kernel, and with it its arguments.
            kernel.set_args(*buffers, *numbers)
            try:
                return cl.enqueue_nd_range_kernel(self._queue, kernel, (grid[0] * grid[1],), (grid[1],))
            except cl.Error as error:
                # It is not asked first, since NVIDIA's driver answers 256 for kernels that run 1,024.
                limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._queue.device)
                if error.code in _TOO_LARGE_A_GROUP and grid[1] > limit:
                    raise DeviceError(f"this device runs groups of at most {limit} items, not {grid[1]}") from error
                raise

        return launch

    def tie_clocks(self) -> None:
        """Measure the host's clock against the device's. Events are seen late, so the earliest of five counts."""
        with _opencl_errors():
            byte = cl.Buffer(self._side.context, cl.mem_flags.READ_WRITE, 1)
            self._offset_ns = min(self._clock_offset_ns(byte) for _ in range(5))

    def submit(self, launch: Launch, ops: int) -> Callable[[], Span]:
        """Queue `ops` launches, and return a function that waits for them and tells when they ran."""
        with _opencl_errors():
            events = [launch() for _ in range(ops)]
            self._queue.flush()
        first, last = events[0], events[-1]
        self._last_event = last

        def wait() -> Span:
            with _opencl_errors():
                last.wait()
                return Span(first.profile.start + self._offset_ns, last.profile.end + self._offset_ns)

        return wait

    def close(self) -> None:
        """Wait for the queued work, and free this job's memory."""
        # After a fault every call fails, and the first error is the one to report.
        with suppress(cl.Error):
            self._queue.finish()
            while self._buffers:
                self._buffers.pop().release()

    def _copy(self, target: Any, source: Any, **place: int) -> None:
        """Wait for this job's work, and then copy between the host and the device on the side queue."""
        with _opencl_errors():
            if self._last_event is not None:
                self._last_event.wait()
            # A blocking write may return as soon as the host's memory is free again.
            cl.enqueue_copy(self._side, target, source, **place).wait()

    def _clock_offset_ns(self, byte: Any) -> int:
        """Return the host's time less the device's, from the end of a copy of one byte."""
        event = cl.enqueue_copy(self._side, np.empty(1, np.uint8), byte)
        return self._clock.now_ns() - int(event.profile.end)


class OpenclBackend(KernelBackend):
    """Holds an OpenCL context on one device, with a queue for ops and another for copies."""

    def __init__(self, device: Device, clock: Clock) -> None:
        super().__init__(device, clock)
        handle = next((handle for listed, handle in opencl_devices().items() if listed.is_same(device)), None)
        if handle is None:
            raise DeviceError(f"OpenCL does not see {device.name}. Run `powerbench doctor`.")
        with _opencl_errors():
            context = cl.Context([handle])
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self._commands, self._side = (cl.CommandQueue(context, properties=timed) for _ in range(2))
            self.multiprocessors = handle.max_compute_units
            self.has_fp64 = "cl_khr_fp64" in handle.extensions.split()

    def close(self) -> None:
        """Forget the compiled kernels, and release the context."""
        self.clear_kernels()
        self._commands = self._side = None

    def queue(self) -> OpenclQueue:
        """Return a new queue for one job's memory and launches."""
        return OpenclQueue(self._commands, self._side, self.clock)

    def _compile(self, source: str, name: str) -> Any:
        """Compile source for the device, and return the kernel of this name."""
        with _opencl_errors(), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return cl.Kernel(cl.Program(self._commands.context, source).build(cache_dir=False), name)
