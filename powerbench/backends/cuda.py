"""CUDA from wheels alone: our kernels through NVRTC, and streams for NVIDIA's libraries."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from cuda.bindings import driver

from powerbench.backends.cuda_partition import Partitions
from powerbench.backends.cuda_stream import CudaDevice, CudaStream, call
from powerbench.backends.kernel_jobs import KernelBackend
from powerbench.backends.nvrtc import compile_cubin
from powerbench.backends.protocol import AnyClosable
from powerbench.core.clock import Clock
from powerbench.core.device import Device


class CudaBackend(KernelBackend):
    """The device's primary context, for the thread that opened it. Closing it restores the caller's."""

    def __init__(self, device: Device, clock: Clock) -> None:
        super().__init__(device, clock)
        self._device = CudaDevice(device)
        call(driver.cuCtxPushCurrent, call(driver.cuDevicePrimaryCtxRetain, self._device.handle))
        flag = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._stream, self._side = (call(driver.cuStreamCreate, flag) for _ in range(2))
        self._modules: list[Any] = []
        self._libraries: dict[object, Any] = {}
        self._partitions = Partitions(self._device.handle)
        self.multiprocessors = self._device.multiprocessors

    def queue(self, sms: int | None = None, stirred: bool = False) -> CudaStream:
        """With `sms`, it is confined to so many multiprocessors, where the driver can do that."""
        part = self._partitions.stream(sms) if sms else None
        stirrer = self._stirrer if stirred else None
        return CudaStream(self._stream if part is None else part, self._side, self.clock, stirrer, part is not None)

    def library(self, open_library: Callable[[], AnyClosable]) -> AnyClosable:
        """The one handle of a library in this context. It is closed with the backend."""
        if open_library not in self._libraries:
            self._libraries[open_library] = open_library()
        library: AnyClosable = self._libraries[open_library]
        return library

    def close(self) -> None:
        for library in self._libraries.values():
            library.close()
        for module in self._modules:
            driver.cuModuleUnload(module)
        self._partitions.close()
        for stream in (self._stream, self._side):
            driver.cuStreamDestroy(stream)
        driver.cuCtxPopCurrent()
        driver.cuDevicePrimaryCtxRelease(self._device.handle)

    @cached_property
    def _stirrer(self) -> Any:
        return self._compile('extern "C" __global__ void stir() {}', "stir")

    def _compile(self, source: str, name: str) -> Any:
        self._modules.append(call(driver.cuModuleLoadData, compile_cubin(source, self._device.capability)))
        return call(driver.cuModuleGetFunction, self._modules[-1], name.encode())
