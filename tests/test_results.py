"""The stored runs show what the docs say of them."""

import json
import math
import re
import subprocess
import sys

import numpy as np
import pytest

import powerbench
from powerbench.core.formats import quantity
from powerbench.health.diagnosis.shifts import assess_each
from powerbench.health.history import GpuHistory, History
from powerbench.workloads.gemm.model.what_if import CHANGES
from tests.support import ROOT, cli_json

RESULTS = ROOT / "results"


def test_the_stored_runs_stay_small():
    assert sum(path.stat().st_size for path in RESULTS.rglob("*") if path.is_file()) < 15e6


def test_the_index_has_a_row_for_every_stored_run_and_for_no_other():
    rows = re.findall(r"^\| `(.+?)` \|", (RESULTS / "README.md").read_text(encoding="utf-8"), re.M)
    assert sorted(rows) == sorted(path.name for path in RESULTS.iterdir() if path.name != "README.md")


def test_a_compiled_step_at_the_power_limit_is_the_sum_of_its_kernels():
    profile = cli_json("show", RESULTS / "h200-compiled")
    assert abs(profile["unexplained_share"]) < 0.03
    assert "power-capped" in profile["step_flags"]
    assert {row["calls"] for row in profile["operators"] if row["name"].startswith("fused mul+silu")} == {18}


def test_the_whole_grid_ran_at_one_clock_and_repeats():
    result = cli_json("show", RESULTS / "h100-paper-fp16")
    cells = [cell for cell in result["cells"] if cell["workload"] == "gemm"]
    times_s = [cell["time_per_op_s"] for cell in cells]
    assert (len(cells), result["complete"], result["device"]["simulated"]) == (208, True, False)
    assert {(cell["trials"], cell["sm_mhz"], cell["regime"]) for cell in cells} == {(3, 1980, "uncapped")}
    assert result["wall_s"] < 150
    assert max(times_s) / min(times_s) < 1.015
    assert result["references"][0]["energy_sd"] < 0.0035


def test_the_references_scatter_is_mostly_a_level_that_lasts_a_trial():
    run = powerbench.load(RESULTS / "h100-paper-fp16")
    trials, samples = run.trials.query("experiment == 'reference'"), run.readings.query("channel == 'sample_w'")
    watts = [samples.value[samples.t_s.between(t.start_s + 0.02, t.end_s)].to_numpy() for t in trials.itertuples()]

    def without_heat(values):
        return values - np.polyval(np.polyfit(trials.temp_c, values, 1), trials.temp_c)

    power_w = trials.power_w.to_numpy()
    shares = {
        "heat": np.std(power_w - without_heat(power_w)),
        "level": np.std(without_heat([each.mean() for each in watts])),
        "aligning": np.std(power_w - [each.mean() for each in watts]),
        "noise": np.mean([each.std(ddof=1) / math.sqrt(len(each)) for each in watts]),
    }
    expected = {"heat": 0.0014, "level": 0.0024, "aligning": 0.001, "noise": 0.0009}
    assert {name: sd_w / power_w.mean() for name, sd_w in shares.items()} == pytest.approx(expected, rel=0.1)
    halves = [without_heat([np.array_split(each, 2)[half].mean() for each in watts]) for half in (0, 1)]
    assert np.corrcoef(halves)[0, 1] == pytest.approx(0.76, abs=0.005)


def test_a_short_trial_differs_from_a_long_one_by_its_neighbours_heat_alone():
    script = [sys.executable, ROOT / "scripts" / "benchmarks" / "bench_neighbours.py", RESULTS / "h100-neighbours"]
    table = subprocess.run(script, capture_output=True, check=True, encoding="utf-8").stdout
    assert table in (ROOT / "docs" / "accuracy.md").read_text(encoding="utf-8")
    changes = np.array(re.findall(r"([-+][\d.]+) ±", table), float).reshape(4, 4)
    assert np.abs(changes[:, 2:]).max() < 0.5


def test_the_pi_results_in_the_docs_are_those_of_the_stored_run():
    result, page = cli_json("show", RESULTS / "h100-pi"), (ROOT / "docs" / "accuracy.md").read_text(encoding="utf-8")
    cells = {(cell["experiment"], cell["parameter"] or cell.get("samples")): cell for cell in result["cells"]}
    long = cells[None, 10**13]
    assert f"{long['pi']:.8f} ± {long['pi_se']:.8f}" in page
    for trial in (RESULTS / "h100-pi" / "trials.jsonl").read_text().splitlines():
        if (inside := json.loads(trial)["inside"] or 0) > 10**12:
            assert abs(4 * inside / 10**13 - math.pi) < 4 * long["pi_se"] * math.sqrt(3)
    assert [each["style"] for each in result["scalings"]] == ["blocks", "threads", "hybrid"]
    for each in result["scalings"]:
        assert (len(each["time_fits"]), len(each["energy_fits"]), each["cheapest_jobs"]) == (3, 3, each["fastest_jobs"])
        best = cells[each["style"], each["fastest_jobs"]]
        time, energy = quantity(best["time_per_op_s"], "s"), quantity(best["energy_per_sample_j"], "J")
        assert f"| {each['style']} | {each['fastest_jobs']} | {time} | {energy} |" in page


H100_NIGHTLY_END = 1_798_243_200.0


@pytest.mark.parametrize("folder", [RESULTS / "h100-nightly", ROOT / "tests" / "data" / "format-1" / "history"])
def test_the_h100s_checks_pass_once_it_has_a_baseline(folder):
    gpu = max((history := History(folder, as_of=H100_NIGHTLY_END)).gpus())
    nights = history.read(gpu).nights
    judged = assess_each([GpuHistory(nights[: at + 1], None) for at in range(len(nights))])
    found = [each.findings[0].diagnosis if each.findings else each.verdict for each in judged]
    assert (found, history.damaged) == (["too-little-history"] * 5 + ["pass", "pass", "busy", "pass", "pass"], [])
    energies_j = np.array(
        [[night.values[key].value for key in ("pi_j", "gemm_j", "memory_j")] for night in nights if night.values]
    )
    assert 0.035 < (energies_j.max(axis=0) / energies_j.min(axis=0) - 1).max() < 0.045
    assert np.abs(judged[-1].deviations.change[:, :3]).max() < 0.005


def test_the_what_ifs_in_the_docs_are_those_of_the_stored_run():
    energy_j = powerbench.load(RESULTS / "h100-gpt2-fp16").cells.set_index("experiment").energy_per_op_j
    page = (ROOT / "docs" / "accuracy.md").read_text(encoding="utf-8").replace("−", "-")
    for change in CHANGES:
        savings = [1 - after / energy_j[name.split()[0]] for name, after in energy_j.items() if name.endswith(change)]
        assert len(savings) == 12
        assert re.search(rf"`{change}` \| \S+ \| {100 * np.mean(savings):.1f} ±", page)


def test_the_readme_shows_the_stored_comparison_of_a_fused_kernel():
    run, page = powerbench.load(RESULTS / "h100-bench"), (ROOT / "README.md").read_text(encoding="utf-8")
    eager, fused = run.cells.itertuples()
    assert f"saves {-fused.effect:.0%} of their energy" in page
    assert all(f"{1e3 * cell.energy_per_op_j:.1f} ± " in page for cell in (eager, fused))
    assert (eager.pareto, fused.pareto) == (False, True)


def test_the_joules_a_token_in_the_docs_are_those_of_the_stored_run():
    result, page = cli_json("show", RESULTS / "h100-generation"), (ROOT / "docs" / "jobs.md").read_text("utf-8")
    assert [each["name"] for each in result["window_totals"]] == ["decode", "prefill"]
    for each in result["window_totals"]:
        tokens, each_j = each["counts"]["tokens"], quantity(each["joules_per"]["tokens"], "J")
        assert re.search(rf"\| {each['name']} \| {tokens:,.0f} \|.* \| {each_j} \|", page)
    assert sum(each["run_share"] for each in result["window_totals"]) == pytest.approx(1, abs=0.005)


def test_the_stored_profile_sums_to_its_step_as_the_docs_say():
    result, page = cli_json("show", RESULTS / "h100-profile"), (ROOT / "docs" / "accuracy.md").read_text("utf-8")
    step_j, left_j = result["step_energy_j"], result["unexplained_j"]
    for table in ("operators", "modules"):
        assert sum(row["energy_j"] for row in result[table]) + left_j == pytest.approx(step_j)
    assert abs(left_j) < 0.03 * step_j
    assert (
        f"| {sum(row['calls'] or 0 for row in result['operators']):,} | {step_j:.1f} J | {left_j / step_j:.1%} |"
        in page
    )
