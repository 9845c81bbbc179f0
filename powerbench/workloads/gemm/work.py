"""One product C = A·B, on each backend."""

from dataclasses import replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.kernel_jobs import Kernel, KernelBackend
from powerbench.campaign.work import Work
from powerbench.core.clock import Clock
from powerbench.core.run import Outcome
from powerbench.sim.gpu import SimGpu
from powerbench.workloads.gemm.bit_metrics import bit_metrics
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.check import check_product
from powerbench.workloads.gemm.engines import Engine
from powerbench.workloads.gemm.experiments import patterns_of
from powerbench.workloads.gemm.jobs import DeviceGemm, GemmJob, HostGemm, SimGemm
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.own_operands import Side, load_operand
from powerbench.workloads.gemm.patterns import operand_rng
from powerbench.workloads.gemm.product import Product

_TILE, _GROUP_SIZE = 128, 256
"""As in kernels/gemm.c."""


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


class Gemm(Product, Work[GemmJob]):
    """The work of one GEMM trial."""

    @classmethod
    def of(cls, cell: GemmCell, seed: int) -> "Gemm":
        a, b = operands(cell, seed)
        return cls(a, b, cell.op.engine, cell.sms, seed, bit_metrics(a, b, cell.dtype))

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
        return HostGemm(self, clock)

    def on_sim(self, gpu: SimGpu) -> GemmJob:
        return SimGemm(gpu, self)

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
