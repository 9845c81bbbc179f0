"""Phases that repeat are resolved, however short."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import powerbench
from powerbench import measure
from powerbench.core.device import Source
from powerbench.sim.gpu import AWAKE_W
from powerbench.sim.spec import SimSpec
from tests.rates import assert_rate_is_below
from tests.support import DATA, ROOT, cli, cli_json

FIVE = {"upload": (2.4, 10), "forward": (6.6, 400), "tiny": (1.1, 20), "products": (0.9, 800), "update": (1.8, 550)}
"""Each phase's milliseconds, and the watts that it adds."""


def run_loop(driver, phases, seconds=10, unmarked=(), jitter=0.0):
    """Record a loop whose host runs a step ahead of the GPU. Return its windows and true joules by name."""
    windows, true_j, draw = {name: [] for name in phases}, dict.fromkeys(phases, 0.0), random.Random(0)
    with powerbench.recording("run"):
        for _ in range(round(1000 * seconds / sum(ms for ms, _ in phases.values()))):
            for name, (ms, watts) in phases.items():
                phase_s = ms / 1000 * draw.uniform(1 - jitter, 1 + jitter)
                true_j[name] += phase_s * (AWAKE_W + watts)
                if name in unmarked:
                    driver.launch(phase_s, watts)
                    continue
                with measure(name) as window:
                    driver.launch(phase_s, watts)
                windows[name].append(window)
            driver.gpu.clock.sleep(driver._busy_until_s[0] - driver.gpu.now_s() - 0.003)
    return windows, pd.Series(true_j).drop(list(unmarked))


def with_delay(delay_s):
    responses = SimSpec().responses
    return responses | {Source.BUFFER: replace(responses[Source.BUFFER], delay_s=delay_s)}


def totals():
    return powerbench.load("run").window_totals.set_index("name")


def covers(found, true_j):
    return [found.energy_ci_j[name][0] <= joules <= found.energy_ci_j[name][1] for name, joules in true_j.items()]


def test_five_phases_of_a_step_are_resolved_and_add_up_and_are_the_same_live(driver):
    windows, true_j = run_loop(driver, FIVE)
    found = totals()
    assert (found.energy_j - true_j).abs().sum() < 0.04 * true_j.sum()
    assert all(covers(found, true_j))
    assert (set(found.method), set(found["flags"])) == ({"samples+counter+phases"}, {()})
    assert found.energy_j.sum() == pytest.approx(true_j.sum(), rel=0.005)
    for name, own in windows.items():
        assert sum(window.energy_j for window in own) == pytest.approx(found.energy_j[name], rel=0.005)
        low_j, high_j = own[100].energy_ci_j
        assert low_j <= true_j[name] / len(own) <= high_j


def test_unmarked_work_between_windows_is_kept_out_of_them(driver):
    _, true_j = run_loop(driver, FIVE, unmarked=("upload", "products"), jitter=0.1)
    assert (totals().energy_j - true_j).abs().sum() < 0.04 * true_j.sum()


def test_a_short_burst_between_long_pauses_is_resolved(driver):
    _, true_j = run_loop(driver, {"burst": (3, 600), "pause": (707, 0)}, seconds=28, unmarked=("pause",), jitter=0.05)
    found = totals()
    assert (found.energy_j["burst"], covers(found, true_j)) == (pytest.approx(true_j["burst"], rel=0.1), [True])


def test_phases_that_the_samples_cannot_tell_apart_get_wide_intervals(driver):
    """A step of exactly the sensor's period is always sampled at the same point."""
    _, true_j = run_loop(driver, {"low": (7, 50), "high": (7, 600), "middle": (6, 300)})
    found = totals()
    assert all(covers(found, true_j))
    assert all(high - low > 0.4 * true_j.mean() for low, high in found.energy_ci_j)


def test_intervals_cover_loops_of_any_shape_on_cards_of_other_delays(new_card, tmp_path_factory, monkeypatch):
    draw, covered = random.Random(1), []
    for seed in range(12):
        monkeypatch.chdir(tmp_path_factory.mktemp("loop"))
        phases = {
            f"phase {'abcde'[at]}": (draw.uniform(0.5, 20), draw.uniform(0, 600)) for at in range(draw.randint(2, 5))
        }
        _, true_j = run_loop(
            new_card(seed=seed, responses=with_delay(draw.uniform(0.002, 0.0045))), phases, 4, jitter=draw.random() / 5
        )
        covered += covers(totals(), true_j)
    assert_rate_is_below([not is_covered for is_covered in covered], 0.25)


@pytest.mark.parametrize("loop", ["mixed", "training", "serving"])
def test_real_phases_in_a_log_of_an_h200s_samples(loop):
    folder = DATA / "h200-phases" / loop
    cli("import", folder / "samples.csv", "--marks", folder / "marks.csv", "--out", "run")
    expected = pd.read_csv(folder / "expected.csv").set_index("name")
    found = totals()
    assert (found.mean_j - expected.each_j).abs().sum() < 0.04 * expected.each_j.sum()
    assert all(
        found.mean_ci_j[name][0] <= joules <= found.mean_ci_j[name][1] for name, joules in expected.each_j.items()
    )
    assert len(cli("show", "run").stdout.splitlines()) < 40
    marks = powerbench.load("run").windows.groupby("name").energy_j.sum()
    assert marks[found.index].to_numpy() == pytest.approx(found.energy_j.to_numpy(), rel=0.01)


def test_real_phases_of_a_loop_that_nothing_was_tuned_on():
    # By the energy counter, a step gained these joules when the phase ran twice.
    expected_j = pd.Series({"deposit": 0.783, "transform": 2.925, "solve": 4.919, "gather": 0.569, "sort": 8.308})
    found = powerbench.load(ROOT / "results" / "h200-phases").window_totals.set_index("name")
    assert (found.mean_j[expected_j.index] - expected_j).abs().sum() < 0.04 * expected_j.sum()


def test_a_fast_log_whose_rows_are_stale_by_any_amount_gives_no_sure_phases():
    draw, marks = np.random.default_rng(0), []
    for step in range(700):
        marks += [
            f"low,{step * 0.0137:.4f},{step * 0.0137 + 0.006:.4f}",
            f"high,{step * 0.0137 + 0.006:.4f},{(step + 1) * 0.0137:.4f}",
        ]
    t_s = np.arange(500) * 0.02
    power_w = np.where((t_s - draw.uniform(0, 0.02, 500)) % 0.0137 < 0.006, 100, 400) + draw.normal(0, 3, 500)
    pd.DataFrame({"time_s": t_s, "power_w": power_w}).to_csv("log.csv", index=False)
    pd.Series(["name,start,end", *marks]).to_frame().to_csv("marks.csv", index=False, header=False, quoting=3, sep=";")
    by_name = {total["name"]: total for total in cli_json("import", "log.csv", "--marks", "marks.csv")["window_totals"]}
    low_j, high_j = by_name["low"]["energy_ci_j"]
    assert (low_j <= 700 * 0.006 * 100 <= high_j, "window-too-short" in by_name["low"]["flags"]) == (True, True)
