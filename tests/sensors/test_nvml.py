"""The NVML sensor and the choice of cards, over the stand-in for NVML."""

import json

import pytest

from tests.support import NO_GPU, cli, cli_json, python

THREE = [{"watts": 100}, {"watts": 200}, {"watts": 300}]
MEASURE = """
import json, time, powerbench
with powerbench.measure() as window:
    time.sleep(1.5)
print(json.dumps([window.power_w, window.method]))
"""


def listed(visible):
    devices = cli_json("devices", cards=THREE, CUDA_VISIBLE_DEVICES=visible)["devices"]
    return [device["name"][-1] for device in devices if device["name"].startswith("Stand-in")]


@pytest.mark.parametrize(
    ("visible", "cards"),
    [
        ("2,0", "20"),
        ("GPU-33333333-aaaa-bbbb-cccc-dddddddddddd,GPU-2", "21"),
        ("1,7,0", "1"),
        ("1,-1,0", "1"),
        ("1,1", ""),
        ("GPU-", ""),
        ("", ""),
    ],
)
def test_cuda_visible_devices_picks_and_orders_the_cards(visible, cards):
    assert listed(visible) == list(cards)


def test_cudas_own_order_and_mig_slices_are_joined_by_uuid():
    code = """
import os
from powerbench.sensors import cards
cards._ask_cuda = lambda _: [
    {"name": "fastest", "pci": "0000:3D:00.0", "uuid": "33333333-aaaa-bbbb-cccc-dddddddddddd"},
    {"name": "slice", "pci": "0000:3B:00.0", "uuid": "99999999-aaaa-bbbb-cccc-dddddddddddd"},
]
print([(card.uuid[:5], card.mig_uuid and card.mig_uuid[:5]) for card in cards.visible_cards(os.environ)])
"""
    found = python(code, cards=THREE, CUDA_VISIBLE_DEVICES="0,1", CUDA_DEVICE_ORDER="FASTEST_FIRST")
    assert found == "[('GPU-3', None), ('GPU-1', 'GPU-9')]"


@pytest.mark.parametrize(
    "device", ["0", "GPU-333", "33333333-AAAA-bbbb-cccc-dddddddddddd", "3d:00.0", "00000000:3D:00.0"]
)
def test_a_device_by_any_name_gets_its_own_sensor(device):
    done = cli("exec", "--json", "--device", device, "--", "sleep", "0.2", cards=THREE, CUDA_VISIBLE_DEVICES="2,0")
    assert json.loads(done.stderr)["mean_power_w"] == pytest.approx(300, rel=0.01)


@pytest.mark.parametrize(
    ("card", "method"),
    [
        ({}, "samples+counter"),
        ({"lacks": ["TotalEnergyConsumption"]}, "samples"),
        ({"lacks": ["Samples"]}, "counter"),
        ({"lacks": ["Samples", "TotalEnergyConsumption", "FieldValues"]}, "average-power"),
        ({"lacks": ["Samples", "TotalEnergyConsumption", "FieldValues"], "capability": [7, 5]}, "instant-power"),
    ],
)
def test_each_card_is_read_by_what_it_supports(card, method):
    power_w, used = json.loads(python(MEASURE, cards=[{"watts": 250, **card}]))
    assert used == method
    assert power_w == pytest.approx(250, rel=0.03)


def test_activity_comes_from_gpm_where_a_card_has_it():
    gpus = cli_json("record", "--duration", "2.5", cards=[{"gpm": {2: 75, 10: 20}}, {}])["devices"]
    found = [gpu[f"{unit}_active"] for gpu in gpus for unit in ("sm", "tensor", "memory")]
    assert found == pytest.approx([0.75, None, 0.2, None, None, None])


def test_a_loop_of_tiny_kernels_is_not_stored_as_an_idle_gpu():
    cards = [{"watts": 125, "processes": 1, "gpm": {1: engine, 2: engine / 1000, 10: 0}} for engine in (20, 0)]
    cli_json("record", "--duration", "2.5", "--out", "run", cards=cards)
    assert [gpu["idled"] for gpu in cli_json("show", "run")["devices"]] == [False, True]


def test_threads_take_turns_in_gpm():
    code = """
import time
from concurrent.futures import ThreadPoolExecutor
from powerbench.core.device import Source
from powerbench.meter.targets import find_targets
def activity(sensor):
    return [sensor.read(Source.ACTIVITY), time.sleep(0.11), sensor.read(Source.ACTIVITY)][-1][0][2]
print(*ThreadPoolExecutor().map(activity, [each.sensor for each in find_targets([])]))
"""
    assert python(code, cards=[{"gpm": {2: busy}, "gpm_s": 0.06} for busy in (75, 50)]) == "0.75 0.5"


def test_a_card_that_is_stuck_in_gpm_leaves_the_others_their_power():
    code = """
import threading, time
from powerbench.core.device import Source
from powerbench.core.errors import SensorError
from powerbench.meter.targets import find_targets
stuck, sound = (each.sensor for each in find_targets([]))
threading.Thread(target=stuck.read, args=[Source.ACTIVITY], daemon=True).start()
time.sleep(0.2)
try:
    sound.read(Source.ACTIVITY)
except SensorError as error:
    print(error, all(sound.read(each) for each in (Source.BUFFER, Source.COUNTER, Source.INSTANT)))
"""
    said = python(code, cards=[{"gpm": {2: 75}, "gpm_s": 1000}, {"gpm": {2: 75}}])
    assert said.endswith("another call for GPM is stuck in the driver True")


def test_samples_from_around_a_step_of_the_wall_clock_are_dropped():
    code = """
import time
from powerbench.core.clock import HostClock
from powerbench.core.device import Device, Source
from powerbench.sensors.nvml import NvmlSensor
card = Device("card", "gpu", "GPU-11111111-aaaa-bbbb-cccc-dddddddddddd")
sensor, wall = NvmlSensor(card, HostClock()), time.time_ns
seen = sensor.read(Source.BUFFER)
time.time_ns = HostClock.wall_ns = lambda: wall() - 3600 * 10**9
for _ in range(3):
    time.sleep(0.1)
    seen += sensor.read(Source.BUFFER)
stamps = [t_ns for t_ns, _, _ in seen]
print(stamps == sorted(stamps), -1e9 < stamps[-1] - time.perf_counter_ns() < 1e7, len(stamps) > 122)
"""
    assert python(code, cards=[{}]) == "True True True"


def test_a_device_that_is_not_there_is_never_swapped():
    for arguments in (("--device", "7"), ("--device", "GPU-abc"), ("--backend", "cuda"), ("--backend", "metal")):
        done = cli("run", *arguments, status=1, **NO_GPU)
        assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert "has no cuda backend" in cli("run", "--device", "cpu", "--backend", "cuda", status=1).stderr
