"""A product loaded on each kind of backend."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.cpu import CpuJob
from powerbench.backends.kernel_jobs import KernelJob, Queue
from powerbench.backends.protocol import Job
from powerbench.backends.sim import SMS, SimJob
from powerbench.core.clock import Clock
from powerbench.sim.gpu import SimGpu
from powerbench.workloads.gemm.engines import SUM_TYPES
from powerbench.workloads.gemm.product import Product

_SIM_FLOPS_PER_S = 1.4e12
_SIM_W = 220.0


class GemmJob(Job, Protocol):
    """A GEMM that is loaded on a backend, and whose inputs can be replaced."""

    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        """Take new inputs of the same shapes and type into the same memory, and mark the output unwritten."""


class DeviceGemm(KernelJob):
    """The GEMM job on a CUDA or OpenCL device, with its matrices padded with zeros as their engine needs."""

    def __init__(self, queue: Queue, product: Product) -> None:
        self._rows = len(product.a)
        self._columns = len(product.b)
        self._side_multiple = product.engine.side_multiple
        inputs = [self._padded(product.a), self._padded(product.b)]
        super().__init__(queue, product.padded_shape[:2], SUM_TYPES[product.engine.accumulate], inputs)

    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        """Upload new inputs of the same shapes and type into the same device memory."""
        self.set_inputs([self._padded(a), self._padded(b)])

    def output(self) -> NDArray[Any]:
        return super().output()[: self._rows, : self._columns]

    def _padded(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """Return a matrix with zeros appended, so that each side is a multiple of what the engine needs."""
        padding = [(0, -side % self._side_multiple) for side in matrix.shape]
        return np.pad(matrix.view(f"u{matrix.itemsize}"), padding) if np.any(padding) else matrix


class HostGemm(CpuJob):
    """The GEMM job on the CPU, where NumPy multiplies."""

    def __init__(self, product: Product, clock: Clock) -> None:
        super().__init__(self._multiply, clock)
        self.refill(product.a, product.b)

    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        """Take new inputs for later ops, and forget the last output."""
        self._a = a
        self._b = b
        self._output = np.empty(0)

    def _multiply(self) -> NDArray[Any]:
        """Return a·bᵀ, with no warnings of overflow."""
        with np.errstate(all="ignore"):
            return np.asarray(self._a @ self._b.T)


class SimGemm(SimJob):
    """The GEMM job on the simulated GPU, whose power follows the share of bits that toggle along k."""

    def __init__(self, gpu: SimGpu, product: Product) -> None:
        self._chip_share = 1.0 if gpu.spec.ignores_sms else min((product.sms or SMS) / SMS, 1.0)
        self._sum_type = np.dtype(SUM_TYPES[product.engine.accumulate])
        flops = 2 * product.a.size * len(product.b)
        super().__init__(gpu, op_s=flops / _SIM_FLOPS_PER_S / self._chip_share, dynamic_w=0.0, output=np.empty(0))
        self.refill(product.a, product.b)

    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        """Take new inputs, and work out at once their product and the power that they draw."""
        toggled_share = (_mean_toggled_bits(a) + _mean_toggled_bits(b)) / (2 * 8 * a.itemsize)
        self._dynamic_w = self._chip_share * (_SIM_W + self._gpu.spec.toggle_w * toggled_share)
        wide_type = np.promote_types(self._sum_type, np.float32)
        with np.errstate(all="ignore"):
            self._output = (a.astype(wide_type) @ b.astype(wide_type).T).astype(self._sum_type)


def _mean_toggled_bits(matrix: NDArray[Any]) -> float:
    """Return the mean number of bits in which an element differs from the one before it along k."""
    words = matrix.view(f"u{matrix.itemsize}")
    return float(np.bitwise_count(words ^ np.roll(words, 1, axis=1)).mean())
