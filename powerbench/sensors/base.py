"""The base class of every sensor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from powerbench.core.clock import Clock
from powerbench.core.device import Device, SensorInfo, Source
from powerbench.core.errors import SensorError
from powerbench.core.response import SensorModel
from powerbench.core.trace import Reading


class Sensor(ABC):
    """One device's power sensor. Its constructor sets `info`, or raises a SensorError that says why it cannot."""

    name: ClassVar[str]
    model: ClassVar[SensorModel | None] = None
    """The sensor's timings. NVML has None here, since its timings depend on the card and can be calibrated."""
    on_request: ClassVar[bool] = False
    """Whether it is used only when --sensor names it."""
    info: SensorInfo
    """Its sources on this device, and the facts that it states about its readings."""

    def __init__(self, device: Device, clock: Clock) -> None:
        self._clock = clock

    @abstractmethod
    def read(self, source: Source) -> list[Reading]:
        """Return the readings of one of `info.sources`. The buffer gives only what is new. Raises SensorError."""

    def close(self) -> None:  # noqa: B027 - most sensors hold nothing open.
        """Stop any process or monitor that reading has started. A later read starts it again."""

    @classmethod
    def can_read(cls, device: Device) -> bool:
        """Return whether this kind of sensor applies to a device."""
        return False

    @classmethod
    def devices(cls, environment: Mapping[str, str]) -> list[Device]:
        """Return the devices that this sensor finds by itself, and that a process with this environment may use."""
        return []

    @classmethod
    def open_all(cls, devices: Sequence[Device], clock: Clock, options: str | None) -> Sequence["Sensor"]:
        """Open this kind of sensor on each device. `options` is what follows a colon in --sensor."""
        if options is not None:
            raise SensorError(f"--sensor {cls.name} takes no options. Leave out the colon and what follows it.")
        return [cls(device, clock) for device in devices]

    @classmethod
    def service_status(cls) -> str | None:
        """Return a line for `doctor` on a service that the sensor needs, or None. Raises SensorError if it is down."""
        return None
