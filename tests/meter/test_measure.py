"""`powerbench.measure`, in fresh processes, over the stand-in for NVML."""

import textwrap

import pytest

from tests.support import NO_GPU, python

TWO = [{"watts": 100}, {"watts": 250}]
PRELUDE = """
import os, sys, threading, time, powerbench
from pytest import approx, raises
from powerbench import Flag, PowerbenchError, measure
"""


def check(code, **env):
    env = env or {"cards": TWO}
    assert python(PRELUDE + textwrap.dedent(code) + "\nprint('ok')", **env) == "ok"


def test_nested_and_overlapping_windows_on_several_gpus():
    check("""
    with measure("outer") as outer:
        with measure("inner", device=1) as inner:
            time.sleep(0.2)
            late = measure("late", device=[0]).start()
        time.sleep(0.2)
    time.sleep(0.1)
    late.stop()
    assert (outer.name, inner.power_w, late.power_w) == ("outer", approx(250, rel=0.01), approx(100, rel=0.01))
    assert outer.energy_j == approx(350 * outer.duration_s, rel=0.01)
    assert {key: round(each.power_w) for key, each in outer.devices.items()} == {"0": 100, "1": 250}
    assert outer.energy_ci_j[0] < outer.energy_j < outer.energy_ci_j[1]
    assert (inner.flags, outer.flags) == ((), (Flag.OVERLAPPING,))
    assert "350 W" in repr(outer) and not outer.simulated
    assert sum(thread.name == "powerbench-sampler" for thread in threading.enumerate()) == 2
    """)


def test_as_a_decorator_each_call_gets_a_window():
    check("""
    import asyncio
    @measure
    def bare(x):
        "Its docstring."
        time.sleep(0.05)
        return 2 * x
    @measure("named", device=0)
    async def waits():
        await asyncio.sleep(0.1)
    assert (bare(1), bare(2), bare.__doc__) == (2, 4, "Its docstring.")
    asyncio.run(waits())
    assert [(each.name, round(each.power_w)) for each in bare.measurements] == [("bare", 350)] * 2
    assert waits.measurements[0].name == "named" and waits.measurements[0].duration_s >= 0.1
    with raises(PowerbenchError, match="generator"):
        measure()(lambda: (yield))
    """)


def test_misuse_is_refused_and_exceptions_pass():
    check("""
    with raises(KeyError), measure() as window:
        with raises(PowerbenchError, match="closed"):
            window.energy_j
        raise KeyError
    assert window.energy_j > 0 and Flag.WINDOW_TOO_SHORT in window.flags
    with raises(PowerbenchError, match="one window"), window:
        pass
    with raises(PowerbenchError, match="not a visible GPU"), measure(device=2):
        pass
    """)


def test_a_change_of_the_visible_gpus_shows_in_the_next_window():
    check("""
    for visible, power_w in (("1", 250), ("0", 100)):
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
        with measure() as window:
            time.sleep(0.1)
        assert window.power_w == approx(power_w, rel=0.01)
    """)


def test_with_no_gpu_the_time_is_kept_and_energy_is_none():
    check(
        """
        with measure() as window:
            time.sleep(0.05)
        assert (window.energy_j, window.power_w, window.flags) == (None, None, (Flag.NO_SENSOR,))
        assert window.duration_s >= 0.05
        assert measure().repeat(lambda: None).energy_per_call_j is None
        """,
        **NO_GPU,
    )


def test_the_hook_and_the_libraries_in_use_are_waited_for():
    check("""
    from types import SimpleNamespace as Fake
    calls, started = [], False
    with measure(sync=lambda: (calls.append("own"), time.sleep(0.1))) as window:
        pass
    assert calls == ["own"] * 2 and window.duration_s >= 0.1
    assert not {"torch", "cupy", "cuda.bindings.driver", "pyopencl"} & set(sys.modules)
    cuda = Fake(is_initialized=lambda: started, device_count=lambda: 3, synchronize=calls.append)
    sys.modules["torch"] = Fake(cuda=cuda, _C=Fake(_cuda_hasPrimaryContext=lambda index: index == 1))
    runtime = Fake(deviceSynchronize=lambda: calls.append("cupy"))
    sys.modules["cupy"] = Fake(cuda=Fake(driver=Fake(ctxGetCurrent=lambda: started), runtime=runtime))
    waited = [1, "cupy"] * 2
    for started, sync, expected in ((False, True, []), (True, False, []), (True, True, waited), (True, None, waited)):
        calls.clear()
        with measure(sync=sync):
            pass
        assert calls == expected
    calls.clear()
    del sys.modules["cupy"]
    xpu = Fake(is_initialized=lambda: True, synchronize=lambda: calls.append("xpu"), current_device=int)
    sys.modules["torch"] = Fake(xpu=xpu)
    sys.modules["jax"] = Fake(live_arrays=lambda: [Fake(block_until_ready=lambda: calls.append("jax"))])
    sys.modules["jax._src.xla_bridge"] = Fake(backends_are_initialized=lambda: True)
    with measure():
        pass
    assert calls == ["xpu", "jax"] * 2
    """)


def test_threads_share_one_sampler():
    check("""
    from concurrent.futures import ThreadPoolExecutor
    def work(_):
        with measure(device=1) as window:
            time.sleep(0.05)
        return window.power_w
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(32))) == approx([250] * 32, rel=0.01)
    assert sum(thread.name == "powerbench-sampler" for thread in threading.enumerate()) == 1
    """)


def test_forked_workers_measure_for_themselves_and_leave_the_parent_whole():
    check("""
    import multiprocessing
    def work(_):
        with measure("child", device=0) as window:
            time.sleep(0.1)
        return window
    with measure() as parent:
        with multiprocessing.get_context("fork").Pool(2) as pool:
            windows = pool.map(work, range(4))
        if (pid := os.fork()) == 0:
            parent.stop()
            with raises(PowerbenchError, match="fork"):
                parent.energy_j
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
    assert [round(window.power_w) for window in windows] == [100] * 4
    assert parent.power_w == approx(350, rel=0.01)
    """)


def test_an_open_window_does_not_keep_the_program_alive():
    check("measure().start()")


def test_the_sampler_ends_when_unused_and_old_readings_are_freed():
    check("""
    import gc
    from powerbench.meter import device_sampler, history, meter
    device_sampler.LINGER_NS, meter.PAGE_NS = 10**9, 2 * 10**8
    with measure(device=0) as first:
        time.sleep(2)
    pages = lambda: sum(isinstance(each, history.Page) for each in gc.get_objects())
    while threading.active_count() > 1:
        time.sleep(0.1)
    assert pages() > 4
    assert first.power_w == approx(100, rel=0.01) and pages() <= 2
    with measure(device=0) as second:
        time.sleep(0.3)
    assert second.power_w == approx(100, rel=0.01)
    """)


def test_when_the_gil_is_held_the_total_survives_and_windows_inside_are_flagged():
    check("""
    with measure(device=1) as total:
        time.sleep(1)
        sys.setswitchinterval(60)
        with measure(device=1, sync=False) as inside:
            end = time.perf_counter() + 5
            while time.perf_counter() < end:
                pass
        sys.setswitchinterval(0.005)
    assert total.power_w == approx(250, rel=0.02)
    assert {Flag.SAMPLER_STALLED, Flag.SENSOR_GAP} <= set(inside.flags)
    """)


def test_repeat_gives_joules_per_call_of_something_tiny():
    check("""
    found = measure(device=1).repeat(lambda: sum(range(50)), precision=0.2, max_s=20)
    assert found.calls > 10_000 and found.trials >= 6
    assert found.energy_per_call_j == approx(250 * found.time_per_call_s, rel=0.01)
    assert found.energy_per_call_ci_j[0] < found.energy_per_call_j < found.energy_per_call_ci_j[1]
    """)


@pytest.mark.parametrize(("max_s", "reached"), [(1000, True), (3, False)])
def test_repeat_runs_until_the_precision_or_says_that_it_did_not(max_s, reached):
    import random

    from powerbench.core.clock import Span
    from powerbench.core.energy import Energy
    from powerbench.core.flags import Flag
    from powerbench.meter.repeat import SHORTEST_TRIAL, CallWindow, repeat

    draw = random.Random(3)

    def trial(calls):
        joules = calls * draw.gauss(2e-3, 6e-5)
        return CallWindow(calls, Span(0, calls * 10_000), lambda: Energy(calls * 1e-5, joules, 0.1, "samples"), None)

    found = repeat(trial, SHORTEST_TRIAL, 0.1, 0.01, max_s, simulated=True)
    low_j, high_j = found.energy_per_call_ci_j
    assert found.energy_per_call_j == pytest.approx(2e-3, abs=high_j - low_j)
    assert ((high_j - low_j) / 2 <= 0.0102 * found.energy_per_call_j) == reached
    assert (Flag.PRECISION_NOT_REACHED not in found.flags) == reached
    assert found.trials * 0.25 <= max_s


@pytest.mark.parametrize(
    ("watts", "period_s", "max_s", "trial_s"), [(200, 1, 8, 0.25), (800, 1, 8, 1), (800, 0.8, 30, 0.8)]
)
def test_repeat_measures_whole_periods_at_the_cap_and_so_reaches_one_percent(watts, period_s, max_s, trial_s):
    from powerbench.core.clock import Span
    from powerbench.core.flags import Flag
    from powerbench.core.trace import Trace
    from powerbench.energy.estimator import Estimator
    from powerbench.meter.repeat import SHORTEST_TRIAL, CallWindow, repeat
    from powerbench.sim.sensor import sim_device
    from tests.support import Simulation

    sim = Simulation(swing_s=period_s, heating_w_per_c=0)

    def estimator():
        sim.sampler.refresh()
        return Estimator(Trace.from_readings(sim.readings), device=sim_device(sim.gpu.spec))

    def trial(calls):
        spans = [sim.work(0.005, watts) for _ in range(calls)]
        span = Span(spans[0][0], spans[-1][1])
        return CallWindow(calls, span, lambda: estimator().energy(span.start_ns, span.end_ns), estimator)

    found = repeat(trial, SHORTEST_TRIAL, 0.1, 0.01, max_s, simulated=True)
    assert found.time_per_call_s * found.calls / found.trials == pytest.approx(trial_s, rel=0.05)
    assert found.energy_per_call_j == pytest.approx(min(123 + watts, 700) * found.time_per_call_s, rel=0.01)
    assert Flag.PRECISION_NOT_REACHED not in found.flags
    assert sim.gpu.now_s() <= max_s


def test_work_done_gives_joules_for_each_and_a_flat_record():
    check("""
    import math, pickle, numpy as np
    with measure("step") as window:
        window.count(tokens=np.int64(500), **{"GB:moved": 0})
        time.sleep(0.1)
    window.count(tokens=12)
    assert window.counts == {"tokens": 512, "GB:moved": 0}
    assert window.joules_per == {"tokens": window.energy_j / 512, "GB:moved": None}
    record = pickle.loads(pickle.dumps(window)).to_dict()
    assert {type(each) for each in record.values()} == {float} and math.isnan(record["j_per_GB_moved"])
    assert (record["tokens_per_j"], record["energy_low_j"]) == (512 / window.energy_j, window.energy_ci_j[0])
    for wrong in (-1, math.nan, math.inf, "3", None, [1, 2], np.ones(2), 10**400):
        with raises(PowerbenchError, match="count of tokens"):
            window.count(images=1, tokens=wrong)
    assert "images" not in window.counts
    """)


def test_methods_of_every_kind_can_be_decorated_and_many_calls_stay_small():
    check("""
    import tracemalloc
    class Model:
        @measure
        @staticmethod
        def double(x): return 2 * x
        @measure("made")
        @classmethod
        def make(cls): return cls
    assert (Model.double(1), Model().double(2), Model().make(), len(Model.make.measurements)) == (2, 4, Model, 1)
    outer = measure(lambda: Model.double(1))
    tracemalloc.start()
    for _ in range(3000):
        outer()
    assert tracemalloc.get_traced_memory()[0] < 2 * 3000 * 500
    calls = Model.double.measurements
    marks = [mark for each in calls for mark in (each._span().start_ns, each._span().end_ns)]
    assert type(calls) is list and len(calls) == 3002 and marks == sorted(set(marks))
    assert calls[1000].name == "double" and calls[1000].power_w == approx(350, rel=0.01)
    """)


def test_a_window_that_has_not_closed_is_pickled_as_one_that_has_not_started():
    check("""
    import copy, pickle
    waiting, running = measure("fit", device=1), measure("fit", device=1).start()
    for window in (pickle.loads(pickle.dumps(waiting)), copy.deepcopy(waiting), copy.deepcopy(running)):
        with window:
            time.sleep(0.05)
        assert (window.name, round(window.power_w)) == ("fit", 250)
    """)
