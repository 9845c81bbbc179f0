"""The works that read and write tiles of memory, of L2 and of shared memory, and the checks of what they leave."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.kernel_jobs import Kernel, KernelBackend, KernelJob, Launch, Queue
from powerbench.core.errors import WrongResultError
from powerbench.core.run import Outcome
from powerbench.workloads.costs.cell import ResourceLoad
from powerbench.workloads.costs.resources import Resource
from powerbench.workloads.costs.work import ResourceWork
from powerbench.workloads.gemm.bit_metrics import bit_metrics
from powerbench.workloads.gemm.number_formats import Dtype

GROUP_SIZE = 256
_SLOTS = 8
"""These two must match ITEMS and SLOTS in kernels/traffic.c."""
_TILE_SHAPE = (_SLOTS, GROUP_SIZE, 4)
"""A tile has a vector of four words for each slot of each item."""
TILE_BYTES = 16 * _SLOTS * GROUP_SIZE
_SAMPLED_TILES = 16
"""Only so many written tiles are read back and checked, since the whole array may take gigabytes."""
TRAFFIC_KERNELS = {
    name: Kernel(name, ("traffic.c",))
    for name in ("spread", "read_global", "write_global", "read_shared", "write_shared")
}
Words = NDArray[np.uint32]


@dataclass(frozen=True)
class TileWork(ResourceWork):
    """The work of moving bytes that repeat `source`, which holds whole tiles."""

    source: Words

    @classmethod
    def of(cls, load: ResourceLoad, a: NDArray[Any], b: NDArray[Any], dtype: Dtype) -> Self:
        """Return the work whose source is two matrices, one after the other."""
        source = np.concatenate([matrix.reshape(-1).view(np.uint32) for matrix in (a, b)]).reshape(-1, *_TILE_SHAPE)
        # The two never meet, so how well they agree means nothing.
        return cls(load, replace(bit_metrics(a, b, dtype), alignment=None), source)

    def refill_device(self, job: KernelJob) -> None:
        job.set_inputs([self.source])

    def check(self, output: NDArray[Any]) -> Outcome:
        expected = self.expected_output()
        if len(wrong := np.flatnonzero(output != expected)):
            raise WrongResultError(
                f"{self.load.resource} left {len(wrong):,} of {expected.size:,} words wrong: the first is "
                f"{output.flat[wrong[0]]:#010x}, where the reference has {expected.flat[wrong[0]]:#010x}"
            )
        return Outcome(bits=self.bits)

    def _built(self, backend: KernelBackend, job: KernelJob, kernel: str, *numbers: int) -> KernelJob:
        """Make one of the kernels the op of a job, and return that job."""
        backend.build(job, TRAFFIC_KERNELS[kernel], (self.load.groups, GROUP_SIZE), list(map(np.uint32, numbers)))
        return job

    def _job_of_sums(self, backend: KernelBackend) -> KernelJob:
        """Return a job whose output is a sum for each item of each group."""
        return KernelJob(backend.queue(), (self.load.groups, GROUP_SIZE), np.uint32, [self.source])


class GlobalRead(TileWork):
    """Reads an array in global memory. Its size decides whether L2 or the memory serves it."""

    def on_device(self, backend: KernelBackend) -> KernelJob:
        job = _SpreadArray(backend.queue(), self)
        job.spread = self._built(backend, job, "spread", self.load.span, len(self.source)).launch
        self._built(backend, job, "read_global", self.load.span, self.load.passes)
        job.reset()
        return job

    def expected_output(self) -> Words:
        load = self.load
        # The sums of the array's first n tiles follow from the source's running sums, since the array repeats it.
        running = np.cumsum(self.source.sum(axis=(1, 3), dtype=np.uint32), axis=0, dtype=np.uint32)
        running = np.concatenate([np.zeros_like(running[:1]), running])
        repeats, rest = np.divmod(np.arange(load.groups + 1, dtype=np.uint32) * load.span, len(self.source))
        of_groups = np.diff(repeats[:, None] * running[-1] + running[rest], axis=0)
        return np.asarray((of_groups + load.span) * load.passes, np.uint32)


class GlobalWrite(TileWork):
    """Writes the source's first tile all over an array in global memory. A job's output has some of the tiles."""

    def on_device(self, backend: KernelBackend) -> KernelJob:
        return self._built(
            backend, _WrittenArray(backend.queue(), self), "write_global", self.load.span, self.load.passes
        )

    def expected_output(self) -> Words:
        last_turn = (self.load.passes - 1) % 2
        return np.broadcast_to(np.roll(self.source[0], -last_turn, axis=0), (_SAMPLED_TILES, *_TILE_SHAPE))


class SharedRead(TileWork):
    """Reads the source's first tile from each group's shared memory."""

    def on_device(self, backend: KernelBackend) -> KernelJob:
        return self._built(backend, self._job_of_sums(backend), "read_shared", self.load.passes)

    def expected_output(self) -> Words:
        sums = (self.source[0].sum(axis=(0, 2), dtype=np.uint32) + 1) * self.load.passes
        return np.broadcast_to(sums, (self.load.groups, GROUP_SIZE))


class SharedWrite(TileWork):
    """Writes the source's first tile to each group's shared memory."""

    def on_device(self, backend: KernelBackend) -> KernelJob:
        return self._built(backend, self._job_of_sums(backend), "write_shared", self.load.passes)

    def expected_output(self) -> Words:
        left_in_slots = np.roll(self.source[0], -1, axis=0).sum(axis=2, dtype=np.uint32)
        sums = np.arange(1, _SLOTS + 1, dtype=np.uint32) @ left_in_slots + self.load.passes
        return np.broadcast_to(sums, (self.load.groups, GROUP_SIZE))


TILE_WORKS: dict[Resource, type[TileWork]] = {
    "memory-read": GlobalRead,
    "memory-write": GlobalWrite,
    "l2-read": GlobalRead,
    "l2-write": GlobalWrite,
    "shared-read": SharedRead,
    "shared-write": SharedWrite,
}


class _SpreadArray(KernelJob):
    """A job that reads an array which the device fills from the source, before the first op on new inputs."""

    spread: Launch | None = None

    def __init__(self, queue: Queue, work: TileWork) -> None:
        load = work.load
        array_bytes = load.groups * load.span * TILE_BYTES
        super().__init__(queue, (load.groups, GROUP_SIZE), np.uint32, [work.source], scratch_sizes=[array_bytes])

    def _prepare_buffers(self) -> None:
        super()._prepare_buffers()
        if self.spread is not None:
            self.queue.submit(self.spread, 1)


class _WrittenArray(KernelJob):
    """A job whose output is an array of tiles, of which a few from its first to its last are read back."""

    def __init__(self, queue: Queue, work: TileWork) -> None:
        self._tiles = work.load.groups * work.load.span
        super().__init__(queue, (self._tiles, *_TILE_SHAPE), np.uint32, [work.source])

    def output(self) -> NDArray[Any]:
        sampled = np.empty((_SAMPLED_TILES, *_TILE_SHAPE), np.uint32)
        for number, tile in enumerate(sampled):
            self.download(tile, TILE_BYTES * ((self._tiles - 1) * number // (_SAMPLED_TILES - 1)))
        return sampled
