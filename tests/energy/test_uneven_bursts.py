"""Loads that change inside a window: on real H100s' readings, which tests/data/README.md describes, and on `sim`."""

import random
from functools import cache
from statistics import fmean

import msgspec
import numpy as np
import pandas as pd
import pytest

from powerbench.core.clock import NS
from powerbench.core.energy import Z95
from powerbench.core.flags import Flag
from powerbench.core.response import DEFAULT_MODEL, SensorModel
from powerbench.core.trace import Channel, Series, Trace
from powerbench.energy.estimator import Estimator
from powerbench.sensors.burst_polls import BurstPoller
from tests.support import DATA, Simulation, python


@cache
def replay(name, calibrated):
    """Each recorded burst, with its error as a share of the reference, and whether its interval covers that."""
    folder = DATA / "h100-uneven" / name
    rows, bursts = pd.read_csv(folder / "readings.csv.gz"), pd.read_csv(folder / "bursts.csv")
    trace = Trace.from_columns(rows.t_us.to_numpy() * 1000, rows.channel.to_numpy(np.uint8), rows.value.to_numpy())
    calibration = msgspec.json.decode((folder / "calibration.json").read_bytes(), type=SensorModel)
    estimator = Estimator(trace, calibration if calibrated else DEFAULT_MODEL)
    found = [estimator.energy(row.start_us * 1000, row.end_us * 1000) for row in bursts.itertuples()]
    off_j = np.abs([each.energy_j for each in found] - bursts.energy_j)
    return bursts.assign(error=off_j / bursts.energy_j, covered=off_j <= [Z95 * each.sigma_j for each in found])


@pytest.fixture(params=[True, False], ids=["calibrated", "not calibrated"])
def group_of(request):
    return lambda name, group: replay(name, request.param).query("group == @group")


@pytest.mark.parametrize(("ms", "limit"), [(20, 0.04), (50, 0.03), (130, 0.025), (330, 0.012), (1000, 0.004)])
def test_real_uneven_bursts_that_were_polled(group_of, ms, limit):
    bursts = group_of("polled", f"uneven {ms} ms")
    assert bursts.error.mean() <= limit
    assert bursts.covered.mean() >= 0.92


@pytest.mark.parametrize("load", ["pi", "gemm"])
@pytest.mark.parametrize(("ms", "limit"), [(20, 0.033), (50, 0.018), (130, 0.014), (330, 0.005), (1000, 0.0025)])
def test_real_even_bursts_that_were_polled(group_of, load, ms, limit):
    assert group_of("polled", f"{load} {ms} ms").error.mean() <= limit


@pytest.mark.parametrize(("ms", "limit"), [(20, 0.1), (50, 0.06), (130, 0.03)])
def test_real_uneven_bursts_seen_by_the_samples_alone(group_of, ms, limit):
    bursts = group_of("unpolled", f"uneven {ms} ms")
    assert bursts.error.mean() <= limit
    assert bursts.covered.mean() >= 0.92


def run_mix(sim, draw, seconds):
    """Two to five loads in a row."""
    weights = [draw.uniform(1, 5) for _ in range(draw.randint(2, 5))]
    parts = [sim.work(seconds * weight / sum(weights), draw.choice((10, 250, 550))) for weight in weights]
    return parts[0][0], parts[-1][1]


def polled_bursts(sim, seconds, count):
    draw, poller, windows = random.Random(0), BurstPoller(DEFAULT_MODEL, sim.gpu.clock), []
    for _ in range(count):
        sim.idle(draw.uniform(0.35, 0.45))
        poller.opened(sim.sampler)
        windows.append(run_mix(sim, draw, seconds))
        poller.closed(windows[-1][1])
    return windows


@pytest.mark.parametrize("gain", [1.0, 1.03])
def test_polled_bursts_follow_the_counter_whatever_its_gain(gain):
    sim = Simulation(counter_gain=gain)
    windows = polled_bursts(sim, 0.02, 60)
    estimator = Estimator(sim.trace())
    ratios = np.array([estimator.energy(*window).energy_j / sim.true_j(*window) for window in windows]) / gain
    assert ratios.mean() == pytest.approx(1, abs=0.015)
    assert np.abs(ratios - 1).mean() < 0.02


def test_a_counter_that_jumps_during_a_burst_is_flagged_and_not_charged_to_it():
    sim = Simulation()
    windows = polled_bursts(sim, 0.02, 60)
    trace = sim.trace()
    counter, burst = trace[Channel.COUNTER_J], windows[30]
    jumped = Series(counter.t_ns, counter.values + np.where(counter.t_ns > burst[1], 30.0, 0.0))
    found = Estimator(Trace({**trace.series, Channel.COUNTER_J: jumped})).energy(*burst)
    assert Flag.SOURCES_DISAGREE in found.flags
    assert found.energy_ci_j[0] < sim.true_j(*burst) < found.energy_j < sim.true_j(*burst) + 3


@pytest.mark.parametrize("seconds", [0.05, 0.13, 0.33])
def test_uneven_windows_back_to_back_are_covered(seconds):
    sim, draw = Simulation(), random.Random(1)
    sim.idle(1)
    windows = [run_mix(sim, draw, seconds) for _ in range(100)]
    estimator = Estimator(sim.trace())
    pairs = [(estimator.energy(*window).energy_ci_j, sim.true_j(*window)) for window in windows]
    assert fmean(low_j <= true_j <= high_j for (low_j, high_j), true_j in pairs) >= 0.92


def polls_during(marks_s):
    """The times of the counter's readings, for windows that each stay open and then closed for so long."""
    sim = Simulation()
    poller, start_ns = BurstPoller(DEFAULT_MODEL, sim.gpu.clock), sim.idle(1)[1]
    for open_s, closed_s in marks_s:
        poller.opened(sim.sampler)
        poller.closed(sim.idle(open_s)[1])
        sim.idle(closed_s)
    return (sim.trace()[Channel.COUNTER_J].between(start_ns, 2**62).t_ns - start_ns) / NS


def test_a_burst_is_polled_rapidly_until_it_has_settled_and_then_slowly():
    t_s = polls_during([(0.02, 1.0)])
    assert np.diff(t_s[t_s < 0.07], prepend=0).max() < 0.005
    assert 5 <= np.sum((t_s > 0.08) & (t_s < 0.29)) <= 9
    assert np.sum(t_s > 0.29) < 10


@pytest.mark.parametrize("marks_s", [[(5.0, 0.0)], [(0.02, 0.1)] * 40, [(0.5, 0.0)] * 10])
def test_a_long_window_or_a_loop_is_polled_only_at_its_start(marks_s):
    assert np.sum(polls_during(marks_s) > 0.45) < 20


def test_measure_polls_a_burst_on_one_gpu_and_waits_for_the_last_poll():
    code = """
import time, powerbench
for wanted in ("sim", ["sim", "cpu"]):
    time.sleep(0.5)
    with powerbench.measure(device=wanted) as window:
        time.sleep(0.001)
    page, span, card = window._page, window._span(), window._row.samplers[0].card
    window.energy_j
    waited = time.perf_counter_ns() - span.end_ns > 0.25e9
    print(len(page.trace(card)[2].between(span.start_ns, span.end_ns + 3 * 10**8)), waited)
"""
    (alone, waited), (beside_cpu, _) = map(str.split, python(code).splitlines())
    assert waited == "True"
    assert int(beside_cpu) <= 3 < int(alone)
