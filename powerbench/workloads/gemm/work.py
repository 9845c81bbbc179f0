"""One product C = A·B, on each backend."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.cpu import CpuJob
from powerbench.backends.kernel_jobs import Kernel, KernelBackend, KernelJob, Queue
from powerbench.backends.protocol import Job
from powerbench.backends.sim import SMS, SimJob
from powerbench.core.bits import Bits
from powerbench.core.clock import Clock
from powerbench.core.run import Outcome
from powerbench.sim.gpu import SimGpu
from powerbench.workloads.gemm.bit_metrics import bit_metrics
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.check import check_product
from powerbench.workloads.gemm.engines import SUM_TYPES, Engine
from powerbench.workloads.gemm.experiments import patterns_of
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.own_operands import Side, load_operand
from powerbench.workloads.gemm.patterns import operand_rng
from powerbench.workloads.protocol import Work

_TILE, _GROUP_SIZE = 128, 256
"""As in kernels/gemm.c."""
_SIM_FLOPS_PER_S, _SIM_W = 1.4e12, 220.0


def tiled_kernel(engine: Engine) -> Kernel:
    return Kernel("gemm", ("gemm.c",), (f"input_{engine.dtype}", f"sum_{engine.accumulate}"))


def operands(cell: GemmCell, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """A and B. A user's matrix goes through the steps that they gave for it, and not through an experiment's."""
    (m, n, k), found = cell.op.shape, []
    sides = zip(get_args(Side), (m, n), patterns_of(cell), (cell.a_file, cell.b_file), (cell.a, cell.b), strict=True)
    for at, (side, rows, pattern, file, steps) in enumerate(sides):
        rng = operand_rng(seed, at)
        if file is None:
            found.append(pattern.operand(rows, k, rng))
        else:
            stored = load_operand(file, side, cell.dtype)
            found.append(stored if steps is None else pattern.applied_to(stored, rng))
    return found[0], found[1]


class GemmJob(Job, Protocol):
    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        """Take new inputs of the same shapes and type into the same memory, and mark the output unwritten."""


@dataclass(frozen=True)
class Gemm(Work[GemmJob]):
    """`a` is M by K and `b` is N by K, both contiguous in k. The output is a·bᵀ."""

    a: NDArray[Any]
    b: NDArray[Any]
    engine: Engine
    sms: int | None = None
    """How many multiprocessors to use. None is the whole chip."""
    seed: int = 0
    bits: Bits | None = None

    @classmethod
    def of(cls, cell: GemmCell, seed: int) -> "Gemm":
        a, b = operands(cell, seed)
        return cls(a, b, cell.op.engine, cell.sms, seed, bit_metrics(a, b, cell.dtype))

    @property
    def padded_shape(self) -> list[int]:
        """M, N and K as the device holds them."""
        return [side + -side % self.engine.side_multiple for side in (len(self.a), *self.b.shape)]

    def on_device(self, backend: KernelBackend) -> GemmJob:
        if self.engine.kernel == "cublas":
            from powerbench.workloads.gemm.cublas import cublas_job

            return cublas_job(backend, self)
        job, (m, n, k) = DeviceGemm(backend.queue(), self), self.padded_shape
        # A group runs on one multiprocessor, so few groups use part of the chip.
        tiles = -(-m // _TILE) * -(-n // _TILE)
        sides = [np.uint32(side) for side in (m, n, k // self.engine.side_multiple)]
        backend.build(job, tiled_kernel(self.engine), (min(tiles, self.sms or tiles), _GROUP_SIZE), sides)
        return job

    def on_host(self, clock: Clock) -> GemmJob:
        return _HostGemm(self, clock)

    def on_sim(self, gpu: SimGpu) -> GemmJob:
        return _SimGemm(gpu, self)

    def refill(self, job: GemmJob) -> None:
        job.refill(self.a, self.b)

    def check(self, output: NDArray[Any]) -> Outcome:
        share = check_product(self, output, np.random.default_rng(self.seed))
        return Outcome(bits=self.bits, non_finite_share=share)

    def prove(self, job: GemmJob) -> None:
        """Have a job multiply small whole numbers, which every type sums exactly.

        A trial's own check must allow for rounding, which in fp8 or with fp16 sums leaves room for a wrong kernel.
        """
        form, rng = FORMATS[self.engine.dtype], np.random.default_rng(0)
        numbers = form.from_bits(form.to_bits(np.array([-1, 0, 1], np.float32)))
        a, b = (numbers[rng.integers(3, size=like.shape, dtype=np.uint8)] for like in (self.a, self.b))
        job.refill(a, b)
        job.submit(1)()
        check_product(replace(self, a=a, b=b), job.output(), rng, exact=True)


class DeviceGemm(KernelJob):
    """The matrices on a device, padded with zeros as their engine needs."""

    def __init__(self, queue: Queue, work: Gemm) -> None:
        self._rows, self._columns, self._multiple = len(work.a), len(work.b), work.engine.side_multiple
        super().__init__(queue, work.padded_shape[:2], SUM_TYPES[work.engine.accumulate], self._padded(work.a, work.b))

    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        self.set_inputs(self._padded(a, b))

    def output(self) -> NDArray[Any]:
        return super().output()[: self._rows, : self._columns]

    def _padded(self, *matrices: NDArray[Any]) -> list[NDArray[Any]]:
        extras = ([(0, -side % self._multiple) for side in each.shape] for each in matrices)
        return [
            np.pad(each.view(f"u{each.itemsize}"), extra) if np.any(extra) else each
            for each, extra in zip(matrices, extras, strict=True)
        ]


class _HostGemm(CpuJob):
    def __init__(self, work: Gemm, clock: Clock) -> None:
        super().__init__(self._multiply, clock)
        self.refill(work.a, work.b)

    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        self._a, self._b, self._output = a, b, np.empty(0)

    def _multiply(self) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return np.asarray(self._a @ self._b.T)


class _SimGemm(SimJob):
    """Power follows the share of bits that change between neighbours along k."""

    def __init__(self, gpu: SimGpu, work: Gemm) -> None:
        self._share = 1.0 if gpu.spec.ignores_sms else min((work.sms or SMS) / SMS, 1.0)
        self._sum_type = np.dtype(SUM_TYPES[work.engine.accumulate])
        super().__init__(gpu, 2 * work.a.size * len(work.b) / _SIM_FLOPS_PER_S / self._share, 0.0, np.empty(0))
        self.refill(work.a, work.b)

    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        words = [each.view(f"u{each.itemsize}") for each in (a, b)]
        toggled = sum(float(np.bitwise_count(x ^ np.roll(x, 1, axis=1)).mean()) for x in words) / (16 * a.itemsize)
        self._dynamic_w = self._share * (_SIM_W + self._gpu.spec.toggle_w * toggled)
        wide = np.promote_types(self._sum_type, np.float32)
        with np.errstate(all="ignore"):
            self._output = (a.astype(wide) @ b.astype(wide).T).astype(self._sum_type)
