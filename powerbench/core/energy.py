"""The energy of one window on one device."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeVar

from powerbench.core.flags import Flag, in_order

Z95 = 1.959964
"""A normal 95% interval reaches this many standard errors to each side."""
NOT_MEASURED = "not measured"
CONDITIONS = ("sm_mhz", "temp_c", "sm_active", "tensor_active", "memory_active")
"""The fields that are means of the device's state."""
TimingsBasis = Literal["calibrated", "known", "assumed"]
"""Whether a sensor's timings were measured on this card, on others like it, or on neither. Best first."""


@dataclass(frozen=True)
class Energy:
    """The joules of one window, with their error, method and flags. What is unknown is None, never 0."""

    duration_s: float
    energy_j: float | None = None
    sigma_j: float | None = None
    """The estimate's standard error. It leaves out the sensor's own absolute error."""
    method: str = NOT_MEASURED
    flags: tuple[Flag, ...] = ()
    peak_power_w: float | None = None
    sm_mhz: float | None = None
    temp_c: float | None = None
    sm_active: float | None = None
    """The share of the time in which multiprocessors had work, where the sensor tells."""
    tensor_active: float | None = None
    memory_active: float | None = None
    timings: TimingsBasis | None = None
    """How well the sensor's timings are known, or None for a value that uses no timings."""
    sensor_tolerance: float | None = None
    """The share by which the sensor itself may read high or low, where that is known."""
    shared_sigma_j: float = 0.0
    """The part of `sigma_j` that other windows and devices may have in common, so that it adds in full in a sum."""
    idled: bool | None = None
    """Whether the GPU did no work at all in the window, or None if its sensor cannot tell. A CPU's is None."""

    def flagged(self, *flags: Flag) -> Self:
        """Return a copy that has these flags as well as its own."""
        return replace(self, flags=in_order((*self.flags, *flags)))

    @property
    def independent_sigma_j(self) -> float:
        """The part of `sigma_j` that averages out over many windows or devices. It is 0 without an interval."""
        return math.sqrt(max((self.sigma_j or 0.0) ** 2 - self.shared_sigma_j**2, 0.0))

    @property
    def energy_ci_j(self) -> tuple[float, float] | None:
        """The low and high ends of the energy's 95% interval, or None if it has none."""
        if self.energy_j is None or self.sigma_j is None:
            return None
        return max(self.energy_j - Z95 * self.sigma_j, 0.0), self.energy_j + Z95 * self.sigma_j

    @property
    def power_w(self) -> float | None:
        """The mean power over the window, or None if its energy was not measured."""
        return None if self.energy_j is None else self.energy_j / self.duration_s


AnyEnergy = TypeVar("AnyEnergy", bound=Energy)
