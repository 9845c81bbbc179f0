"""How a sensor's sources follow the true power."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal

from powerbench.core.clock import NS
from powerbench.core.device import POWER_SOURCES, Source

LONGEST_POLLED_S = 0.15
"""The longest burst through which the energy counter is polled rapidly."""
SLOW_BUFFER_S = 0.06
"""A sample buffer with a longer period tells less than the sources that are polled."""


def slow_period_s(stamps_ns: Sequence[int]) -> float | None:
    """The period of a sample buffer's latest stamps, if it is slow."""
    steps_s = [(later - earlier) / NS for earlier, later in pairwise(stamps_ns[-10:])]
    return round(min(median(steps_s), 3.0), 2) if steps_s and median(steps_s) > SLOW_BUFFER_S else None


@dataclass(frozen=True)
class Response:
    """One source's timings: it smooths power exponentially, averages it, delays it and publishes it periodically."""

    period_s: float
    window_s: float
    smoothing_s: float
    delay_s: float
    edge_error_s: float
    """A window's edge at a step of P watts is wrong by P times this, in joules (standard deviation)."""
    exact_stamps: bool = False
    """Whether a buffer's samples were read when they were stamped. An H100 stamps some well after that."""

    def __post_init__(self) -> None:
        if not (self.period_s > 0 and self.smoothing_s > 0 and self.window_s >= 0 and self.edge_error_s >= 0):
            raise ValueError("a source's period and smoothing must be positive, and its window not negative")

    @property
    def is_averaged(self) -> bool:
        """Whether a reading is a mean over more time than lies between two."""
        return self.window_s > 1.5 * self.period_s

    @property
    def unseen(self) -> float:
        """The share of each period that leaves no mark on any reading."""
        return max(1 - (self.window_s + self.smoothing_s) / self.period_s, 0.0)

    @property
    def lag_s(self) -> float:
        """The mean age of the power in a new reading."""
        return self.delay_s + self.smoothing_s + self.window_s / 2

    @property
    def shortest_s(self) -> float:
        """The shortest burst that fills one reading and whose 95% interval is within about a third."""
        return max(0.9 * self.period_s, 0.9 * self.window_s, 8 * self.edge_error_s)

    @property
    def settling_s(self) -> float:
        """How long after a step the smoothing still shows over 2% of it."""
        return 4 * self.smoothing_s

    @property
    def tail_s(self) -> float:
        """How long after a window the readings that describe it keep arriving."""
        return 4 * self.period_s + self.window_s + 2 * self.smoothing_s + max(self.delay_s, 0)


@dataclass(frozen=True)
class SensorModel:
    """The timings of all of a sensor's sources."""

    responses: dict[Source, Response]
    calibrated_at: str | None = None
    """When `calibrate` measured it, in ISO 8601. None for the defaults."""
    timing: Literal["grid", "on-demand", "relayed"] = "grid"
    """When a value is from: the sensor's last update, the moment of asking, or some time before it was passed on."""

    def best(self, sources: tuple[Source, ...]) -> Response:
        """The response of the source that the estimator prefers among these."""
        found = [source for source in POWER_SOURCES if source in sources]
        # Only a slow buffer that was not calibrated is given a window.
        slow = found[0] is Source.BUFFER and self.responses[Source.BUFFER].window_s > 0
        return self.responses[found[1] if slow and len(found) > 1 else found[0]]


DEFAULT_MODEL = SensorModel(
    {
        # Timings as measured on H100s. The errors are wider than theirs, to allow for other cards.
        Source.BUFFER: Response(0.02, 0.0, 0.013, 0.003, 0.002),
        Source.COUNTER: Response(0.1, 0.1, 0.013, -0.004, 0.012),
        Source.AVERAGE: Response(0.1, 1.0, 0.013, 0.005, 0.04),
        Source.INSTANT: Response(0.1, 0.0, 0.013, 0.008, 0.04),
    }
)
