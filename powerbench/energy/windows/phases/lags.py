"""The delays and smoothings that a sensor may have, and how likely each is before its samples are seen.

The fit hangs on the delay: an error of 0.1 ms moves a tenth of a 1 ms phase's energy to its neighbour.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from powerbench.core.device import Source
from powerbench.core.response import DEFAULT_MODEL
from powerbench.energy.sensor_model.timings import Timings

_HOPPER = DEFAULT_MODEL.responses[Source.BUFFER]
_HOPPER_DELAY = NormalDist(0.0034, 0.00005)
"""Against marks on the GPU's clock, five loads on two H200s gave 3.35 to 3.45 ms."""
_HOPPER_SHARE = 0.8
"""A sensor with Hopper's period and smoothing has Hopper's delay with this probability, until its samples tell."""
_KNOWN_DELAY_SIGMA_S = 0.0007
"""`calibrate` finds a delay to about this."""
_CELLS, _REACH_SIGMAS = 13, 2.8
"""The range of delays, out to so many standard errors, is first cut into this many cells."""
_ASSUMED_CELLS = 61
_OTHER_SMOOTHINGS = (0.02, 0.3, 0.6, 1.5)
"""An assumed smoothing may really be so many times as long."""
_ASSUMED_SMOOTHING_SHARE = 0.9
KNOWN_SMOOTHING_ERROR, ASSUMED_SMOOTHING_ERROR = 0.03, 0.1
"""The standard error of a smoothing's length, as a share. Every difference between phases is off by as much."""


class Lag(NamedTuple):
    """A smoothing, and a cell of delays of which the middle stands for all."""

    smoothing_s: float
    delay_s: float
    width_s: float

    def thirds(self) -> list["Lag"]:
        """Return the three cells that this one divides into."""
        width_s = self.width_s / 3
        return [Lag(self.smoothing_s, self.delay_s + step * width_s, width_s) for step in (-1, 0, 1)]


class LagPrior:
    """What is known of a sensor's lag from its timings."""

    def __init__(self, timings: Timings) -> None:
        response = self._response = timings.response
        self._is_assumed = timings.basis == "assumed"
        is_hopper = np.allclose(
            (response.period_s, response.smoothing_s), (_HOPPER.period_s, _HOPPER.smoothing_s), 0.15
        )
        self._hopper_share = _HOPPER_SHARE if is_hopper else 0.0
        sigma_s = max(response.period_s / 4, _KNOWN_DELAY_SIGMA_S) if self._is_assumed else _KNOWN_DELAY_SIGMA_S
        self._delay = NormalDist(response.delay_s, sigma_s)
        self.smoothing_error = ASSUMED_SMOOTHING_ERROR if self._is_assumed else KNOWN_SMOOTHING_ERROR

    def cells(self) -> list[Lag]:
        """Return coarse cells that cover every lag worth trying."""
        count = _ASSUMED_CELLS if self._is_assumed else _CELLS
        width_s = 2 * _REACH_SIGMAS * self._delay.stdev / count
        middle_s = _HOPPER_DELAY.mean if self._hopper_share else self._delay.mean
        factors = (1.0, *_OTHER_SMOOTHINGS) if self._is_assumed else (1.0,)
        return [
            Lag(factor * self._response.smoothing_s, middle_s + (step - count // 2) * width_s, width_s)
            for factor in factors
            for step in range(count)
        ]

    def probability(self, lag: Lag) -> float:
        """Return the probability that the sensor's lag is in a cell."""

        def within(delay: NormalDist) -> float:
            return delay.cdf(lag.delay_s + lag.width_s / 2) - delay.cdf(lag.delay_s - lag.width_s / 2)

        if lag.smoothing_s != self._response.smoothing_s:
            return (1 - _ASSUMED_SMOOTHING_SHARE) / len(_OTHER_SMOOTHINGS) * within(self._delay)
        return self._hopper_share * within(_HOPPER_DELAY) + (1 - self._hopper_share) * within(self._delay)
