"""Computes each op once with NumPy, and charges the simulated GPU for its repeats."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.pi_numpy import count_inside
from powerbench.records.errors import DeviceError
from powerbench.records.work import GemmWork, PiWork, Span
from powerbench.sim.gpu import SimGpu

_POINTS_PER_S, _FLOPS_PER_S = 2e9, 1.4e12
"""A small, slow chip, so that the ops that keep it busy are quick to compute for real."""
_PI_W, _GEMM_W, _TOGGLE_W = 315.0, 220.0, 1000.0


class SimJob:
    def __init__(self, gpu: SimGpu, op_s: float, dynamic_w: float, output: NDArray[Any]) -> None:
        self._gpu = gpu
        self._op_s = op_s
        self._dynamic_w = dynamic_w
        self._output = output + 1000 if gpu.spec.wrong_results else output

    def submit(self, ops: int) -> Callable[[], Span]:
        gpu = self._gpu
        start_s, end_s = gpu.work(ops * self._op_s, self._dynamic_w)

        def wait() -> Span:
            gpu.clock.sleep(end_s - gpu.now_s())
            if gpu.spec.gpu_error_s is not None and end_s >= gpu.spec.gpu_error_s:
                raise DeviceError("the simulated GPU failed")
            return Span(gpu.to_ns(start_s), gpu.to_ns(end_s))

        return wait

    def output(self) -> NDArray[Any]:
        return self._output

    def close(self) -> None:
        """It holds nothing on a device."""


class SimBackend:
    def __init__(self, gpu: SimGpu) -> None:
        self._gpu = gpu
        gpu.hold_contexts(1)

    def pi(self, work: PiWork) -> SimJob:
        return SimJob(self._gpu, work.samples / _POINTS_PER_S, _PI_W, count_inside(work, np.arange(work.items)))

    def gemm(self, work: GemmWork) -> SimJob:
        share = min((work.sms or 132) / 132, 1.0)
        dynamic_w = share * (_GEMM_W + _TOGGLE_W * (_toggled(work.a) + _toggled(work.b)) / 2)
        op_s = 2 * work.a.size * len(work.b) / _FLOPS_PER_S / share
        return SimJob(self._gpu, op_s, dynamic_w, work.a.astype(np.float32) @ work.b.astype(np.float32).T)

    def close(self) -> None:
        self._gpu.hold_contexts(0)


def _toggled(operand: NDArray[Any]) -> float:
    """The share of bits that change between neighbours along k."""
    bits = operand.view(f"u{operand.itemsize}")
    return float(np.bitwise_count(bits ^ np.roll(bits, 1, axis=1)).mean()) / (8 * operand.itemsize)
