"""Sizes the op of each resource for a device, so that the resource, and no nearer one, does the work."""

from functools import partial
from typing import NamedTuple

from powerbench.campaign.rig import Rig
from powerbench.workloads.costs.cell import ResourceLoad
from powerbench.workloads.costs.resources import Resource, dtype_of, kind_of, tensor_engine
from powerbench.workloads.costs.tiles import TILE_BYTES
from powerbench.workloads.costs.vector import flops_per_step
from powerbench.workloads.gemm.engines import compulsory_bytes
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.planning import multiprocessors_of


class _Sizes(NamedTuple):
    """How much work an op has."""

    memory_bytes: int
    memory_span: int
    l2_passes: int
    shared_passes: int
    vector_steps: int
    gemm_side: int
    gemm_row_bytes: int


_GPU_SIZES = _Sizes(
    # This is over thirty times the L2 of an H200, so that at most 3% of it can be left there from the last op.
    memory_bytes=2 << 30,
    # Thousands of groups keep the memory busy to an op's end, and their sums are 0.2% of its bytes.
    memory_span=16,
    # At an H100's peak rates these make ops of a quarter of a millisecond or more, 1% of which goes to a launch.
    l2_passes=256,
    shared_passes=1024,
    vector_steps=4096,
    # Long rows make writing the product a small part of the op. All types then have inputs of one size.
    gemm_side=4096,
    gemm_row_bytes=16384,
)
_SMALL_SIZES = _Sizes(
    memory_bytes=8 << 20,
    memory_span=4,
    l2_passes=4,
    shared_passes=4,
    vector_steps=16,
    gemm_side=256,
    gemm_row_bytes=512,
)
"""These are for devices on which the host's cores do the work."""
_MOST_MEMORY_SHARE = 1 / 4
"""OpenCL need allocate no more than this share of a card's memory at once."""
_L2_SHARE = 1 / 4
"""The array for L2 takes up to this share of it. On Ampere and Hopper each half of L2 keeps its own copy of a line."""
_MOST_L2_GROUPS_PER_SM = 4
"""So many groups fit on a multiprocessor at once, by the bounds in kernels/traffic.c."""
_GROUPS_PER_SM = 2
"""So many keep a multiprocessor's shared memory or its arithmetic busy, and fit on it at once on any card."""
_SMS_OF_A_CPU = 2
"""A device that tells no number of multiprocessors is taken to have this many."""


def load_of(resource: Resource, sms: int | None, rig: Rig) -> ResourceLoad:
    """Return the op that keeps a resource busy, on the whole chip or on `sms` multiprocessors.

    On a part of the chip our kernels launch one group for each multiprocessor, and the driver confines cuBLAS.
    """
    sizes = _SMALL_SIZES if rig.is_small else _GPU_SIZES
    chip_sms = multiprocessors_of(rig.device) or _SMS_OF_A_CPU
    sized = partial(ResourceLoad, resource=resource, sms=sms)
    groups = sms or _GROUPS_PER_SM * chip_sms
    dtype = dtype_of(resource)
    match kind_of(resource):
        case "memory":
            most_bytes = _MOST_MEMORY_SHARE * (rig.device.memory_bytes or float("inf"))
            tiles = int(min(sizes.memory_bytes, most_bytes)) // TILE_BYTES
            groups = sms or tiles // sizes.memory_span
            array_bytes = tiles // groups * groups * TILE_BYTES
            return sized(count=array_bytes, device_bytes=array_bytes, groups=groups, span=tiles // groups, passes=1)
        case "l2":
            fitting = int(_L2_SHARE * (rig.device.l2_bytes or 0)) // (chip_sms * TILE_BYTES)
            groups = sms or chip_sms * min(max(fitting, 1), _MOST_L2_GROUPS_PER_SM)
            array_bytes, passes = groups * TILE_BYTES, sizes.l2_passes
            return sized(count=array_bytes * passes, device_bytes=array_bytes, groups=groups, span=1, passes=passes)
        case "shared":
            passes = sizes.shared_passes
            return sized(count=groups * TILE_BYTES * passes, device_bytes=0, groups=groups, passes=passes)
        case "vector":
            steps = sizes.vector_steps
            return sized(count=groups * flops_per_step(dtype) * steps, device_bytes=0, groups=groups, passes=steps)
        case "tensor":
            shape = m, n, k = sizes.gemm_side, sizes.gemm_side, sizes.gemm_row_bytes // FORMATS[dtype].size_bytes
            return sized(
                count=2 * m * n * k, device_bytes=sum(compulsory_bytes(tensor_engine(dtype), shape)), shape=shape
            )
