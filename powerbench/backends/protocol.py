"""What a backend must do. All of it raises DeviceError when the device fails."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from powerbench.records.work import GemmWork, MemoryWork, PiWork, Span


class Job(Protocol):
    """One op, loaded on the device, that can run any number of times."""

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue `ops` repeats. The function returned waits, and tells when they ran, on the run's clock."""
        ...

    def output(self) -> NDArray[Any]: ...

    def close(self) -> None: ...


class GemmJob(Job, Protocol):
    def refill(self, a: NDArray[Any], b: NDArray[Any]) -> None:
        """Take new inputs of the same shapes and type into the same memory, and mark the output unwritten."""
        ...


class Backend(Protocol):
    """An open context on one device."""

    def shares(self) -> Sequence[int]:
        """The numbers of multiprocessors, short of all, that a GEMM can be held to. Ascending."""
        ...

    def pi(self, work: PiWork) -> Job: ...

    def gemm(self, work: GemmWork) -> GemmJob: ...

    def memory(self, work: MemoryWork) -> Job: ...

    def close(self) -> None: ...
