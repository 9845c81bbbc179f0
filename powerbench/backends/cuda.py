"""CUDA from wheels alone: our kernels through NVRTC, and GEMM through cuBLAS."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver
from nvmath import CudaDataType
from nvmath.bindings import cublas

from powerbench.backends.cuda_stream import CudaJob, call
from powerbench.backends.nvrtc import compile_cubin
from powerbench.backends.sources import kernel_source
from powerbench.records.clock import Clock
from powerbench.records.device import Device
from powerbench.records.errors import DeviceError
from powerbench.records.work import GemmWork, PiWork

_WORKSPACE_BYTES = 32 << 20
"""What cuBLAS recommends for Hopper. Given one, it allocates nothing while a graph is captured."""
_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)


class CudaBackend:
    """Use it from the thread that opened it. Closing it makes the caller's context current again."""

    def __init__(self, device: Device, clock: Clock) -> None:
        self._clock = clock
        self._device = _find(device)
        self._context = call(driver.cuDevicePrimaryCtxRetain, self._device)
        call(driver.cuCtxPushCurrent, self._context)
        self._stream = call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._modules: dict[str, Any] = {}
        self._cublas: int | None = None
        self._workspace: int | None = None

    def pi(self, work: PiWork) -> CudaJob:
        kernel = self._kernel("pi")
        with self._job((work.items,), np.uint32) as job:
            arguments = (
                (job.output_pointer, work.seed, *divmod(work.samples, work.items)),
                (ctypes.c_void_p, ctypes.c_ulonglong, ctypes.c_uint, ctypes.c_uint),
            )
            grid = (work.groups, 1, 1, work.group_size, 1, 1)
            job.arm(lambda: call(driver.cuLaunchKernel, kernel, *grid, 0, self._stream, arguments, 0))
        return job

    def gemm(self, work: GemmWork) -> CudaJob:
        (m, k), n = work.a.shape, len(work.b)
        kind = CudaDataType.CUDA_R_16F if work.a.dtype == np.float16 else CudaDataType.CUDA_R_32F
        with self._job((m, n), np.float32) as job:
            a, b = job.upload(work.a), job.upload(work.b)

            def launch() -> None:
                with _cublas_errors():
                    handle = self._cublas_handle()
                    cublas.set_sm_count_target(handle, work.sms or 0)
                    # cuBLAS is column-major, so it is asked for the transpose, b·aᵀ.
                    cublas.gemm_ex(
                        *(handle, cublas.Operation.T, cublas.Operation.N, n, m, k),
                        *(_ONE.ctypes.data, b, kind, k, a, kind, k),
                        *(_ZERO.ctypes.data, job.output_pointer, CudaDataType.CUDA_R_32F, n),
                        *(cublas.ComputeType.COMPUTE_32F, cublas.GemmAlgo.DEFAULT),
                    )

            job.arm(launch)
        return job

    def close(self) -> None:
        if self._cublas is not None:
            with _cublas_errors():
                cublas.destroy(self._cublas)
        if self._workspace is not None:
            driver.cuMemFree(self._workspace)
        for module in self._modules.values():
            driver.cuModuleUnload(module)
        driver.cuStreamDestroy(self._stream)
        driver.cuCtxPopCurrent()
        driver.cuDevicePrimaryCtxRelease(self._device)

    @contextmanager
    def _job(self, shape: tuple[int, ...], dtype: type[np.generic]) -> Iterator[CudaJob]:
        job = CudaJob(self._stream, self._clock, shape, dtype)
        try:
            yield job
        except BaseException:
            job.close()
            raise

    def _kernel(self, name: str) -> Any:
        if name not in self._modules:
            attributes = driver.CUdevice_attribute
            major, minor = (
                call(driver.cuDeviceGetAttribute, attribute, self._device)
                for attribute in (
                    attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                    attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                )
            )
            cubin = compile_cubin(kernel_source(name), 10 * major + minor)
            self._modules[name] = call(driver.cuModuleLoadData, cubin)
        return call(driver.cuModuleGetFunction, self._modules[name], name.encode())

    def _cublas_handle(self) -> int:
        if self._cublas is None:
            self._cublas = cublas.create()
            self._workspace = int(call(driver.cuMemAlloc, _WORKSPACE_BYTES))
            cublas.set_stream(self._cublas, int(self._stream))
            cublas.set_workspace(self._cublas, self._workspace, _WORKSPACE_BYTES)
        return int(self._cublas)


@contextmanager
def _cublas_errors() -> Iterator[None]:
    try:
        yield
    except (cublas.cuBLASError, RuntimeError) as error:
        raise DeviceError(f"cuBLAS failed: {str(error).splitlines()[0]}") from error


def _find(device: Device) -> Any:
    """CUDA's handle for a device, by UUID: its ordinals change with CUDA_VISIBLE_DEVICES."""
    try:
        call(driver.cuInit, 0)
    except RuntimeError as error:
        raise DeviceError(f"the CUDA driver did not load: {str(error).splitlines()[0]}") from error
    wanted = (device.mig_uuid or device.uuid or "")[4:].replace("-", "")
    for ordinal in range(call(driver.cuDeviceGetCount)):
        handle = call(driver.cuDeviceGet, ordinal)
        if bytes(call(driver.cuDeviceGetUuid, handle).bytes).hex() == wanted:
            return handle
    raise DeviceError(f"CUDA does not see {device.name} ({device.uuid}). Check CUDA_VISIBLE_DEVICES.")
