"""The marks whose bookkeeping is still to be done.

After a step of real work, nothing of a marker is in the CPU's caches, and its bookkeeping takes ten times as long as it
does for each of a batch. So in a loop of windows, a marker only notes the time.
"""

import os
import threading
from collections import deque
from collections.abc import Callable

from powerbench.meter.nesting import OVERLAPS


class Backlog:
    """A mark's time is read, and its work is added to `due`, under `lock`. So the work is in the order of time."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.due = deque[Callable[[], None]]()
        self.samplers: object = None
        self.until_ns = 0
        """Up to this time, windows on `samplers` need not look at them."""

    def settle(self) -> None:
        """Whoever needs more of a window than its marks calls this first."""
        with OVERLAPS.lock:
            while self.due:
                self.due.popleft()()


BACKLOG = Backlog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=BACKLOG.reset)
