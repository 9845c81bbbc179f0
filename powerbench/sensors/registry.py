"""Lists the kinds of sensor, and chooses among them for a device."""

from collections.abc import Mapping, Sequence

from powerbench.core.clock import Clock
from powerbench.core.device import Device
from powerbench.core.errors import SensorError, UnsupportedSensorError
from powerbench.core.response import SensorModel
from powerbench.sensors import amdgpu, dcgmi, intel, jetson, nvml, rapl
from powerbench.sensors.base import Sensor

SENSORS: list[type[Sensor]] = [
    jetson.JetsonSensor,
    nvml.NvmlSensor,
    rapl.RaplSensor,
    amdgpu.AmdgpuSensor,
    intel.I915Sensor,
    intel.XeSensor,
    dcgmi.DcgmiSensor,
]
"""A device's own sensor is the first that can read it."""


def open_sensor(device: Device, clock: Clock) -> Sensor:
    """Open the device's own sensor. Raises SensorError, which says why there is none."""
    for sensor_class in SENSORS:
        if not sensor_class.on_request and sensor_class.can_read(device):
            return sensor_class(device, clock)
    raise UnsupportedSensorError("no sensor is known for it" if device.pci else "its PCI address is unknown")


def open_sensors(devices: Sequence[Device], clock: Clock, wanted: str | None) -> Sequence[Sensor | None]:
    """Open the sensor that --sensor names on each device, or by default its own. A simulated device gets None."""
    if wanted is None:
        return [open_sensor(device, clock) if device.sensor and not device.simulated else None for device in devices]
    name, colon, options = (part.strip() for part in wanted.lower().partition(":"))
    for device in devices:
        offered = [device.sensor.name] if device.sensor else []
        offered += [other.name for other in SENSORS if other.on_request and other.can_read(device)]
        if name not in offered:
            has = f"It has: {', '.join(offered)}." if offered else "It has no sensor."
            raise SensorError(
                f"--sensor {wanted} cannot read {device.name}. {has} `powerbench doctor` lists the visible GPUs."
            )
    sensor_class = _class_named(name)
    if sensor_class is None:
        return [None for _ in devices]
    return sensor_class.open_all(devices, clock, options if colon else None)


def requested_devices(wanted: str | None, environment: Mapping[str, str]) -> list[Device]:
    """Return the devices that the sensor named by --sensor finds, if it is one that is used only on request."""
    sensor_class = _class_named((wanted or "").lower().partition(":")[0].strip())
    return sensor_class.devices(environment) if sensor_class and sensor_class.on_request else []


def stated_model(device: Device) -> SensorModel | None:
    """Return the timings that a device's sensor states for itself, or None if they depend on the card."""
    sensor_class = _class_named(device.sensor.name) if device.sensor else None
    return sensor_class.model if sensor_class else None


def _class_named(name: str) -> type[Sensor] | None:
    """Return the kind of sensor that has exactly this name, or None."""
    return next((sensor_class for sensor_class in SENSORS if sensor_class.name == name), None)
