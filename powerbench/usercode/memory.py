"""Tells when the user's code runs short of memory, and frees what its libraries keep."""

import gc
import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OUT_OF_MEMORY = re.compile(
    r"out.?of.?(host.)?memory|can't allocate memory|RESOURCE_EXHAUSTED|ALLOC(ATION)?_FAIL", re.IGNORECASE
)
"""How PyTorch, CuPy, PyCUDA, JAX, OpenCL and cuBLAS say it."""
_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")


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


def used_host_bytes() -> float:
    """Return the host's memory that this process has allocated and touched, or 0 where the system does not tell."""
    return _bytes_in(_PROC / "self" / "status", "RssAnon") or 0.0


def host_room_bytes() -> float:
    """Return how much more of the host's memory this process may take, or infinity where the system does not tell."""
    available_bytes = _bytes_in(_PROC / "meminfo", "MemAvailable") or math.inf
    return min(available_bytes, min(_cgroup_limits_bytes(), default=math.inf) - used_host_bytes())


def _bytes_in(file: Path, key: str) -> float | None:
    """Return an amount of memory from one of Linux's files of `key: N kB` lines, or None if it is not there."""
    with suppress(OSError):
        if match := re.search(rf"{key}:\s*(\d+) kB", file.read_text(errors="replace")):
            return 1024.0 * int(match[1])
    return None


def _cgroup_limits_bytes() -> Iterator[int]:
    """Yield the limit on memory of each control group that holds this process, as Slurm and containers set them."""
    with suppress(OSError):
        for line in (_PROC / "self" / "cgroup").read_text(errors="replace").splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):
                    yield int((_CGROUPS / controllers / folder / file).read_text())
