"""Tells how much of the host's memory this process has taken, and can still take."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By controller, for cgroup v2 and v1: the file of the limit, that of the usage, and the key of reclaimable cache."""


def free_host_bytes() -> float:
    """Return the available memory, within any limit of a container or a Slurm job. It is infinity if not known."""
    available_bytes = _bytes_in(_PROC / "meminfo", "MemAvailable")
    return min([math.inf if available_bytes is None else available_bytes, *_bytes_below_limits()])


def used_host_bytes() -> float:
    """Return the host's memory that this process has allocated and touched, or 0 where the system does not tell."""
    return _bytes_in(_PROC / "self" / "status", "RssAnon") or 0.0


def _bytes_in(file: Path, key: str) -> float | None:
    """Return an amount of memory from one of Linux's files of `key: N kB` lines, or None if it is not there."""
    with suppress(OSError):
        if match := re.search(rf"{key}:\s*(\d+) kB", file.read_text(errors="replace")):
            return 1024.0 * int(match[1])
    return None


def _bytes_below_limits() -> Iterator[float]:
    """Yield the room that is left in this process's control group, and in each group above it that has a limit."""
    memberships = ""
    with suppress(OSError):
        memberships = (_PROC / "self" / "cgroup").read_text(encoding="utf-8")
    for controller, path in re.findall(r"^\d+:(|memory):/(.*)$", memberships, re.MULTILINE):
        limit_file, usage_file, cache_key = _CGROUP_FILES[controller]
        for group in (Path(path), *Path(path).parents):
            folder = _CGROUPS / controller / group
            # With no limit, the file is missing or holds "max".
            with suppress(OSError, ValueError):
                room_bytes = int((folder / limit_file).read_bytes()) - int((folder / usage_file).read_bytes())
                cache = re.search(rf"^{cache_key} (\d+)", (folder / "memory.stat").read_text("ascii"), re.MULTILINE)
                yield max(room_bytes + (int(cache[1]) if cache else 0), 0)
