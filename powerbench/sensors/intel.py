"""Reads Intel's discrete GPUs through the hardware monitor of i915 or xe."""

from powerbench.core.clock import Clock
from powerbench.core.device import Device, SensorInfo, Source
from powerbench.core.errors import UnsupportedSensorError
from powerbench.sensors import sysfs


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
        info = SensorInfo(self.name, (Source.COUNTER,), "package" if note else "board", note=note)
        super().__init__(info, clock, sysfs.poll(counters[label], 1e6), sysfs.temperature(folder))


class XeSensor(I915Sensor):
    """Reads the energy counter of a GPU that xe drives: the whole card's, or else its package's."""

    name = "xe"
