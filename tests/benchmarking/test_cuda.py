"""`bench` on a stand-in for the CUDA driver, whose kernels run on the simulated GPU and so have a known energy."""

import sys
from dataclasses import replace
from functools import partial

import pytest

import powerbench
from powerbench import PowerbenchError
from powerbench.benchmarking import rigs
from powerbench.core.device import Device, Source
from powerbench.core.trace import Channel
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import AWAKE_W, SimGpu
from powerbench.sim.sensor import SimSensor, sim_device
from powerbench.sim.spec import SimSpec
from powerbench.usercode import cuda_context, devices, sites
from powerbench.usercode.jobs import OpJob
from tests.standins import cuda_driver, cupy_streams
from tests.standins.cupy_streams import Array


@pytest.fixture
def driver(monkeypatch):
    """The second of two cards has the context."""
    gpu = SimGpu(SimSpec(heating_w_per_c=0), SimClock())
    gpu.hold_contexts(1)
    card = replace(sim_device(gpu.spec), name="NVIDIA H100", uuid=cuda_driver.UUID, simulated=False, capability=90)
    driver = cuda_driver.Driver(gpu)
    monkeypatch.setattr(cuda_context, "load_driver", lambda: driver)
    monkeypatch.setattr(sites, "HostClock", lambda: gpu.clock)
    monkeypatch.setattr(devices, "nvidia_devices", lambda: [Device("Another card", "gpu", "GPU-other"), card])
    monkeypatch.setattr(rigs, "open_sensors", lambda *_: [SimSensor(gpu)])
    for name, module in cupy_streams.modules(driver).items():
        monkeypatch.setitem(sys.modules, name, module)
    return driver


def on_current_stream(driver, x, seconds, host_s):
    def op():
        driver.launch(seconds, 200, sys.modules["cupy"].cuda.get_current_stream().ptr, host_s)
        return x

    return op


def test_an_op_is_waited_for_on_whichever_stream_it_uses(driver):
    held = sys.modules["cupy"].cuda.Stream(non_blocking=True)
    ops = {
        "default": lambda: driver.launch(1e-3, 200),
        "blocking": lambda: driver.launch(2e-3, 200, cuda_driver.BLOCKING),
        "held": lambda: driver.launch(3e-3, 200, held.ptr),
        "hidden": lambda: driver.launch(4e-3, 200, cuda_driver.NON_BLOCKING),
    }
    run = powerbench.bench(ops, max_s=4)
    assert list(run.cells.timing) == ["events", "events", "events", "host"]
    assert list(run.cells.time_per_op_s) == pytest.approx([1e-3, 2e-3, 3e-3, 4e-3], rel=0.002)
    assert list(run.cells.energy_per_op_j) == pytest.approx(
        [(AWAKE_W + 200) * ms / 1000 for ms in (1, 2, 3, 4)], rel=0.01
    )
    assert {flag for flags in run.cells["flags"] for flag in flags} <= {"precision-not-reached"}
    assert cuda_driver.UUID in (run.path / "manifest.json").read_text()
    assert (driver.events, driver.stack) == ({}, [cuda_driver.CONTEXT])


def test_a_graph_and_rotation_cure_what_their_flags_tell(driver):
    @powerbench.benchmark(mib=[8, 64])
    def small(mib):
        return on_current_stream(driver, Array(mib << 18), 2e-4, host_s=1e-3 if mib == 8 else 1e-5)

    plain, cured = (powerbench.bench(small, max_s=1, precision=0.1, graph=x, rotate=x).cells for x in (False, True))
    assert list(plain["flags"]) == [("waits-for-python", "inputs-in-cache"), ()]
    assert list(plain.time_per_op_s) == pytest.approx([1e-3, 2e-4], rel=0.02)
    assert (list(cured["flags"]), list(cured.timing)) == ([(), ()], ["graph"] * 2)
    assert list(cured.time_per_op_s) == pytest.approx([2e-4] * 2, rel=0.002)
    assert list(cured.energy_per_op_j) == pytest.approx([2e-4 * (AWAKE_W + 200)] * 2, rel=0.01)


def test_a_host_that_was_slow_for_a_moment_is_still_seen_to_set_the_pace(driver, monkeypatch):
    host_s, size_batch = [2e-3], OpJob.size_batch

    def size_batch_on_a_busy_host(job):
        size_batch(job)
        host_s[0] = 1e-3

    monkeypatch.setattr(OpJob, "size_batch", size_batch_on_a_busy_host)
    cells = powerbench.bench(lambda: driver.launch(2e-4, 200, host_s=host_s[0]), max_s=1).cells
    assert "waits-for-python" in cells["flags"][0]


def test_a_kernel_that_a_graph_would_miss_gets_no_figure(driver):
    x = Array(8)
    ops = {"captured": on_current_stream(driver, x, 1e-3, 1e-5), "aside": lambda: driver.launch(1e-3, 200) or x}
    run = powerbench.bench(ops, max_s=1, graph=True)
    assert list(run.cells.name) == ["captured"]
    assert "a CUDA graph misses them" in run.failures["aside"]


def test_a_kernel_that_breaks_the_context_is_named_and_no_other_is_blamed(driver, caplog):
    ops = {"sound": partial(driver.launch, 1e-3, 200), "wild": lambda: setattr(driver, "has_faulted", True)}
    with pytest.raises(PowerbenchError, match=r"wild broke the CUDA context.*CUDA_ERROR_ILLEGAL_ADDRESS"):
        powerbench.bench(ops | {"later": ops["sound"]})
    assert "later" not in caplog.text


def test_ops_are_not_read_on_a_card_that_they_do_not_use(driver):
    here, there = Array(8), Array(8, device=1)
    with pytest.raises(PowerbenchError, match="and not on Another card"):
        powerbench.bench(partial(driver.launch, 1e-3, 200), device=0)
    with pytest.raises(PowerbenchError, match="on several GPUs"):
        powerbench.bench(lambda: (here, there))


def test_the_l2_of_a_card_is_found_by_its_address(driver):
    assert (cuda_context.l2_bytes(cuda_driver.PCI), cuda_context.l2_bytes("0000:01:00.0")) == (50 << 20, None)


def test_isolated_cells_have_their_true_costs_in_a_graph_too(driver):
    @powerbench.benchmark(ms=[1, 2])
    def kernel(ms):
        return on_current_stream(driver, Array(8), ms / 1000, host_s=1e-5)

    for graph in (False, True):
        cells = powerbench.bench(kernel, max_s=1, graph=graph, isolate=True).cells
        assert list(cells.timing) == ["graph" if graph else "events"] * 2
        assert list(cells.energy_per_op_j) == pytest.approx([(AWAKE_W + 200) * ms / 1000 for ms in (1, 2)], rel=0.01)
    assert driver.events == {}


class WithActivity(SimSensor):
    """Tells the share of the time in which kernels ran, ten times a second, as NVML does from Hopper on.

    Each kernel adds 200 W, and uses one of 132 multiprocessors.
    """

    def __init__(self, gpu):
        super().__init__(gpu)
        self.info = replace(self.info, sources=(*self.info.sources, Source.ACTIVITY))
        self.last_s = gpu.now_s()

    def read(self, source):
        gpu, now_s = self._gpu, self._gpu.now_s()
        if source is not Source.ACTIVITY or now_s < self.last_s + 0.1:
            return super().read(source)
        mean_w = (gpu.energy_j(now_s) - gpu.energy_j(self.last_s)) / (now_s - self.last_s)
        self.last_s = now_s
        t_ns, share = gpu.to_ns(now_s), max(mean_w - AWAKE_W, 0) / 200
        return [(t_ns, Channel.ENGINE_ACTIVE, share), (t_ns, Channel.SM_ACTIVE, share / 132)]


def test_an_op_that_leaves_the_gpu_idle_is_no_saving_and_one_that_uses_it_little_is(driver, monkeypatch):
    monkeypatch.setattr(rigs, "open_sensors", lambda *_: [WithActivity(driver.gpu)])
    ops = {
        "kernel": partial(driver.launch, 1e-3, 200),
        "on the host": partial(driver.gpu.clock.sleep, 5e-4),
        "small kernel": partial(driver.launch, 5e-6, 200, host_s=5e-4),
    }
    cells = powerbench.bench(ops, max_s=4).cells
    assert ["no-work-seen" in flags for flags in cells["flags"]] == [False, True, False]
    assert (list(cells.effect.isna()), list(cells.pareto)) == ([True, True, False], [False, None, True])


def test_an_op_that_is_quicker_than_any_launch_is_flagged_on_any_gpu(driver):
    cells = powerbench.bench(partial(driver.gpu.clock.stall, 9e-7), max_s=0.1).cells
    assert "no-work-seen" in cells["flags"][0]
