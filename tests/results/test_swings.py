"""How a recording's power swings: known loads on the simulated GPU, real cards at their cap, and logs."""

import math
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from scipy import signal

import powerbench
from powerbench.core.device import Source
from powerbench.core.run import WHOLE_RECORDING, Window
from powerbench.core.trace import Channel
from powerbench.results.derive import derive
from powerbench.results.loading import load_run
from powerbench.results.swings import segments
from powerbench.sim.gpu import AWAKE_W
from powerbench.stats.spectra import dominant_peak, variance_spectrum
from powerbench.store.reader import open_run
from tests.energy.test_h100_replay import PHASES, trace  # noqa: F401
from tests.recordings import recorded_gpus
from tests.support import DATA, ROOT, cli, cli_json

SQUARE_AMPLITUDE_W = 4 / math.pi * 200
"""That of the fundamental of a square wave of 400 W."""


def square(frequency_hz, seconds=24, high_first=True):
    halves = [(0.5 / frequency_hz, 500), (0.5 / frequency_hz, 100)]
    return (halves if high_first else halves[::-1]) * round(seconds * frequency_hz)


def swing_of(load, **spec):
    return recorded_gpus([load], **spec).swings.overall


def imported(t_s, watts, heading="power_w"):
    rows = "".join(f"{time_s:.4f},{power_w:.2f}\n" for time_s, power_w in zip(t_s, watts, strict=True))
    return cli_json("import", "-", "--out", "log", stdin=f"time_s,{heading}\n{rows}")["swings"]["total"]


@pytest.mark.parametrize("frequency_hz", [0.5, 1, 2.2, 7])
def test_a_square_wave_has_its_peak_ramps_swing_and_frequency(frequency_hz):
    result = recorded_gpus([square(frequency_hz)], noise=0.001)
    swing = result.swings.overall
    assert (swing.peak_w, swing.typical_swing_w) == approx((AWAKE_W + 500, 400), rel=0.02)
    assert swing.peak_w == result.totals[0].peak_power_w
    assert (swing.ramp_s, swing.rise_w_per_s, swing.fall_w_per_s) == approx((0.1, 4000, 4000), rel=0.2)
    assert (swing.frequency_hz, swing.reason) == (approx(frequency_hz, rel=0.005), None)
    smoothed = 1 / math.hypot(1, math.tau * frequency_hz * 0.013)
    assert swing.amplitude_w == approx(SQUARE_AMPLITUDE_W * smoothed, rel=0.03)


def test_a_slow_rise_and_a_sudden_fall_are_told_apart():
    swing = swing_of([(0.05, 2 + 5 * step) for step in range(100)] + [(2, 1)], noise=0)
    assert (swing.rise_w_per_s, swing.fall_w_per_s, swing.swing_w) == approx((100, 4960, 496), rel=0.1)
    assert swing.apparent_frequency_hz is None


def test_short_dips_give_their_own_rate_and_not_a_harmonic():
    assert swing_of([(1.8, 500), (0.2, 100)] * 15).frequency_hz == approx(0.5, rel=0.005)
    assert swing_of(square(0.1, seconds=50)).apparent_frequency_hz is None


@pytest.mark.parametrize(("frequency_hz", "alias_hz"), [(33, 17), (41, 9), (49, 1), (50.6, 0.6), (99, 1)])
def test_an_alias_of_a_faster_loop_is_no_fact(frequency_hz, alias_hz):
    swing = swing_of(square(frequency_hz))
    assert (swing.frequency_hz, swing.apparent_frequency_hz) == (None, approx(alias_hz, rel=0.02))
    assert "does not confirm" in swing.reason


@pytest.mark.parametrize(("frequency_hz", "confirmed_hz"), [(1, approx(1, rel=0.01)), (9, None), (11, None)])
def test_a_card_with_no_sample_buffer_is_checked_as_well(frequency_hz, confirmed_hz):
    swing = swing_of(square(frequency_hz), sources=(Source.COUNTER, Source.AVERAGE, Source.INSTANT))
    assert (swing.period_s, swing.apparent_frequency_hz) == approx((0.1, 1), rel=0.01)
    assert swing.frequency_hz == confirmed_hz


def test_without_a_counter_nothing_is_confirmed_and_an_average_gives_nothing():
    swing = swing_of(square(1), sources=(Source.BUFFER,))
    assert (swing.frequency_hz, swing.apparent_frequency_hz) == (None, approx(1, rel=0.01))
    averaged = swing_of(square(0.4), sources=(Source.AVERAGE,))
    assert (averaged.peak_w, averaged.rise_w_per_s, "averaged" in averaged.reason) == (None, None, True)


@pytest.mark.parametrize("seed", range(3))
def test_a_steady_or_random_load_has_no_frequency(seed):
    chance = random.Random(seed)
    for load in ([(30, 300)], [(chance.expovariate(3), chance.uniform(1, 500)) for _ in range(100)]):
        swing = swing_of(load, seed=seed, noise=0.03)
        assert (swing.apparent_frequency_hz, swing.reason) == (None, "no single frequency is dominant")


@pytest.mark.parametrize("memory", [0, 0.9, 1])
def test_noise_of_any_colour_hardly_ever_has_a_peak(memory):
    noise = signal.lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(1000, 400)))
    assert sum(dominant_peak(variance_spectrum(values)) is not None for values in noise) <= 2


def test_the_spectrum_is_scipys_periodogram():
    values = np.random.default_rng(0).normal(size=1000)
    density = signal.periodogram(values, window="hann")[1]
    assert variance_spectrum(values)[2:-1] == approx(density[2:-1] / len(values))


def test_gpus_in_step_add_up_and_gpus_in_turns_cancel():
    together = recorded_gpus([square(1, 30), square(1, 30)]).swings
    assert (together.total.peak_w, together.total.typical_swing_w) == approx((2 * (AWAKE_W + 500), 800), rel=0.04)
    assert (together.total.frequency_hz, together.total.amplitude_w) == approx((1, 2 * SQUARE_AMPLITUDE_W), rel=0.02)
    in_turns = recorded_gpus([square(1), square(1, high_first=False)]).swings
    assert [swing.frequency_hz for swing in in_turns.devices.values()] == approx([1, 1], rel=0.01)
    assert in_turns.total.peak_w < 2 * AWAKE_W + 600 + 150
    assert in_turns.total.frequency_hz is None
    assert recorded_gpus([square(49), square(49)]).swings.total.frequency_hz is None


def test_segments_give_what_the_whole_does(monkeypatch):
    whole = recorded_gpus([square(1.3, 90), square(1.3, 90)], "run").swings.total
    monkeypatch.setattr(segments, "_LONGEST_SEGMENT_S", 25)
    cut = load_run(Path("run")).result.swings.total
    for key in ("covered_s", "peak_w", "trough_w", "rise_w_per_s", "fall_w_per_s", "frequency_hz", "amplitude_w"):
        assert getattr(cut, key) == approx(getattr(whole, key), rel=0.01), key
    assert cut.lowest_hz == approx(4 * whole.lowest_hz, rel=0.01)


def test_a_gap_is_no_ramp_and_is_not_counted_as_seen():
    swing = swing_of([(6, 1), (6, 500)], buffer_lost=(5, 9), noise=0)
    assert (swing.covered_s, swing.peak_w) == approx((8, AWAKE_W + 500), rel=0.02)
    assert (swing.rise_w_per_s < 50, swing.apparent_frequency_hz, "gaps" in swing.reason) == (True, None, True)


@pytest.mark.parametrize("name", ["h100-full-fp16", "h100-unseen-full"])
def test_an_h100_at_its_cap_oscillates_about_once_a_second(name):
    run = open_run(ROOT / "results" / name)
    whole = Window(WHOLE_RECORDING, run.trials[0].began_ns, run.trials[-1].end_ns)
    as_recording = replace(run, manifest=replace(run.manifest, plan=None, ids=("0",)), trials=(), windows=(whole,))
    swing = derive(as_recording).swings.overall
    assert 0.98 < 1 / swing.frequency_hz < 1.08
    assert (50 < swing.amplitude_w < 100, swing.peak_w > 900) == (True, True)


def test_twenty_seconds_of_one_gemm_at_the_cap_have_the_period_of_their_troughs(trace, monkeypatch):  # noqa: F811
    run = open_run(ROOT / "results" / "h100-generation")
    (capped,) = PHASES[PHASES.phase == "gemm-random"].itertuples()
    monkeypatch.setattr(type(run), "chunks", lambda _: iter([[trace]]))
    windows = (Window(WHOLE_RECORDING, capped.start_ns, capped.end_ns),)
    swing = derive(replace(run, windows=windows, measured=type(run.measured)())).swings.overall
    samples = trace[Channel.SAMPLE_W].between(capped.start_ns, capped.end_ns)
    troughs, _ = signal.find_peaks(-np.convolve(samples.values, np.ones(9) / 9, "same"), distance=35, prominence=15)
    assert 1 / swing.frequency_hz == approx(np.diff(samples.t_ns[troughs]).mean() / 1e9, rel=0.01)


def test_a_real_loop_is_found_at_the_rate_of_its_windows():
    result = load_run(ROOT / "results" / "h100-generation").result
    starts_ns = np.sort(result.measured.windows.start_ns[result.window_totals[0].rows])
    assert result.swings.overall.frequency_hz == approx(1e9 / np.median(np.diff(starts_ns)), rel=0.01)


def test_a_fast_log_gives_its_swing_and_only_an_apparent_frequency():
    t_s = np.arange(0, 20, 0.001)
    swing = imported(t_s, 300 + 100 * np.sin(math.tau * 60 * t_s) + np.random.default_rng(0).normal(size=len(t_s)))
    assert (swing["apparent_frequency_hz"], swing["amplitude_w"], swing["swing_w"]) == approx((60, 100, 200), rel=0.04)
    assert (swing["frequency_hz"], swing["highest_hz"]) == (None, approx(500, rel=0.01))
    assert "may be an alias" in " ".join(cli("show", "log").stdout.split())


@pytest.mark.parametrize(("row_s", "average_s"), [(1.0, 0), (0.02, 1.0)])
def test_a_slow_or_averaged_log_gets_null_and_the_reason(row_s, average_s):
    t_s = np.arange(0, 120, row_s)
    watts = pd.Series(np.where(t_s % 10 < 5, 100.0, 400.0)).rolling(round(average_s / row_s) or 1, 1).mean()
    swing = imported(t_s, watts + np.random.default_rng(0).normal(0, 0.3, len(t_s)))
    assert [key for key, value in swing.items() if value is not None] == ["reason"]
    assert "How power swings is not known, because the readings are averaged" in cli("show", "log").stdout


def test_nvidia_smi_is_read_by_its_instant_power_and_never_by_its_average():
    log = pd.read_csv(DATA / "h100-steps" / "nvidia-smi.csv", dtype=str)
    instant = " power.draw.instant [W]"
    swing = cli_json("import", DATA / "h100-steps" / "nvidia-smi.csv", "--out", "both")["swings"]["total"]
    assert (swing["peak_w"], swing["ramp_s"]) == (log[instant].str[:-2].astype(float).max(), 0.2)
    averaged = cli_json("import", "-", "--out", "one", stdin=log.drop(columns=instant).to_csv(index=False))
    assert averaged["swings"]["total"]["peak_w"] is None


def test_show_json_the_table_and_the_page_agree():
    recorded_gpus([square(1), square(1)], "run")
    swings = cli_json("show", "run")["swings"]
    table = powerbench.load("run").swings
    assert list(table.device) == ["0", "1", "sum"]
    assert list(table.peak_w) == [swing["peak_w"] for swing in (*swings["devices"], swings["total"])]
    cli("report", "run")
    for output in (" ".join(cli("show", "run").stdout.split()), Path("run/report.html").read_text()):
        assert ("It oscillates at 1 Hz, or once in 1.00 s" in output, "GPU 1" in output) == (True, True)
    assert "swings" not in cli_json("show", DATA / "format-1" / "plan")
