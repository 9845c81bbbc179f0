"""Reads Intel and AMD CPUs through RAPL's zones in powercap."""

import os
from pathlib import Path

from powerbench.core.clock import NS, Clock
from powerbench.core.device import Device, SensorInfo, Source
from powerbench.core.errors import SensorError, UnsupportedSensorError
from powerbench.sensors import sysfs

_PERMISSION_CURE = (
    "Until the next boot: `sudo chmod a+r /sys/class/powercap/intel-rapl:*/energy_uj`. Linux keeps these from users "
    "because fine readings can leak secrets, so on a shared machine grant them to a group. Timings still work."
)
_NOTE = "RAPL counts the CPU packages, with everything that runs on them. It leaves out DRAM."
_MOST_W = 1000.0
"""No package draws more than this, which bounds how fast a counter can rise or wrap."""
_MIRROR_LAG_S = 0.002
"""A counter rises about every millisecond, so two reads of it may be this much further apart than they seem."""


class _PackageCounter:
    """Adds the counters of RAPL's zones into one that does not wrap. A call returns the joules since it was made.

    The dies of a package may each have a counter, as on Cascade Lake-AP, or all show the package's, as on AMD's.
    """

    def __init__(self, zones: list[Path], clock: Clock) -> None:
        self._clock = clock
        self._polls = [sysfs.poll(zone / "energy_uj", 1e6) for zone in zones]
        self._ranges_j = [sysfs.poll(zone / "max_energy_range_uj", 1e6)() for zone in zones]
        packages = [sysfs.text(zone / "name").partition("-die-")[0] for zone in zones]
        firsts = {die: packages.index(package) for die, package in enumerate(packages)}
        self._last_j, mirrors = self._read_zones({die: first for die, first in firsts.items() if die != first})
        self._mirrors = {die: firsts[die] for die in mirrors}
        self._last_ns = clock.now_ns()
        self._total_j = 0.0

    def __call__(self) -> float:
        now_j, mirrors = self._read_zones(self._mirrors)
        now_ns = self._clock.now_ns()
        for zone, (zone_j, last_j, range_j) in enumerate(zip(now_j, self._last_j, self._ranges_j, strict=True)):
            if zone not in mirrors:
                self._total_j += zone_j - last_j + (range_j if zone_j < last_j else 0.0)
        if (now_ns - self._last_ns) / NS * _MOST_W > min(self._ranges_j):
            # It may have wrapped any number of times. A fall tells the analysis not to count across this.
            self._total_j = 0.0
        self._last_j = now_j
        self._last_ns = now_ns
        return self._total_j

    def _read_zones(self, pairs: dict[int, int]) -> tuple[list[float], set[int]]:
        """Return each zone's joules, and the zones among the keys of `pairs` that show their partner's count."""
        start_ns = self._clock.now_ns()
        now_j = [poll() for poll in self._polls]
        slack_j = _MOST_W * ((self._clock.now_ns() - start_ns) / NS + _MIRROR_LAG_S)
        apart_j = {die: abs(now_j[die] - now_j[first]) for die, first in pairs.items()}
        return now_j, {die for die, joules in apart_j.items() if min(joules, self._ranges_j[die] - joules) <= slack_j}


class RaplSensor(sysfs.SysfsSensor):
    """Reads the sum of the energy counters of a machine's CPU packages."""

    name = "rapl"

    def __init__(self, device: Device, clock: Clock) -> None:
        # A package holds its core and uncore zones, psys holds the packages, and intel-rapl-mmio repeats them.
        zones = [zone for zone in sorted(sysfs.root().glob("class/powercap/intel-rapl:*")) if zone.name.count(":") == 1]
        packages = [zone for zone in zones if sysfs.text(zone / "name").startswith("package")]
        if not packages:
            raise UnsupportedSensorError("the kernel shows no RAPL package")
        for counter in (zone / "energy_uj" for zone in packages):
            if counter.exists() and not os.access(counter, os.R_OK):
                raise SensorError(f"only root may read {counter}", _PERMISSION_CURE, "sensor-forbidden")
        info = SensorInfo(self.name, (Source.COUNTER,), "package", note=_NOTE)
        super().__init__(info, clock, _PackageCounter(packages, clock))

    @classmethod
    def can_read(cls, device: Device) -> bool:
        """Return whether the device is the CPU."""
        return device.kind == "cpu"
