"""Prints CUDA's devices, in its order, as JSON. Its argument is the driver's library.

It runs as a child process: once a process has started CUDA, its forks cannot, and the GPU may wake.
"""

import ctypes
import json
import sys
import uuid

MARK = "CUDA devices: "
"""This comes before the JSON, to tell it from any lines that the driver prints."""
_MULTIPROCESSORS, _L2_BYTES, _MAJOR, _MINOR = 16, 38, 75, 76
"""These are CUDA's numbers for the count of multiprocessors, the L2's size, and the parts of a compute capability."""


def _devices(library: str) -> list[dict[str, object]]:
    """Start CUDA, and return each device's name, PCI address, UUID, capability and size, in CUDA's order."""
    cuda = ctypes.CDLL(library)
    count = ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    devices: list[dict[str, object]] = []
    for ordinal in range(count.value):
        handle, major, minor, multiprocessors, l2_bytes = (ctypes.c_int() for _ in range(5))
        name, pci, identity = (ctypes.create_string_buffer(size) for size in (256, 32, 16))
        cuda.cuDeviceGet(ctypes.byref(handle), ordinal)
        cuda.cuDeviceGetName(name, len(name), handle)
        cuda.cuDeviceGetPCIBusId(pci, len(pci), handle)
        # Only the second version tells a MIG slice from its card, and drivers before 470 lack it.
        (getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid)(identity, handle)
        cuda.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, handle)
        cuda.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, handle)
        cuda.cuDeviceGetAttribute(ctypes.byref(multiprocessors), _MULTIPROCESSORS, handle)
        cuda.cuDeviceGetAttribute(ctypes.byref(l2_bytes), _L2_BYTES, handle)
        devices.append(
            {
                "name": name.value.decode(errors="replace"),
                "pci": pci.value.decode(errors="replace"),
                "uuid": str(uuid.UUID(bytes=identity.raw)),
                "capability": 10 * major.value + minor.value or None,
                "multiprocessors": multiprocessors.value or None,
                "l2_bytes": l2_bytes.value or None,
            }
        )
    return devices


if __name__ == "__main__":
    print(MARK + json.dumps(_devices(sys.argv[1])), flush=True)
