"""The parts of a chip whose use is priced, and which of them a device has."""

from typing import Literal, cast, get_args

from powerbench.core.device import Device
from powerbench.workloads.gemm.engines import Engine, engines
from powerbench.workloads.gemm.number_formats import Dtype

Resource = Literal[
    "memory-read",
    "memory-write",
    "l2-read",
    "l2-write",
    "shared-read",
    "shared-write",
    "vector-fp64",
    "vector-fp32",
    "vector-fp16",
    "vector-bf16",
    "tensor-fp64",
    "tensor-tf32",
    "tensor-fp16",
    "tensor-bf16",
    "tensor-fp8",
    "tensor-int8",
]
RESOURCES: tuple[Resource, ...] = get_args(Resource)
ResourceKind = Literal["memory", "l2", "shared", "vector", "tensor"]
Data = Literal["random", "zeros"]
DATA: tuple[Data, ...] = get_args(Data)
_TRAFFIC_DTYPE: Dtype = "fp16"
"""Random bytes are numbers of this type, as the pattern experiments draw them by default."""
_LEAST_CAPABILITY = {"vector-fp16": 53, "vector-bf16": 80}
"""Only CUDA compiles these, for cards of this compute capability or more."""


def kind_of(resource: str) -> ResourceKind:
    """Return the first part of a resource's name, such as `memory` or `tensor`."""
    return cast(ResourceKind, resource.partition("-")[0])


def counted_in(resource: str) -> Literal["byte", "flop"]:
    """Return what one use of a resource is."""
    return "flop" if kind_of(resource) in ("vector", "tensor") else "byte"


def dtype_of(resource: str) -> Dtype:
    """Return the type of the numbers that a resource is measured with."""
    return cast(Dtype, resource.partition("-")[2]) if counted_in(resource) == "flop" else _TRAFFIC_DTYPE


def tensor_engine(dtype: Dtype) -> Engine:
    """Return the engine that multiplies a type on tensor cores, with sums of the usual type."""
    sums: Literal["fp64", "fp32", "int32"] = "fp64" if dtype == "fp64" else "int32" if dtype == "int8" else "fp32"
    return Engine(dtype, "tensor", "cublas", sums)


def resources_of(backend: str, device: Device) -> list[Resource]:
    """Return the resources that a backend can measure on a device."""

    def is_offered(resource: Resource) -> bool:
        """Whether the device has one resource, and the backend a kernel that surely uses it."""
        if kind_of(resource) == "tensor":
            return tensor_engine(dtype_of(resource)) in engines(backend, device)
        if kind_of(resource) == "l2":
            # Only NVIDIA's cards tell their L2's size, and let a load go past L1. A CPU only checks the kernels.
            return device.l2_bytes is not None or device.kind == "cpu"
        if resource in _LEAST_CAPABILITY:
            return device.simulated or (backend != "opencl" and (device.capability or 0) >= _LEAST_CAPABILITY[resource])
        return True

    return list(filter(is_offered, RESOURCES))
