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
"""The time between rapid polls, in which others can use the driver."""


class BurstPoller:
    """Follows one device's marks, and polls through the windows that may be bursts."""

    def __init__(self, model: SensorModel, clock: Clock) -> None:
        self._clock = clock
        self._period_s = model.responses[Source.COUNTER].period_s
        self._settling_ns = round(model.responses[Source.BUFFER].settling_s * NS)
        self._after_ns = self._settling_ns + round(2.1 * self._period_s * NS)
        self._mark_ns = clock.now_ns() - QUIET_NS
        self._start_ns = self._rapid_until_ns = self._until_ns = 0
        self._depth = 0

    def opened(self, sampler: Sampler) -> None:
        """Note that a window opens, and start to poll if it stands alone."""
        last_ns, self._mark_ns = self._mark_ns, self._clock.now_ns()
        self._depth += 1
        if self._mark_ns - last_ns >= QUIET_NS:
            self._start_ns, self._depth = self._mark_ns, 1
            self._rapid_until_ns = self._until_ns = self._mark_ns + round(LONGEST_POLLED_S * NS)
            self._clock.repeat(lambda: self._poll(sampler))

    def followed(self, start_ns: int) -> None:
        """Note that a window opened which does not stand alone."""
        self._mark_ns = max(self._mark_ns, start_ns)
        self._depth += 1

    def closed(self, end_ns: int) -> None:
        """Note that a window has closed. After a burst, polls go on until the counter has shown idle power too."""
        self._mark_ns = end_ns
        self._depth -= 1
        if self._depth == 0 and end_ns - self._start_ns <= LONGEST_POLLED_S * NS:
            self._rapid_until_ns, self._until_ns = end_ns + self._settling_ns, end_ns + self._after_ns

    def done_ns(self, start_ns: int, end_ns: int) -> int:
        """When the last poll that bears on a window is made."""
        polled = self._start_ns <= start_ns and end_ns <= self._start_ns + LONGEST_POLLED_S * NS
        return end_ns + self._after_ns if polled else end_ns

    def _poll(self, sampler: Sampler) -> float | None:
        sampler.refresh(Source.COUNTER)
        now_ns = self._clock.now_ns()
        if now_ns < self._rapid_until_ns:
            return _PAUSE_S
        return min(self._period_s / 3, (self._until_ns - now_ns) / NS) if now_ns < self._until_ns else None
