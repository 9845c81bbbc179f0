"""Asks the libraries that the program has already imported about its GPU work, without opening a context.

This serves where the CUDA driver cannot: on AMD's, Intel's and Apple's GPUs, and for JAX on any other device.
"""

import sys
from contextlib import suppress
from typing import Any

from powerbench.usercode.jax_queue import has_jax_started


def wait_for_libraries() -> None:
    """Wait for the work that PyTorch, CuPy and JAX have queued."""
    if (torch := sys.modules.get("torch")) is not None:
        for ordinal in _used_by_torch(torch):
            torch.cuda.synchronize(ordinal)
        if _has_started(getattr(torch, "xpu", None)):
            torch.xpu.synchronize()
    if (cupy := sys.modules.get("cupy")) is not None and _cupy_has_context(cupy):
        cupy.cuda.runtime.deviceSynchronize()
    for array in _jax_arrays():
        # Another thread may have given the array's memory away. A fault is left for the program's own wait to raise.
        with suppress(RuntimeError, ValueError):
            array.block_until_ready()


def ordinals_in_use() -> list[int]:
    """Return the indices of the GPUs that PyTorch or CuPy has a context on, with the current one first."""
    if (torch := sys.modules.get("torch")) is not None:
        # A program can move its tensors to a GPU and never make that the current one.
        if len(used := _used_by_torch(torch)) > 1:
            current = torch.cuda.current_device()
            return sorted(used, key=lambda ordinal: ordinal != current)
        if used:
            return used
        if _has_started(getattr(torch, "xpu", None)):
            return [int(torch.xpu.current_device())]
    if (cupy := sys.modules.get("cupy")) is not None and _cupy_has_context(cupy):
        return [int(cupy.cuda.runtime.getDevice())]
    return []


def is_data_loader() -> bool:
    """Return whether this process is a worker of PyTorch's DataLoader."""
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return worker_info is not None and worker_info() is not None


def _has_started(backend: Any) -> bool:
    """Whether one of PyTorch's backends has started. A module that is still being imported lacks its attributes."""
    return hasattr(backend, "is_initialized") and bool(backend.is_initialized())


def _used_by_torch(torch: Any) -> list[int]:
    """Return the CUDA or ROCm devices on which PyTorch has a context. Waiting for any other would open one."""
    cuda: Any = getattr(torch, "cuda", None)
    if not _has_started(cuda):
        return []
    has_context = getattr(getattr(torch, "_C", None), "_cuda_hasPrimaryContext", None)
    return [cuda.current_device()] if has_context is None else list(filter(has_context, range(cuda.device_count())))


def _cupy_has_context(cupy: Any) -> bool:
    """Whether CuPy has a context in this thread."""
    try:
        return bool(cupy.cuda.driver.ctxGetCurrent())
    except (AttributeError, RuntimeError):
        # CUDA has not started in this process, so nothing is queued.
        return False


def _jax_arrays() -> list[Any]:
    """Return JAX's live arrays, which are all that it offers to wait for."""
    return sys.modules["jax"].live_arrays() if has_jax_started() else []
