"""A fast sensor's samples, dated as exactly as they can be, for fitting phases that are shorter than its period."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.trace import Bools, Floats, Ints
from powerbench.energy.arrays import rising_indices
from powerbench.energy.sensor_model.timings import Timings
from powerbench.energy.sensor_model.update_times import grid_times

_ON_TIME_PERIODS, _LATEST_PERIODS = 0.025, 0.2
"""A stamp within the first of its grid is on time. One that is later than the second tells too little of its time."""
_LEAST_SPACING_PERIODS = 0.2


@dataclass(frozen=True)
class PointSamples:
    """Readings of smoothed power at known moments. The sensor's delay has not been taken off their times."""

    t_ns: Ints
    power_w: Floats
    is_late: Bools
    """Whether the sample was stamped late. Some cards read such a sample on time, and others read it late."""
    timings: Timings

    def take(self, which: Bools | slice) -> Self:
        """Return some of the samples."""
        return replace(self, t_ns=self.t_ns[which], power_w=self.power_w[which], is_late=self.is_late[which])

    def between(self, start_ns: int, end_ns: int) -> Self:
        """Return the samples from one time up to another."""
        return self.take(slice(*np.searchsorted(self.t_ns, (start_ns, end_ns))))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Join samples of one sensor that follow one another."""
        return cls(
            t_ns=np.concatenate([part.t_ns for part in parts]),
            power_w=np.concatenate([part.power_w for part in parts]),
            is_late=np.concatenate([part.is_late for part in parts]),
            timings=parts[0].timings,
        )


def point_samples(stamps_s: Floats, power_w: Floats, timings: Timings, origin_ns: int) -> PointSamples:
    """Return samples on the grid that their stamps show, without those that were stamped far from it."""
    period_s = timings.response.period_s
    t_s = stamps_s if timings.response.exact_stamps else grid_times(stamps_s, period_s)
    late_periods = (stamps_s - t_s) / period_s
    kept = np.flatnonzero(late_periods <= _LATEST_PERIODS)
    kept = kept[rising_indices(t_s[kept], _LEAST_SPACING_PERIODS * period_s)]
    t_ns = origin_ns + np.round(t_s[kept] * NS).astype(np.int64)
    return PointSamples(t_ns, power_w[kept], late_periods[kept] > _ON_TIME_PERIODS, timings)
