"""Polls the energy counter rapidly through a short window that stands alone.

An H100 reads its sensor at each call for the counter, and adds that power times the time since its last read. Left
alone it reads every 20 ms, and misses what a load does between. Polled, its counter follows the load.
"""

from powerbench.core.clock import NS, Clock
from powerbench.core.device import Source
from powerbench.core.response import LONGEST_POLLED_S, SensorModel
from powerbench.sensors.sampler import Sampler

QUIET_NS = round(0.3 * NS)
"""Only a window that opens so long after the last mark is polled. A loop of windows pays nothing."""
_PAUSE_S = 0.001
"""Rapid polls are this far apart, so that others can use the driver between them."""
_PERIODS_AFTER = 2.1
"""Slower polls go on for this many of the counter's periods after a burst has settled, to see two more updates."""


class BurstPoller:
    """Follows the windows on one device, and polls its counter rapidly through those that may be short bursts."""

    def __init__(self, model: SensorModel, clock: Clock) -> None:
        self._clock = clock
        self._period_s = model.responses[Source.COUNTER].period_s
        self._settling_ns = round(model.responses[Source.BUFFER].settling_s * NS)
        self._after_ns = self._settling_ns + round(_PERIODS_AFTER * self._period_s * NS)
        self._mark_ns = clock.now_ns() - QUIET_NS
        self._start_ns = self._rapid_until_ns = self._until_ns = 0
        self._depth = 0

    def opened(self, sampler: Sampler) -> None:
        """Note that a window opens now, and start to poll the counter if no other mark came just before it."""
        last_ns = self._mark_ns
        self._mark_ns = self._clock.now_ns()
        self._depth += 1
        if self._mark_ns - last_ns >= QUIET_NS:
            self._start_ns = self._mark_ns
            self._depth = 1
            self._rapid_until_ns = self._until_ns = self._mark_ns + round(LONGEST_POLLED_S * NS)
            self._clock.repeat(lambda: self._poll(sampler))

    def marked(self) -> None:
        """Note that a mark is set now, so that a window which follows it at once is not taken to stand alone."""
        self._mark_ns = self._clock.now_ns()

    def closed(self, end_ns: int) -> None:
        """Note that a window has closed. After a burst, polls go on until the counter has shown idle power too."""
        self._mark_ns = max(self._mark_ns, end_ns)
        self._depth -= 1
        if self._depth == 0 and end_ns - self._start_ns <= LONGEST_POLLED_S * NS:
            self._rapid_until_ns = end_ns + self._settling_ns
            self._until_ns = end_ns + self._after_ns

    def done_ns(self, start_ns: int, end_ns: int) -> int:
        """Return the time of the last poll that bears on a window, which is its end if it was not polled."""
        polled = self._start_ns <= start_ns and end_ns <= self._start_ns + LONGEST_POLLED_S * NS
        return end_ns + self._after_ns if polled else end_ns

    def _poll(self, sampler: Sampler) -> float | None:
        """Read the counter once, and return the seconds until the next poll, or None if there is none."""
        sampler.refresh(Source.COUNTER)
        now_ns = self._clock.now_ns()
        if now_ns < self._rapid_until_ns:
            return _PAUSE_S
        return min(self._period_s / 3, (self._until_ns - now_ns) / NS) if now_ns < self._until_ns else None
