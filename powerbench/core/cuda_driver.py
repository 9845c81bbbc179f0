"""Tells which versions of CUDA the driver and the cards can run."""

import ctypes
import sys
from functools import cache
from typing import Any

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
OLDEST_FOR_CUDA_13 = 75
"""This is Turing's compute capability. CUDA 13 has dropped the cards before it."""


@cache
def load_driver() -> Any:
    """Load the CUDA driver's library and return it, or None if this computer has none. This does not start CUDA."""
    try:
        return ctypes.CDLL(LIBRARY)
    except OSError:
        return None


def cuda_driver_version() -> tuple[int, int] | None:
    """Return the newest CUDA version that the driver runs, or None with no driver. This does not start CUDA."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL(LIBRARY).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    if failed:
        return None
    major, rest = divmod(version.value, 1000)
    return major, rest // 10
