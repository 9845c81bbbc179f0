"""Waits for the GPU work of libraries that the program has already imported, without opening a context."""

import sys
from typing import Any


def synchronize_loaded() -> None:
    if (torch := sys.modules.get("torch")) is not None:
        _torch(torch)
    if (cupy := sys.modules.get("cupy")) is not None:
        _cupy(cupy)


def _torch(torch: Any) -> None:
    # A module that is still being imported lacks its attributes.
    cuda = getattr(torch, "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return
    # Synchronizing a device that has no context would open one.
    has_context = getattr(getattr(torch, "_C", None), "_cuda_hasPrimaryContext", None)
    if has_context is None:
        cuda.synchronize()
        return
    for index in range(cuda.device_count()):
        if has_context(index):
            cuda.synchronize(index)


def _cupy(cupy: Any) -> None:
    try:
        has_context = cupy.cuda.driver.ctxGetCurrent()
    except (AttributeError, RuntimeError):
        # CUDA has not started in this process, so nothing is queued.
        return
    if has_context:
        cupy.cuda.runtime.deviceSynchronize()
