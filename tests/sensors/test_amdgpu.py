"""Which AMD GPUs are measured, over a stand-in for sysfs."""

import errno
import json
import os
from pathlib import Path

import pytest

from powerbench.backends import discovery
from powerbench.core.clock import NS, HostClock
from powerbench.core.device import Device
from powerbench.core.errors import SensorError
from powerbench.core.flags import Flag
from powerbench.meter.meter import Meter
from powerbench.meter.recorder import Recorder
from powerbench.meter.targets import find_targets
from powerbench.sensors.amdgpu import AmdgpuSensor
from powerbench.sim.clock import SimClock
from tests.standins.sysfs import hwmon, kfd, value, write
from tests.support import NO_GPU, cli


@pytest.fixture(autouse=True)
def _no_nvidia(monkeypatch):
    monkeypatch.setattr("powerbench.meter.targets.nvidia_devices", lambda _: [])
    monkeypatch.setattr("powerbench.sensors.rocm.nvml_cards", lambda: ([], False))


def cards(watts_by_bus, device="0x744c"):
    for bus, watts in watts_by_bus.items():
        files = {} if watts is None else {"power1_average": watts * 10**6}
        hwmon(bus, f"0000:{bus:02x}:00.0", device, name="amdgpu", **files)


def measured(*wanted, **environment):
    return [value(target.sensor) for target in find_targets(wanted, environment) if target.sensor]


@pytest.mark.parametrize(
    ("environment", "watts"),
    [
        ({}, [100, 200, 300, 400]),
        ({"ROCR_VISIBLE_DEVICES": "0"}, [300]),
        ({"HIP_VISIBLE_DEVICES": "3,1"}, [200, 400]),
        ({"CUDA_VISIBLE_DEVICES": "2"}, [100]),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "2"}, [400]),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}, [200]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-2000000000000abc, 0"}, [200, 300]),
        ({"HIP_VISIBLE_DEVICES": "GPU-40"}, [400]),
        ({"ROCR_VISIBLE_DEVICES": "0,9,1"}, [300]),
        ({"ROCR_VISIBLE_DEVICES": "0,0,1"}, [300]),
        ({"HIP_VISIBLE_DEVICES": "0,0,1"}, [300, 400]),
        ({"HIP_VISIBLE_DEVICES": "-1"}, []),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_rocms_variables_pick_gpus_in_the_order_of_its_topology(environment, watts):
    cards({0x10: 100, 0x20: 200, 0x30: 300, 0x40: 400})
    kfd((0x30, 0), (0x40, 0), (0x10, 0), (0x20, 0))
    assert measured(**environment) == watts


def test_with_no_topology_gpus_count_in_pci_order():
    cards({0x10: 100, 0x20: 200})
    write("devices/pci0000:00/0000:10:00.0", unique_id="00c0ffee00c0ffee")
    assert measured(ROCR_VISIBLE_DEVICES="1,GPU-00c0ffee00c0ffee") == [200, 100]


def test_gpus_that_a_cgroup_or_a_container_withholds_are_not_counted():
    cards({0x10: 100, 0x20: 200, 0x30: 300})
    kfd(None, (0x20, 0), (0x30, 0))
    assert (measured(), measured(ROCR_VISIBLE_DEVICES="0")) == ([200, 300], [200])
    write("../dev/dri", renderD130="")
    assert (measured(), measured(ROCR_VISIBLE_DEVICES="0")) == ([300], [300])


def test_a_hidden_gpu_does_not_return_through_opencl(monkeypatch):
    cards({0x10: 100, 0x20: 200})
    listed = [Device("gfx1100", "gpu", pci=f"0000:{bus}:00.0", backends=("opencl",)) for bus in (10, 20)]
    monkeypatch.setattr(discovery, "_opencl_devices", lambda: listed)
    monkeypatch.setattr(discovery, "nvidia_devices", list)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert [device.pci for device in discovery.all_devices()] == ["0000:20:00.0", None]


@pytest.mark.parametrize("second_die", [0, None])
def test_an_mi250_counts_once_whichever_die_is_named(second_die):
    cards({0xC1: 90, 0xC6: second_die, 0xC9: second_die, 0xCE: 500}, "0x7408")
    assert measured() == [90, 500]
    assert (measured(ROCR_VISIBLE_DEVICES="1"), measured("2"), measured("2,3,1")) == ([90], [500], [500, 90])


def test_a_one_die_job_is_charged_its_card_and_told_so():
    cards({0xC1: 90, 0xC6: 0, 0xC9: 500, 0xCE: 0}, "0x740c")
    done = cli("exec", "--json", "--", "env", "ROCR_VISIBLE_DEVICES=3", "sleep", "1", **NO_GPU)
    result = json.loads(done.stderr)
    assert (result["mean_power_w"], result["sensor"]["shared_card"]) == (pytest.approx(500), "0000:c9:00.0")
    assert "shared-card" in result["flags"]


def test_a_second_die_without_its_first_is_not_measured_as_0_w():
    cards({0xC6: 0}, "0x740c")
    with pytest.raises(SensorError, match="second die"):
        AmdgpuSensor(Device("MI250", "gpu", pci="0000:c6:00.0"), HostClock())


def test_the_partitions_of_an_mi300_count_once_as_shared():
    cards({0x10: 100, 0x20: 200}, "0x74a1")
    kfd(*((bus, partition) for bus in (0x10, 0x20) for partition in range(8)))
    (target,) = find_targets((), {"HIP_VISIBLE_DEVICES": "9,15"})
    assert (value(target.sensor), target.device.shares_card) == (200, True)


def test_an_mi300a_includes_its_cpu_and_an_mi300x_does_not():
    cards({0x10: 550}, "0x74a0")
    cards({0x20: 750}, "0x74a1")
    write("class/powercap/intel-rapl:0", name="package-0", energy_uj=0, max_energy_range_uj=10**11)
    assert [target.device.sensor.scope for target in find_targets(["20:00.0,cpu"], {})] == ["board", "package"]
    with pytest.raises(SensorError, match="counts the CPU too"):
        find_targets(["10:00.0,cpu"], {})


@pytest.mark.parametrize(("code", "state"), [(errno.EBUSY, "active"), (errno.EPERM, "suspended")])
def test_a_card_that_is_asleep_is_measured_once_it_wakes_and_no_apu_takes_its_place(monkeypatch, code, state):
    hwmon(0, "0000:01:00.0", "0x15bf", name="amdgpu", power1_input=15 * 10**6, in1_label="vddnb")
    hwmon(1, "0000:03:00.0", name="amdgpu", power1_average=120 * 10**6, temp1_input=50_000)
    write("devices/pci0000:00/0000:03:00.0/power", runtime_status=state)
    asleep, read_bytes = True, Path.read_bytes

    def read(path):
        if asleep and path.parent.name == "hwmon1":
            raise OSError(code, os.strerror(code))
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", read)
    clock = SimClock()
    monkeypatch.setattr("powerbench.meter.targets.HostClock", lambda: clock)
    with Recorder(find_targets((), {}), clock, None) as recorder:
        start_ns = clock.now_ns()
        clock.sleep(10)
        asleep = False
        clock.sleep(4)
        (sleeping,), (awake,) = (recorder.recent(start_ns + at * NS, start_ns + (at + 2) * NS) for at in (2, 11))
    assert "asleep" in recorder.targets[0].device.sensor.note
    assert (sleeping.energy_j, sleeping.flags) == (None, (Flag.SENSOR_GAP,))
    assert (awake.power_w, awake.temp_c, recorder.sensor_failures) == (pytest.approx(120), 50, [])


def test_measure_follows_a_change_of_rocms_variables(monkeypatch):
    cards({0x10: 100, 0x20: 200})
    meter, found = Meter(HostClock()), []
    for visible in "011":
        monkeypatch.setenv("HIP_VISIBLE_DEVICES", visible)
        found += meter.samplers(())
    assert [value(each.target.sensor) for each in found] == [100, 200, 200]
    assert found[1] is found[2]
