"""Lists OpenCL's devices."""

import ctypes
import sys
import uuid
from typing import Any, Literal

import pyopencl as cl

from powerbench.core.device import USUAL_LANES_PER_UNIT, Device

_DEVICE_UUID_KHR = 0x106A
_PCI_BUS_INFO_KHR = 0x410F
_NVIDIA = 0x10DE


def opencl_devices() -> dict[Device, Any]:
    """Return PyOpenCL's handle for each device. Each is listed once, though its platform may be listed twice."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return {}
    handles_by_device: dict[Device, Any] = {}
    seen = set()
    for platform in platforms:
        if (platform.name, platform.version) in seen:
            continue
        seen.add((platform.name, platform.version))
        try:
            handles = platform.get_devices()
        except cl.Error:
            continue
        names = [handle.name.strip() for handle in handles]
        for index, handle in enumerate(handles):
            identity = _uuid(handle)
            pci = _pci(handle)
            indistinguishable = identity is None and pci is None and names.count(names[index]) > 1
            name = f"{names[index]} #{index}" if indistinguishable else names[index]
            device = Device(
                name=name,
                kind=_kind(handle),
                uuid=identity,
                pci=pci,
                backends=("opencl",),
                memory_bytes=handle.global_mem_size,
                lanes=handle.max_compute_units * USUAL_LANES_PER_UNIT,
                group_limit=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
            )
            handles_by_device.setdefault(device, handle)
    return handles_by_device


def _kind(handle: Any) -> Literal["gpu", "cpu", "accelerator"]:
    """Return whether an OpenCL device is a GPU, a CPU or an accelerator."""
    if handle.type & cl.device_type.GPU:
        return "gpu"
    return "cpu" if handle.type & cl.device_type.CPU else "accelerator"


def _uuid(handle: Any) -> str | None:
    """Return an OpenCL device's UUID, spelled as NVML does for an NVIDIA card, or None if it has none."""
    raw = _query(handle, "cl_khr_device_uuid", _DEVICE_UUID_KHR)
    if raw is None or not any(raw):
        return None
    return f"{'GPU-' if handle.vendor_id == _NVIDIA else ''}{uuid.UUID(bytes=raw)}"


def _pci(handle: Any) -> str | None:
    """Return an OpenCL device's PCI address, or None if it does not tell one."""
    raw = _query(handle, "cl_khr_pci_bus_info", _PCI_BUS_INFO_KHR)
    if raw is not None:
        return "{:04x}:{:02x}:{:02x}.{:x}".format(*memoryview(raw).cast("I"))
    if "cl_amd_device_attribute_query" not in handle.extensions.split():
        return None
    try:
        place = handle.topology_amd
    except (cl.Error, AttributeError):
        return None
    # AMD's own query has no domain, and signed bytes.
    return f"0000:{place.bus & 0xFF:02x}:{place.device & 0xFF:02x}.{place.function:x}"


def _query(handle: Any, extension: str, name: int) -> bytes | None:
    """Return a 16-byte device property that PyOpenCL has no name for, or None without its extension."""
    if extension not in handle.extensions.split():
        return None
    loader = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__)
    answer = ctypes.create_string_buffer(16)
    failed = loader.clGetDeviceInfo(ctypes.c_void_p(handle.int_ptr), name, ctypes.c_size_t(16), answer, None)
    return None if failed else answer.raw
