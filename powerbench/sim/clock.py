"""A clock on which waiting takes no time."""

import time
from collections.abc import Callable

from powerbench.core.clock import NS

_Step = Callable[[], float | None]


class SimClock:
    """A simulated clock. Background steps run inside `sleep` at their due times, so a simulation repeats exactly.

    With a `speed`, so many simulated seconds take one real second. Without one, waiting takes no time.
    """

    def __init__(self, speed: float | None = None) -> None:
        self._now_ns = 100 * NS
        self._speed = speed
        self._due_ns: dict[_Step, int] = {}

    def now_ns(self) -> int:
        """Return the simulated time in nanoseconds."""
        return self._now_ns

    def sleep(self, seconds: float) -> None:
        """Move time forward, running each background step that falls due on the way."""
        end_ns = self._now_ns + max(round(seconds * NS), 0)
        if self._speed:
            time.sleep(max(seconds, 0.0) / self._speed)
        while self._due_ns and min(self._due_ns.values()) <= end_ns:
            step = min(self._due_ns, key=self._due_ns.__getitem__)
            self._now_ns = max(self._now_ns, self._due_ns.pop(step))
            wait_s = step()
            if wait_s is not None:
                self._due_ns[step] = self._now_ns + round(wait_s * NS)
        self._now_ns = max(self._now_ns, end_ns)

    def stall(self, seconds: float) -> None:
        """Move time forward without running any background step, as when a thread holds the GIL."""
        self._now_ns += round(seconds * NS)

    def repeat(self, step: _Step) -> Callable[[], None]:
        """Have `sleep` call `step` whenever it is due, and return a function that ends the calls."""
        self._due_ns[step] = self._now_ns

        def stop() -> None:
            self._due_ns.pop(step, None)

        return stop
