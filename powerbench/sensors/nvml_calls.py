"""Calls into NVML, any of which may be missing or broken.

Besides NVML's own errors, `pynvml` raises one for a library older than itself and another for text that is not UTF-8.
Older packages, such as nvidia-ml-py3, install a module of the same name that lacks functions and deals in bytes.
So every exception from it counts as a call that gave no answer.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from powerbench.core.errors import SensorError
from powerbench.core.extras import pip_install
from powerbench.core.formats import printable

try:
    pynvml: Any = import_module("pynvml")
except Exception:
    pynvml = None

NOT_SUPPORTED, NOT_FOUND = 3, 6
UNREADABLE_CURE = (
    "Check that `nvidia-smi` works for this user, and reboot after a driver update. In a container, "
    "add `utility` to NVIDIA_DRIVER_CAPABILITIES."
)
_STUCK_S = 0.5
"""A call that has held its lock for this long is taken to be stuck in the driver."""


@dataclass
class _TimedLock:
    """A lock that remembers when it was last taken."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    taken_s: float = 0.0


_LOCKS: dict[str, _TimedLock] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCKS.clear)


@contextmanager
def alone_in(part: str) -> Iterator[None]:
    """Keep the process's other threads out of a part of NVML while the block runs.

    NVML is said to be thread-safe. But two threads in GPM crash the process, even on different cards, and two that
    read fields can get errors. A card whose call is stuck must not hold up the others, so they go without that part.
    """
    guard = _LOCKS.get(part) or _LOCKS.setdefault(part, _TimedLock())
    while not guard.lock.acquire(timeout=0.01):
        if time.monotonic() - guard.taken_s > _STUCK_S:
            raise SensorError(f"another call for {part} is stuck in the driver")
    try:
        guard.taken_s = time.monotonic()
        yield
    finally:
        guard.lock.release()


def check_package() -> None:
    """Raise a SensorError, with its cure, unless the `pynvml` module is nvidia-ml-py's."""
    if not hasattr(pynvml, "nvmlDeviceGetFieldValues"):
        raise SensorError(
            "the pynvml module is missing or broken" if pynvml is None else "the pynvml module is an old package's",
            f"Uninstall nvidia-ml-py3 and pynvml, then: {pip_install()} --force-reinstall nvidia-ml-py",
            "wrong-pynvml",
        )


def start_nvml() -> None:
    """Initialize NVML. Raises SensorError, with its cure, if that fails."""
    if pynvml is None:
        check_package()
    try:
        pynvml.nvmlInit()
    except Exception as error:
        raise SensorError(f"NVML did not start: {error}", UNREADABLE_CURE) from error


def ask(function: str, *arguments: object) -> Any:
    """Call NVML's `nvml<function>` and return its answer, or None if it is missing or fails."""
    return optional(lambda: getattr(pynvml, f"nvml{function}")(*arguments))


def optional(call: Callable[[], Any]) -> Any:
    """Call a function that uses NVML and return its value, or None if it fails. Text is decoded and made printable."""
    try:
        answer = call()
    except Exception:
        return None
    answer = answer.decode(errors="replace") if isinstance(answer, bytes) else answer
    return printable(answer) if isinstance(answer, str) else answer


def error_code(error: Exception) -> int | None:
    """Return NVML's error number from an exception, or None if it has none."""
    return getattr(error, "value", None)


def handles() -> list[Any]:
    """Return the handle of every card that NVML can open, in PCI order."""
    start_nvml()
    opened = (ask("DeviceGetHandleByIndex", index) for index in range(ask("DeviceGetCount") or 0))
    return [handle for handle in opened if handle is not None]


def uuid_of(handle: Any) -> str | None:
    """Return a card's UUID, with the `GPU-` that a Jetson's NVML leaves out, or None if NVML does not tell it."""
    uuid = ask("DeviceGetUUID", handle)
    return f"GPU-{uuid.removeprefix('GPU-')}" if uuid else None


def handle_of(uuid: str) -> Any:
    """Return NVML's handle for the card with this UUID. Raises SensorError if it cannot be opened."""
    start_nvml()
    handle = ask("DeviceGetHandleByUUID", uuid)
    if handle is None:
        handle = next((handle for handle in handles() if uuid_of(handle) == uuid), None)
    if handle is None:
        raise SensorError(f"NVML cannot open {uuid}", UNREADABLE_CURE)
    return handle
