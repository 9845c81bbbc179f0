"""Reads Intel and AMD CPUs through RAPL's zones in powercap."""

import os
from collections import defaultdict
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
_LONGEST_DIP_S = 1.0
"""A sum that stays below 0 for longer than this starts again, since a zone's counter was reset and will not return."""


class _PackageCounter:
    """Adds the counters of RAPL's zones into one that does not wrap. A call returns the joules since it was made.

    The dies of a package may each have a counter, as on Cascade Lake-AP, or all show the package's, as on AMD's.
    """

    def __init__(self, zones: list[Path], clock: Clock) -> None:
        self._clock = clock
        self._polls = [sysfs.poll(zone / "energy_uj", 1e6) for zone in zones]
        self._ranges_j = [sysfs.poll(zone / "max_energy_range_uj", 1e6)() for zone in zones]
        packages = [_package_of(zone) for zone in zones]
        firsts = {die: packages.index(package) for die, package in enumerate(packages)}
        self._last_j, mirrors = self._read_zones({die: first for die, first in firsts.items() if die != first})
        self._mirrors = {die: firsts[die] for die in mirrors}
        self._last_ns = self._last_valid_ns = clock.now_ns()
        self._total_j = 0.0

    def __call__(self) -> float:
        now_j, mirrors = self._read_zones(self._mirrors)
        now_ns = self._clock.now_ns()
        most_j = _MOST_W * (now_ns - self._last_ns) / NS
        for zone, (zone_j, last_j, range_j) in enumerate(zip(now_j, self._last_j, self._ranges_j, strict=True)):
            if zone not in mirrors:
                self._total_j += _step_j(zone_j - last_j, range_j, most_j)
        if self._total_j >= 0:
            self._last_valid_ns = now_ns
        wraps_are_unknown = most_j > min(self._ranges_j)
        if wraps_are_unknown or now_ns - self._last_valid_ns > _LONGEST_DIP_S * NS:
            # A fall tells the analysis not to count across this.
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


def _step_j(difference_j: float, range_j: float, most_j: float) -> float:
    """Return how far a counter that wraps at `range_j` has moved, in a time in which it can rise by `most_j`.

    A step that is too large for that is taken the shorter way around, so that a false reading's return cancels it.
    """
    forward_j = difference_j % range_j
    return forward_j if forward_j <= max(most_j, range_j / 2) else forward_j - range_j


def _package_of(zone: Path) -> str:
    """Return the name of the package that a zone is, or is a die of."""
    return sysfs.text(zone / "name").partition("-die-")[0]


def _peak_limit_w(zones: list[Path]) -> float:
    """Return the sum of the packages' highest limits. None counts for over `_MOST_W`, since 4,095 W means no limit."""
    limits_w: dict[str, float] = defaultdict(float)
    for zone in zones:
        limits_w[_package_of(zone)] += _zone_limit_w(zone)
    return sum(min(limit_w, _MOST_W) for limit_w in limits_w.values())


def _zone_limit_w(zone: Path) -> float:
    """Return the highest of a zone's constraints, or `_MOST_W` if it has no rated power (TDP), as on AMD's CPUs.

    Firmware and users switch the constraints off and move them at any time, so turbo above the TDP is always allowed.
    """
    rated_w = sysfs.highest_limit_w([zone / "constraint_0_max_power_uw"])
    constraints_w = sysfs.highest_limit_w(zone.glob("constraint_*_uw"))
    return max(constraints_w, sysfs.TURBO_FACTOR * rated_w) if rated_w else _MOST_W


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
        info = SensorInfo(self.name, (Source.COUNTER,), "package", note=_NOTE, peak_limit_w=_peak_limit_w(packages))
        super().__init__(info, clock, _PackageCounter(packages, clock))

    @classmethod
    def can_read(cls, device: Device) -> bool:
        """Return whether the device is the CPU."""
        return device.kind == "cpu"
