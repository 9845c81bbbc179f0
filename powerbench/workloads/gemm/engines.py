"""The ways in which each backend multiplies matrices. The first that fits a request is used."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

import numpy as np

from powerbench.core.device import Device
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype

Unit = Literal["tensor", "simt"]
KernelName = Literal["cublas", "tiled", "numpy"]
Sum = Literal["fp64", "fp32", "fp16", "int32"]
SUM_TYPES: dict[Sum, str] = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "int32": "int32"}
"""NumPy's name for each type that sums can have."""
TILED_REVISION = 2
"""The number of today's kernels/gemm.c. Its revisions differ in speed, so their figures are never pooled."""


@dataclass(frozen=True)
class Engine:
    """One way to multiply matrices: the inputs' type, the hardware unit, the kernel and the type of the sums."""

    dtype: Dtype
    unit: Unit
    kernel: KernelName
    accumulate: Sum
    """The type of the sums, and of the output."""

    @property
    def label(self) -> str:
        """The engine in words, such as "fp16 on tensor cores"."""
        label: str = self.dtype
        if self.unit == "tensor":
            label += " on tensor cores"
        elif self.kernel == "tiled":
            label += " in the tiled kernel"
        if self.accumulate == "fp16":
            label += " with fp16 sums"
        return label

    @property
    def kernel_revision(self) -> int:
        """The revision of its kernel that this release runs. Only our own kernel has had more than one."""
        return TILED_REVISION if self.kernel == "tiled" else 1

    @property
    def side_multiple(self) -> int:
        """The number that each side of a matrix is padded to a multiple of.

        For one-byte types cuBLAS and our kernel both need 16. Of other types, our kernel reads four numbers at once.
        """
        if self.dtype in ("fp8", "int8"):
            return 16
        return 4 if self.kernel == "tiled" else 1


def compulsory_bytes(engine: Engine, shape: tuple[int, int, int]) -> tuple[int, int]:
    """Return the bytes of the two inputs of a product of M, N and K, and those of its output."""
    m, n, k = shape
    return (m + n) * k * FORMATS[engine.dtype].size_bytes, m * n * np.dtype(SUM_TYPES[engine.accumulate]).itemsize


_CAPABILITIES = range(10_000)
_CUDA_ENGINES: dict[Engine, Container[int]] = {
    Engine("fp16", "tensor", "cublas", "fp32"): _CAPABILITIES[70:],
    Engine("fp16", "tensor", "cublas", "fp16"): _CAPABILITIES[70:],
    Engine("bf16", "tensor", "cublas", "fp32"): _CAPABILITIES[80:],
    Engine("tf32", "tensor", "cublas", "fp32"): _CAPABILITIES[80:],
    Engine("fp8", "tensor", "cublas", "fp32"): _CAPABILITIES[89:],
    Engine("int8", "tensor", "cublas", "int32"): _CAPABILITIES[75:],
    Engine("fp64", "tensor", "cublas", "fp64"): (80, 90, 100),
    Engine("fp32", "simt", "cublas", "fp32"): _CAPABILITIES,
    Engine("fp64", "simt", "cublas", "fp64"): _CAPABILITIES,
    Engine("fp32", "simt", "tiled", "fp32"): _CAPABILITIES,
    Engine("fp16", "simt", "tiled", "fp32"): _CAPABILITIES,
    Engine("fp16", "simt", "tiled", "fp16"): _CAPABILITIES[53:],
    Engine("int8", "simt", "tiled", "int32"): _CAPABILITIES,
}
"""Each engine that CUDA offers, with the compute capabilities that have it."""
TILED = tuple(engine for engine in _CUDA_ENGINES if engine.kernel == "tiled")
_WITHOUT_TENSOR_CORES = ("GTX", "GeForce MX", "T400", "T500", "T550", "T600", "T1000", "T1200", "Quadro T2000")
"""Turing cards that share a compute capability with those that have them."""


def engines(backend: str, device: Device) -> tuple[Engine, ...]:
    """Return the ways in which this backend can multiply matrices on this device, in order of preference."""
    if backend == "cpu":
        return Engine("fp32", "simt", "numpy", "fp32"), Engine("fp64", "simt", "numpy", "fp64")
    if backend == "opencl":
        # Arithmetic in fp16 is an extension that few drivers have.
        return tuple(engine for engine in TILED if engine.accumulate != "fp16")
    kernels = ("tiled",) if backend == "pycuda" else ("cublas", "tiled")
    has_tensor_cores = not any(name in device.name for name in _WITHOUT_TENSOR_CORES)
    return tuple(
        engine
        for engine, capabilities in _CUDA_ENGINES.items()
        if engine.kernel in kernels
        and (device.capability is None or device.capability in capabilities)
        and (has_tensor_cores or engine.unit == "simt")
    )
