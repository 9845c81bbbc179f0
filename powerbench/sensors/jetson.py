"""Reads Jetson modules through their INA3221 monitors."""

from collections.abc import Sequence
from typing import NamedTuple

from powerbench.core.clock import Clock
from powerbench.core.device import Device, SensorFacts, SensorInfo, Source
from powerbench.core.errors import UnsupportedSensorError
from powerbench.sensors import sysfs

_TOTAL_RAILS = (
    ("VDD_IN",),
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),
)
"""Each set of rails sums to a whole module: that of a Nano or an NX, of an AGX Orin, and of an AGX Xavier."""
_NOT_ON_A_BUS = (None, "0000:00:00.0")
_MOST_W = 100.0
"""No module with these rails draws this much. The largest, an AGX Orin Industrial, is rated for 75 W."""


class _Rail(NamedTuple):
    """The polls of one channel of an INA3221."""

    volts: sysfs.Poll
    amperes: sysfs.Poll
    critical_amperes: sysfs.Poll
    """The current at which the module is throttled. Where none is set, it is the most that the monitor can read."""


class JetsonSensor(sysfs.SysfsSensor):
    """Reads the power of a Jetson's whole module, as the sensor of both its GPU and its CPU."""

    name = "jetson"

    def __init__(self, device: Device, clock: Clock) -> None:
        rails = {
            sysfs.text(folder / f"in{channel}_label"): _Rail(
                sysfs.poll(folder / f"in{channel}_input", 1e3),
                sysfs.poll(folder / f"curr{channel}_input", 1e3),
                sysfs.poll(folder / f"curr{channel}_crit", 1e3),
            )
            for folder in sysfs.hwmons("ina3221")
            # Its further channels are shunt voltages and a sum.
            for channel in (1, 2, 3)
        }
        whole = next((names for names in _TOTAL_RAILS if rails.keys() >= set(names)), None)
        if whole is None:
            labels = ", ".join(filter(None, rails)) or "none"
            raise UnsupportedSensorError(f"this Jetson's rails are not known: {labels}")
        note = f"The sensor counts the whole module, CPU and memory included: {' + '.join(whole)}."
        supplies = [rails[name] for name in whole]
        info = SensorInfo(
            name=self.name,
            sources=(Source.INSTANT,),
            scope="module",
            note=note,
            facts=SensorFacts(default_limit_w=_MOST_W),
            peak_limit_w=_peak_limit_w(supplies),
        )
        super().__init__(info, clock, lambda: sum(rail.volts() * rail.amperes() for rail in supplies))

    @classmethod
    def can_read(cls, device: Device) -> bool:
        """Return whether the device is the CPU or the built-in GPU of a Jetson."""
        built_in = device.kind == "cpu" or (device.is_nvidia and device.pci in _NOT_ON_A_BUS)
        return built_in and "nvidia,tegra" in sysfs.text(sysfs.root() / "firmware/devicetree/base/compatible")


def _peak_limit_w(rails: Sequence[_Rail]) -> float | None:
    """Return the power of some rails at their critical currents, or None unless each of them tells its own."""
    limits_w = [(sysfs.optional(rail.volts) or 0.0) * (sysfs.optional(rail.critical_amperes) or 0.0) for rail in rails]
    return min(sum(limits_w), _MOST_W) if min(limits_w) > 0 else None
