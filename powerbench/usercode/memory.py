"""Tells when the user's code runs short of memory, and frees what its libraries keep."""

import gc
import re
import sys
from contextlib import suppress

_OUT_OF_MEMORY = re.compile(
    r"out.?of.?(host.)?memory|can't allocate memory|RESOURCE_EXHAUSTED|ALLOC(ATION)?_FAIL", re.IGNORECASE
)
"""How PyTorch, CuPy, PyCUDA, JAX, OpenCL and cuBLAS say it."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error says that the host or a device had no memory left."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"))


def free_unused_memory() -> None:
    """Collect garbage, and have PyTorch and CuPy give the device back the memory that no array uses."""
    gc.collect()
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    cupy = sys.modules.get("cupy")
    # CuPy raises if it is imported on a computer with no GPU.
    with suppress(RuntimeError):
        if cupy is not None:
            cupy.get_default_memory_pool().free_all_blocks()
