"""Asks the libraries that the program has already imported about its GPU work, without opening a context."""

import sys
from typing import Any

from powerbench.meter.launchers import local_rank
from powerbench.meter.process import PROCESS


def synchronize_loaded() -> None:
    """Wait for the work that is queued."""
    if PROCESS.wait_for_sole_gpu is not None:
        PROCESS.wait_for_sole_gpu()
    elif (torch := sys.modules.get("torch")) is not None:
        for index in _used_by_torch(torch):
            torch.cuda.synchronize(index)
            if torch.cuda.device_count() == 1:
                # The public function switches to the device and back in Python, which takes longer than the wait.
                PROCESS.wait_for_sole_gpu = getattr(getattr(torch, "_C", None), "_cuda_synchronize", None)
    if (cupy := sys.modules.get("cupy")) is not None and _cupy_has_context(cupy):
        cupy.cuda.runtime.deviceSynchronize()


def current_gpu() -> int:
    """The index of the GPU that this process uses. Before it uses any, that is its rank on the node."""
    if PROCESS.wait_for_sole_gpu is not None:
        return 0
    if (torch := sys.modules.get("torch")) is not None and (used := _used_by_torch(torch)):
        # A program can move its tensors to a GPU and never make that the current one.
        return used[0] if len(used) == 1 else int(torch.cuda.current_device())
    if (cupy := sys.modules.get("cupy")) is not None and _cupy_has_context(cupy):
        return int(cupy.cuda.runtime.getDevice())
    return local_rank()


def _used_by_torch(torch: Any) -> list[int]:
    """The devices that have a context. Synchronizing any other would open one."""
    # A module that is still being imported lacks its attributes.
    cuda = getattr(torch, "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return []
    has_context = getattr(getattr(torch, "_C", None), "_cuda_hasPrimaryContext", None)
    return [cuda.current_device()] if has_context is None else list(filter(has_context, range(cuda.device_count())))


def _cupy_has_context(cupy: Any) -> bool:
    try:
        return bool(cupy.cuda.driver.ctxGetCurrent())
    except (AttributeError, RuntimeError):
        # CUDA has not started in this process, so nothing is queued.
        return False
