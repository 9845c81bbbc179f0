"""A mark is a point in the GPU's queue. These use the stand-in for CUDA, and test_on_gpu.py the real one."""

import sys
from types import SimpleNamespace as Fake

import pytest

import powerbench
from powerbench import Flag, measure
from powerbench.meter.meter import METER
from powerbench.sensors.burst_polls import BurstPoller
from powerbench.sim.gpu import AWAKE_W
from tests.standins.cuda_driver import BLOCKING, NON_BLOCKING


@pytest.mark.parametrize("stream", [0, BLOCKING, NON_BLOCKING])
def test_a_window_covers_the_work_that_was_queued_in_it_and_never_waits(driver, stream):
    driver.launch(0.5, 100)
    began_s = driver.gpu.now_s()
    with measure() as window:
        driver.launch(0.3, 400, stream)
    driver.launch(0.5, 100)
    assert (driver.gpu.now_s() - began_s < 0.001, driver.waits) == (True, 0)
    assert window.duration_s == pytest.approx(0.3, abs=1e-4)
    assert (window.power_w, window.flags) == (pytest.approx(AWAKE_W + 400, rel=0.02), ())


def test_an_explicit_sync_keeps_its_meaning(driver):
    with measure(sync=False) as queueing:
        driver.launch(0.3, 400)
    assert (queueing.duration_s < 0.001, driver.waits) == (True, 0)
    with measure(sync=True) as waiting:
        driver.launch(0.2, 400)
    assert (waiting.duration_s, driver.waits) == (pytest.approx(0.2, abs=1e-4), 2)


def test_no_context_is_opened_and_one_that_opens_inside_the_window_is_marked(driver):
    driver.reset()
    with measure() as window:
        assert not driver.is_active
        driver.is_active = True
        driver.launch(0.3, 400)
    assert window.duration_s == pytest.approx(0.3, abs=1e-4)


def test_a_driver_without_such_events_is_waited_for(driver):
    del driver.cuCtxRecordEvent
    with measure() as window:
        driver.launch(0.3, 400, NON_BLOCKING)
    assert (window.duration_s, driver.waits) == (pytest.approx(0.3, abs=1e-4), 2)


@pytest.mark.parametrize("rate", [1 - 1e-4, 1 + 1e-4])
def test_the_gpus_clock_is_kept_tied_to_the_hosts(driver, rate):
    driver.clock_rate = rate
    for _ in range(60):
        with measure() as window:
            driver.launch(1.0, 100)
        driver.gpu.clock.sleep(0.9)
    true_end_ns = driver.gpu.to_ns(driver._busy_until_s[0])
    assert window._span().end_ns == pytest.approx(true_end_ns, abs=50_000)


@pytest.mark.parametrize("harm", ["reset", "fault"])
def test_a_context_that_is_lost_costs_a_flag_and_no_error(driver, harm):
    with measure() as window:
        driver.launch(0.3, 400)
        driver.has_faulted = harm == "fault"
    if harm == "reset":
        driver.reset()
    assert Flag.MARKED_ON_HOST in window.flags


def fake_torch(driver):
    class Stream:
        cuda_stream = NON_BLOCKING

    class CUDAGraph:
        def capture_begin(self, pool=None):
            driver.capturing = NON_BLOCKING

    stream = Stream()
    return Fake(cuda=Fake(Stream=Stream, CUDAGraph=CUDAGraph, current_stream=lambda: stream))


def fake_cupy(driver):
    class Stream:
        ptr = NON_BLOCKING

        def begin_capture(self):
            driver.capturing = self.ptr

    return Fake(cuda=Fake(Stream=Stream, ExternalStream=Stream))


def fake_bindings(driver):
    def begin(stream, mode):
        driver.capturing = stream
        return (0,)

    names = dict.fromkeys(("cuStreamBeginCapture", "cuStreamBeginCaptureToGraph"), begin)
    return Fake(__name__="cuda.bindings.driver", cuStreamEndCapture=lambda stream: (0, None), **names)


@pytest.mark.parametrize("sync", [None, True])
@pytest.mark.parametrize(
    ("library", "is_first_window"),
    [("torch", False), ("torch", True), ("cupy", False), ("cupy", True), ("bindings", False), ("any", True)],
)
def test_a_window_during_a_capture_leaves_it_whole_and_is_flagged(driver, monkeypatch, library, is_first_window, sync):
    torch, cupy, bindings = fake_torch(driver), fake_cupy(driver), fake_bindings(driver)
    for name, module in {"torch": torch, "cupy": cupy, "cuda.bindings.driver": bindings}.items():
        monkeypatch.setitem(sys.modules, name, module)
    for name in ("cuda.bindings.runtime", "torch._dynamo"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    if not is_first_window:
        measure().start().stop()
    cupy_stream = cupy.cuda.Stream()
    {
        "torch": lambda: torch.cuda.CUDAGraph().capture_begin(pool=1),
        "cupy": cupy_stream.begin_capture,
        "bindings": lambda: bindings.cuStreamBeginCapture(NON_BLOCKING, 0),
        "any": lambda: setattr(driver, "capturing", BLOCKING),
    }[library]()
    with measure(sync=sync) as during:
        driver.gpu.clock.sleep(0.3)
    assert (Flag.MARKED_ON_HOST in during.flags, driver.broke_capture) == (True, False)
    driver.capturing = None
    bindings.cuStreamEndCapture(NON_BLOCKING)
    with measure(sync=sync) as after:
        driver.launch(0.3, 400)
    assert (after.duration_s, after.flags) == (pytest.approx(0.3, abs=1e-4), ())


def test_a_row_is_stored_at_once_and_again_with_the_gpus_times(driver):
    with powerbench.recording("run"):
        driver.gpu.clock.sleep(8)
        with measure("step"):
            driver.gpu.clock.sleep(0.01)
            driver.launch(30, 400)
        driver.gpu.clock.sleep(12)
        (early,) = powerbench.load("run").window_totals.itertuples()
    (late,) = powerbench.load("run").window_totals.itertuples()
    assert (early.duration_s < 0.02, "marked-on-host" in early.flags) == (True, True)
    assert (late.duration_s, late.flags) == (pytest.approx(30.01, abs=1e-3), ())


def test_a_recording_that_fails_does_not_wait_for_a_hung_kernel(driver):
    def hang_and_fail():
        with powerbench.recording("run"), measure("step"):
            driver.launch(3600, 400)
            raise TimeoutError

    with pytest.raises(TimeoutError):
        hang_and_fail()
    (step,) = powerbench.load("run").window_totals.itertuples()
    assert (driver.waits, "marked-on-host" in step.flags) == (0, True)


def test_events_are_used_again(driver):
    for _ in range(5000):
        with measure():
            driver.launch(0.001, 100, host_s=0.001)
    assert (len(driver.events) < 1000, len(METER.unfinished) < 500) == (True, True)


def test_a_window_is_ready_once_reading_it_would_not_wait(driver):
    with measure() as window:
        driver.launch(1.0, 400)
        assert not window.ready
    clock = driver.gpu.clock
    clock.sleep(1.0)
    assert not window.ready, "the GPU has reached the end, but the sensor has not reported it"
    while not window.ready:
        clock.sleep(0.01)
    asked_ns = clock.now_ns()
    assert (window.power_w, clock.now_ns()) == (pytest.approx(AWAKE_W + 400, rel=0.02), asked_ns)


def test_a_window_that_follows_a_long_one_at_once_is_not_polled_as_a_burst(driver, monkeypatch):
    with measure():
        driver.launch(2.0, 400)
        driver.gpu.clock.sleep(1.0)
    polls = []
    monkeypatch.setattr(BurstPoller, "_poll", lambda *_: polls.append(1))
    with measure():
        driver.gpu.clock.sleep(2.0)
    assert not polls
    driver.gpu.clock.sleep(1.0)
    with measure():
        driver.gpu.clock.sleep(0.05)
    assert polls
