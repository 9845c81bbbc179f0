"""The estimator against the simulated GPU's true energy."""

import random
from dataclasses import replace
from functools import cache
from itertools import pairwise
from statistics import fmean

import pytest
from bench_sim_coverage import trials
from hypothesis import assume, given
from hypothesis import strategies as st

from powerbench.core.device import Source
from powerbench.core.flags import Flag
from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.trace import Channel, Trace
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import Accumulator
from powerbench.sim.sensor import sim_device
from tests.support import Simulation

FALLBACKS = {
    "samples+counter": tuple(Source),
    "samples": (Source.BUFFER, Source.AVERAGE),
    "counter": (Source.COUNTER, Source.AVERAGE, Source.INSTANT),
    "average-power": (Source.AVERAGE, Source.INSTANT),
    "instant-power": (Source.INSTANT,),
}


def covers(found, true_j):
    return found.energy_ci_j[0] <= true_j <= found.energy_ci_j[1]


def isolated_bursts(sim, seconds, count):
    draw, windows = random.Random(0), []
    for _ in range(count):
        sim.idle(draw.uniform(0.3, 0.5))
        windows.append(sim.work(seconds, 400))
    return windows


def mean_error(estimator, sim, windows):
    return fmean(abs(estimator.energy(*window).energy_j / sim.true_j(*window) - 1) for window in windows)


@cache
def busy(method):
    """20 s of mixed load."""
    sim, draw = Simulation(sources=FALLBACKS[method]), random.Random(1)
    start_ns = sim.idle(2)[1]
    while sim.gpu.now_s() < 22:
        sim.work(0.01 * 100 ** draw.random(), draw.choice((0, 100, 450)))
    return Estimator(sim.trace()), start_ns


@pytest.mark.parametrize(("seconds", "limit"), [(0.02, 0.06), (0.05, 0.04), (0.13, 0.025), (1.0, 0.005)])
def test_isolated_bursts(seconds, limit):
    sim = Simulation()
    windows = isolated_bursts(sim, seconds, 30)
    estimator = Estimator(sim.trace())
    assert mean_error(estimator, sim, windows) < limit / 2


def test_alternating_loads_need_no_idle_neighbours():
    sim = Simulation()
    sim.idle(1)
    windows = [sim.work(0.0987, watts) for watts in (150, 480) * 30]
    estimator = Estimator(sim.trace())
    assert mean_error(estimator, sim, windows) < 0.02


def test_a_short_burst_survives_a_lost_sample_by_its_idle_neighbours():
    sim = Simulation()
    windows = isolated_bursts(sim, 0.02, 100)
    sim.trace()
    samples_ns = [t_ns for t_ns, channel, _ in sim.readings if channel is Channel.SAMPLE_W]
    lost_ns = {next(t_ns for t_ns in samples_ns if t_ns > start_ns + 5e6) for start_ns, _ in windows}
    estimator = Estimator(Trace.from_readings(reading for reading in sim.readings if reading[0] not in lost_ns))
    assert {estimator.energy(*window).method for window in windows} == {"samples+counter+idle"}
    assert mean_error(estimator, sim, windows) < 0.05


@pytest.mark.parametrize(("idle_s", "method"), [(0.04, "samples+counter+idle"), (0.08, "samples+counter")])
def test_a_burst_that_fills_little_of_its_window_is_not_spread_over_it(idle_s, method):
    sim = Simulation()
    start_ns = sim.idle(1)[1]
    sim.idle(idle_s)
    end_ns = sim.work(0.02, 400)[1]
    found, true_j = Estimator(sim.trace()).energy(start_ns, end_ns), sim.true_j(start_ns, end_ns)
    assert (found.method, found.energy_j) == (method, pytest.approx(true_j, rel=0.06))
    assert covers(found, true_j)


def test_idle_neighbours_forgive_a_wrong_lag():
    late = {**DEFAULT_MODEL.responses, Source.BUFFER: replace(DEFAULT_MODEL.responses[Source.BUFFER], delay_s=0.006)}
    sim = Simulation(responses=late)
    windows = isolated_bursts(sim, 0.05, 30)
    estimator = Estimator(sim.trace())
    # Three milliseconds of the burst outside each window would be 4.6%.
    assert mean_error(estimator, sim, windows) < 0.02


@pytest.mark.parametrize("method", FALLBACKS)
def test_each_fallback_measures_a_burst_and_names_itself(method):
    sim = Simulation(sources=FALLBACKS[method])
    sim.idle(3)
    window = sim.work(1.43, 400)
    found = Estimator(sim.trace()).energy(*window)
    assert (found.method, found.flags) == (method, ())
    assert found.energy_j == pytest.approx(sim.true_j(*window), rel=0.04 if "power" in method else 0.005)
    assert covers(found, sim.true_j(*window))


@pytest.mark.parametrize("method", FALLBACKS)
@given(cuts=st.lists(st.integers(0, 20 * 10**9), min_size=3, max_size=8, unique=True))
def test_adjacent_windows_add_up(method, cuts):
    estimator, origin_ns = busy(method)
    marks = [origin_ns + cut for cut in sorted(cuts)]
    found = [estimator.energy(start, end) for start, end in pairwise(marks)]
    assume(all(each.method == method for each in found))
    parts = [each.energy_j for each in found]
    assert min(parts) > 0
    assert sum(parts) == pytest.approx(estimator.energy(marks[0], marks[-1]).energy_j, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("method", FALLBACKS)
@given(offset_ns=st.integers(0, 20 * 10**9), length_ns=st.integers(0, 10**7))
def test_a_window_too_short_says_so_and_is_never_zero(method, offset_ns, length_ns):
    estimator, origin_ns = busy(method)
    found = estimator.energy(origin_ns + offset_ns, origin_ns + offset_ns + length_ns)
    assert Flag.WINDOW_TOO_SHORT in found.flags
    assert 0 < found.energy_j < found.energy_ci_j[1]


def test_intervals_cover_on_random_sensors():
    covered = [covered for seed in range(500, 516) for _, _, covered, _ in trials(seed)]
    assert 0.90 <= fmean(covered) <= 0.99


def test_totals_come_from_the_counter():
    sim = Simulation(counter_gain=1.03)
    sim.idle(2)
    window = sim.work(10, 300)
    found = Estimator(sim.trace()).energy(*window)
    assert found.energy_j == pytest.approx(1.03 * sim.true_j(*window), rel=0.002)
    assert found.flags == ()


def test_a_load_in_step_with_the_samples_does_not_fool_the_total():
    for seed in range(4):
        sim = Simulation(seed=seed)
        start_ns = sim.idle(2)[1]
        for _ in range(600):
            sim.work(0.005, 500)
            end_ns = sim.idle(0.015)[1]
        assert Estimator(sim.trace()).energy(start_ns, end_ns).energy_j == pytest.approx(
            sim.true_j(start_ns, end_ns), rel=0.02
        )


@pytest.mark.parametrize("method", ["samples+counter", "counter"])
@pytest.mark.parametrize("gain", [0.8, 1.1, 1.6])
def test_sources_that_disagree_are_flagged_and_both_covered(method, gain):
    sim = Simulation(counter_gain=gain, sources=FALLBACKS[method])
    sim.idle(2)
    window = sim.work(10, 300)
    found = Estimator(sim.trace()).energy(*window)
    assert Flag.SOURCES_DISAGREE in found.flags
    assert covers(found, sim.true_j(*window))
    assert covers(found, gain * sim.true_j(*window))


def test_the_counter_bridges_a_gap_in_the_buffer():
    sim = Simulation(buffer_lost=(3, 8))
    start_ns = sim.idle(1)[1]
    sim.idle(3)
    hidden = sim.work(2, 400)
    end_ns = sim.idle(4)[1]
    estimator = Estimator(sim.trace())
    total, inside = estimator.energy(start_ns, end_ns), estimator.energy(*hidden)
    assert total.energy_j == pytest.approx(sim.true_j(start_ns, end_ns), rel=0.005)
    assert Flag.SENSOR_GAP in inside.flags
    assert covers(inside, sim.true_j(*hidden))


@pytest.mark.parametrize("seed", range(5))
def test_a_stalled_sampler_keeps_the_total_and_flags_what_it_missed(seed):
    sim = Simulation(seed=seed)
    start_ns = sim.idle(2)[1]
    sim.idle(1)
    start_s, _ = sim.gpu.work(2, 400)
    sim.gpu.clock.stall(5)
    end_ns = sim.idle(1)[1]
    estimator = Estimator(sim.trace())
    assert estimator.energy(start_ns, end_ns).energy_j == pytest.approx(sim.true_j(start_ns, end_ns), rel=0.01)
    inside = sim.gpu.to_ns(start_s + 0.5), sim.gpu.to_ns(start_s + 1.5)
    assert {Flag.SENSOR_GAP, Flag.SAMPLER_STALLED} <= set(estimator.energy(*inside).flags)
    assert estimator.energy(start_ns - 10**9, start_ns).flags == ()


@pytest.mark.parametrize("method", ["samples+counter", "counter"])
def test_a_counter_reset_is_flagged_and_not_subtracted(method):
    sim = Simulation(counter_reset_s=5, sources=FALLBACKS[method])
    before = sim.idle(1)[1], sim.idle(2)[1]
    window = sim.work(5, 300)
    estimator = Estimator(sim.trace())
    assert Flag.COUNTER_RESET in estimator.energy(*window).flags
    assert estimator.energy(*window).energy_j == pytest.approx(sim.true_j(*window), rel=0.01)
    assert estimator.energy(*before).flags == ()


@pytest.mark.parametrize("source", [Source.BUFFER, Source.COUNTER])
@pytest.mark.parametrize("stretch", [(2, 12), (-100, 100)])
def test_a_frozen_source_is_flagged_and_another_is_used(source, stretch):
    sim = Simulation(frozen=stretch, frozen_sources=(source,))
    start_ns = sim.idle(3)[1]
    sim.idle(1)
    sim.work(4, 300)
    end_ns = sim.idle(1)[1]
    sim.idle(4)
    found = Estimator(sim.trace()).energy(start_ns, end_ns)
    assert Flag.FROZEN_SENSOR in found.flags
    assert found.energy_j == pytest.approx(sim.true_j(start_ns, end_ns), rel=0.02)


def test_a_sensor_that_is_frozen_throughout_gives_no_figure():
    sim = Simulation(frozen=(-100, 100))
    sim.idle(1)
    window = sim.work(4, 300)
    found = Estimator(sim.trace()).energy(*window)
    assert found.energy_j is None
    assert Flag.FROZEN_SENSOR in found.flags


def test_after_the_sampler_dies_there_is_no_figure():
    sim = Simulation(sensor_lost_s=4)
    early = sim.idle(1)[1], sim.idle(2)[1]
    sim.idle(3)
    late = sim.work(6, 300)
    estimator = Estimator(sim.trace())
    assert estimator.energy(*early).flags == ()
    assert estimator.energy(*late).energy_j is None
    assert Flag.SAMPLER_DIED in estimator.energy(*late).flags


@given(
    readings=st.lists(
        st.tuples(st.integers(0, 3 * 10**9), st.sampled_from(Channel), st.integers(0, 900).map(float)), max_size=80
    ),
    start_ns=st.integers(0, 3 * 10**9),
    length_ns=st.integers(0, 3 * 10**9),
)
def test_any_readings_give_a_positive_figure_or_none(readings, start_ns, length_ns):
    found = Estimator(Trace.from_readings(readings)).energy(start_ns, start_ns + length_ns)
    assert (found.energy_j is None and found.flags) or (found.energy_j > 0 and found.sigma_j > 0)


def test_an_accumulator_matches_the_whole_trace_and_keeps_little_of_it():
    sim, draw = Simulation(), random.Random(2)
    start_ns = sim.idle(1)[1]
    windows = [sim.work(draw.uniform(0.1, 12), draw.choice((0, 400))) for _ in range(50)]
    whole = Estimator(sim.trace())
    accumulator = Accumulator(sim_device(sim.gpu.spec), DEFAULT_MODEL)
    total, parts = accumulator.open(start_ns), [accumulator.open(*window) for window in windows]
    for at in range(0, len(sim.readings), 1000):
        accumulator.add(Trace.from_readings(sim.readings[at : at + 1000]))
        assert len(accumulator.estimator.trace[Channel.SAMPLE_W]) < 100 * 50
    end_ns = windows[-1][1]
    assert accumulator.energy(total, end_ns).energy_j == pytest.approx(
        whole.energy(start_ns, end_ns).energy_j, rel=5e-4
    )
    for part, window in zip(parts, windows, strict=True):
        assert accumulator.energy(part).energy_j == pytest.approx(whole.energy(*window).energy_j, rel=0.005)
