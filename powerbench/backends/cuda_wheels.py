"""Makes the `cuda12` extra load CUDA 12's libraries where CUDA 13's wheels are installed too, as PyTorch's may be."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

from cuda.bindings import driver

_CUDA_12_FILES = {
    "nvrtc": (
        *("cuda_nvrtc/lib/libnvrtc-builtins.so.12*", "cuda_nvrtc/lib/libnvrtc.so.12"),
        *("cuda_nvrtc/bin/nvrtc-builtins64_12*.dll", "cuda_nvrtc/bin/nvrtc64_120_0.dll"),
    ),
    "cublasLt": ("cublas/lib/libcublasLt.so.12", "cublas/bin/cublasLt64_12.dll"),
}


def preload(library: Literal["nvrtc", "cublasLt"]) -> None:
    """Load CUDA 12's copy of a library, if the bindings are CUDA 12's. Call this before the library's first use.

    NVIDIA's loader takes a copy that is loaded already, or else the newest.
    """
    if driver.CUDA_VERSION // 1000 != 12:
        return
    for pattern in _CUDA_12_FILES[library]:
        path = next((path for folder in sys.path for path in Path(folder, "nvidia").glob(pattern)), None)
        if path:
            # If it is damaged, NVIDIA's loader looks elsewhere, and says so if it finds none.
            with suppress(OSError):
                ctypes.CDLL(str(path))
