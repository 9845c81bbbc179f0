"""An array of words that each op flips bits of, on each backend, and the check of what it then holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.cpu import CpuJob
from powerbench.backends.kernel_jobs import Kernel, KernelBackend, KernelJob, Queue
from powerbench.backends.protocol import Job
from powerbench.backends.sim import SimJob
from powerbench.campaign.work import Work
from powerbench.core.clock import Clock, Span
from powerbench.core.errors import WrongResultError
from powerbench.core.run import Outcome
from powerbench.sim.gpu import SimGpu

KERNEL = Kernel("flip", ("flip.c",))
_GROUP_SIZE, _WORDS_AN_ITEM = 256, 4
_SIM_WORDS_PER_S, _SIM_W, _SIM_FLIPPED_BIT_W = 1e9, 200.0, 3.0


class MemoryJob(Job, Protocol):
    ops: int
    """Queued since its words were filled."""

    def restart(self, work: "Memory") -> None:
        """Fill the words anew, and take another mask."""


@dataclass(frozen=True)
class Memory(Work[MemoryJob]):
    """32-bit words whose every byte starts as `fill`. An op XORs each with `mask`. The output is `sampled()`."""

    words: int
    fill: int
    mask: int

    def sampled(self) -> list[slice]:
        """Runs of words of equal length, spread from the first word to the last."""
        length = min(self.words, 1024)
        starts = sorted({(self.words - length) * step // 15 for step in range(16)})
        return [slice(start, start + length) for start in starts]

    def on_device(self, backend: KernelBackend) -> MemoryJob:
        job, groups = _DeviceMemory(backend.queue(), self), -(-self.words // (_WORDS_AN_ITEM * _GROUP_SIZE))
        backend.build(job, KERNEL, (groups, _GROUP_SIZE), [np.uint64(self.words), np.uint32(self.mask)])
        job.ops = 0
        return job

    def on_host(self, clock: Clock) -> MemoryJob:
        return _HostMemory(self, clock)

    def on_sim(self, gpu: SimGpu) -> MemoryJob:
        return _SimMemory(gpu, self)

    def refill(self, job: MemoryJob) -> None:
        job.restart(self)

    def reader(self, job: Any) -> Callable[[], NDArray[Any]]:
        """After an odd number of ops, since two flips look like none."""
        waits = [] if job.ops % 2 else [job.submit(1)]

        def read() -> NDArray[Any]:
            for wait in waits:
                wait()
            return np.asarray(job.output())

        return read

    def check(self, output: NDArray[Any]) -> Outcome:
        flipped, found = 0x01010101 * self.fill ^ self.mask, np.unique(output).tolist()
        if found != [flipped]:
            seen = "/".join(f"{word:#010x}" for word in [word for word in found if word != flipped][:3])
            raise WrongResultError(f"memory held {seen}, where the reference has {flipped:#010x}")
        return Outcome()


class _DeviceMemory(KernelJob):
    def __init__(self, queue: Queue, work: Memory) -> None:
        super().__init__(queue, (work.words,), np.uint32, [], work.fill)
        self._sampled, self.ops = work.sampled(), 0

    def restart(self, work: Memory) -> None:
        self.set_numbers([np.uint64(work.words), np.uint32(work.mask)])
        self.reset()
        self.ops = 0

    def submit(self, ops: int) -> Callable[[], Span]:
        self.ops += ops
        return super().submit(ops)

    def output(self) -> NDArray[Any]:
        rows = np.empty((len(self._sampled), self._sampled[0].stop), np.uint32)
        for row, part in zip(rows, self._sampled, strict=True):
            self.download(row, 4 * part.start)
        return rows


class _HostMemory(CpuJob):
    def __init__(self, work: Memory, clock: Clock) -> None:
        super().__init__(lambda: np.bitwise_xor(self._output, self._mask, out=self._output), clock)
        self._sampled = work.sampled()
        self.restart(work)

    def restart(self, work: Memory) -> None:
        self._output = np.full(4 * work.words, work.fill, np.uint8).view(np.uint32)
        self._mask, self.ops = np.uint32(work.mask), 0

    def submit(self, ops: int) -> Callable[[], Span]:
        self.ops += ops
        return super().submit(ops)

    def output(self) -> NDArray[Any]:
        return np.array([self._output[part] for part in self._sampled])


class _SimMemory(SimJob):
    def __init__(self, gpu: SimGpu, work: Memory) -> None:
        super().__init__(gpu, work.words / _SIM_WORDS_PER_S / gpu.spec.bandwidth, 0.0, np.empty(0))
        self.restart(work)

    def restart(self, work: Memory) -> None:
        self._output = np.full((len(work.sampled()), work.sampled()[0].stop), 0x01010101 * work.fill, np.uint32)
        self._dynamic_w = _SIM_W + _SIM_FLIPPED_BIT_W * work.mask.bit_count()
        self._mask, self.ops = np.uint32(work.mask), 0

    def submit(self, ops: int) -> Callable[[], Span]:
        self.ops += ops
        if ops % 2:
            self._output = self._output ^ self._mask
        return super().submit(ops)
