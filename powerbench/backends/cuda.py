"""The CUDA backend, from wheels alone. NVRTC compiles our kernels, and NVIDIA's libraries run on its streams."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from cuda.bindings import driver

from powerbench.backends.cuda_partition import ConfinedStreams
from powerbench.backends.cuda_stream import CudaDevice, CudaStream, call
from powerbench.backends.kernel_jobs import KernelBackend
from powerbench.backends.nvrtc import compile_cubin
from powerbench.backends.protocol import AnyClosable
from powerbench.core.clock import Clock
from powerbench.core.device import Device


class CudaBackend(KernelBackend):
    """Holds the device's primary context for the thread that opened it. Closing it restores the caller's context."""

    def __init__(self, device: Device, clock: Clock) -> None:
        super().__init__(device, clock)
        self._device = CudaDevice(device)
        call(driver.cuCtxPushCurrent, call(driver.cuDevicePrimaryCtxRetain, self._device.handle))
        flag = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._stream, self._side = (call(driver.cuStreamCreate, flag) for _ in range(2))
        self._modules: list[Any] = []
        self._libraries: dict[object, Any] = {}
        self._confined_streams = ConfinedStreams(self._device.handle)
        self.multiprocessors = self._device.multiprocessors

    def queue(self, sms: int | None = None, stirred: bool = False) -> CudaStream:
        """Return a queue for one job, confined to `sms` multiprocessors if that is given and the driver can do it.

        With `stirred`, an empty kernel runs between some repeats, as `CudaStream` explains.
        """
        confined = self._confined_streams.stream(sms) if sms else None
        stirrer = self._stirrer if stirred else None
        handle = self._stream if confined is None else confined
        return CudaStream(handle, self._side, self.clock, stirrer=stirrer, is_confined=confined is not None)

    def granted_sms(self, sms: int) -> int | None:
        """Return how many multiprocessors a stream gets that asks for `sms`, or None if it cannot be confined."""
        return self._confined_streams.granted_sms(sms)

    def library(self, open_library: Callable[[], AnyClosable]) -> AnyClosable:
        """Return this context's one handle of a library, opening it on the first call. It closes with the backend."""
        if open_library not in self._libraries:
            self._libraries[open_library] = open_library()
        library: AnyClosable = self._libraries[open_library]
        return library

    def close(self) -> None:
        """Close the libraries, kernels and streams, and release the context."""
        for library in self._libraries.values():
            library.close()
        for module in self._modules:
            driver.cuModuleUnload(module)
        self._confined_streams.close()
        for stream in (self._stream, self._side):
            driver.cuStreamDestroy(stream)
        driver.cuCtxPopCurrent()
        driver.cuDevicePrimaryCtxRelease(self._device.handle)

    @cached_property
    def _stirrer(self) -> Any:
        """The empty kernel that is launched between repeats, to change which tiles each multiprocessor gets."""
        return self._compile('extern "C" __global__ void stir() {}', "stir")

    def _compile(self, source: str, name: str) -> Any:
        """Compile source for the device, and return the kernel of this name."""
        self._modules.append(call(driver.cuModuleLoadData, compile_cubin(source, self._device.capability)))
        return call(driver.cuModuleGetFunction, self._modules[-1], name.encode())
