"""Each sensor's readings are screened against what its device tells. The files are those of the kernel's documents."""

import errno
import json
import os
from pathlib import Path

import pytest

import powerbench
from powerbench.core.clock import NS
from powerbench.core.flags import Flag
from powerbench.meter import meter
from powerbench.sim.clock import SimClock
from tests.standins.sysfs import hwmon, write
from tests.support import cli

PCI = "0000:03:00.0"
RANGE_J = 262_143.32885
ZONE = "class/powercap/intel-rapl:0"
MONITOR = "class/hwmon/hwmon0"


def micro(**watts):
    return {name: round(1e6 * value) for name, value in watts.items()}


def constraints(*limits_w):
    """The files of a RAPL zone, from the limit and the maximum of long_term, short_term and peak_power."""
    files = {}
    for number, (limit_w, most_w) in enumerate(limits_w):
        files |= {f"constraint_{number}_power_limit_uw": limit_w, f"constraint_{number}_max_power_uw": most_w}
    return micro(**files)


AMD_CPU = {}
LAPTOP = constraints((200, 28), (44, 0), (126, 0))
SURFACE = constraints((25, 15), (61, 0))
XEON = constraints((205, 205), (246, 780))
UNLIMITED = constraints((4095.875, 125), (4095.875, 0))
B570 = micro(power1_crit=328) | {"name": "xe", "energy1_label": "card"}
B60 = micro(power1_cap=200, power1_crit=400) | {"name": "xe", "energy1_label": "card"}
OLDER_XE = micro(power2_max=0, power2_crit=328) | {"name": "xe", "energy1_label": "card"}
A770 = micro(power1_max=190, power1_rated_max=0) | {"name": "i915"}
SILENT_I915 = micro(power1_max=0) | {"name": "i915"}
RADEON = micro(power1_cap=100, power1_cap_default=290, power1_cap_max=333)
STEAM_DECK = micro(power1_cap=15, power1_cap_max=29, power2_cap=15, power2_cap_max=30) | {"in1_label": "vddnb"}
RYZEN_APU = {"in1_label": "vddnb"}


@pytest.fixture
def measure(monkeypatch):
    """A function that measures five simulated seconds while `show(seconds)` keeps the sensor's files up to date.

    The window is from second 2 to second 7. Its live result is returned, once the stored one is known to agree.
    """
    clock = SimClock()
    for module in ("meter.targets", "backends.discovery"):
        monkeypatch.setattr(f"powerbench.{module}.HostClock", lambda: clock)
    monkeypatch.setattr("powerbench.meter.targets.nvidia_devices", lambda _: [])
    monkeypatch.setattr(meter.METER, "clock", clock)
    meter.METER._start_afresh()
    sleep, start_ns = clock.sleep, clock.now_ns()

    def measured(show, device):
        def now_ns():
            nonlocal shown_ns
            if shown_ns != SimClock.now_ns(clock):
                shown_ns = SimClock.now_ns(clock)
                show((shown_ns - start_ns) / NS)
            return shown_ns

        shown_ns = None
        monkeypatch.setattr(clock, "now_ns", now_ns)
        clock.now_ns()
        with powerbench.recording("run", device=device):
            sleep(2)
            with powerbench.measure("work", device=device) as live:
                sleep(5)
            live_j, live_flags = live.energy_j, set(live.flags)
            sleep(3)
        (stored,) = powerbench.load("run").windows.query("name == 'work'").to_dict("records")
        assert set(stored["flags"]) == live_flags
        if live_j is not None:
            assert stored["energy_j"] == pytest.approx(live_j, rel=0.001)
        return (None if live_j is None else live_j / 5), live_flags

    yield measured
    monkeypatch.undo()
    meter.METER._start_afresh()


def rapl(measure, files, energy_j):
    write(ZONE, name="package-0", max_energy_range_uj=round(RANGE_J * 1e6), **files)
    return measure(lambda seconds: write(ZONE, **micro(energy_uj=energy_j(seconds) % RANGE_J)), "cpu")


def intel(measure, files, energy_j):
    hwmon(0, PCI, **files)
    return measure(lambda seconds: write(MONITOR, **micro(energy1_input=7.1e8 + energy_j(seconds))), PCI)


def amdgpu(measure, files, power_w):
    hwmon(0, PCI, name="amdgpu", **files)
    return measure(lambda seconds: write(MONITOR, **micro(power1_input=power_w(seconds))), PCI)


def jetson(measure, critical_ma, power_w):
    write("firmware/devicetree/base", compatible="nvidia,tegra234\0")
    limits = {"curr1_crit": critical_ma} if critical_ma else {}
    write(MONITOR, name="ina3221", in1_label="VDD_IN", in1_input=5000, **limits)
    return measure(lambda seconds: write(MONITOR, curr1_input=round(200 * power_w(seconds))), "cpu")


@pytest.mark.parametrize(
    ("sensor", "files", "watts"),
    [
        (intel, B570, 3871),
        (intel, B570, 500),
        (intel, OLDER_XE, 500),
        (intel, B60, 600),
        (intel, A770, 1200),
        (intel, SILENT_I915, 3871),
        (rapl, LAPTOP, 300),
        (rapl, SURFACE, 100),
        (rapl, UNLIMITED, 2000),
        (rapl, AMD_CPU, 2000),
    ],
)
def test_a_counter_that_rises_faster_than_its_device_can_draw_gives_no_figure(measure, sensor, files, watts):
    power_w, flags = sensor(measure, files, lambda seconds: watts * seconds)
    assert (power_w, Flag.IMPOSSIBLE_READING in flags) == (None, True)


@pytest.mark.parametrize(
    ("sensor", "files", "watts"),
    [
        (intel, B570, 328),
        (intel, B60, 390),
        (intel, A770 | micro(power1_max=55), 228),
        (intel, SILENT_I915, 600),
        (rapl, SURFACE, 61),
        (rapl, constraints((10, 15), (12, 0)), 64),
        (rapl, constraints((15, 0)), 64),
        (rapl, XEON, 246),
        (rapl, UNLIMITED, 400),
        (rapl, AMD_CPU, 500),
    ],
)
def test_power_above_a_sustained_or_a_lowered_limit_is_kept(measure, sensor, files, watts):
    assert sensor(measure, files, lambda seconds: watts * seconds) == (pytest.approx(watts, rel=0.001), set())


def test_each_package_adds_its_own_limit(measure):
    zones = [write(f"class/powercap/intel-rapl:{number}", name=f"package-{number}") for number in range(8)]

    def show(seconds):
        for zone in zones:
            write(zone, **micro(energy_uj=240 * seconds))

    for zone in zones:
        write(zone, max_energy_range_uj=round(RANGE_J * 1e6), **XEON)
    assert measure(show, "cpu") == (pytest.approx(8 * 240, rel=0.001), set())


@pytest.mark.parametrize(
    ("files", "start_j", "leap_j"),
    [
        (SURFACE, 5000, 700),
        (AMD_CPU, 5000, 700),
        (AMD_CPU, 5000, 15),
        (AMD_CPU, 5000, -15),
        (AMD_CPU, RANGE_J - 300, 700),
        (AMD_CPU, 100, -700),
    ],
)
@pytest.mark.parametrize("length_s", [0.05, 1.5])
def test_a_rapl_counter_that_leaps_and_returns_gives_the_true_power(measure, files, start_j, leap_j, length_s):
    power_w, flags = rapl(measure, files, lambda t: start_j + 8 * t + leap_j * (4.01 < t < 4.01 + length_s))
    assert power_w == pytest.approx(8, rel=0.001)
    assert flags & {Flag.IMPOSSIBLE_READING, Flag.COUNTER_RESET}


def test_a_leap_that_returns_only_after_the_window_is_left_out_too(measure):
    power_w, flags = rapl(measure, AMD_CPU, lambda t: 5000 + 8 * t + 700 * (6 < t < 9))
    assert (power_w, Flag.COUNTER_RESET in flags) == (pytest.approx(8, rel=0.001), True)


def test_a_wrap_is_no_fault(measure):
    assert rapl(measure, SURFACE, lambda t: RANGE_J - 30 + 8 * t) == (pytest.approx(8, rel=0.001), set())


@pytest.mark.parametrize("start_j", [5000, 200_000])
def test_rapl_goes_on_after_its_counter_is_reset(measure, start_j):
    power_w, flags = rapl(measure, SURFACE, lambda t: start_j + 8 * t if t < 3 else 8 * (t - 3))
    assert (power_w, Flag.COUNTER_RESET in flags) == (pytest.approx(8, rel=0.001), True)


def test_an_intel_counter_that_races_for_a_while_is_left_out(measure):
    power_w, flags = intel(measure, B570, lambda t: 40 * t + 3831 * min(max(t - 4, 0), 1))
    assert (power_w, Flag.IMPOSSIBLE_READING in flags) == (pytest.approx(40, rel=0.001), True)


@pytest.mark.parametrize(
    ("sensor", "told", "true_w", "false_w"),
    [
        (amdgpu, RADEON, 290, 700),
        (amdgpu, {}, 1400, 4095),
        (amdgpu, STEAM_DECK, 28, 65),
        (amdgpu, RYZEN_APU, 120, 4000),
        (jetson, 7784, 30, 90),
        (jetson, 32760, 60, 250),
        (jetson, None, 60, 250),
    ],
)
def test_polled_power_keeps_what_the_device_can_draw_and_no_more(measure, sensor, told, true_w, false_w):
    power_w, flags = sensor(measure, told, lambda t: false_w if 4.01 < t < 4.06 else true_w)
    assert (power_w, flags - {Flag.POWER_CAPPED}) == (pytest.approx(true_w, rel=0.001), {Flag.IMPOSSIBLE_READING})


def test_a_card_that_was_asleep_is_screened_against_the_cap_that_it_tells_on_waking(measure, monkeypatch):
    is_asleep, read_bytes = True, Path.read_bytes

    def read(path):
        if is_asleep and path.parent.name == "hwmon0":
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        return read_bytes(path)

    def power_w(seconds):
        nonlocal is_asleep
        is_asleep = seconds < 0.5
        return 700 if 4.01 < seconds < 4.06 else 50

    monkeypatch.setattr(Path, "read_bytes", read)
    assert amdgpu(measure, RADEON, power_w) == (pytest.approx(50, rel=0.001), {Flag.IMPOSSIBLE_READING})


@pytest.mark.parametrize(("watts", "is_true"), [(950, True), (3000, False)])
def test_a_superchip_that_has_only_its_counter_is_screened_against_its_modules_limit(watts, is_true):
    card = {"name": "NVIDIA GH200", "module_watts": watts, "module_limit_w": 1000, "lacks": ["Samples", "PowerUsage"]}
    result = json.loads(cli("exec", "--json", "--", "sleep", 1.5, cards=[card]).stderr)
    assert result["sensor"]["scope"] == "module"
    assert (result["energy_j"] is not None, "impossible-reading" not in result["flags"]) == (is_true, is_true)
