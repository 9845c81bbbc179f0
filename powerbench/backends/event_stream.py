"""Times a CUDA stream's work with events, whichever library makes the calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from powerbench.backends.kernel_jobs import Launch
from powerbench.core.clock import Clock, Span


class EventStream(ABC):
    """Times the launches of a `Queue` with CUDA events, which a subclass records and waits for.

    Jobs share the stream that their ops run on. Their copies take a side stream, so they wait for no other job.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._spare_events: list[Any] = []
        self._last_event: Any = None

    @abstractmethod
    def _record(self, event: Any | None, aside: bool = False) -> Any:
        """Record an event, or with None a new one, and return it. With `aside`, it goes on the side stream."""

    @abstractmethod
    def _wait(self, event: Any) -> None:
        """Block until an event has happened on the device."""

    @abstractmethod
    def _elapsed_ms(self, start: Any, end: Any) -> float:
        """Return the milliseconds between two events that have happened."""

    def _repeated(self, launch: Launch, ops: int) -> Launch:
        """Return a launch that queues `ops` repeats of another."""
        return lambda: [launch() for _ in range(ops)]

    def tie_clocks(self) -> None:
        """Measure the host's clock against the device's. Events are seen late, so the earliest of five counts."""
        origin = self._event(aside=True)
        guesses_ns = []
        for _ in range(5):
            event = self._event(aside=True)
            self._wait(event)
            guesses_ns.append(self._clock.now_ns() - self._elapsed_ns(origin, event))
            self._spare_events.append(event)
        self._origin = origin, min(guesses_ns)

    def submit(self, launch: Launch, ops: int) -> Callable[[], Span]:
        """Queue `ops` launches, and return a function that waits for them and tells when they ran."""
        queue_all = launch if ops == 1 else self._repeated(launch, ops)
        origin, origin_ns = self._origin
        start = self._event()
        queue_all()
        end = self._event()
        self._mark_last()

        def wait() -> Span:
            self._wait(end)
            start_ns = origin_ns + self._elapsed_ns(origin, start)
            span = Span(start_ns, start_ns + self._elapsed_ns(start, end))
            self._spare_events += (start, end)
            return span

        return wait

    def _mark_last(self) -> None:
        """Record an event at the end of this job's work so far, for `_finish` to wait for."""
        self._last_event = self._record(self._last_event)

    def _finish(self) -> None:
        """Wait until this job's queued work is done."""
        if self._last_event is not None:
            self._wait(self._last_event)

    def _event(self, aside: bool = False) -> Any:
        """Record an event and return it, reusing a spare one if there is any."""
        return self._record(self._spare_events.pop() if self._spare_events else None, aside)

    def _elapsed_ns(self, start: Any, end: Any) -> int:
        """Return the nanoseconds between two events that have happened."""
        return round(self._elapsed_ms(start, end) * 1e6)
