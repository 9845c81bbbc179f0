"""An op that can load itself on any backend, and the backend that it is loaded on."""

from abc import ABC, abstractmethod
from typing import Generic, Protocol

from powerbench.backends.kernel_jobs import KernelBackend
from powerbench.backends.protocol import AnyJob, Closable
from powerbench.core.clock import Clock
from powerbench.sim.gpu import SimGpu


class Program(ABC, Generic[AnyJob]):
    """One op and its inputs, which can load itself as a job on each kind of backend."""

    @abstractmethod
    def on_device(self, backend: KernelBackend) -> AnyJob:
        """Load the op as a kernel on CUDA, PyCUDA or OpenCL."""

    @abstractmethod
    def on_host(self, clock: Clock) -> AnyJob:
        """Load the op as a NumPy function on the host."""

    @abstractmethod
    def on_sim(self, gpu: SimGpu) -> AnyJob:
        """Load the op on the simulated GPU, as its output and the time and power that it takes."""


class Backend(Closable, Protocol):
    """An open context on one device."""

    multiprocessors: int
    """The number of the device's multiprocessors, or 0 on the host."""

    def load(self, program: Program[AnyJob]) -> AnyJob:
        """Load a program on the device, and return the job that runs it."""

    def granted_sms(self, sms: int) -> int | None:
        """Return how many multiprocessors a stream gets that asks for `sms`, or None if it cannot be confined."""

    def clear_kernels(self) -> None:
        """Have the next job compile its kernel anew."""
