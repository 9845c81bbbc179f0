"""Runs device code through any driver. CUDA, PyCUDA and OpenCL each supply a `Queue` and a compiler."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from powerbench.backends.protocol import AnyJob, closed_on_failure
from powerbench.core.clock import NS, Clock, Span
from powerbench.core.device import Device

Launch = Callable[[], Any]
"""A launch queues one op."""
Grid = tuple[int, int]
"""A grid is the number of groups, and the number of work items in each."""
_PACKAGE = Path(__file__).parent.parent
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
"""This is the folder of device code. A wheel has it inside the package, and a checkout beside it."""


@dataclass(frozen=True)
class Kernel:
    """Device code that compiles as CUDA and as OpenCL, after kernels/portable.h."""

    name: str
    """The name of its function, which takes the output, the inputs and then numbers. On zeros it must do nothing."""
    files: tuple[str, ...] = ()
    """The files in kernels/ that hold its source."""
    macros: tuple[str, ...] = ()
    text: str = ""
    """Any source that follows the files."""

    def source(self, capability: int | None) -> str:
        """Return the whole source to compile, with its macros, for a card of this compute capability."""
        macros = [f"#define {macro.upper()}\n" for macro in (f"CAPABILITY {capability or 0}", *self.macros)]
        files = [(KERNELS / name).read_text("utf-8") for name in ("portable.h", *self.files)]
        return "".join([*macros, *files, self.text])


class Queue(Protocol):
    """Holds one job's memory and runs its launches in order. Copies wait for this job alone, and return when done."""

    def allocate(self, size: int) -> Any:
        """Allocate `size` bytes on the device, which are freed when the queue is closed, and return the buffer."""

    def fill(self, buffer: Any, byte: int, size: int) -> None:
        """Queue a fill of the first `size` bytes of a buffer with one byte."""

    def upload(self, buffer: Any, array: NDArray[Any]) -> None:
        """Copy an array from the host into a buffer."""

    def download(self, array: NDArray[Any], buffer: Any, offset: int) -> None:
        """Fill an array on the host from a buffer, starting at the byte `offset`."""

    def launcher(self, kernel: Any, grid: Grid, buffers: Sequence[Any], numbers: Sequence[np.generic]) -> Launch:
        """Return a function that queues one launch of a kernel, with these buffers and numbers as its arguments."""

    def tie_clocks(self) -> None:
        """Measure the offset between the device's clock and the host's, which drift apart."""

    def submit(self, launch: Launch, ops: int) -> Callable[[], Span]:
        """Queue `ops` launches, and return a function that waits for them and tells when they ran."""

    def close(self) -> None:
        """Wait for the queued work, and free the job's memory."""


class KernelJob:
    """A job whose op is one launch, which `KernelBackend.build` sets. Its `buffers` are the output, then the inputs."""

    launch: Launch
    function: Any
    grid: Grid

    def __init__(
        self,
        queue: Queue,
        shape: Sequence[int],
        dtype: DTypeLike,
        inputs: Sequence[NDArray[Any]],
        fill: int = 0xFF,
        scratch_sizes: Sequence[int] = (),
    ) -> None:
        """Allocate the buffers and upload the inputs.

        The output starts as the byte `fill`. The default makes a NaN or an impossible count, which shows missing work.
        After the inputs come buffers of `scratch_sizes` bytes, which only kernels touch.
        """
        self.queue = queue
        self.compile_s = 0.0
        self._shape = shape
        self._dtype = np.dtype(dtype)
        self._fill = fill
        self._output_bytes = math.prod(shape) * self._dtype.itemsize
        with closed_on_failure(queue):
            sizes = [self._output_bytes, *(array.nbytes for array in inputs), *scratch_sizes]
            self.buffers = [queue.allocate(size) for size in sizes]
            self.set_inputs(inputs)
            self._fill_if_stale()

    def set_inputs(self, inputs: Sequence[NDArray[Any]]) -> None:
        """Replace the inputs on the device with arrays of the same sizes, and mark the output as unwritten."""
        self._inputs = [np.ascontiguousarray(array) for array in inputs]
        self._upload_inputs()
        self.reset()

    def set_numbers(self, numbers: Sequence[np.generic]) -> None:
        """Set the kernel's scalar arguments for later launches."""
        self.launch = self.queue.launcher(self.function, self.grid, self.buffers, numbers)

    def reset(self) -> None:
        """Tie the clocks anew, and mark the output as unwritten. It is refilled only before the next op or read."""
        self._is_stale = True
        self.queue.tie_clocks()

    def transfer(self) -> None:
        """Copy the inputs to the device and the output back once more."""
        self._upload_inputs()
        self.output()

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue `ops` launches, and return a function that waits for them and tells when they ran."""
        self._fill_if_stale()
        return self.queue.submit(self.launch, ops)

    def output(self) -> NDArray[Any]:
        """Return a copy of the whole output on the host."""
        array = np.empty(self._shape, self._dtype)
        self.download(array)
        return array

    def download(self, array: NDArray[Any], offset: int = 0) -> None:
        """Fill an array on the host from the output, starting at the byte `offset`."""
        self._fill_if_stale()
        self.queue.download(array, self.buffers[0], offset)

    def close(self) -> None:
        """Wait for the job's work, and free its memory on the device."""
        self.queue.close()

    def _fill_if_stale(self) -> None:
        """Prepare the buffers, if the output has been marked as unwritten since that was last done."""
        if self._is_stale:
            self._is_stale = False
            self._prepare_buffers()

    def _prepare_buffers(self) -> None:
        """Queue what must come before the first op on new inputs: the output is overwritten with the fill byte."""
        self.queue.fill(self.buffers[0], self._fill, self._output_bytes)

    def _upload_inputs(self) -> None:
        """Copy each input array into its buffer on the device."""
        for buffer, array in zip(self.buffers[1:], self._inputs, strict=False):
            self.queue.upload(buffer, array)


class KernelProgram(Protocol[AnyJob]):
    """An op that can load itself as a kernel."""

    def on_device(self, backend: "KernelBackend") -> AnyJob:
        """Load the op as a kernel on this backend."""


class KernelBackend(ABC):
    """The base class of the backends that compile device code and cache the compiled kernels."""

    multiprocessors: int
    has_fp64 = True

    def __init__(self, device: Device, clock: Clock) -> None:
        self._capability = device.capability
        self.clock = clock
        self._functions: dict[Kernel, Any] = {}
        self._launched: set[tuple[Kernel, Grid]] = set()

    @abstractmethod
    def queue(self) -> Queue:
        """Return a new queue for one job's memory and launches."""

    @abstractmethod
    def _compile(self, source: str, name: str) -> Any:
        """Compile source for the device, and return the kernel of this name."""

    def load(self, program: KernelProgram[AnyJob]) -> AnyJob:
        """Load a program as a kernel on the device, and return the job that runs it."""
        return program.on_device(self)

    def granted_sms(self, sms: int) -> int | None:
        """Return how many multiprocessors a stream gets that asks for `sms`, or None if it cannot be confined."""
        return None

    def clear_kernels(self) -> None:
        """Forget the compiled kernels, so that the next job compiles its own anew."""
        self._functions.clear()
        self._launched.clear()

    def build(self, job: KernelJob, kernel: Kernel, grid: Grid, numbers: Sequence[np.generic]) -> None:
        """Compile `kernel` unless that is done, and make it the op of `job`. A failure closes the job."""
        began_ns = self.clock.now_ns()
        with closed_on_failure(job):
            if kernel not in self._functions:
                self._functions[kernel] = self._compile(kernel.source(self._capability), kernel.name)
            job.function = self._functions[kernel]
            job.grid = grid
            ran_s = 0.0
            if (kernel, grid) not in self._launched:
                # Some drivers build as they first launch a size of group. On zeros that launch is no work.
                job.set_numbers([type(number)(0) for number in numbers])
                ran_s = job.submit(1)().seconds
                self._launched.add((kernel, grid))
            job.compile_s = max((self.clock.now_ns() - began_ns) / NS - ran_s, 0.0)
            job.set_numbers(numbers)
