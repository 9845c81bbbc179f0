"""The reference backend, which runs ops in NumPy on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.program import Program
from powerbench.backends.protocol import AnyJob
from powerbench.core.clock import Clock, Span
from powerbench.core.device import Device


class CpuJob:
    """A job whose op is one call of `compute`, which returns the output."""

    compile_s = 0.0

    def __init__(self, compute: Callable[[], NDArray[Any]], clock: Clock) -> None:
        self._compute = compute
        self._clock = clock
        self._output: NDArray[Any] = np.empty(0)

    def submit(self, ops: int) -> Callable[[], Span]:
        """Return a function that runs `ops` repeats and tells when they ran. Nothing runs until it is called."""
        compute = self._compute

        def run() -> Span:
            start_ns = self._clock.now_ns()
            for _ in range(ops):
                self._output = compute()
            return Span(start_ns, self._clock.now_ns())

        return run

    def output(self) -> NDArray[Any]:
        """Return what the last call of `compute` returned."""
        return self._output

    def transfer(self) -> None:
        """Do nothing, since the data is already on the host."""

    def close(self) -> None:
        """Let go of the output."""
        self._output = np.empty(0)


class CpuBackend:
    """The backend that runs programs in NumPy on the host."""

    multiprocessors = 0

    def __init__(self, _device: Device, clock: Clock) -> None:
        self._clock = clock

    def load(self, program: Program[AnyJob]) -> AnyJob:
        """Load a program as a NumPy job on the host."""
        return program.on_host(self._clock)

    def granted_sms(self, sms: int) -> int | None:
        """Return None, since the host has no multiprocessors to confine work to."""
        return None

    def clear_kernels(self) -> None:
        """Do nothing, since this backend compiles nothing."""

    def close(self) -> None:
        """Do nothing, since the host has no context to release."""
