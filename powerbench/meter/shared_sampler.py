"""One sampler for each GPU, shared by all of a process's windows and recordings, and running only while needed."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from powerbench.core.architectures import has_known_timings
from powerbench.core.clock import NS, Clock, HostClock
from powerbench.core.device import Device, Source
from powerbench.core.trace import POWER_CHANNELS, Reading, Trace
from powerbench.energy.estimator import Estimator
from powerbench.meter.backlog import BACKLOG
from powerbench.meter.nesting import Level
from powerbench.meter.process import cuda_visible_devices
from powerbench.meter.synchronize import current_gpu
from powerbench.meter.targets import CURRENT, Target, find_targets
from powerbench.sensors.burst_polls import BurstPoller
from powerbench.sensors.rocm import VARIABLES
from powerbench.sensors.sampler import Sampler, Sink

_LINGER_NS = 30 * NS
_PAGE_NS = 15 * NS
_PAGES_AHEAD = 8
_RECENT_NS = 3 * NS
"""A recording gets as much of the past as a sampler of its own would find in the sensor's buffer."""


class Page:
    """Some seconds of readings. Pages link forward only, so those that no window needs any more are freed."""

    def __init__(self, start_ns: int) -> None:
        self.start_ns = start_ns
        self.content: list[Reading] | Trace = []
        self.next: Page | None = None

    def onward(self) -> Iterator["Page"]:
        page: Page | None = self
        while page is not None:
            yield page
            page = page.next

    def trace(self) -> Trace:
        content = self.content
        return content if isinstance(content, Trace) else Trace.from_readings(content.copy())


class SharedSampler:
    """One device's sampler and recent readings. It starts with the first window, and ends some time after the last."""

    def __init__(self, target: Target, clock: Clock) -> None:
        self._clock = clock
        self.target = target
        self.card = target.device.card
        self.outermost = Level()
        self.sampler: Sampler | None = None
        self._sensor = target.sensor_on(clock)
        self._best_channel = next(
            (channel for source, channel in POWER_CHANNELS.items() if source in target.sources), None
        )
        self._lock = threading.RLock()
        self._users = 0
        self._needed_ns = self._read_ns = 0
        self._previous = self._current = Page(self._clock.now_ns())
        self._cached: tuple[int, int, Estimator] | None = None
        self._feeds: tuple[Sink, ...] = ()
        self._recent = deque[tuple[int, list[Reading]]]()
        info = target.device.sensor
        fits_bursts = (
            info is not None and {Source.BUFFER, Source.COUNTER} <= set(info.sources) and not info.slow_buffer_s
        )
        # What rapid polls do to the counter is known only of the cards that we have measured.
        self._poller = BurstPoller(target.model, clock) if fits_bursts and has_known_timings(target.device) else None

    def open(self, alone: bool) -> Page:
        """Open a window, and give the first page that may hold its readings. `alone` says it is on no other device."""
        page = self._need()
        # Several cards' rapid polls would queue for one driver.
        if alone and self._poller is not None and (running := self.sampler) is not None:
            self._poller.opened(running)
        return page

    def opened(self, start_ns: int, alone: bool) -> Page:
        """As `open`, for a window that opened a moment ago, and close behind another."""
        with self._lock:
            self._users += 1
            page = self._previous
        if alone and self._poller is not None:
            self._poller.followed(start_ns)
        return page

    def close(self, end_ns: int) -> None:
        self._let_go(end_ns)
        if self._poller is not None:
            self._poller.closed(end_ns)

    @contextmanager
    def feeding(self, sink: Sink) -> Iterator[Sampler | None]:
        """Inside this, `sink` gets the readings too. A second sampler would slow the program as much again."""
        is_first = True

        def feed(readings: list[Reading]) -> None:
            nonlocal is_first
            sink([each for _, earlier in self._recent for each in earlier] if is_first else readings)
            is_first = False

        running = self.sampler
        with self._lock:
            self._feeds += (feed,)
        try:
            self._need()
            if running is not None and running is self.sampler:
                running.refresh()
                running.find_phase()
            yield self.sampler
        finally:
            if (sampler := self.sampler) is not None:
                sampler.refresh()
            with self._lock:
                self._feeds = tuple(each for each in self._feeds if each is not feed)
            self._let_go(self._clock.now_ns())
            # A pass that has begun may still feed it.
            if sampler is not None and sampler.pause():
                sampler.resume()

    def estimator(self, page: Page, start_ns: int, end_ns: int) -> Estimator:
        """An estimator that covers a window. It waits, if need be, for the sensor to report the window's end."""
        due_ns = end_ns + round(self.target.tail_s * NS)
        if self._poller is not None:
            due_ns = max(due_ns, self._poller.done_ns(start_ns, end_ns))
        if self._read_ns < due_ns and (sampler := self.sampler) is not None:
            self._clock.sleep((due_ns - self._clock.now_ns()) / NS)
            sampler.refresh()
        cached = self._cached
        if cached is None or page.start_ns < cached[0] or due_ns > cached[1]:
            cached = self._cached = self._estimator(page, due_ns)
        return cached[2]

    def _need(self) -> Page:
        """Count one more user, and have the sampler run."""
        with self._lock:
            self._users += 1
            page, sampler = self._previous, None
            if self._sensor is not None and (self.sampler is None or self.sampler.failure is not None):
                sampler = self.sampler = Sampler(self._sensor, self._clock, self._keep)
                self._recent.clear()
        if sampler is not None:
            sampler.start()
            self._clock.sleep(self.target.lead_s)
        return page

    def _let_go(self, end_ns: int) -> None:
        with self._lock:
            self._users -= 1
            self._needed_ns = end_ns

    def _estimator(self, first: Page, due_ns: int) -> tuple[int, int, Estimator]:
        """An estimator, after the times that it covers. It reaches well past `due_ns`, to serve later windows too."""
        until_ns, traces = self._read_ns, []
        for page in first.onward():
            if page.start_ns > due_ns + _PAGES_AHEAD * _PAGE_NS:
                until_ns = page.start_ns - NS
                break
            traces.append(page.trace())
        return first.start_ns, until_ns, Estimator(Trace.join(traces), self.target.model, self.target.device)

    def _keep(self, readings: list[Reading]) -> None:
        BACKLOG.settle()
        now_ns = self._clock.now_ns()
        with self._lock:
            page = self._current
            if now_ns - page.start_ns > _PAGE_NS:
                page.content, page.next = page.trace(), Page(now_ns)
                self._previous, self._current = page, page.next
            assert isinstance(self._current.content, list)
            self._current.content += readings
            # Most passes of the sampler leave out the slow sources.
            if any(channel == self._best_channel for _, channel, _ in readings):
                self._read_ns = now_ns
            if not self._users and now_ns - self._needed_ns > _LINGER_NS and self.sampler is not None:
                self.sampler.end()
                self.sampler = None
            self._recent.append((now_ns, readings))
            while now_ns - self._recent[0][0] > _RECENT_NS:
                self._recent.popleft()
        for feed in self._feeds:
            feed(readings)


class SamplerPool:
    """Hands out one SharedSampler for each device, and starts afresh in a forked child."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._rocm = False
        """Whether ROCm's variables may matter. Reading them would add a microsecond to every marker."""
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._hold, after_in_parent=self._release, after_in_child=self._reset)

    def current_samplers(self) -> tuple[SharedSampler, ...]:
        """The sampler of the GPU that the process uses now."""
        return self.samplers((CURRENT,), current_gpu())

    def samplers(self, wanted: tuple[str, ...], current: int | None = None) -> tuple[SharedSampler, ...]:
        """The samplers of the devices named. Finding devices is slow, so each answer is kept."""
        visible = cuda_visible_devices(), self._rocm and tuple(map(os.environ.get, VARIABLES))
        request = wanted, current, visible
        if (found := self._by_request.get(request)) is None:
            with self._lock:
                targets = find_targets(wanted)
                self._rocm |= not all(each.device.is_nvidia or each.device.simulated for each in targets)
                found = self._by_request[request] = tuple(map(self._sampler, targets))
        return found

    def feeding(self, target: Target, sink: Sink) -> AbstractContextManager[Sampler | None]:
        with self._lock:
            return self._sampler(target).feeding(sink)

    def _sampler(self, target: Target) -> SharedSampler:
        # What a sensor tells of itself, such as its limit, may change between two requests.
        if (device := replace(target.device, sensor=None)) not in self._by_device:
            self._by_device[device] = SharedSampler(target, self.clock)
        return self._by_device[device]

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._by_device: dict[Device, SharedSampler] = {}
        self._by_request: dict[object, tuple[SharedSampler, ...]] = {}

    def _hold(self) -> None:
        # Finding devices calls NVML too. The samplers pause themselves.
        self._lock.acquire()

    def _release(self) -> None:
        self._lock.release()


POOL = SamplerPool(HostClock())
"""Serves every window and recording, so that a process reads each GPU once."""
