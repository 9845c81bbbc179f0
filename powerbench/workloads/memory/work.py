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
_GROUP_SIZE = 256
_WORDS_PER_ITEM = 4
WORD_BYTES = 4
_EVERY_BYTE = 0x01010101
"""A byte times this is the word that has it in all four places."""
_SAMPLED_RUNS = 16
_SAMPLED_RUN_WORDS = 1024
"""Only so many runs of so many words are read back and checked, since the whole array may take gigabytes."""
_SIM_WORDS_PER_S = 1e9
_SIM_W = 200.0
_SIM_FLIPPED_BIT_W = 3.0


class MemoryJob(Job, Protocol):
    """An array of words that is loaded on a backend, and whose op flips bits of each word."""

    ops: int
    """The ops that have been queued since its words were filled."""

    def restart(self, work: "Memory") -> None:
        """Fill the words anew with the byte of `work`, and take its mask for later ops."""


@dataclass(frozen=True)
class Memory(Work[MemoryJob]):
    """The work of one memory trial: an array of 32-bit words, each of which an op XORs with `mask`.

    Every byte starts as `fill`. A job's output has only the words of `sampled()`.
    """

    words: int
    fill: int
    mask: int

    def sampled(self) -> list[slice]:
        """Return the slices of the array that are checked: equal runs of words, from its first word to its last."""
        length = min(self.words, _SAMPLED_RUN_WORDS)
        starts = sorted({(self.words - length) * run // (_SAMPLED_RUNS - 1) for run in range(_SAMPLED_RUNS)})
        return [slice(start, start + length) for start in starts]

    def on_device(self, backend: KernelBackend) -> MemoryJob:
        job = _DeviceMemory(backend.queue(), self)
        groups = -(-self.words // (_WORDS_PER_ITEM * _GROUP_SIZE))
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
        """Return a function that gives the output after an odd number of ops, since two flips look like none."""
        waits = [] if job.ops % 2 else [job.submit(1)]

        def read() -> NDArray[Any]:
            """Wait for the extra op, if one was needed, and return the sampled words."""
            for wait in waits:
                wait()
            return np.asarray(job.output())

        return read

    def check(self, output: NDArray[Any]) -> Outcome:
        expected = (_EVERY_BYTE * self.fill) ^ self.mask
        distinct_words = np.unique(output).tolist()
        if distinct_words != [expected]:
            wrong_words = [word for word in distinct_words if word != expected]
            examples = "/".join(f"{word:#010x}" for word in wrong_words[:3])
            raise WrongResultError(f"memory held {examples}, where the reference has {expected:#010x}")
        return Outcome()


class _DeviceMemory(KernelJob):
    """The memory job on a CUDA or OpenCL device, where a kernel flips the bits."""

    def __init__(self, queue: Queue, work: Memory) -> None:
        super().__init__(queue, (work.words,), np.uint32, inputs=[], fill=work.fill)
        self._sampled = work.sampled()
        self.ops = 0

    def restart(self, work: Memory) -> None:
        """Fill the words anew with the byte of `work`, and take its mask for later ops."""
        self.set_numbers([np.uint64(work.words), np.uint32(work.mask)])
        self.reset()
        self.ops = 0

    def submit(self, ops: int) -> Callable[[], Span]:
        self.ops += ops
        return super().submit(ops)

    def output(self) -> NDArray[Any]:
        rows = np.empty((len(self._sampled), self._sampled[0].stop), np.uint32)
        for row, part in zip(rows, self._sampled, strict=True):
            self.download(row, WORD_BYTES * part.start)
        return rows


class _HostMemory(CpuJob):
    """The memory job on the CPU, where NumPy flips the bits."""

    def __init__(self, work: Memory, clock: Clock) -> None:
        super().__init__(lambda: np.bitwise_xor(self._output, self._mask, out=self._output), clock)
        self._sampled = work.sampled()
        self.restart(work)

    def restart(self, work: Memory) -> None:
        """Fill the words anew with the byte of `work`, and take its mask for later ops."""
        self._output = np.full(WORD_BYTES * work.words, work.fill, np.uint8).view(np.uint32)
        self._mask = np.uint32(work.mask)
        self.ops = 0

    def submit(self, ops: int) -> Callable[[], Span]:
        self.ops += ops
        return super().submit(ops)

    def output(self) -> NDArray[Any]:
        return np.array([self._output[part] for part in self._sampled])


class _SimMemory(SimJob):
    """The memory job on the simulated GPU, whose power grows with the number of bits flipped."""

    def __init__(self, gpu: SimGpu, work: Memory) -> None:
        op_s = work.words / _SIM_WORDS_PER_S / gpu.spec.bandwidth
        super().__init__(gpu, op_s, dynamic_w=0.0, output=np.empty(0))
        self.restart(work)

    def restart(self, work: Memory) -> None:
        """Fill the words anew with the byte of `work`, and take its mask for later ops."""
        runs = work.sampled()
        self._output = np.full((len(runs), runs[0].stop), _EVERY_BYTE * work.fill, np.uint32)
        self._dynamic_w = _SIM_W + _SIM_FLIPPED_BIT_W * work.mask.bit_count()
        self._mask = np.uint32(work.mask)
        self.ops = 0

    def submit(self, ops: int) -> Callable[[], Span]:
        self.ops += ops
        if ops % 2:
            self._output = self._output ^ self._mask
        return super().submit(ops)
