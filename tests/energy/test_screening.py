"""Readings that cannot be true, and sensors that have frozen or only look it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from powerbench.core.device import NVML_FACTS, Device, SensorFacts, SensorInfo, Source
from powerbench.core.flags import Flag
from powerbench.core.response import DEFAULT_MODEL, Response, SensorModel
from powerbench.core.trace import Channel, Series, Trace
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import Accumulator
from powerbench.sim.sensor import sim_device
from powerbench.store.manifest import read_manifest
from tests.support import DATA, Simulation

POWERS = [Channel.SAMPLE_W, Channel.AVERAGE_W, Channel.INSTANT_W]
WINDOW = 3 * 10**9, 7 * 10**9
T_S = np.arange(0, 10, 0.01)


def card(limit_w=160.0, facts=NVML_FACTS, **sensor):
    info = SensorInfo("card", tuple(Source), power_limit_w=limit_w, facts=facts, **sensor)
    return Device("Card", "gpu", sensor=info, capability=90)


def series(values, t_s=T_S):
    return Series(np.round(t_s * 1e9).astype(np.int64), np.broadcast_to(values, t_s.shape).astype(float))


def played(channel, watts, fault=None, at=None):
    """Ten seconds of steady power, read every 10 ms, with `fault` in the updates for which `at` holds."""
    update = np.arange(len(T_S)) // (2 if channel is Channel.SAMPLE_W else 10)
    values = watts + update % 7 / 1000 if channel is not Channel.COUNTER_J else 5000 + watts * update / 10
    if at is not None:
        values = np.where(at(update), fault, values)
    every = 2 if channel is Channel.SAMPLE_W else 1
    return {channel: series(values[::every], T_S[::every])}


def measured(channels, device, model=DEFAULT_MODEL):
    return Estimator(Trace(channels), model, device).energy(*WINDOW)


@pytest.mark.parametrize("channel", [*POWERS, Channel.COUNTER_J])
@pytest.mark.parametrize("every", [2, 5, 13])
def test_readings_of_zero_are_a_gap(channel, every):
    found = measured(played(channel, 250, 0, lambda update: update % every == 1), card(700))
    assert (found.power_w, found.flags) == (pytest.approx(250, rel=0.002), (Flag.SENSOR_GAP,))


@pytest.mark.parametrize("channel", [*POWERS, Channel.COUNTER_J])
@pytest.mark.parametrize("fault", [752, 4294967.295, -29, np.nan, np.inf])
@pytest.mark.parametrize("every", [3, 10])
def test_a_glitch_is_left_out(channel, fault, every):
    found = measured(played(channel, 29, fault, lambda update: update % every == 1), card())
    assert (found.power_w, found.flags) == (pytest.approx(29, rel=0.005), (Flag.IMPOSSIBLE_READING,))


@pytest.mark.parametrize(
    ("watts", "fault", "limit_w"), [(29, 752, None), (29, 150, 160), (250, 1, 700), (250, 600, 700)]
)
@pytest.mark.parametrize("every", [2, 5, 10])
def test_an_average_cannot_spike_even_within_the_limit(watts, fault, limit_w, every):
    found = measured(played(Channel.AVERAGE_W, watts, fault, lambda update: update % (every + 1) == 1), card(limit_w))
    assert (found.power_w, found.flags) == (pytest.approx(watts, rel=0.005), (Flag.IMPOSSIBLE_READING,))


@pytest.mark.parametrize("fault", [180, 320])
@pytest.mark.parametrize("length", [1, 2, 4])
def test_undoing_an_average_does_not_multiply_a_fault_that_passes_the_screen(fault, length):
    found = measured(played(Channel.AVERAGE_W, 250, fault, lambda update: update % 9 < length), card(700))
    assert min(fault, 250) <= found.power_w <= max(fault, 250)


@pytest.mark.parametrize("channels", [[each] for each in (*POWERS, Channel.COUNTER_J)] + [[*POWERS, Channel.COUNTER_J]])
@pytest.mark.parametrize("watts", [240, 590, 30_000])
def test_power_far_above_the_limit_throughout_gives_no_figure(channels, watts):
    found = measured({key: each for channel in channels for key, each in played(channel, watts).items()}, card())
    assert found.energy_j is None
    assert Flag.IMPOSSIBLE_READING in found.flags
    assert Flag.POWER_CAPPED not in found.flags


def test_an_impossible_counter_does_not_scale_sound_samples():
    found = measured(played(Channel.SAMPLE_W, 100) | played(Channel.COUNTER_J, 590), card())
    assert (found.power_w, found.flags) == (pytest.approx(100, rel=0.002), (Flag.IMPOSSIBLE_READING,))


def test_a_card_may_overshoot_its_limit_briefly():
    found = measured(played(Channel.SAMPLE_W, 690, 1000, lambda update: update % 50 < 5), card(700))
    assert found.power_w == pytest.approx(721, rel=0.01)
    assert Flag.IMPOSSIBLE_READING not in found.flags


def test_a_limit_that_was_raised_counts_and_a_modules_does_not():
    raised = measured(played(Channel.SAMPLE_W, 590) | {Channel.POWER_LIMIT_W: series(700.0)}, card())
    assert (raised.power_w, raised.flags) == (pytest.approx(590, rel=0.002), ())
    assert measured(played(Channel.COUNTER_J, 590), card(scope="module")).power_w == pytest.approx(590, rel=0.005)


@pytest.mark.parametrize("seconds", [0.3, 4])
def test_a_gh200s_run_in_format_1_is_the_module_at_every_length(seconds):
    trace = Trace(played(Channel.SAMPLE_W, 100) | played(Channel.COUNTER_J, 300))
    run = shutil.copytree(DATA / "format-1" / "h100-quick", Path("run"))
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["devices"][0]["sensor"]["scope"] = "module"
    (run / "manifest.json").write_text(json.dumps(manifest))
    (module,) = read_manifest(run).manifest.devices
    found = Estimator(trace, DEFAULT_MODEL, module).energy(WINDOW[0], WINDOW[0] + round(seconds * 1e9))
    assert (found.power_w, found.method) == (pytest.approx(300, rel=0.01), "counter")


def test_other_sensors_are_screened_too_but_may_sleep_at_zero():
    model = SensorModel({Source.INSTANT: Response(0.05, 0.0, 0.05, 0.0, 0.1)}, timing="on-demand")
    amd = card(facts=SensorFacts())
    for fault, flag in ((0, Flag.SENSOR_GAP), (65_535, Flag.IMPOSSIBLE_READING)):
        found = measured(played(Channel.INSTANT_W, 29, fault, lambda update: update % 5 == 1), amd, model)
        assert (found.power_w, found.flags) == (pytest.approx(29, rel=0.002), (flag,))
    asleep = measured(played(Channel.INSTANT_W, 30, 0, lambda update: (update >= 40) & (update < 60)), amd, model)
    assert (asleep.power_w, asleep.flags) == (pytest.approx(15, rel=0.02), ())


def test_impossible_clocks_and_temperatures_are_left_out():
    odd = np.arange(len(T_S)) % 9 == 0
    status = {Channel.TEMP_C: series(np.where(odd, 2**32 - 1, 41)), Channel.SM_MHZ: series(np.where(odd, -1, 1410))}
    found = measured(played(Channel.SAMPLE_W, 100) | status, card())
    assert (found.temp_c, found.sm_mhz) == (41, 1410)


def test_a_long_recording_keeps_the_flags_of_readings_that_were_left_out():
    t_s = np.arange(0, 200, 0.02)
    watts = np.where(np.abs(t_s - 63) < 0.03, 9000, 100 + np.arange(len(t_s)) % 7 / 1000)
    accumulator = Accumulator(card(), DEFAULT_MODEL)
    total = accumulator.open(10**9, 190 * 10**9)
    for at in range(0, len(t_s), 100):
        accumulator.add(Trace({Channel.SAMPLE_W: series(watts[at : at + 100], t_s[at : at + 100])}))
    found = accumulator.energy(total)
    assert (found.power_w, found.flags) == (pytest.approx(100, rel=0.001), (Flag.IMPOSSIBLE_READING,))


@pytest.mark.parametrize("channel", POWERS)
@pytest.mark.parametrize("counter", [False, True])
def test_a_steady_card_is_not_frozen(channel, counter):
    channels = {channel: series(60.16, T_S[::2]), Channel.TEMP_C: series(34.0), Channel.SM_MHZ: series(745.0)}
    found = measured(channels | (played(Channel.COUNTER_J, 60.16) if counter else {}), card())
    assert (found.power_w, found.flags) == (pytest.approx(60.16, rel=0.002), ())


def test_a_step_after_a_long_hold_stays_where_it_was():
    found = measured({Channel.INSTANT_W: series(np.where(T_S < 5, 60.16, 103.2))}, card())
    assert (found.power_w, found.flags) == (pytest.approx((1.95 * 60.16 + 2.05 * 103.2) / 4, rel=0.01), ())


@pytest.mark.parametrize(
    "witness",
    [
        {Channel.TEMP_C: series(34 + T_S)},
        {Channel.SM_MHZ: series(np.where(T_S < 5, 345, 1980))},
        {Channel.AVERAGE_W: series(60 + 8 * T_S.round(1))},
        played(Channel.COUNTER_J, 140),
    ],
)
def test_one_value_is_frozen_when_the_card_is_seen_to_change(witness):
    found = measured({Channel.SAMPLE_W: series(60.16, T_S[::2])} | witness, card())
    assert Flag.FROZEN_SENSOR in found.flags
    assert found.power_w != pytest.approx(60.16, rel=0.1)


def test_a_lone_noisy_source_that_stops_under_load_is_frozen():
    sim = Simulation(sources=(Source.INSTANT,), frozen=(6, 100))
    sim.idle(2)
    start_ns, end_ns = sim.work(10, 300)
    estimator = Estimator(sim.trace(), device=sim_device(sim.gpu.spec))
    assert Flag.FROZEN_SENSOR in estimator.energy(start_ns, end_ns).flags


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_no_mix_of_faults_gives_a_figure_outside_the_cards_range(seed):
    draw = np.random.default_rng(seed)
    channels = {}
    for channel in draw.choice([*POWERS, Channel.COUNTER_J], draw.integers(1, 4), replace=False).tolist():
        t_s = np.cumsum(draw.choice([0.001, 0.01, 0.02, 0.1, 1.0]) * draw.uniform(0.8, 1.2, draw.integers(1, 900)))
        watts = np.repeat(draw.uniform(20, 160, len(t_s)), draw.choice([1, 10, 300]))[: len(t_s)]
        values = np.cumsum(watts * np.diff(t_s, prepend=0)) if channel == Channel.COUNTER_J else watts
        broken = draw.random(len(t_s)) < draw.choice([0, 0.02, 0.3, 1])
        channels[channel] = series(np.where(broken, draw.choice([0, -1, 752, 1e12, np.nan, np.inf]), values), t_s)
    estimator = Estimator(Trace(channels), device=replace(card(), capability=draw.choice([None, 35, 70, 80, 90])))
    for start_s, seconds in zip(draw.uniform(0, 8, 10), 0.01 * 1000 ** draw.random(10), strict=True):
        found = estimator.energy(round(start_s * 1e9), round((start_s + seconds) * 1e9))
        assert found.flags if found.energy_j is None else 0 < found.power_w <= 320 and 0 < found.sigma_j < np.inf
