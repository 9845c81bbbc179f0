"""Cards that are not a calibrated H100: their timings, slow and fast sources, and beats."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from bench_sim_cards import CARDS, is_covered, trials

from powerbench.core.architectures import UNKNOWN_INSTANT, architecture_model, capability
from powerbench.core.device import NVML_FACTS, Device, SensorInfo, Source
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.response import DEFAULT_MODEL, Response, SensorModel
from powerbench.energy.estimator import Estimator
from powerbench.energy.sensor_model.periods import counter_timings, polled_timings
from powerbench.energy.sensor_model.timings import Timings
from powerbench.sim.sensor import sim_device
from powerbench.store.calibrations import calibration_path, model_for, save_model
from tests.support import Simulation, cli_json


def simulation(source, period_s, window_s, *others, smoothing_s=0.003, **spec):
    responses = {each: replace(usual, smoothing_s=smoothing_s) for each, usual in DEFAULT_MODEL.responses.items()}
    responses[source] = Response(period_s, window_s, smoothing_s, 0.0, 0.0)
    return Simulation(sources=(source, *others), responses=responses, **spec)


def estimator(sim, level, model=DEFAULT_MODEL):
    """A stored run of the release holds an H100's timings, whatever its card."""
    return Estimator(sim.trace(), model, replace(sim_device(sim.gpu.spec), simulated=False, capability=level))


@pytest.mark.parametrize("name", CARDS)
def test_intervals_cover_on_cards_that_were_not_calibrated(name):
    windows = [(found, true_j) for seed in (600, 601) for _, found, true_j in trials(name, seed)]
    assert all(found.energy_j for found, _ in windows)
    warned = {Flag.ALIASING, Flag.WINDOW_TOO_SHORT}
    assert fmean(is_covered(*each) or bool(warned.intersection(each[0].flags)) for each in windows) >= 0.93


@pytest.mark.parametrize("level", [60, 90, None])
@pytest.mark.parametrize("period_s", [0.005, 0.01, 0.015, 0.02, 0.05])
def test_fast_polled_power_gives_a_figure(period_s, level):
    sim = simulation(Source.INSTANT, period_s, period_s / 2)
    sim.idle(2)
    window = sim.work(0.8, 300)
    found = estimator(sim, level).energy(*window)
    assert found.energy_j == pytest.approx(sim.true_j(*window), rel=0.025)
    assert is_covered(found, sim.true_j(*window))
    assert (found.timings, found.flags) == ("assumed", (Flag.TIMINGS_ASSUMED,))


@pytest.mark.parametrize("others", [(), (Source.COUNTER,), (Source.AVERAGE,)])
@pytest.mark.parametrize("period_s", [0.2, 1.0])
def test_a_slow_buffer_works_alone_and_yields_to_a_faster_source(period_s, others):
    sim = simulation(Source.BUFFER, period_s, 0.0, *others)
    sim.idle(8)
    window = sim.work(20, 300)
    sim.idle(6)
    found = estimator(sim, 89).energy(*window)
    assert found.method == {(): "slow-samples", (Source.COUNTER,): "counter"}.get(others, "average-power")
    assert found.energy_j == pytest.approx(sim.true_j(*window), rel=0.005 if others else 0.04)
    assert is_covered(found, sim.true_j(*window))
    assert set(found.flags) <= {Flag.TIMINGS_ASSUMED}


def test_a_run_on_a_card_with_only_a_slow_buffer():
    responses = {source: vars(each) for source, each in DEFAULT_MODEL.responses.items()}
    responses["buffer"] = {**responses["buffer"], "period_s": 1.0}
    sim = {"sources": ["buffer", "status"], "responses": responses}
    cells = cli_json("run", "idle", "--device", "sim", "--no-report", sim=sim)["cells"]
    watts = {cell["experiment"]: cell["power_w"] for cell in cells}
    assert (watts["no-context"], watts["context"]) == pytest.approx((72, 124), rel=0.03)
    assert {cell["method"] for cell in cells} == {"slow-samples"}


@pytest.mark.parametrize("window_s", [0.025, 0.1, 0.5, 1.0])
@pytest.mark.parametrize("level", [86, 90, None])
def test_the_readings_show_how_long_an_average_is(window_s, level):
    sim = simulation(Source.AVERAGE, 0.1, window_s)
    sim.idle(3)
    start_ns, _ = sim.work(5, 300)
    sim.idle(2)
    first = start_ns, start_ns + 2 * 10**9
    found = estimator(sim, level).energy(*first)
    assert found.energy_j == pytest.approx(sim.true_j(*first), rel=0.03)
    assert is_covered(found, sim.true_j(*first))


@pytest.mark.parametrize(("level", "basis"), [(90, "known"), (80, "assumed"), (120, "assumed")])
def test_a_figure_that_leans_on_assumed_timings_says_so(level, basis):
    sim = Simulation()
    steady = sim.idle(2)[1], sim.idle(2)[1]
    sim.idle(1)
    burst = sim.work(0.2, 400)
    found = estimator(sim, level)
    assert (found.energy(*steady).flags, found.energy(*steady).timings) == ((), basis)
    assert found.energy(*burst).flags == ((Flag.TIMINGS_ASSUMED,) if basis == "assumed" else ())


def test_only_the_sources_that_were_calibrated_count_as_such():
    model = SensorModel({Source.COUNTER: Response(0.1, 0.1, 0.013, -0.003, 0.005)}, "2026-01-01T00:00:00+00:00")
    for source, basis in ((Source.COUNTER, "calibrated"), (Source.INSTANT, "assumed")):
        sim = Simulation(sources=(source,))
        window = sim.idle(2)[1], sim.idle(2)[1]
        assert estimator(sim, 80, model).energy(*window).timings == basis


@pytest.mark.parametrize(
    ("source", "period_s", "window_s", "level", "cycle_s"),
    [
        (Source.INSTANT, 0.1, 0.025, level, cycle_s)
        for level in (80, 90)
        for cycle_s in (0.0505, 0.097, 0.101, 0.104, 0.11)
    ]
    + [(Source.INSTANT, 0.02, 0.01, 70, 0.0203), (Source.BUFFER, 0.02, 0.0, 90, 0.0202)],
)
def test_a_beat_is_covered_or_flagged(source, period_s, window_s, level, cycle_s):
    sim = simulation(source, period_s, window_s)
    start_ns = sim.idle(2)[1]
    while sim.gpu.now_s() < 14:
        sim.work(cycle_s / 2, 300)
        sim.idle(cycle_s / 2)
    found = estimator(sim, level)
    windows = [(start_ns + second * 10**9, start_ns + (second + 1) * 10**9) for second in range(12)]
    assert max(abs(found.energy(*each).energy_j / sim.true_j(*each) - 1) for each in windows) > 0.05
    assert all(Flag.ALIASING in found.energy(*each).flags for each in windows)
    assert fmean(is_covered(found.energy(*each), sim.true_j(*each)) for each in windows) > 0.8


def test_uneven_polls_do_not_pass_for_another_period():
    draw, known = np.random.default_rng(0), Timings(DEFAULT_MODEL.responses[Source.COUNTER], "known")
    for _ in range(1000):
        usual_s = draw.choice([0.081, 0.462]) + draw.exponential(draw.choice([0.001, 0.02]), draw.integers(1, 30))
        odd_s = draw.choice([0.001, 0.012, 0.03, 0.25, 3.0], draw.integers(0, 12))
        t_s = np.cumsum([draw.random(), *[0.017] * 8, *draw.permutation([*usual_s, *odd_s])])
        assert counter_timings(known, t_s, 25 * np.floor(t_s * 10)) == known


@pytest.mark.parametrize("bursts", [1, 3, 10, 100])
def test_rapid_polls_through_bursts_do_not_pass_for_a_faster_counter(bursts):
    draw, known = np.random.default_rng(0), Timings(DEFAULT_MODEL.responses[Source.COUNTER], "known")
    for _ in range(200):
        between_s = [[*[0.004] * draw.integers(18, 50), *[0.036] * 6, draw.uniform(0.05, 0.46)] for _ in range(bursts)]
        t_s = draw.random() + np.cumsum(np.concatenate(between_s))
        assert counter_timings(known, t_s, 25 * np.floor((t_s - draw.uniform(0, 0.003, len(t_s))) * 10)) == known


def test_fast_power_is_noticed_though_it_mostly_holds_still():
    t_s, unknown = np.arange(0, 20, 0.009), Timings(UNKNOWN_INSTANT, "assumed")
    power_w = np.where((t_s > 5) & (t_s < 6), 100 + t_s // 0.015, 60)
    assert polled_timings(unknown, t_s, power_w).response.period_s == 0.015


def test_lone_steps_are_no_beat():
    sim = simulation(Source.INSTANT, 0.1, 0.025)
    sim.idle(2)
    windows = [sim.work(1.53, watts) for watts in (300, 0, 150, 400, 0, 200)]
    found = estimator(sim, 80)
    assert not any(Flag.ALIASING in found.energy(*each).flags for each in windows)


@pytest.mark.parametrize(
    ("name", "level"),
    [
        ("Tesla K40m", 30),
        ("Tesla V100-SXM2-32GB", 60),
        ("Tesla T4", 75),
        ("Quadro RTX 4000", 75),
        ("NVIDIA A100-PCIE-40GB", 80),
        ("NVIDIA RTX A1000", 86),
        ("NVIDIA A10G", 86),
        ("NVIDIA GeForce RTX 4060 Laptop GPU", 86),
        ("NVIDIA GH200 480GB", 90),
        ("NVIDIA GPU", None),
    ],
)
def test_a_logs_name_for_a_card_tells_its_architecture(name, level):
    assert capability(Device(name, "gpu")) == level


def nvidia_card(level, driver):
    sensor = SensorInfo("nvml", tuple(Source), driver=driver, facts=NVML_FACTS)
    return Device("Card", "gpu", "GPU-1", sensor=sensor, capability=level)


@pytest.mark.parametrize(
    ("level", "driver", "source", "window_s"),
    [
        (86, "535.54.03", Source.AVERAGE, 1.0),
        (86, "530.30.02", Source.AVERAGE, 0.1),
        (80, "535.54.03", Source.INSTANT, 0.025),
        (80, "470.82.01", Source.INSTANT, 1.0),
        (70, "470.82.01", Source.INSTANT, 0.01),
    ],
)
def test_the_table_goes_by_architecture_and_driver(level, driver, source, window_s):
    assert model_for(nvidia_card(level, driver)).responses[source].window_s == window_s


def test_a_calibration_is_filled_from_the_table_and_never_silently_replaced():
    card, counter = nvidia_card(70, "580.1"), Response(0.02, 0.02, 0.002, 0.0, 0.003)
    path = save_model(card, SensorModel({Source.COUNTER: counter}, "2026-01-01T00:00:00+00:00"))
    assert model_for(card).responses == architecture_model(card).responses | {Source.COUNTER: counter}
    path.unlink()
    calibration_path(card).mkdir()
    with pytest.raises(PowerbenchError, match="cannot be read"):
        model_for(card)


@pytest.mark.parametrize("cycle_s", [0.0199, 0.02005, 0.0202, 0.0403])
def test_the_counter_shows_up_a_beat_in_an_h100s_samples(cycle_s):
    sim = Simulation()
    start_ns = sim.idle(2)[1]
    while sim.gpu.now_s() < 14:
        sim.work(0.4 * cycle_s, 400)
        sim.idle(0.6 * cycle_s)
    found = estimator(sim, 90)
    for at in range(2, 22):
        window = start_ns + at * 10**9 // 2, start_ns + (at + 1) * 10**9 // 2
        energy, true_j = found.energy(*window), sim.true_j(*window)
        close = energy.energy_j == pytest.approx(true_j, rel=0.03)
        assert close or is_covered(energy, true_j) or Flag.ALIASING in energy.flags
