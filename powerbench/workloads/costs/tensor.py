"""The work that loads the tensor cores: a large GEMM through cuBLAS, which alone reaches their rate on every card."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.kernel_jobs import KernelBackend
from powerbench.core.run import Outcome
from powerbench.workloads.costs.cell import ResourceLoad
from powerbench.workloads.costs.resources import Data, dtype_of, tensor_engine
from powerbench.workloads.costs.work import ResourceWork
from powerbench.workloads.gemm.bit_metrics import bit_metrics
from powerbench.workloads.gemm.engines import SUM_TYPES
from powerbench.workloads.gemm.jobs import GemmJob
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype
from powerbench.workloads.gemm.patterns import parse_pattern
from powerbench.workloads.gemm.work import Gemm

_DRAWN_ROWS = 263
"""An operand repeats after so many rows, which saves most of the time to draw it. No two of its tiles are the same,
since this is a prime, and larger than any tile."""


def drawn_matrix(rows: int, columns: int, dtype: Dtype, data: Data, rng: np.random.Generator) -> NDArray[Any]:
    """Return a matrix of zeros, or of the pattern experiments' default distribution, as the device stores it."""
    if data == "zeros":
        return np.zeros((rows, columns), FORMATS[dtype].storage)
    if dtype == "fp64":
        # The patterns draw float32, which would leave the lowest 29 bits of every number zero.
        return FORMATS[dtype].sigma * rng.standard_normal((rows, columns))
    # It is the same draw, without the time to turn it.
    return parse_pattern("transposed", None, dtype).operand(rows, columns, rng)


@dataclass(frozen=True)
class TensorWork(ResourceWork):
    """The work of one GEMM on the tensor cores."""

    gemm: Gemm

    @classmethod
    def of(cls, load: ResourceLoad, data: Data, seed: int) -> Self:
        """Return the work on two operands that are both random, or both zero."""
        assert load.shape is not None
        m, n, k = load.shape
        dtype = dtype_of(load.resource)
        rng = np.random.default_rng(seed)
        a, b = (drawn_matrix(min(rows, _DRAWN_ROWS), k, dtype, data, rng) for rows in (m, n))
        bits = bit_metrics(a, b, dtype)
        a, b = (drawn.take(np.arange(rows), axis=0, mode="wrap") for drawn, rows in ((a, m), (b, n)))
        return cls(load, bits, Gemm(a, b, tensor_engine(dtype), sms=load.sms, seed=seed, bits=bits))

    def on_device(self, backend: KernelBackend) -> GemmJob:
        return self.gemm.on_device(backend)

    def refill_device(self, job: GemmJob) -> None:
        self.gemm.refill(job)

    def expected_output(self) -> NDArray[Any]:
        gemm = self.gemm
        return np.asarray(gemm.a.astype(float) @ gemm.b.astype(float).T, SUM_TYPES[gemm.engine.accumulate])

    def check(self, output: NDArray[Any]) -> Outcome:
        return self.gemm.check(output)
