"""Base classes and helpers for the sensors that Linux shows as files."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from powerbench.core.clock import NS, Clock
from powerbench.core.device import Device, SensorInfo, Source, pci_address
from powerbench.core.errors import SensorError
from powerbench.core.response import Response, SensorModel
from powerbench.core.trace import POWER_CHANNELS, Channel, Reading
from powerbench.sensors.base import Sensor

Poll = Callable[[], float]
"""A poll reads one value, or raises SensorError."""
TURBO_FACTOR = 4.0
"""A chip may draw this many times its sustained limit for many seconds. Intel's 15 W CPUs boost to about 60 W."""


def root() -> Path:
    """Return the folder at which sysfs is mounted. A container may have the host's elsewhere."""
    return Path(os.environ.get("POWERBENCH_SYSFS") or "/sys")


def text(path: Path) -> str:
    """Return a file's text, or an empty string if it cannot be read."""
    try:
        return path.read_text(encoding="ascii", errors="replace").strip()
    except OSError:
        return ""


def poll(path: Path, per_unit: float) -> Poll:
    """Return a function that reads the number in a file, and divides it by `per_unit`."""

    def read() -> float:
        try:
            return int(path.read_bytes()) / per_unit
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or "it holds no number"
            raise SensorError(f"cannot read {path}: {reason}") from error

    return read


def optional(read: Poll) -> float | None:
    """Call a poll and return its value, or None if it fails."""
    try:
        return read()
    except SensorError:
        return None


def first_readable(paths: Sequence[Path], per_unit: float) -> Poll | None:
    """Return a poll that reads the first of these files that answers, or None if none of them exists."""
    polls = [poll(path, per_unit) for path in paths if path.exists()]

    def read() -> float:
        errors = []
        for read_file in polls:
            try:
                return read_file()
            except SensorError as error:
                errors.append(error)
        raise errors[0]

    return read if polls else None


def highest_limit_w(paths: Iterable[Path]) -> float:
    """Return the highest of the power limits that some files hold in microwatts, or 0 if none of them tells one."""
    return max((optional(poll(path, 1e6)) or 0.0 for path in paths), default=0.0)


def temperature(folder: Path) -> dict[Channel, Poll]:
    """Return a monitor's poll of its chip's temperature, by its channel, or nothing if it has only memory's."""
    numbers = sorted(int(re.sub(r"\D", "", path.name)) for path in folder.glob("temp[0-9]*_input"))
    chips = [number for number in numbers if not re.match("mem|vram", text(folder / f"temp{number}_label"))]
    read = first_readable([folder / f"temp{number}_input" for number in chips], 1e3)
    return {Channel.TEMP_C: read} if read else {}


def hwmons(driver: str) -> list[Path]:
    """Return the folders of a driver's hardware monitors."""
    return [folder for folder in sorted(root().glob("class/hwmon/hwmon*")) if text(folder / "name") == driver]


class SysfsSensor(Sensor):
    """A sensor that polls one source of power, which `info` names, and whatever it can of the device's state."""

    model = SensorModel(
        {
            # The period is that of our polls. Firmware averages power for a time that it does not tell.
            Source.COUNTER: Response(period_s=0.05, window_s=0.05, smoothing_s=0.001, delay_s=0.0, edge_error_s=0.008),
            Source.INSTANT: Response(period_s=0.05, window_s=0.0, smoothing_s=0.05, delay_s=0.0, edge_error_s=0.1),
        },
        timing="on-demand",
    )

    def __init__(self, info: SensorInfo, clock: Clock, power: Poll, status: Mapping[Channel, Poll] = {}) -> None:
        self._clock = clock
        self._power = power
        awake = self._read_power() is not None
        self._status = {channel: read for channel, read in status.items() if not awake or optional(read) is not None}
        self.info = replace(info, sources=(*info.sources, Source.STATUS)) if self._status else info

    def read(self, source: Source) -> list[Reading]:
        """Return one poll of power or of the device's state, or no reading while the device sleeps."""
        start_ns = self._clock.now_ns()
        readings: list[Reading] = []
        if source is Source.STATUS:
            for channel, read in self._status.items():
                with suppress(SensorError):
                    readings.append((start_ns, channel, read()))
            if not readings and self._read_power() is not None:
                raise SensorError(f"{self.name} no longer answers")
            return readings
        value = self._read_power()
        end_ns = self._clock.now_ns()
        if value is None:
            return []
        if source is Source.COUNTER:
            readings.append((end_ns, Channel.COUNTER_CALL_S, (end_ns - start_ns) / NS))
        return [(end_ns, POWER_CHANNELS[source], value), *readings]

    def _read_power(self) -> float | None:
        """Return the power source's value, or None while the device sleeps."""
        try:
            return self._power()
        except SensorError as error:
            if self._is_asleep(error):
                return None
            raise

    def _is_asleep(self, error: SensorError) -> bool:
        """Return whether a read failed only because the device sleeps."""
        return False


class HwmonSensor(SysfsSensor):
    """The sensor of a PCI GPU whose driver has a hardware monitor called `name`."""

    vendor: ClassVar[str]

    @classmethod
    def folders(cls) -> dict[str, Path]:
        """Return the folder of each of the driver's monitors by its GPU's PCI address, in order of address."""
        by_address = {}
        for folder in hwmons(cls.name):
            pci = pci_address((folder / "device").resolve().name)
            if pci:
                by_address[pci] = folder
        return dict(sorted(by_address.items()))

    @classmethod
    def can_read(cls, device: Device) -> bool:
        """Return whether the driver has a monitor at the device's PCI address."""
        return device.pci in cls.folders()

    @classmethod
    def devices(cls, environment: Mapping[str, str]) -> list[Device]:
        """Return a GPU for each of the driver's monitors."""
        gpus = []
        for pci, folder in cls.folders().items():
            number = text(folder / "device" / "device").removeprefix("0x")
            name = text(folder / "device" / "product_name") or f"{cls.vendor} GPU {number}".strip()
            gpus.append(Device(name, "gpu", pci=pci))
        return gpus
