"""A meter in simulated time, on a simulated card behind the stand-in for CUDA's driver."""

import sys
from dataclasses import replace

import pytest

from powerbench.core.response import DEFAULT_MODEL
from powerbench.meter import gpu_work, meter
from powerbench.meter.targets import Target
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.sensor import SimSensor, sim_device
from powerbench.sim.spec import SimSpec
from tests.standins import cuda_driver


@pytest.fixture
def new_card(monkeypatch):
    """A function that gives the meter a new card, and returns its driver."""

    def make(**spec):
        gpu = SimGpu(SimSpec(**{"heating_w_per_c": 0, "limit_w": 1500} | spec), SimClock(), memory_s=1e6)
        gpu.hold_contexts(1)
        driver = cuda_driver.Driver(gpu)
        device = replace(sim_device(gpu.spec), uuid=cuda_driver.UUID, simulated=False, capability=90)
        targets = [Target("0", device, DEFAULT_MODEL, SimSensor(gpu))]
        monkeypatch.setattr(gpu_work, "load_driver", lambda: driver)
        for module in (meter, sys.modules["powerbench.meter.recording"]):
            monkeypatch.setattr(module, "find_targets", lambda _: targets)
        monkeypatch.setattr(meter.METER, "clock", gpu.clock)
        meter.METER._start_afresh()
        gpu.clock.sleep(3)
        return driver

    __import__("powerbench.meter.recording")
    yield make
    monkeypatch.undo()
    meter.METER._start_afresh()


@pytest.fixture
def driver(new_card):
    return new_card()
