"""Reads Jetson modules through their INA3221 monitors."""

from powerbench.core.clock import Clock
from powerbench.core.device import Device, SensorInfo, Source
from powerbench.core.errors import UnsupportedSensorError
from powerbench.sensors import sysfs

_TOTAL_RAILS = (
    ("VDD_IN",),
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),
)
"""Each set of rails sums to a whole module: that of a Nano or an NX, of an AGX Orin, and of an AGX Xavier."""
_NOT_ON_A_BUS = (None, "0000:00:00.0")


class JetsonSensor(sysfs.SysfsSensor):
    """Reads the power of a Jetson's whole module, as the sensor of both its GPU and its CPU."""

    name = "jetson"

    def __init__(self, device: Device, clock: Clock) -> None:
        rails = {
            sysfs.text(folder / f"in{channel}_label"): (
                sysfs.poll(folder / f"in{channel}_input", 1e3),
                sysfs.poll(folder / f"curr{channel}_input", 1e3),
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
        polls = [rails[name] for name in whole]
        info = SensorInfo(self.name, (Source.INSTANT,), "module", note=note)
        super().__init__(info, clock, lambda: sum(volts() * amperes() for volts, amperes in polls))

    @classmethod
    def can_read(cls, device: Device) -> bool:
        """Return whether the device is the CPU or the built-in GPU of a Jetson."""
        built_in = device.kind == "cpu" or (device.is_nvidia and device.pci in _NOT_ON_A_BUS)
        return built_in and "nvidia,tegra" in sysfs.text(sysfs.root() / "firmware/devicetree/base/compatible")
