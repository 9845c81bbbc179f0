"""GEMM through cuBLASLt, which can be told which unit must do the arithmetic."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver
from nvmath import CudaDataType
from nvmath.bindings import cublas, cublasLt

from powerbench.backends.cuda import CudaBackend
from powerbench.backends.cuda_stream import CudaStream, call
from powerbench.backends.cuda_wheels import preload
from powerbench.backends.kernel_jobs import KernelBackend
from powerbench.backends.protocol import closed_on_failure
from powerbench.core.clock import NS
from powerbench.core.errors import DeviceError
from powerbench.workloads.gemm.engines import SUM_TYPES, Engine
from powerbench.workloads.gemm.jobs import DeviceGemm
from powerbench.workloads.gemm.product import Product

_WORKSPACE_BYTES = 32 << 20
"""What cuBLAS recommends for Hopper."""
_LEAST_STIRRED_BYTES = 6 << 20
"""Smaller inputs stay in L2 wherever their tiles run, and their op is too brief for a stir to go unnoticed."""
_TYPES = {
    "fp64": CudaDataType.CUDA_R_64F,
    "fp32": CudaDataType.CUDA_R_32F,
    "tf32": CudaDataType.CUDA_R_32F,
    "fp16": CudaDataType.CUDA_R_16F,
    "bf16": CudaDataType.CUDA_R_16BF,
    "fp8": CudaDataType.CUDA_R_8F_E4M3,
    "int8": CudaDataType.CUDA_R_8I,
    "int32": CudaDataType.CUDA_R_32I,
}
_COMPUTE = {
    "fp64": cublas.ComputeType.COMPUTE_64F,
    "fp32": cublas.ComputeType.COMPUTE_32F,
    "fp16": cublas.ComputeType.COMPUTE_16F,
    "int32": cublas.ComputeType.COMPUTE_32I,
}
_OTHER_UNIT_FLAGS = {"tensor": 0x01, "simt": 0xFE}
"""The other unit's bits among cuBLASLt's numerical implementation flags."""
_FP32_INPUTS_FLAG = 0x08 << 16
"""Hopper's tf32 kernels carry the flag of the plain unit, so tf32 is told by its inputs' flag instead."""


def cublas_job(backend: KernelBackend, work: Product) -> DeviceGemm:
    """Load a product on a CUDA device as a job that cuBLASLt multiplies, and launch it once to load its kernel."""
    assert isinstance(backend, CudaBackend)
    stream = backend.queue(work.sms, stirred=work.a.nbytes + work.b.nbytes >= _LEAST_STIRRED_BYTES)
    with closed_on_failure(DeviceGemm(stream, work)) as job:
        began_ns = backend.clock.now_ns()
        job.launch = backend.library(_Cublas).launcher(work, stream, *job.buffers)
        # cuBLAS loads a kernel as it first launches it, which cannot be captured in a graph.
        job.launch()
        job.compile_s = (backend.clock.now_ns() - began_ns) / NS
        job.reset()
    return job


class _Cublas:
    """An open cuBLASLt library, with its handle and its workspace on the device."""

    def __init__(self) -> None:
        preload("cublasLt")
        with _as_device_errors():
            self._handle = cublasLt.create()
        self._workspace = int(call(driver.cuMemAlloc, _WORKSPACE_BYTES))

    def launcher(self, work: Product, stream: CudaStream, c: int, a: int, b: int) -> Callable[[], None]:
        """Return a function that queues the product of the device buffers `a` and `b` into `c`.

        cuBLAS is column-major, so it is asked for the transpose, b·aᵀ.
        """
        engine = work.engine
        m, n, k = work.padded_shape
        input_type = _TYPES[engine.dtype]
        sum_type = _TYPES[engine.accumulate]
        compute = cublas.ComputeType.COMPUTE_32F_FAST_TF32 if engine.dtype == "tf32" else _COMPUTE[engine.accumulate]
        with _as_device_errors():
            operation = cublasLt.matmul_desc_create(compute, sum_type)
            stream.exits.callback(cublasLt.matmul_desc_destroy, operation)
            for name, value in (("TRANSA", cublas.Operation.T), ("SM_COUNT_TARGET", work.sms or 0)):
                attribute = cublasLt.MatmulDescAttribute[name]
                _set_attribute(cublasLt.matmul_desc_set_attribute, operation, attribute, np.int32(value))
            layouts = []
            for data_type, rows, columns in ((input_type, k, n), (input_type, k, m), (sum_type, n, m)):
                layouts.append(cublasLt.matrix_layout_create(data_type, rows, columns, rows))
                stream.exits.callback(cublasLt.matrix_layout_destroy, layouts[-1])
            b_layout, a_layout, c_layout = layouts
            algorithm = self._best_algorithm(engine, operation, b_layout, a_layout, c_layout, c_layout)
        one, zero = (np.array([value], SUM_TYPES[engine.accumulate]) for value in (1, 0))

        def launch() -> None:
            """Queue one product on the stream."""
            with _as_device_errors():
                cublasLt.matmul(
                    *(self._handle, operation, one.ctypes.data, b, b_layout, a, a_layout),
                    *(zero.ctypes.data, c, c_layout, c, c_layout),
                    *(algorithm.ptr, self._workspace, _WORKSPACE_BYTES, int(stream.handle)),
                )

        return launch

    def close(self) -> None:
        """Free the workspace and the library's handle."""
        driver.cuMemFree(self._workspace)
        with _as_device_errors():
            cublasLt.destroy(self._handle)

    def _best_algorithm(self, engine: Engine, *description: int) -> Any:
        """Return the algorithm that cuBLASLt ranks first for a product, among those that use the engine's unit."""
        best = cublasLt.MatmulHeuristicResult(1)
        count = np.zeros(1, np.int32)
        preference = cublasLt.matmul_preference_create()
        try:
            allowed_flags = (
                2**64 - 1 - (_FP32_INPUTS_FLAG if engine.dtype == "tf32" else _OTHER_UNIT_FLAGS[engine.unit])
            )
            for name, value in (("MAX_WORKSPACE_BYTES", _WORKSPACE_BYTES), ("IMPL_MASK", allowed_flags)):
                attribute = cublasLt.MatmulPreferenceAttribute[name]
                _set_attribute(cublasLt.matmul_preference_set_attribute, preference, attribute, np.uint64(value))
            cublasLt.matmul_algo_get_heuristic(self._handle, *description, preference, 1, best.ptr, count.ctypes.data)
        finally:
            cublasLt.matmul_preference_destroy(preference)
        if not count[0]:
            raise DeviceError(f"cuBLAS has no {engine.unit} kernel for {engine.dtype} at this size on this GPU")
        return best


def _set_attribute(setter: Callable[..., None], target: int, attribute: int, value: np.generic) -> None:
    """Set one attribute of a cuBLASLt object, through a setter that takes a pointer and a size."""
    buffer = np.array([value])
    setter(target, attribute, buffer.ctypes.data, buffer.nbytes)


@contextmanager
def _as_device_errors() -> Iterator[None]:
    """Turn a failure of cuBLASLt inside the block into a DeviceError of one line."""
    try:
        yield
    except (cublasLt.cuBLASLtError, RuntimeError) as error:
        raise DeviceError(f"cuBLAS failed: {str(error).splitlines()[0]}") from error
