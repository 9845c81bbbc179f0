"""Our kernels through PyOpenCL."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from powerbench.backends.opencl_devices import opencl_devices
from powerbench.backends.output import Output
from powerbench.backends.sources import chip_shares, flip_grid, gemm_grid, kernel_source
from powerbench.records.clock import Clock
from powerbench.records.device import Device
from powerbench.records.errors import DeviceError
from powerbench.records.work import Engine, GemmWork, MemoryWork, PiWork, Span


@contextmanager
def _opencl_errors() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        reason = next((line for line in lines[1:] if "error" in line), "")
        raise DeviceError(f"OpenCL failed: {lines[0]} {reason}".strip()) from error


class OpenclJob:
    def __init__(self, queue: Any, clock: Clock, kernel: Any, grid: tuple[int, int]) -> None:
        """`grid` is groups, and items in each."""
        self._queue = queue
        self._clock = clock
        self._kernel = kernel
        groups, group_size = grid
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, queue.device)
        if group_size > limit:
            raise DeviceError(f"this device runs groups of at most {limit} items, not {group_size}")
        self._sizes = (groups * group_size,), (group_size,)
        self._buffers: list[Any] = []

    def arm(self, output: Output, *arguments: NDArray[Any] | np.generic) -> Self:
        """The kernel takes its output, then `arguments`."""
        self._output = output
        with _opencl_errors():
            values = [self._allocate(output.size_bytes)]
            values += [self._allocate(x.nbytes) if isinstance(x, np.ndarray) else x for x in arguments]
            self._kernel.set_args(*values)
        self.refill(*(x for x in arguments if isinstance(x, np.ndarray)))
        return self

    def refill(self, *arrays: NDArray[Any]) -> None:
        with _opencl_errors():
            output, *inputs = self._buffers
            cl.enqueue_fill_buffer(self._queue, output, np.uint8(self._output.fill), 0, output.size)
            for buffer, array in zip(inputs, arrays, strict=True):
                cl.enqueue_copy(self._queue, buffer, array.reshape(-1).view(np.uint8))
            # The host can only see an event late, so the earliest of a few counts.
            self._offset_ns = min(self._clock_offset_ns() for _ in range(5))

    def submit(self, ops: int) -> Callable[[], Span]:
        with _opencl_errors():
            events = [cl.enqueue_nd_range_kernel(self._queue, self._kernel, *self._sizes) for _ in range(ops)]
            self._queue.flush()
        first, last = events[0], events[-1]

        def wait() -> Span:
            with _opencl_errors():
                last.wait()
                return Span(first.profile.start + self._offset_ns, last.profile.end + self._offset_ns)

        return wait

    def output(self) -> NDArray[Any]:
        with _opencl_errors():
            return self._output.read(
                lambda part, at: cl.enqueue_copy(self._queue, part, self._buffers[0], src_offset=at)
            )

    def close(self) -> None:
        # After a fault every call fails, and the first error is the one to report.
        with suppress(cl.Error):
            self._queue.finish()
            while self._buffers:
                self._buffers.pop().release()

    def _allocate(self, size: int) -> Any:
        if size > (limit := self._queue.device.max_mem_alloc_size):
            raise DeviceError(f"this device allocates at most {limit} bytes at once, not {size}")
        self._buffers.append(cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size))
        return self._buffers[-1]

    def _clock_offset_ns(self) -> int:
        event = cl.enqueue_copy(self._queue, np.empty(1, np.uint8), self._buffers[0])
        return self._clock.now_ns() - int(event.profile.end)


class OpenclBackend:
    def __init__(self, device: Device, clock: Clock) -> None:
        self._clock = clock
        self._programs: dict[tuple[str, Engine | None], Any] = {}
        handle = next((handle for found, handle in opencl_devices().items() if found.is_same(device)), None)
        if handle is None:
            raise DeviceError(f"OpenCL does not see {device.name}. Run `powerbench doctor`.")
        with _opencl_errors():
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(cl.Context([handle]), properties=timed)

    def shares(self) -> range:
        return chip_shares(self._queue.device.max_compute_units)

    def pi(self, work: PiWork) -> OpenclJob:
        each, extra = divmod(work.samples, work.items)
        job = self._job("pi", (work.groups, work.group_size))
        return job.arm(Output.of(work), np.uint64(work.seed), np.uint32(each), np.uint32(extra))

    def gemm(self, work: GemmWork) -> OpenclJob:
        (m, k), n = work.a.shape, len(work.b)
        job = self._job("gemm", gemm_grid(work), work.engine)
        return job.arm(Output.of(work), work.a, work.b, np.uint32(m), np.uint32(n), np.uint32(k))

    def memory(self, work: MemoryWork) -> OpenclJob:
        return self._job("flip", flip_grid(work)).arm(Output.of(work), np.uint64(work.words), np.uint32(work.mask))

    def close(self) -> None:
        self._programs.clear()
        self._queue = None

    def _job(self, name: str, grid: tuple[int, int], engine: Engine | None = None) -> OpenclJob:
        with _opencl_errors(), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            if (name, engine) not in self._programs:
                self._programs[name, engine] = cl.Program(self._queue.context, kernel_source(name, engine)).build()
            return OpenclJob(self._queue, self._clock, cl.Kernel(self._programs[name, engine], name), grid)
