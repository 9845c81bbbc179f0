"""Prints CUDA's devices, in its order, as JSON.

It runs as a child process: once a process has started CUDA, its forks cannot, and the GPU may wake.
"""

import ctypes
import json
import sys
import uuid

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def _devices() -> list[dict[str, str]]:
    cuda = ctypes.CDLL(LIBRARY)
    count = ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    devices = []
    for ordinal in range(count.value):
        handle = ctypes.c_int()
        name, pci, identity = (ctypes.create_string_buffer(size) for size in (256, 32, 16))
        cuda.cuDeviceGet(ctypes.byref(handle), ordinal)
        cuda.cuDeviceGetName(name, len(name), handle)
        cuda.cuDeviceGetPCIBusId(pci, len(pci), handle)
        cuda.cuDeviceGetUuid_v2(identity, handle)
        devices.append(
            {"name": name.value.decode(), "pci": pci.value.decode(), "uuid": str(uuid.UUID(bytes=identity.raw))}
        )
    return devices


if __name__ == "__main__":
    print(json.dumps(_devices()))
