"""Reads a sensor in the background, each source at its own pace."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

from powerbench.core.clock import NS, Clock
from powerbench.core.device import POWER_SOURCES, Source
from powerbench.core.errors import SensorError, SensorLostError
from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.trace import Channel, Reading
from powerbench.sensors.base import Sensor

Sink = Callable[[list[Reading]], None]
"""A sink takes each batch of readings."""
STALL_S = 1.0
"""A sampler that has not run for this long has stalled."""
_GIVE_UP_S = 5.0
"""A sensor whose every source fails for this long is gone."""
_PHASE_POLLS, _PHASE_PERIOD_S = 8, 0.012
"""At the start and after a stall, a few quick reads of the counter show when it updates."""
# These odd times between reads walk across the sensor's 100 ms grid, which reveals its phase.
_BUFFERED_TICK_S = 0.2309
_COUNTER_TICK_S = 0.0809
_POLLED_TICK_S = 0.0103
_SAMPLERS: "weakref.WeakValueDictionary[int, Sampler]" = weakref.WeakValueDictionary()
_FORKING = threading.local()


def usual_pace_s(sensor: Sensor) -> dict[Source, float]:
    """Return the seconds to leave between reads of each of a sensor's sources."""
    sources = sensor.info.sources
    model = sensor.model or DEFAULT_MODEL
    if model.timing != "grid":
        tick_s = model.best(sources).period_s
        pace = {Source.STATUS: 4 * tick_s}
    elif Source.BUFFER in sources and not sensor.info.slow_buffer_s:
        # The buffer holds 2.4 s, so power needs few reads. Each read takes the GIL from the measured program.
        tick_s = _BUFFERED_TICK_S
        pace = dict.fromkeys(POWER_SOURCES, 2 * tick_s)
    elif Source.COUNTER in sources:
        tick_s = _COUNTER_TICK_S
        pace = {Source.BUFFER: 6 * tick_s}
    else:
        tick_s = _POLLED_TICK_S
        pace = {Source.STATUS: 20 * tick_s, Source.BUFFER: 40 * tick_s}
    pace |= {Source.ACTIVITY: 2 * _BUFFERED_TICK_S, Source.PROCESSES: 4 * _BUFFERED_TICK_S}
    return {source: pace.get(source, tick_s) for source in Source if source in sources}


class Sampler:
    """Polls a sensor and hands its readings to `sink`, and marks its own stalls and death among them.

    `sink` is called by one thread at a time. If it raises, the sampler ends and `failure` holds the cause.
    """

    def __init__(
        self,
        sensor: Sensor,
        clock: Clock,
        sink: Sink,
        pace_s: Mapping[Source, float] | None = None,
    ) -> None:
        self._sensor = sensor
        self._clock = clock
        self._sink = sink
        pace_s = pace_s or usual_pace_s(sensor)
        self._tick_s = min(pace_s.values())
        self._ticks_between = {source: round(period_s / self._tick_s) for source, period_s in pace_s.items()}
        self._ticks = 0
        self._phase_polls_left = _PHASE_POLLS
        self._lock = threading.Lock()
        self._last_ns = self._last_success_ns = clock.now_ns()
        self._stop: Callable[[], None] | None = None
        self._ended = False
        self.failure: Exception | None = None
        _SAMPLERS[id(self)] = self

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self._sensor.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Read every source once, and then go on reading in the background."""
        self.refresh()
        self._stop = self._clock.repeat(self._tick)

    def stop(self) -> None:
        """End the background reads, read every source a last time, and close the sensor."""
        if self._stop is not None:
            self._stop()
            self._stop = None
            self.refresh()
        self.end()
        self._sensor.close()

    def end(self) -> None:
        """Take no more readings. Unlike `stop`, this does not wait, so `sink` may call it."""
        self._ended = True

    @property
    def answering(self) -> bool:
        """Whether the last pass read anything. A sensor that does not answer is given a few seconds to return."""
        return self._last_success_ns == self._last_ns

    def pause(self) -> bool:
        """Keep the sampler out of the driver until `resume`. Return False if a call that it is in does not end."""
        return self._lock.acquire(timeout=2.0)

    def resume(self) -> None:
        """Let the sampler read again after `pause`."""
        self._lock.release()

    def refresh(self, *sources: Source) -> None:
        """Read these sources now, or by default all of them, so that the sink has all that the sensor knows."""
        self._collect(list(sources or self._ticks_between))

    def find_phase(self) -> None:
        """Make a few quick reads of the counter, as at the start, which show when it updates."""
        self._phase_polls_left = _PHASE_POLLS

    def _tick(self) -> float | None:
        """Read the sources that are due, and return the seconds until the next tick, or None once it has ended."""
        if self._phase_polls_left and Source.COUNTER in self._ticks_between and not self._ended:
            self._phase_polls_left -= 1
            self._collect([Source.COUNTER])
            return _PHASE_PERIOD_S
        self._ticks += 1
        self._collect([source for source, ticks in self._ticks_between.items() if self._ticks % ticks == 0])
        return None if self._ended else self._tick_s

    def _collect(self, sources: list[Source]) -> None:
        """Read some sources and hand their readings to the sink, unless the sampler is paused or has ended."""
        if not self.pause():
            return
        try:
            if not self._ended:
                self._sink(self._read(sources))
        except Exception as error:
            self._die(error)
        finally:
            self.resume()

    def _read(self, sources: list[Source]) -> list[Reading]:
        """Return the readings of some sources, with a mark for any stall. Raises if the sensor is lost."""
        if self._clock.now_ns() - self._last_ns > STALL_S * NS:
            sources = list(self._ticks_between)
        readings: list[Reading] = []
        errors = []
        for source in sources:
            try:
                readings += self._sensor.read(source)
            except SensorLostError:
                raise
            except SensorError as error:
                errors.append(error)
        now_ns = self._clock.now_ns()
        if now_ns - self._last_ns > STALL_S * NS:
            readings.append((now_ns, Channel.STALL_S, (now_ns - self._last_ns) / NS))
            self.find_phase()
        self._last_ns = now_ns
        if len(errors) < len(sources):
            self._last_success_ns = now_ns
        elif errors and now_ns - self._last_success_ns > _GIVE_UP_S * NS:
            raise errors[0]
        return readings

    def _die(self, error: Exception) -> None:
        """End the sampler on an error, and mark its death among the readings."""
        self.failure = error
        self._ended = True
        # The sink itself may be what failed, and `failure` already says why.
        with suppress(Exception):
            self._sink([(self._last_success_ns, Channel.SAMPLER_DIED, 1.0)])


def pause_all() -> None:
    """Pause every sampler before a fork. A child forked during an NVML call would inherit NVML's lock for ever."""
    if not getattr(_FORKING, "paused", None):
        samplers = (reference() for reference in _SAMPLERS.valuerefs())
        _FORKING.paused = [sampler for sampler in samplers if sampler and sampler.pause()]


def _forget_all() -> None:
    """Forget the parent's samplers in a forked child, where their threads do not run."""
    _SAMPLERS.clear()
    _FORKING.paused = []


def _resume_all() -> None:
    """Resume the samplers that were paused for a fork."""
    while _FORKING.paused:
        _FORKING.paused.pop().resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=pause_all, after_in_parent=_resume_all, after_in_child=_forget_all)
