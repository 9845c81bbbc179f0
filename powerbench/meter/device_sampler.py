"""One device's sampler, which all of a process's windows and recordings share. It runs only while it is needed."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from powerbench.core.architectures import has_known_timings
from powerbench.core.clock import NS, Clock
from powerbench.core.device import Source
from powerbench.core.trace import POWER_CHANNELS, Reading
from powerbench.meter.targets import Target
from powerbench.sensors.burst_polls import BurstPoller
from powerbench.sensors.sampler import Sampler, Sink

LINGER_NS = 30 * NS
"""A sampler runs on for this long after the last window, in case another comes."""
_RECENT_NS = 3 * NS
"""A recording gets as much of the past as a sampler of its own would find in the sensor's buffer."""


class DeviceSampler:
    """Starts a device's sampler with the first window, and hands its readings to `keep` and to any recordings.

    `lock` is the meter's. A sampler takes that while it holds its own, so no method that waits for one may hold it.
    """

    def __init__(
        self,
        target: Target,
        clock: Clock,
        lock: AbstractContextManager[object],
        keep: Callable[[str, list[Reading]], None],
    ) -> None:
        self.target = target
        self.card = target.device.card
        self.read_ns = 0
        """When the best source of power was last read."""
        self._clock = clock
        self._lock = lock
        self._keep = keep
        self._sensor = target.sensor_on(clock)
        self._sampler: Sampler | None = None
        self._best_channel = next(
            (POWER_CHANNELS[source] for source in POWER_CHANNELS if source in target.sources), None
        )
        self._users = 0
        self._needed_ns = 0
        self._feeds: tuple[Sink, ...] = ()
        self._recent = deque[tuple[int, list[Reading]]]()
        self._poller = BurstPoller(target.model, clock) if _fits_bursts(target) else None

    def open_window(self, is_alone: bool) -> None:
        """Have the sampler run for one more window. `is_alone` says that the window is on no other device."""
        self._add_user()
        # Several cards' rapid polls would queue for one driver.
        if is_alone and self._poller is not None and (sampler := self._sampler) is not None:
            self._poller.opened(sampler)

    def note_end_mark(self) -> None:
        """Take note that a window's end was marked just now. The GPU may reach that mark much later."""
        if self._poller is not None:
            self._poller.marked()

    def close_window(self, end_ns: int) -> None:
        """Take note that a window ended at this time."""
        self._remove_user(end_ns)
        if self._poller is not None:
            self._poller.closed(end_ns)

    def due_ns(self, start_ns: int, end_ns: int) -> int:
        """Return the time up to which readings bear on a window."""
        due_ns = end_ns + round(self.target.tail_s * NS)
        return due_ns if self._poller is None else max(due_ns, self._poller.done_ns(start_ns, end_ns))

    def catch_up(self, start_ns: int, end_ns: int) -> int:
        """Wait until the sensor has reported a window, and return the time up to which readings bear on it."""
        due_ns = self.due_ns(start_ns, end_ns)
        if self.read_ns < due_ns and (sampler := self._sampler) is not None:
            self._clock.sleep((due_ns - self._clock.now_ns()) / NS)
            sampler.refresh()
        return due_ns

    @contextmanager
    def feeding(self, sink: Sink) -> Iterator[Sampler | None]:
        """Inside this, `sink` gets the readings too. A second sampler would slow the program as much again."""
        is_first = True

        def feed(readings: list[Reading]) -> None:
            nonlocal is_first
            sink([reading for _, batch in self._recent for reading in batch] if is_first else readings)
            is_first = False

        was_running = self._sampler
        with self._lock:
            self._feeds += (feed,)
        try:
            self._add_user()
            if was_running is not None and was_running is self._sampler:
                was_running.refresh()
                was_running.find_phase()
            yield self._sampler
        finally:
            if (sampler := self._sampler) is not None:
                sampler.refresh()
            with self._lock:
                self._feeds = tuple(other for other in self._feeds if other is not feed)
            self._remove_user(self._clock.now_ns())
            # A pass that has begun may still feed it.
            if sampler is not None and sampler.pause():
                sampler.resume()

    def _add_user(self) -> None:
        """Count one more window or recording, and start the sampler if it does not run."""
        with self._lock:
            self._users += 1
            if self._sensor is None or (self._sampler is not None and self._sampler.failure is None):
                return
            sampler = self._sampler = Sampler(self._sensor, self._clock, self._take)
            self._recent.clear()
        sampler.start()
        self._clock.sleep(self.target.lead_s)

    def _remove_user(self, end_ns: int) -> None:
        """Count one window or recording less."""
        with self._lock:
            self._users -= 1
            self._needed_ns = end_ns

    def _take(self, readings: list[Reading]) -> None:
        """Pass a batch of readings on, and end the sampler if it has long had no user."""
        self._keep(self.card, readings)
        now_ns = self._clock.now_ns()
        with self._lock:
            # Most passes of the sampler leave out the slow sources.
            if any(channel == self._best_channel for _, channel, _ in readings):
                self.read_ns = now_ns
            if not self._users and now_ns - self._needed_ns > LINGER_NS and self._sampler is not None:
                self._sampler.end()
                self._sampler = None
            self._recent.append((now_ns, readings))
            while now_ns - self._recent[0][0] > _RECENT_NS:
                self._recent.popleft()
        for feed in self._feeds:
            feed(readings)


def _fits_bursts(target: Target) -> bool:
    """Whether rapid polls of a device's counter help with short bursts, which is known only of cards like ours."""
    sensor = target.device.sensor
    if sensor is None or sensor.slow_buffer_s:
        return False
    return {Source.BUFFER, Source.COUNTER} <= set(sensor.sources) and has_known_timings(target.device)
