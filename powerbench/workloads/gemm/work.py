"""One product C = A·B, on each backend."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.kernel_jobs import Kernel, KernelBackend
from powerbench.campaign.work import Work
from powerbench.core.clock import Clock
from powerbench.core.run import Outcome
from powerbench.sim.gpu import SimGpu
from powerbench.workloads.gemm.bit_metrics import bit_metrics
from powerbench.workloads.gemm.cell import GemmCell, UserOperand
from powerbench.workloads.gemm.check import check_product
from powerbench.workloads.gemm.engines import Engine
from powerbench.workloads.gemm.experiments import patterns_of
from powerbench.workloads.gemm.jobs import DeviceGemm, GemmJob, HostGemm, SimGemm
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.patterns import Pattern, operand_rng
from powerbench.workloads.gemm.product import Product
from powerbench.workloads.gemm.user_operands import Side, load_operand

_TILE_SIDE = 128
_GROUP_SIZE = 256
"""These two must match TILE and ITEMS in kernels/gemm.c."""


def tiled_kernel(engine: Engine) -> Kernel:
    """Return powerbench's own GEMM kernel, set up for an engine's types of input and of sum."""
    return Kernel("gemm", ("gemm.c",), (f"input_{engine.dtype}", f"sum_{engine.accumulate}"))


def operands(cell: GemmCell, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the matrices A and B of a cell's trial with this seed, as the device stores them.

    A user's matrix goes through the steps that they gave for it, and not through an experiment's.
    """
    m, n, k = cell.op.shape
    a_pattern, b_pattern = patterns_of(cell)

    def operand(side: Side, rows: int, pattern: Pattern, file: UserOperand | None, steps: str | None) -> NDArray[Any]:
        """Draw one operand with its pattern, or load it from its file and apply the user's steps."""
        rng = operand_rng(seed, "AB".index(side))
        if file is None:
            return pattern.operand(rows, k, rng)
        stored = load_operand(file, side, cell.dtype)
        return stored if steps is None else pattern.applied_to(stored, rng)

    return operand("A", m, a_pattern, cell.a_file, cell.a), operand("B", n, b_pattern, cell.b_file, cell.b)


class Gemm(Product, Work[GemmJob]):
    """The work of one GEMM trial: its two matrices, how each backend loads them, and the check of their product."""

    @classmethod
    def of(cls, cell: GemmCell, seed: int) -> "Gemm":
        """Make the work of a cell's trial with this seed, and measure the bits of its inputs."""
        a, b = operands(cell, seed)
        return cls(a, b, cell.op.engine, sms=cell.sms, seed=seed, bits=bit_metrics(a, b, cell.dtype))

    def on_device(self, backend: KernelBackend) -> GemmJob:
        if self.engine.kernel == "cublas":
            from powerbench.workloads.gemm.cublas import cublas_job

            return cublas_job(backend, self)
        job = DeviceGemm(backend.queue(), self)
        m, n, k = self.padded_shape
        tiles = math.ceil(m / _TILE_SIDE) * math.ceil(n / _TILE_SIDE)
        # A group runs on one multiprocessor, so few groups use part of the chip.
        groups = min(tiles, self.sms or tiles)
        # The kernel takes four int8 for one input.
        sides = [np.uint32(side) for side in (m, n, k // 4 if self.engine.dtype == "int8" else k)]
        backend.build(job, tiled_kernel(self.engine), (groups, _GROUP_SIZE), sides)
        return job

    def on_host(self, clock: Clock) -> GemmJob:
        return HostGemm(self, clock)

    def on_sim(self, gpu: SimGpu) -> GemmJob:
        return SimGemm(gpu, self)

    def refill(self, job: GemmJob) -> None:
        job.refill(self.a, self.b)

    def check(self, output: NDArray[Any]) -> Outcome:
        non_finite_share = check_product(self, output, np.random.default_rng(self.seed))
        return Outcome(bits=self.bits, non_finite_share=non_finite_share)

    def prove(self, job: GemmJob) -> None:
        """Raise unless a job's kernel multiplies small whole numbers exactly, as every type can.

        A trial's own check must allow for rounding, which in fp8 or with fp16 sums leaves room for a wrong kernel.
        """
        form = FORMATS[self.engine.dtype]
        rng = np.random.default_rng(0)
        numbers = form.from_bits(form.to_bits(np.array([-1, 0, 1], np.float32)))
        a = numbers[rng.integers(len(numbers), size=self.a.shape, dtype=np.uint8)]
        b = numbers[rng.integers(len(numbers), size=self.b.shape, dtype=np.uint8)]
        job.refill(a, b)
        job.submit(1)()
        check_product(replace(self, a=a, b=b), job.output(), rng, exact=True)
