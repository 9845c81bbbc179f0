"""Runs device code through any driver. CUDA, PyCUDA and OpenCL each supply a `Queue` and a compiler."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from powerbench.backends.protocol import AnyJob, Program, closed_on_failure
from powerbench.core.clock import NS, Clock, Span
from powerbench.core.device import Device

Launch = Callable[[], Any]
"""Queues one op."""
Grid = tuple[int, int]
"""Groups, and items in each."""
_PACKAGE = Path(__file__).parent.parent
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
"""The folder of device code. A wheel has it inside the package, and a checkout beside it."""


@dataclass(frozen=True)
class Kernel:
    """Device code that compiles as CUDA and as OpenCL, after kernels/portable.h."""

    name: str
    """That of its function, which takes the output, the inputs and then its numbers. On zeros it must do nothing."""
    files: tuple[str, ...] = ()
    """In kernels/."""
    macros: tuple[str, ...] = ()
    text: str = ""
    """Source that follows the files."""

    def source(self, capability: int | None) -> str:
        macros = [f"#define {macro.upper()}\n" for macro in (f"CAPABILITY {capability or 0}", *self.macros)]
        return "".join([*macros, *((KERNELS / x).read_text("utf-8") for x in ("portable.h", *self.files)), self.text])


class Queue(Protocol):
    """One job's memory and launches, in order. Copies wait for this job's work alone, and return when done."""

    def allocate(self, size: int) -> Any: ...

    def fill(self, buffer: Any, byte: int, size: int) -> None: ...

    def upload(self, buffer: Any, array: NDArray[Any]) -> None: ...

    def download(self, array: NDArray[Any], buffer: Any, offset: int) -> None: ...

    def launcher(self, kernel: Any, grid: Grid, buffers: Sequence[Any], numbers: Sequence[np.generic]) -> Launch: ...

    def tie_clocks(self) -> None:
        """Find the device's time on the host's clock. The two drift apart."""

    def submit(self, launch: Launch, ops: int) -> Callable[[], Span]: ...

    def close(self) -> None: ...


class KernelJob:
    """A job whose op is one launch, which `KernelBackend.build` sets. Its `buffers` are the output, then the inputs."""

    launch: Launch
    function: Any
    grid: Grid

    def __init__(
        self, queue: Queue, shape: Sequence[int], dtype: DTypeLike, inputs: Sequence[NDArray[Any]], fill: int = 0xFF
    ) -> None:
        """The output starts as the byte `fill`: by default a NaN or an impossible count, which shows missing work."""
        self.queue, self.compile_s = queue, 0.0
        self._shape, self._dtype, self._fill = shape, np.dtype(dtype), fill
        self._output_bytes = math.prod(shape) * self._dtype.itemsize
        with closed_on_failure(queue):
            self.buffers = [queue.allocate(size) for size in (self._output_bytes, *(each.nbytes for each in inputs))]
            self.set_inputs(inputs)
            self._clear()

    def set_inputs(self, inputs: Sequence[NDArray[Any]]) -> None:
        self._inputs = [np.ascontiguousarray(array) for array in inputs]
        self._upload()
        self.reset()

    def set_numbers(self, numbers: Sequence[np.generic]) -> None:
        """Give later launches these arguments."""
        self.launch = self.queue.launcher(self.function, self.grid, self.buffers, numbers)

    def reset(self) -> None:
        """Tie the clocks anew, and mark the output unwritten. That waits for the next op, as another job may run."""
        self._is_stale = True
        self.queue.tie_clocks()

    def transfer(self) -> None:
        self._upload()
        self.output()

    def submit(self, ops: int) -> Callable[[], Span]:
        self._clear()
        return self.queue.submit(self.launch, ops)

    def output(self) -> NDArray[Any]:
        self.download(array := np.empty(self._shape, self._dtype))
        return array

    def download(self, array: NDArray[Any], offset: int = 0) -> None:
        """Fill an array from the output, from this byte on."""
        self._clear()
        self.queue.download(array, self.buffers[0], offset)

    def close(self) -> None:
        self.queue.close()

    def _clear(self) -> None:
        if self._is_stale:
            self._is_stale = False
            self.queue.fill(self.buffers[0], self._fill, self._output_bytes)

    def _upload(self) -> None:
        for buffer, array in zip(self.buffers[1:], self._inputs, strict=True):
            self.queue.upload(buffer, array)


class KernelBackend(ABC):
    """The base of the backends that compile device code."""

    multiprocessors: int
    has_fp64 = True

    def __init__(self, device: Device, clock: Clock) -> None:
        self._capability = device.capability
        self.clock = clock
        self._functions: dict[Kernel, Any] = {}
        self._launched: set[tuple[Kernel, Grid]] = set()

    @abstractmethod
    def queue(self) -> Queue: ...

    @abstractmethod
    def _compile(self, source: str, name: str) -> Any: ...

    def load(self, program: Program[AnyJob]) -> AnyJob:
        return program.on_device(self)

    def clear_kernels(self) -> None:
        self._functions.clear()
        self._launched.clear()

    def build(self, job: KernelJob, kernel: Kernel, grid: Grid, numbers: Sequence[np.generic]) -> None:
        """Compile `kernel` unless that is done, and make it the op of `job`. A failure closes the job."""
        began_ns = self.clock.now_ns()
        with closed_on_failure(job):
            if kernel not in self._functions:
                self._functions[kernel] = self._compile(kernel.source(self._capability), kernel.name)
            job.function, job.grid = self._functions[kernel], grid
            ran_s = 0.0
            if (kernel, grid) not in self._launched:
                # Some drivers build as they first launch a size of group. On zeros that launch is no work.
                job.set_numbers([type(number)(0) for number in numbers])
                ran_s = job.submit(1)().seconds
                self._launched.add((kernel, grid))
            job.compile_s = max((self.clock.now_ns() - began_ns) / NS - ran_s, 0.0)
            job.set_numbers(numbers)
