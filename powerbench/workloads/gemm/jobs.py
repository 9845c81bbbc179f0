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

_SIM_FLOPS_PER_S, _SIM_W = 1.4e12, 220.0


class GemmJob(Job, Protocol):
    """A loaded product, whose inputs can be replaced."""

    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        """Take new inputs of the same shapes and type into the same memory, and mark the output unwritten."""


class DeviceGemm(KernelJob):
    """The matrices on a device, padded with zeros as their engine needs."""

    def __init__(self, queue: Queue, product: Product) -> None:
        self._rows, self._columns, self._multiple = len(product.a), len(product.b), product.engine.side_multiple
        super().__init__(
            queue, product.padded_shape[:2], SUM_TYPES[product.engine.accumulate], self._padded(product.a, product.b)
        )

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


class HostGemm(CpuJob):
    """The product in NumPy."""

    def __init__(self, product: Product, clock: Clock) -> None:
        super().__init__(self._multiply, clock)
        self.refill(product.a, product.b)

    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        self._a, self._b, self._output = a, b, np.empty(0)

    def _multiply(self) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return np.asarray(self._a @ self._b.T)


class SimGemm(SimJob):
    """Power follows the share of bits that change between neighbours along k."""

    def __init__(self, gpu: SimGpu, product: Product) -> None:
        self._share = 1.0 if gpu.spec.ignores_sms else min((product.sms or SMS) / SMS, 1.0)
        self._sum_type = np.dtype(SUM_TYPES[product.engine.accumulate])
        super().__init__(gpu, 2 * product.a.size * len(product.b) / _SIM_FLOPS_PER_S / self._share, 0.0, np.empty(0))
        self.refill(product.a, product.b)

    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        words = [each.view(f"u{each.itemsize}") for each in (a, b)]
        toggled = sum(float(np.bitwise_count(x ^ np.roll(x, 1, axis=1)).mean()) for x in words) / (16 * a.itemsize)
        self._dynamic_w = self._share * (_SIM_W + self._gpu.spec.toggle_w * toggled)
        wide = np.promote_types(self._sum_type, np.float32)
        with np.errstate(all="ignore"):
            self._output = (a.astype(wide) @ b.astype(wide).T).astype(self._sum_type)
