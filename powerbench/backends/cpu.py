"""NumPy on the host: the reference backend."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.pi_numpy import count_inside
from powerbench.records.clock import Clock
from powerbench.records.device import Device
from powerbench.records.work import GemmWork, PiWork, Span


class CpuJob:
    def __init__(self, compute: Callable[[], NDArray[Any]], clock: Clock) -> None:
        self._compute = compute
        self._clock = clock
        self._output: NDArray[Any] = np.empty(0)

    def submit(self, ops: int) -> Callable[[], Span]:
        def run() -> Span:
            start_ns = self._clock.now_ns()
            for _ in range(ops):
                self._output = self._compute()
            return Span(start_ns, self._clock.now_ns())

        return run

    def output(self) -> NDArray[Any]:
        return self._output

    def close(self) -> None:
        self._output = np.empty(0)


class CpuBackend:
    def __init__(self, _device: Device, clock: Clock) -> None:
        self._clock = clock

    def pi(self, work: PiWork) -> CpuJob:
        return CpuJob(lambda: count_inside(work, np.arange(work.items)), self._clock)

    def gemm(self, work: GemmWork) -> CpuJob:
        a, b = work.a.astype(np.float32, copy=False), work.b.astype(np.float32, copy=False)
        return CpuJob(lambda: a @ b.T, self._clock)

    def close(self) -> None:
        """The host has no context to release."""
