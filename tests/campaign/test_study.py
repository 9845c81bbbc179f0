"""Pattern studies on the simulated GPU."""

import json
import threading
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import bench_false_findings
import msgspec
import pytest
from scipy import stats

import powerbench
from powerbench.campaign import inputs
from powerbench.campaign.order import trial_order
from powerbench.results.experiments import compare_cells
from powerbench.starting import prepare
from powerbench.store.reader import open_run
from powerbench.workloads.gemm.work import Gemm

SWEEP = 'rounds = 3\nshort_trials = true\n[[gemm]]\nexperiment = ["baseline", 11]\npoints = 3\nsize = 64\n'
null_run = cache(bench_false_findings.null_run)


@pytest.fixture
def run(monkeypatch):
    def run(plan, **spec):
        Path("p.toml").write_text(plan)
        monkeypatch.setenv("POWERBENCH_SIM", json.dumps(spec))
        return powerbench.run("p.toml", device="sim")

    return run


def flags(found):
    return {flag for each in found.trials["flags"] for flag in each}


def test_uncapped_holds_every_cell_on_one_share_at_one_clock(run):
    found = run(SWEEP)
    (setting,) = open_run(found.path).manifest.settings
    largest = max(probe.sms for probe in setting.probes if probe.power_w <= 0.8 * 700)
    assert largest + 8 in [probe.sms for probe in setting.probes]
    assert set(zip(found.trials.regime, found.trials.sms, found.trials.sm_mhz, strict=True)) == {
        ("uncapped", largest - 8, 1980)
    }
    assert found.trials.time_per_op_s.max() == pytest.approx(found.trials.time_per_op_s.min())
    assert flags(found) == set()
    assert found.experiments[["experiment", "trend", "parameter"]].to_numpy().tolist() == [["11-sparsity", "falls", 1]]
    assert found.experiments.toggle_k[0] > 0.85


def test_the_hungriest_input_sets_the_share(run):
    toggling = SWEEP + 'dtype = "int8"\n[[gemm]]\nsize = 64\ndtype = "int8"\npattern = "sigma=0, flip-bits=4"\n'
    (setting,) = open_run(run(toggling.replace("baseline", "15")).path).manifest.settings
    opening = setting.probes[:3]
    assert len({probe.cell for probe in opening}) == 3
    assert setting.probes[-1].cell == max(opening, key=lambda probe: probe.power_w).cell


def test_heat_lowers_the_share_and_a_roomy_limit_keeps_the_whole_chip(run):
    assert run(SWEEP, slowdown_c=37).cells.sms[0] < run(SWEEP).cells.sms[0]
    roomy = run(SWEEP, limit_w=1200).cells
    assert (roomy.regime[0], roomy.sms.isna().all()) == ("uncapped", True)


def test_where_no_share_holds_the_full_regime_is_reported_and_flagged(run):
    cells = run(SWEEP, ignores_sms=True).cells
    assert set(cells.regime) == {"full"}
    assert all("not-uncapped" in each for each in cells["flags"])
    assert cells.adjusted_power_w.isna().all()


def test_a_given_share_that_reaches_the_cap_is_flagged(run):
    assert flags(run(SWEEP + "sms = 130")) >= {"power-capped", "clock-differs"}


@pytest.mark.parametrize("swing_s", [0.7, 1.07])
def test_the_full_regime_counts_whole_periods_and_shows_the_effect_as_throughput(run, swing_s):
    found = run(SWEEP + 'regime = "full"', swing_s=swing_s)
    capped = found.trials.query("experiment == 'baseline' or experiment == 'reference'")
    assert list(capped.duration_s) == pytest.approx([swing_s] * 9, abs=0.03)
    assert list(capped.power_w) == pytest.approx([700] * 9, rel=0.005)
    random, zeros = found.cells.iloc[0], found.cells.iloc[-1]
    assert zeros.ops_per_s > 1.05 * random.ops_per_s
    assert zeros.effect == pytest.approx(zeros.energy_per_op_j / random.energy_per_op_j - 1)


def test_each_trial_stores_the_bits_of_its_own_inputs_and_the_reference_keeps_its(run):
    stored = open_run(run(SWEEP + "sms = 64").path)
    by_experiment = {}
    for trial in stored.trials:
        cell = stored.manifest.plan.cells[trial.cell]
        assert trial.bits == Gemm.of(cell, trial.seed).bits
        by_experiment.setdefault(cell.experiment, set()).add(trial.bits)
    assert (len(by_experiment["baseline"]), len(by_experiment["reference"])) == (3, 1)
    # The load runs on for one period of the sensor, and the next follows it at once.
    pauses_s = [(later.began_ns - earlier.end_ns) / 1e9 for earlier, later in pairwise(stored.trials)]
    assert pauses_s == pytest.approx([0.02] * len(pauses_s), abs=0.003)


def test_the_next_inputs_are_made_while_a_trial_runs(monkeypatch):
    Path("p.toml").write_text(SWEEP)
    plan = prepare("p.toml", "sim", None, None, False).plan
    steps = trial_order(plan)
    made = {step: threading.Event() for step in steps}
    monkeypatch.setattr(inputs, "work_of", lambda _, step: made[step].set())
    coming = inputs.inputs_ahead(plan, steps, ahead=1)
    next(coming)
    assert made[steps[1]].wait(60)
    assert not made[steps[2]].is_set()
    coming.close()


def test_a_count_of_ops_is_met_exactly(run):
    found = run("rounds = 1\n[[gemm]]\nsms = 64\niterations = 10007\n[[flip]]\nbits = 1\niterations = 3001")
    assert sorted(found.trials.ops) == [3001, 10007]
    assert list(found.cells.busy) == pytest.approx([1, 1])


def test_held_memory_and_flipped_bits_are_set_against_their_controls(run):
    found = run("short_trials = true\n[[hold]]\n[[flip]]\npoints = 3", heating_w_per_c=0)
    ones, zeros, idle, *flips = found.cells.itertuples()
    assert (ones.experiment, zeros.experiment, idle.experiment, idle.trials) == ("16-ones", "17-zeros", "idle", 4)
    assert (ones.effect, zeros.effect) == pytest.approx((0, 0), abs=0.002)
    assert [flip.effect for flip in flips[1:]] == pytest.approx([48 / 323, 96 / 323], abs=0.003)
    assert list(found.experiments.trend) == ["rises"]


def test_heat_and_drift_are_removed_and_the_raw_values_stay():
    # It must last until the chip is warm, or heat cannot be told from time.
    result = null_run(2, count_s=0.4)
    (reference,) = result.references
    assert reference.w_per_c == pytest.approx(8, rel=0.15)
    assert reference.adjusted_energy_sd < reference.energy_sd / 5
    raw_w, adjusted_w = (
        [getattr(cell, key) for cell in result.cells.values()] for key in ("power_w", "adjusted_power_w")
    )
    assert max(adjusted_w) - min(adjusted_w) < (max(raw_w) - min(raw_w)) / 3


def reordered(result, seed):
    """The study of a null run, had its plan drawn the order of trials with this seed.

    Every cell draws the same power there, so another order only changes which cell each measurement belongs to.
    """
    plan = msgspec.structs.replace(result.manifest.plan, seed=seed)
    trials = [
        replace(
            each,
            trial=replace(each.trial, cell=step.cell, bits=None),
            cell=plan.cells[step.cell],
            adjusted_power_w=None,
        )
        for each, step in zip(result.trials, trial_order(plan), strict=True)
    ]
    return compare_cells(result.manifest.settings, trials)


def test_a_sweep_with_no_true_effect_finds_one_under_5_percent_of_the_time():
    studies = []
    for seed in range(3):
        result = null_run(seed)
        own = reordered(result, seed)
        assert [(each.effect_ci, each.trend) for each in own.experiments] == [
            (each.effect_ci, each.trend) for each in result.experiments
        ]
        assert {index: effect.interval() for index, effect in own.effects.items()} == {
            index: cell.effect_ci for index, cell in result.cells.items() if cell.effect_ci
        }
        studies += [reordered(result, 1000 * seed + number) for number in range(200)]
    shares = {
        "cells with an effect": [fmean(effect.is_clear() for effect in each.effects.values()) for each in studies],
        "sweeps with an effect": [
            fmean(not sweep.effect_ci[0] <= 0 <= sweep.effect_ci[1] for sweep in each.experiments) for each in studies
        ],
        "sweeps with a trend": [fmean(sweep.trend != "none found" for sweep in each.experiments) for each in studies],
    }
    # A study's findings share its baseline, so the independent outcomes are the studies and not the findings.
    for kind, of_each_study in shares.items():
        assert stats.ttest_1samp(of_each_study, 0.05, alternative="less").pvalue < 0.01, (kind, fmean(of_each_study))


def test_a_trial_settles_longer_after_another_kernel(run):
    trials = open_run(run("rounds = 1\nshort_trials = true\n[[pi]]\n[[flip]]\nbits = [0, 1]").path).trials
    settles_s = sorted((trial.start_ns - trial.began_ns) / 1e9 for trial in trials)
    assert settles_s == pytest.approx([0.04, 0.4, 0.4], abs=0.011)
