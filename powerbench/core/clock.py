"""The one clock that stamps everything. `sim` has its own, on which waiting takes no time."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

NS = 1_000_000_000
"""This is the number of nanoseconds in a second."""


@dataclass(frozen=True)
class Span:
    """The start and end of something that ran, on the clock of its run."""

    start_ns: int
    end_ns: int

    @property
    def seconds(self) -> float:
        """The length of the span in seconds."""
        return (self.end_ns - self.start_ns) / NS


class Clock(Protocol):
    """A source of time that can also wait, and repeat a step in the background."""

    def now_ns(self) -> int:
        """Return the time in nanoseconds, from an arbitrary origin."""

    def sleep(self, seconds: float) -> None:
        """Wait for so many seconds, or not at all if they are negative."""

    def repeat(self, step: Callable[[], float | None]) -> Callable[[], None]:
        """Call `step` again and again in the background, and return a function that ends the calls.

        `step` returns the seconds until its next call, or None to end.
        """
        ...


class HostClock:
    """The host's monotonic clock. It uses `perf_counter`, since `monotonic` ticks every 16 ms on Windows.

    The class holds the functions of `time` itself, since freezegun replaces those that any module holds.
    """

    now_ns = staticmethod(time.perf_counter_ns)
    wall_ns = staticmethod(time.time_ns)

    def sleep(self, seconds: float) -> None:
        """Block this thread for so many seconds, or not at all if they are negative."""
        time.sleep(max(seconds, 0.0))

    def repeat(self, step: Callable[[], float | None]) -> Callable[[], None]:
        """Call `step` on a daemon thread until it returns None, and return a function that ends the calls."""
        stopped = threading.Event()

        def loop() -> None:
            """Call `step`, and wait as long as it asks, until it returns None or the calls are stopped."""
            while (wait_s := step()) is not None and not stopped.wait(wait_s):
                pass

        thread = threading.Thread(target=loop, name="powerbench-sampler", daemon=True)
        thread.start()

        def stop() -> None:
            """End the calls, and wait briefly for the one in progress."""
            stopped.set()
            # A driver call that hangs must not hang the program too.
            thread.join(timeout=2.0)

        return stop


def wall_offset_ns(clock: Clock) -> int:
    """Return wall time minus the time on `clock`. A thread switch only adds to it, so the least of three is kept."""
    return min(-clock.now_ns() + HostClock.wall_ns() for _ in range(3))
