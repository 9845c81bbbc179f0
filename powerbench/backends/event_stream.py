"""Times a CUDA stream's work with events, whichever library makes the calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from powerbench.backends.kernel_jobs import Launch
from powerbench.core.clock import Clock, Span


class EventStream(ABC):
    """The timing half of a `Queue`, over a subclass's calls for events.

    Jobs share the stream that their ops run on. Their copies take a side stream, so they wait for no other job.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._spare_events: list[Any] = []
        self._last_event: Any = None

    @abstractmethod
    def _record(self, event: Any | None, aside: bool = False) -> Any:
        """Records the event, or with None a new one, and returns it. With `aside`, on the side stream."""

    @abstractmethod
    def _wait(self, event: Any) -> None: ...

    @abstractmethod
    def _elapsed_ms(self, start: Any, end: Any) -> float: ...

    def _repeated(self, launch: Launch, ops: int) -> Launch:
        return lambda: [launch() for _ in range(ops)]

    def tie_clocks(self) -> None:
        """Find the device's time on the host's clock. The host sees events late, so the earliest of a few counts."""
        origin, guesses_ns = self._event(aside=True), []
        for _ in range(5):
            event = self._event(aside=True)
            self._wait(event)
            guesses_ns.append(self._clock.now_ns() - self._elapsed_ns(origin, event))
            self._spare_events.append(event)
        self._origin = origin, min(guesses_ns)

    def submit(self, launch: Launch, ops: int) -> Callable[[], Span]:
        queue_all = launch if ops == 1 else self._repeated(launch, ops)
        (origin, origin_ns), start = self._origin, self._event()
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
        """Note where this job's work ends, for `_finish`."""
        self._last_event = self._record(self._last_event)

    def _finish(self) -> None:
        if self._last_event is not None:
            self._wait(self._last_event)

    def _event(self, aside: bool = False) -> Any:
        return self._record(self._spare_events.pop() if self._spare_events else None, aside)

    def _elapsed_ns(self, start: Any, end: Any) -> int:
        return round(self._elapsed_ms(start, end) * 1e6)
