"""Reads Intel's discrete GPUs through the hardware monitor of i915 or xe."""

from pathlib import Path

from powerbench.core.clock import Clock
from powerbench.core.device import Device, SensorFacts, SensorInfo, Source
from powerbench.core.errors import UnsupportedSensorError
from powerbench.sensors import sysfs

_MOST_W = 1000.0
"""No card of Intel's draws this much. The largest, a Max 1550, is rated for 600 W."""
_LIMITS = ("max", "rated_max", "cap")
"""These are the names of the sustained limit (PL1), its default, and the burst limit (PL2)."""


class I915Sensor(sysfs.HwmonSensor):
    """Reads the energy counter of a GPU that i915 drives."""

    name, vendor = "i915", "Intel"

    def __init__(self, device: Device, clock: Clock) -> None:
        folder = self.folders()[str(device.pci)]
        counters = {
            sysfs.text(path.with_name(path.name.replace("input", "label"))): path
            for path in sorted(folder.glob("energy*_input"), reverse=True)
        }
        label = next((label for label in ("card", "", "pkg") if label in counters), None)
        if label is None:
            raise UnsupportedSensorError("this card does not report its energy")
        note = "The sensor counts the GPU's package, and not the whole card." if label == "pkg" else None
        info = SensorInfo(
            name=self.name,
            sources=(Source.COUNTER,),
            scope="package" if note else "board",
            note=note,
            facts=SensorFacts(default_limit_w=_MOST_W),
            peak_limit_w=_peak_limit_w(folder),
        )
        super().__init__(info, clock, sysfs.poll(counters[label], 1e6), sysfs.temperature(folder))


class XeSensor(I915Sensor):
    """Reads the energy counter of a GPU that xe drives: the whole card's, or else its package's."""

    name = "xe"


def _peak_limit_w(folder: Path) -> float | None:
    """Return a card's highest limit, or None if it tells none. With no critical limit, the others allow for turbo.

    The card's and the package's channels are both read, since Linux has moved the critical limit between them.
    """
    critical_w = sysfs.highest_limit_w(folder.glob("power[12]_crit"))
    others_w = sysfs.highest_limit_w(path for name in _LIMITS for path in folder.glob(f"power[12]_{name}"))
    peak_w = max(critical_w, others_w) if critical_w else sysfs.TURBO_FACTOR * others_w
    return min(peak_w, _MOST_W) or None
