"""Our kernels through PyOpenCL."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from powerbench.backends.opencl_devices import opencl_devices
from powerbench.backends.protocol import UNWRITTEN
from powerbench.backends.sources import kernel_source
from powerbench.records.clock import Clock
from powerbench.records.device import Device
from powerbench.records.errors import DeviceError
from powerbench.records.work import GemmWork, PiWork, Span

_TILE = 16
"""As in kernels/gemm.c."""


@contextmanager
def _opencl_errors() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        reason = next((line for line in lines[1:] if "error" in line), "")
        raise DeviceError(f"OpenCL failed: {lines[0]} {reason}".strip()) from error


class OpenclJob:
    def __init__(
        self,
        queue: Any,
        clock: Clock,
        kernel: Any,
        geometry: tuple[int, int],
        output: NDArray[Any],
        arguments: Sequence[NDArray[Any] | np.generic],
    ) -> None:
        """`kernel` takes its output buffer, then `arguments`. `geometry` is groups and items a group."""
        self._queue = queue
        self._kernel = kernel
        self._host = output
        groups, group_size = geometry
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, queue.device)
        if group_size > limit:
            raise DeviceError(f"this device runs groups of at most {limit} items, not {group_size}")
        self._sizes = (groups * group_size,), (group_size,)
        output.view(np.uint8).fill(UNWRITTEN)
        self._buffers: list[Any] = []
        kernel.set_args(*(self._upload(x) if isinstance(x, np.ndarray) else x for x in (output, *arguments)))
        # The host can only see an event late, so the earliest of a few counts.
        self._offset_ns = min(self._clock_offset_ns(clock) for _ in range(5))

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
            cl.enqueue_copy(self._queue, self._host, self._buffers[0])
        return self._host

    def close(self) -> None:
        # After a fault every call fails, and the first error is the one to report.
        with suppress(cl.Error):
            self._queue.finish()
            while self._buffers:
                self._buffers.pop().release()

    def _upload(self, array: NDArray[Any]) -> Any:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self._buffers.append(cl.Buffer(self._queue.context, flags, hostbuf=array))
        return self._buffers[-1]

    def _clock_offset_ns(self, clock: Clock) -> int:
        event = cl.enqueue_copy(self._queue, np.empty(1, np.uint8), self._buffers[0])
        return clock.now_ns() - int(event.profile.end)


class OpenclBackend:
    def __init__(self, device: Device, clock: Clock) -> None:
        self._clock = clock
        self._programs: dict[str, Any] = {}
        handle = next((handle for found, handle in opencl_devices().items() if found.is_same(device)), None)
        if handle is None:
            raise DeviceError(f"OpenCL does not see {device.name}. Run `powerbench doctor`.")
        with _opencl_errors():
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(cl.Context([handle]), properties=timed)

    def pi(self, work: PiWork) -> OpenclJob:
        each, extra = divmod(work.samples, work.items)
        arguments = np.uint64(work.seed), np.uint32(each), np.uint32(extra)
        return self._job("pi", (work.groups, work.group_size), np.empty(work.items, np.uint32), arguments)

    def gemm(self, work: GemmWork) -> OpenclJob:
        (m, k), n = work.a.shape, len(work.b)
        tiles = -(-m // _TILE) * -(-n // _TILE)
        arguments = work.a, work.b, np.uint32(m), np.uint32(n), np.uint32(k)
        return self._job("gemm", (tiles, _TILE * _TILE), np.empty((m, n), np.float32), arguments)

    def close(self) -> None:
        self._programs.clear()
        self._queue = None

    def _job(
        self, name: str, geometry: tuple[int, int], output: NDArray[Any], arguments: Sequence[NDArray[Any] | np.generic]
    ) -> OpenclJob:
        with _opencl_errors(), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            if name not in self._programs:
                self._programs[name] = cl.Program(self._queue.context, kernel_source(name)).build()
            kernel = cl.Kernel(self._programs[name], name)
            return OpenclJob(self._queue, self._clock, kernel, geometry, output, arguments)
