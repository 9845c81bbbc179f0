"""What a marker needs to know of its process, kept at hand.

After a step of real work nothing of a marker is in the CPU's caches. Each call into `os` or `threading` then takes 5 to
20 µs, ten times what it takes in a loop of empty windows.
"""

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any


class Process:
    """This process, also after a fork."""

    def __init__(self) -> None:
        self.pid, self.main_thread = os.getpid(), threading.main_thread().ident
        self.wait_for_sole_gpu: Callable[[], object] | None = None
        """Set once PyTorch uses the one GPU that it sees. Neither can change after that."""

    def forked(self) -> None:
        self.pid, self.main_thread, self.wait_for_sole_gpu = os.getpid(), threading.get_ident(), None


PROCESS = Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS.forked)

_ENVIRONMENT: Any = os.environ
cuda_visible_devices = partial(_ENVIRONMENT._data.get, _ENVIRONMENT.encodekey("CUDA_VISIBLE_DEVICES"))
"""The variable, undecoded. For one that is not set, `os.environ.get` raises and catches two exceptions."""
