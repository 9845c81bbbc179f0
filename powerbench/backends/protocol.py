"""What a backend must do. All of it raises DeviceError when the device fails."""

from collections.abc import Callable
from typing import Any, Protocol

from numpy.typing import NDArray

from powerbench.records.work import GemmWork, PiWork, Span

UNWRITTEN = 0xFF
"""Outputs start filled with this byte, a NaN or an impossible count, so that a check sees missing work."""


class Job(Protocol):
    """One op, loaded on the device, that can run any number of times."""

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue `ops` repeats. The function returned waits, and tells when they ran, on the run's clock."""
        ...

    def output(self) -> NDArray[Any]: ...

    def close(self) -> None: ...


class Backend(Protocol):
    """An open context on one device."""

    def pi(self, work: PiWork) -> Job: ...

    def gemm(self, work: GemmWork) -> Job: ...

    def close(self) -> None: ...
