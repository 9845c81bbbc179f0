"""A new sensor takes one class and one line in the table."""

import json

import pytest
from typer.testing import CliRunner

import powerbench
from powerbench.backends.discovery import all_devices
from powerbench.cli.main import app
from powerbench.core.device import Device, SensorFacts, SensorInfo, Source
from powerbench.core.errors import SensorError
from powerbench.core.response import Response, SensorModel
from powerbench.core.trace import Channel
from powerbench.health import doctor
from powerbench.sensors import registry
from powerbench.sensors.base import Sensor
from powerbench.store.reader import open_run

TOY = Device("Toy", "accelerator", "toy-0")


class ToySensor(Sensor):
    name = "simple"
    model = SensorModel({Source.INSTANT: Response(0.02, 0.0, 0.001, 0.0, 0.01)}, timing="on-demand")

    def __init__(self, device, clock):
        super().__init__(device, clock)
        self.info = SensorInfo(self.name, (Source.INSTANT,), facts=SensorFacts(tolerance=0.02))

    @classmethod
    def can_read(cls, device):
        return device.uuid == TOY.uuid

    @classmethod
    def devices(cls, environment):
        return [TOY]

    def read(self, source):
        return [(self._clock.now_ns(), Channel.INSTANT_W, 42.0)]


class PlugSensor(ToySensor):
    name, on_request = "plug", True

    @classmethod
    def can_read(cls, device):
        return device.kind == "cpu"

    @classmethod
    def devices(cls, environment):
        return []


class UnpluggedSensor(ToySensor):
    def __init__(self, device, clock):
        raise SensorError("it is unplugged", cure="Plug it in.")

    @classmethod
    def can_read(cls, device):
        return device.kind == "cpu"


@pytest.fixture
def add(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    usual = registry.SENSORS.copy()
    yield lambda sensor: registry.SENSORS.insert(0, sensor)
    registry.SENSORS[:] = usual


def invoke(*arguments):
    return json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)


def test_a_new_sensors_device_is_listed_measured_and_stored_with_its_timings(add, monkeypatch, tmp_path):
    add(ToySensor)
    monkeypatch.setattr("powerbench.cli.record.unwind_on_termination", lambda: None)
    assert (all_devices()[0].name, all_devices()[0].sensor.name) == ("Toy", "simple")
    (recorded,) = invoke("record", "--duration", "0.5", "--out", "run")["devices"]
    assert (recorded["name"], recorded["mean_power_w"]) == ("Toy", pytest.approx(42))
    assert recorded["sensor_tolerance"] == invoke("show", "run")["devices"][0]["sensor_tolerance"] == 0.02
    assert open_run(tmp_path / "run").manifest.models == (ToySensor.model,)
    monkeypatch.setattr("powerbench.meter.device_sampler.LINGER_NS", 10**9)
    with powerbench.measure(device="toy-0") as window:
        sum(range(10**6))
    assert (window.power_w, window.sensor_tolerance) == (pytest.approx(42), 0.02)


def test_a_new_sensor_on_request_serves_a_plan(add, tmp_path):
    add(PlugSensor)
    assert all_devices()[-1].sensor is None
    (tmp_path / "plan.toml").write_text('rounds = 1\ncount_s = 0.3\nsettle_s = 0.1\nidle = ["no-context"]\n')
    result = invoke("run", "plan.toml", "--device", "cpu", "--sensor", "plug", "--no-report", "--out", "run")
    assert (result["sensor"]["name"], result["cells"][0]["power_w"]) == ("plug", pytest.approx(42))
    assert open_run(tmp_path / "run").manifest.models == (ToySensor.model,)


def test_doctor_prints_a_new_sensors_own_cure(add, monkeypatch):
    add(UnpluggedSensor)
    monkeypatch.setattr(doctor, "all_devices", lambda: [Device("cpu", "cpu")])
    assert doctor.SetupCheck("cpu, sensor", "sensor-unreadable", "it is unplugged", "Plug it in.") in doctor.diagnose()
