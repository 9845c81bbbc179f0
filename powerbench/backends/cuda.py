"""CUDA from wheels alone: our kernels through NVRTC, and GEMM through cuBLAS."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

from powerbench.backends.cublas import Cublas, side_multiple
from powerbench.backends.cuda_partition import Partitions
from powerbench.backends.cuda_stream import CudaJob, call
from powerbench.backends.nvrtc import compile_cubin
from powerbench.backends.output import Output
from powerbench.backends.sources import chip_shares, flip_grid, gemm_grid, kernel_source
from powerbench.records.clock import Clock
from powerbench.records.device import Device
from powerbench.records.errors import DeviceError
from powerbench.records.work import Engine, GemmWork, MemoryWork, PiWork

_Pointer, _U32, _U64 = ctypes.c_void_p, ctypes.c_uint, ctypes.c_ulonglong


class CudaBackend:
    """Use it from the thread that opened it. Closing it makes the caller's context current again."""

    def __init__(self, device: Device, clock: Clock) -> None:
        self._clock = clock
        self._device = _find(device)
        self._context = call(driver.cuDevicePrimaryCtxRetain, self._device)
        call(driver.cuCtxPushCurrent, self._context)
        self._stream = call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._modules: dict[tuple[str, Engine | None], Any] = {}
        self._cublas: Cublas | None = None
        self._partitions = Partitions(self._device)

    def shares(self) -> range:
        return chip_shares(self._attribute("MULTIPROCESSOR_COUNT"))

    def pi(self, work: PiWork) -> CudaJob:
        each, extra = divmod(work.samples, work.items)
        with self._job(Output.of(work)) as job:
            arguments = (_U64, work.seed), (_U32, each), (_U32, extra)
            self._arm(job, self._kernel("pi"), (work.groups, work.group_size), *arguments)
            job.refill()
        return job

    def gemm(self, work: GemmWork) -> CudaJob:
        multiple = side_multiple(work.engine)
        stream = self._partitions.stream(work.sms) if work.sms and work.engine.kernel == "cublas" else None
        with self._job(Output.of(work, multiple), stream) as job:
            a, b = job.allocate_inputs(work.a, work.b, multiple=multiple)
            if work.engine.kernel == "cublas":
                self._cublas = self._cublas or Cublas()
                job.arm(self._cublas.product(work, a, b, job))
            else:
                sides = ((_U32, side) for side in (len(work.a), *work.b.shape))
                self._arm(job, self._kernel("gemm", work.engine), gemm_grid(work), (_Pointer, a), (_Pointer, b), *sides)
            job.refill(work.a, work.b)
        return job

    def memory(self, work: MemoryWork) -> CudaJob:
        with self._job(Output.of(work)) as job:
            self._arm(job, self._kernel("flip"), flip_grid(work), (_U64, work.words), (_U32, work.mask))
            job.refill()
        return job

    def close(self) -> None:
        if self._cublas is not None:
            self._cublas.close()
        for module in self._modules.values():
            driver.cuModuleUnload(module)
        self._partitions.close()
        driver.cuStreamDestroy(self._stream)
        driver.cuCtxPopCurrent()
        driver.cuDevicePrimaryCtxRelease(self._device)

    @contextmanager
    def _job(self, output: Output, stream: Any = None) -> Iterator[CudaJob]:
        job = CudaJob(self._stream if stream is None else stream, self._clock, output)
        try:
            yield job
        except BaseException:
            job.close()
            raise

    def _arm(self, job: CudaJob, kernel: Any, grid: tuple[int, int], *arguments: tuple[type, int]) -> None:
        """The kernel takes its output, then `arguments`."""
        types, values = zip((_Pointer, job.output_pointer), *arguments, strict=True)
        sizes = grid[0], 1, 1, grid[1], 1, 1
        job.arm(lambda: call(driver.cuLaunchKernel, kernel, *sizes, 0, job.stream, (values, types), 0))

    def _kernel(self, name: str, engine: Engine | None = None) -> Any:
        if (name, engine) not in self._modules:
            major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
            cubin = compile_cubin(kernel_source(name, engine), 10 * major + minor)
            self._modules[name, engine] = call(driver.cuModuleLoadData, cubin)
        return call(driver.cuModuleGetFunction, self._modules[name, engine], name.encode())

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute, attribute, self._device))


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
