"""Describes compute devices and their sensors."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal


class Source(StrEnum):
    """One kind of reading that a sensor offers. Each has its own cost, so the sampler gives each its own pace."""

    BUFFER = "buffer"
    COUNTER = "counter"
    AVERAGE = "average"
    INSTANT = "instant"
    STATUS = "status"
    ACTIVITY = "activity"
    PROCESSES = "processes"


POWER_SOURCES = (Source.BUFFER, Source.COUNTER, Source.AVERAGE, Source.INSTANT)
"""These sources tell power or energy. The best comes first."""


@dataclass(frozen=True)
class SensorFacts:
    """The facts that a sensor or a log format states about its own readings. Nothing is inferred from its name."""

    tolerance: float | None = None
    """The share by which it may read high or low, which no software sees, or None if that is not known."""
    default_limit_w: float | None = None
    """The power limit that readings are screened against if the device tells none. None allows 10 kW."""
    reads_nvml: bool = False
    """Whether its readings are NVML's, which are never 0 W and have the timings of the card's architecture."""
    counter_only: bool = False
    """Whether its power readings cover less hardware than its counter does, so that they must not be used."""


NVML_FACTS = SensorFacts(tolerance=0.07, default_limit_w=2000.0, reads_nvml=True)
"""These hold for NVML's readings, whether they are first hand, through one of NVIDIA's tools, or simulated.

In the survey by Yang, Adamek and Armour, five cards read from 6.8% below a wattmeter to 2.8% above.
"""


@dataclass(frozen=True)
class SensorInfo:
    """The description of one sensor on one device, as runs store it."""

    name: str
    sources: tuple[Source, ...]
    scope: Literal["board", "module", "package", "chip", "wall", "unknown"] = "board"
    """The hardware that its readings cover. A module includes its CPU, and a package is a chip without its memory.

    Only imported logs have the last three.
    """
    power_limit_w: float | None = None
    driver: str | None = None
    vbios: str | None = None
    note: str | None = None
    """A remark that is printed above its values."""
    fields: tuple[int, ...] = ()
    """The ids of the DCGM fields that it records."""
    columns: tuple[str, ...] = ()
    """The names of its readings that have no Channel. They are numbered from FIRST_COLUMN."""
    shared_card: str | None = None
    """The PCI address of the card that it reads, if that card's dies or partitions are devices of their own."""
    slow_buffer_s: float | None = field(default=None, compare=False)
    """The sample buffer's period, if it was slow when the sensor was opened. On some cards it varies with the load."""
    facts: SensorFacts = SensorFacts()
    peak_limit_w: float | None = field(default=None, compare=False)
    """The highest limit that the hardware tells for all that the sensor covers, such as a critical or a turbo limit.

    It serves only to screen readings. Unlike `power_limit_w`, it is not the level at which work is capped, and it may
    differ a little each time that the sensor is opened.
    """


USUAL_LANES_PER_UNIT = 64
"""A compute unit whose architecture is not known is taken to have this many lanes."""


@dataclass(frozen=True)
class Device:
    """A GPU, a CPU or an accelerator, with its sensor and the backends that can run work on it."""

    name: str
    kind: Literal["gpu", "cpu", "accelerator"]
    uuid: str | None = None
    """An NVIDIA card's is spelled as NVML does: `GPU-` and 36 characters."""
    pci: str | None = None
    backends: tuple[str, ...] = ()
    """The names of the backends that can run work on it, with the best first."""
    sensor: SensorInfo | None = None
    simulated: bool = False
    mig_uuid: str | None = None
    """The UUID of the visible slice, if the card is split. `uuid` and the sensor are the whole card's."""
    capability: int | None = None
    """An NVIDIA card's compute capability, such as 90."""
    memory_bytes: int | None = None
    lanes: int | None = None
    """The number of work items that it computes at once: an NVIDIA card's CUDA cores, and a guess for others."""
    group_limit: int | None = None
    """The largest number of work items in a group."""
    multiprocessors: int | None = None
    """The number that CUDA counts on an NVIDIA card or its MIG slice, or None if CUDA was not asked."""
    l2_bytes: int | None = None
    """The size of an NVIDIA card's L2 cache, or None if CUDA was not asked."""

    @property
    def is_nvidia(self) -> bool:
        """Whether it is an NVIDIA card, which its UUID shows by having NVML's form."""
        return self.uuid is not None and self.uuid.startswith("GPU-")

    @property
    def power_limit_w(self) -> float | None:
        """The power limit that its sensor reported when it was opened, or None."""
        return self.sensor.power_limit_w if self.sensor else None

    @property
    def shares_card(self) -> bool:
        """Whether it is only a part of what its sensor reads: a MIG slice, a die or a partition."""
        return bool(self.mig_uuid or (self.sensor and self.sensor.shared_card))

    @property
    def card(self) -> str:
        """The string that identifies, on its computer, the hardware that its sensor reads."""
        return (self.sensor and self.sensor.shared_card) or self.uuid or self.pci or self.name

    @property
    def has_nvml_power(self) -> bool:
        """Whether its readings are NVML's, first hand, through one of NVIDIA's tools, or simulated."""
        return self.sensor is not None and self.sensor.facts.reads_nvml

    @property
    def sensor_tolerance(self) -> float | None:
        """The share by which its sensor may read high or low, or None if that is not known."""
        return self.sensor.facts.tolerance if self.sensor else None

    def is_same(self, other: "Device") -> bool:
        """Return whether two descriptions, such as those of NVML and OpenCL, are of one piece of hardware."""
        if self.kind == "cpu" or other.kind == "cpu":
            return self.kind == other.kind
        if self.uuid and other.uuid:
            return bool({self.uuid, self.mig_uuid} & {other.uuid, other.mig_uuid} - {None})
        if self.pci and other.pci:
            return self.pci == other.pci
        return self.name == other.name


def pci_address(text: str) -> str | None:
    """Return a PCI address in the form `0000:3b:00.0`, from any of its usual forms, or None if the text is not one."""
    match = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.([0-7]))?", text.lower())
    if match is None:
        return None
    domain, bus, slot, function = (int(part or "0", 16) for part in match.groups())
    return f"{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"
