"""Describes how a sensor's sources follow the true power."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal

from powerbench.core.clock import NS
from powerbench.core.device import POWER_SOURCES, Source

NVML_PERIOD_S = 0.1
"""NVML updates its counter and its polled power this often on most cards."""
NVML_AVERAGE_S = 1.0
"""NVML's averaged power is the mean over this long."""
SEVERAL_PERIODS = 1.5
"""An average or a smoothing that is longer than this many periods spreads a step over several readings."""
LONGEST_POLLED_S = 0.15
"""The energy counter is polled rapidly through a burst of up to this length."""
SLOW_BUFFER_S = 0.06
"""A sample buffer with a longer period tells less than the sources that are polled."""
_STAMPS_FOR_PERIOD = 10
"""A buffer's period is judged from this many of its latest stamps."""
_LONGEST_BUFFER_PERIOD_S = 3.0
"""A buffer's period is taken to be at most this long."""


def slow_period_s(stamps_ns: Sequence[int]) -> float | None:
    """Return the period of a sample buffer's latest stamps if it is slow, and otherwise None."""
    steps_s = [(later - earlier) / NS for earlier, later in pairwise(stamps_ns[-_STAMPS_FOR_PERIOD:])]
    if not steps_s or median(steps_s) <= SLOW_BUFFER_S:
        return None
    return round(min(median(steps_s), _LONGEST_BUFFER_PERIOD_S), 2)


@dataclass(frozen=True)
class Response:
    """How one source follows true power: it smooths it, averages it, delays it and publishes it periodically."""

    period_s: float
    """The time between two updates."""
    window_s: float
    """The time over which an update is a mean, or 0 if it is a point."""
    smoothing_s: float
    """The time constant of the exponential smoothing."""
    delay_s: float
    """How long after the end of its window an update appears."""
    edge_error_s: float
    """The standard error in the time of a step: at a step of P watts, a window is off by P times this in joules."""
    exact_stamps: bool = False
    """Whether a buffer's samples were read when they were stamped. An H100 stamps some well after that."""

    def __post_init__(self) -> None:
        if not (self.period_s > 0 and self.smoothing_s > 0 and self.window_s >= 0 and self.edge_error_s >= 0):
            raise ValueError("a source's period and smoothing must be positive, and its window not negative")

    @property
    def is_averaged(self) -> bool:
        """Whether a reading is a mean over more time than lies between two."""
        return self.window_s > SEVERAL_PERIODS * self.period_s

    @property
    def is_smoothed(self) -> bool:
        """Whether its exponential smoothing is slower than the time between two readings."""
        return self.smoothing_s > SEVERAL_PERIODS * self.period_s

    @property
    def unseen_share(self) -> float:
        """The share of each period that leaves no mark on any reading."""
        return max(1 - (self.window_s + self.smoothing_s) / self.period_s, 0.0)

    @property
    def lag_s(self) -> float:
        """The mean age of the power in a new reading."""
        return self.delay_s + self.smoothing_s + self.window_s / 2

    @property
    def shortest_s(self) -> float:
        """The length of the shortest burst that fills one reading and whose 95% interval is within about a third."""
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
    """The time at which `calibrate` measured it, in ISO 8601, or None if it was not measured."""
    timing: Literal["grid", "on-demand", "relayed"] = "grid"
    """Whether a value is from the sensor's last update, from the moment of asking, or from before it was passed on."""

    def best(self, sources: tuple[Source, ...]) -> Response:
        """Return the response of the source that the estimator prefers among these."""
        offered = [source for source in POWER_SOURCES if source in sources]
        # Only a slow buffer that was not calibrated is given a window.
        buffer_is_slow = offered[0] is Source.BUFFER and self.responses[Source.BUFFER].window_s > 0
        return self.responses[offered[1] if buffer_is_slow and len(offered) > 1 else offered[0]]


DEFAULT_MODEL = SensorModel(
    {
        # These timings were measured on H100s. The errors are wider than theirs, to allow for other cards.
        Source.BUFFER: Response(period_s=0.02, window_s=0.0, smoothing_s=0.013, delay_s=0.003, edge_error_s=0.002),
        Source.COUNTER: Response(period_s=0.1, window_s=0.1, smoothing_s=0.013, delay_s=-0.004, edge_error_s=0.012),
        Source.AVERAGE: Response(period_s=0.1, window_s=1.0, smoothing_s=0.013, delay_s=0.005, edge_error_s=0.04),
        Source.INSTANT: Response(period_s=0.1, window_s=0.0, smoothing_s=0.013, delay_s=0.008, edge_error_s=0.04),
    }
)
