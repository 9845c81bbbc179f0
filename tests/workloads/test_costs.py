"""`run costs` and `run memory-patterns`, on the simulated GPU, whose costs are known."""

import json
import math
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import powerbench
from powerbench.campaign.rig import choose_rig
from powerbench.core.flags import Flag
from powerbench.results.loading import load_run
from powerbench.sim.gpu import AWAKE_W
from powerbench.store import cost_tables
from powerbench.workloads.costs.cost_table import cost_table, why_unfit_for_floors
from powerbench.workloads.costs.resources import RESOURCES
from powerbench.workloads.costs.work import SIM_MEMORY_SHARE, SIM_RESOURCES
from tests.support import ROOT, cli, cli_json, environment

SIM = {"heating_w_per_c": 0, "memory_idle_w": 30}
"""With no leakage, all that is above idle is the work's."""
BRIEF = {"rounds": 2, "short_trials": True}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("costs")
    run = ("run", "costs", "--device", "sim", "--out", folder / "run", "--no-report")
    return folder, cli_json(*run, sim=SIM, POWERBENCH_CACHE=str(folder / "cache"))


def toggle_share(found, row):
    cells = (
        cell for cell in found["cells"] if (cell.get("resource"), cell.get("data")) == (row["resource"], row["data"])
    )
    return next(cells)["bits"]["toggle_k"]


def test_the_known_costs_are_recovered_below_the_cap_and_at_it(stored):
    _, found = stored
    rows = found["costs"]
    assert [(row["resource"], row["data"]) for row in rows] == [(r, d) for r in RESOURCES for d in ("random", "zeros")]
    missed = 0
    for row in rows:
        resource = SIM_RESOURCES[row["resource"]]
        added_w = resource.added_w(toggle_share(found, row))
        below_cap_j = added_w / resource.per_s
        # At the cap, the clock and with it the joules of a flop fall with the root of the power.
        sustained_j = below_cap_j * min(math.sqrt((700 - AWAKE_W) / added_w), 1)
        assert row["dynamic_j"] == pytest.approx(sustained_j, rel=0.025), row
        assert row["below_cap_dynamic_j"] == pytest.approx(below_cap_j, rel=0.04), row
        assert row["energy_j"] == pytest.approx(row["dynamic_j"] + row["idle_w"] / row["rate_per_s"], rel=1e-3)
        assert ("power-capped" in row["flags"]) == (added_w > 700 - AWAKE_W)
        low, high = row["dynamic_ci_j"]
        assert 0 < high - low < 0.1 * row["dynamic_j"]
        missed += not low <= sustained_j <= high
    assert missed <= 5
    assert {row["below_cap_sms"] for row in rows if not row["resource"].startswith(("l2", "shared"))} == {32}


def test_a_table_with_fewer_rounds_takes_its_interval_from_the_scatter_of_the_others(stored):
    _, found = stored
    assert {(cell["sms"], cell["trials"]) for cell in found["cells"] if cell.get("resource")} == {(None, 2), (32, 1)}
    assert found["complete"]
    missed = 0
    for row in found["costs"]:
        resource = SIM_RESOURCES[row["resource"]]
        low, high = row["below_cap_dynamic_ci_j"]
        assert 0 < high - low < 0.2 * row["below_cap_dynamic_j"]
        missed += not low <= resource.added_w(toggle_share(found, row)) / resource.per_s <= high
    assert missed <= 5


def test_the_run_is_planned_to_fit_in_90_seconds_of_the_cards_time(stored):
    assert stored[1]["wall_s"] < 80


def test_the_benchmark_finds_every_kernels_known_rate():
    pytest.importorskip("torch")
    from bench_costs import kernel_rates

    rates = kernel_rates(choose_rig("sim", None))
    on_zeros = {cell.load.resource: rate for cell, rate in rates.items() if cell.data == "zeros"}
    assert on_zeros == pytest.approx({name: SIM_RESOURCES[name].per_s for name in RESOURCES}, rel=0.02)


def test_the_memorys_power_is_given_only_where_its_slow_reading_has_caught_up(stored):
    _, found = stored
    for row in found["costs"]:
        if row["resource"].startswith("memory"):
            assert row["memory_power_w"] == pytest.approx(30 + SIM_MEMORY_SHARE * (row["power_w"] - AWAKE_W), rel=0.01)
        else:
            assert row["memory_power_w"] in (None, 30)
    assert {cell["memory_power_w"] for cell in found["cells"] if cell["sms"]} == {None}


def test_it_is_shown_plotted_exported_and_compared(stored):
    folder, found = stored
    run = folder / "run"
    shown = " ".join(cli("show", run).stdout.split())
    assert all(words in shown for words in ("SIMULATED", "a byte read from memory costs", "the memory itself draws"))
    assert list(powerbench.load(run).plot("roofline-tensor", "byte-costs")) == ["roofline-tensor", "byte-costs"]
    cli("export", run, "--table", "costs", "--out", "costs.csv")
    exported = pd.read_csv("costs.csv")
    assert list(exported.dynamic_low_j) == pytest.approx([row["dynamic_ci_j"][0] for row in found["costs"]])
    compared = cli_json("compare", run, run)["cells"]
    assert len({cell["name"] for cell in compared}) == len(found["cells"])


def test_the_roofline_runs_from_the_cost_of_a_byte_to_that_of_a_flop(stored):
    folder, found = stored
    energy_j = {row["resource"]: row["energy_j"] for row in found["costs"] if row["data"] == "random"}
    axes = powerbench.load(folder / "run").plot("roofline-vector")["roofline-vector"].axes[0]
    (line,) = (line for line in axes.lines if line.get_label() == "fp32")
    flops_per_byte, gflops_per_j = line.get_data()
    assert 1e9 * gflops_per_j[-1] == pytest.approx(1 / energy_j["vector-fp32"], rel=0.01)
    assert 1e9 * gflops_per_j[0] == pytest.approx(flops_per_byte[0] / energy_j["memory-read"], rel=0.07)
    assert np.all(np.diff(gflops_per_j) > 0)


def test_a_card_takes_its_own_costs_before_those_shipped_for_its_model(stored, monkeypatch):
    folder, found = stored
    device = choose_rig("sim", None).device
    monkeypatch.setattr(cost_tables, "SHIPPED_COSTS", Path("shipped"))
    assert cost_tables.costs_for(device) is None

    ship = [sys.executable, ROOT / "scripts" / "tools" / "ship_costs.py", folder / "run"]
    assert "is simulated" in subprocess.run(ship, env=environment(), capture_output=True, text=True).stderr
    subprocess.run([*ship, "--folder", "shipped"], env=environment(), check=True, capture_output=True)
    assert cost_tables.costs_for(device).shipped

    shutil.copytree(folder / "cache", "cache")
    own = cost_tables.costs_for(device)
    assert (own.shipped, own.resources["memory-read"].random_j) == (False, found["costs"][0]["dynamic_j"])

    monkeypatch.setenv("POWERBENCH_SIM", '{"limit_w": 500}')
    assert cost_tables.costs_for(choose_rig("sim", None).device) is None


@pytest.mark.parametrize("name", ["h100-costs", "h200-costs"])
def test_the_shipped_costs_are_those_of_the_stored_run(name):
    stored_run = load_run(ROOT / "results" / name)
    shipped = cost_tables.costs_for(stored_run.stored.manifest.devices[0])
    assert (shipped.shipped, list(shipped.resources)) == (True, list(cost_table(stored_run.result).resources))
    for row in stored_run.result.details["costs"]:
        shipped_j = getattr(shipped.resources[row["resource"]], f"{row['data']}_j")
        assert shipped_j == pytest.approx(row["dynamic_j"], rel=1e-3, abs=0)
        assert row["below_cap_dynamic_j"]


def test_a_run_of_some_resources_adds_its_idle_and_is_not_kept_for_floors():
    run = powerbench.run(BRIEF | {"costs": [{"resource": "l2"}]}, device="sim")
    assert list(run.costs.resource.unique()) == ["l2-read", "l2-write"]
    assert set(run.cells.baseline.dropna()) == {"context"}
    assert "no floors, since it lacks memory-read" in " ".join(str(run).split())
    assert not Path("cache", "costs").exists()


def test_a_run_beside_another_process_is_not_fit_for_floors(stored):
    result = load_run(stored[0] / "run").result
    assert why_unfit_for_floors(result) is None
    cells = result.cells | {0: replace(result.cells[0], flags=(Flag.FOREIGN_PROCESS,))}
    assert why_unfit_for_floors(replace(result, cells=cells)) == "it is flagged foreign-process"


def test_a_resource_that_never_leaves_the_cap_has_no_cost_below_it(monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", '{"limit_w": 400, "swing_w": 0}')
    run = powerbench.run(BRIEF | {"costs": [{"resource": "vector-fp32", "data": "random"}]}, device="sim")
    (row,) = run.costs.itertuples()
    assert (row.flags, math.isnan(row.below_cap_dynamic_j)) == (("power-capped",), True)
    assert "No trial of vector-fp32 stayed below the cap" in " ".join(str(run).split())


@pytest.mark.parametrize("resource", ["memory-write", "vector-fp16", "tensor-int8"])
def test_a_wrong_result_stops_the_run(resource, monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", '{"wrong_results": true}')
    with pytest.raises(powerbench.PowerbenchError, match="reference"):
        powerbench.run(BRIEF | {"costs": [{"resource": resource}]}, device="sim")


def test_what_a_device_cannot_do_is_refused():
    assert "--backend opencl" in cli("run", "costs", "--backend", "cpu", status=1).stderr
    with pytest.raises(powerbench.PowerbenchError, match="Did you mean `l2-read`"):
        powerbench.run({"costs": [{"resource": "l2-reed"}]}, device="sim")


@pytest.mark.opencl
def test_with_no_sensor_it_gives_rates_and_no_joules():
    plan = {"rounds": 1, "short_trials": True, "costs": [{"resource": "memory", "sms": "quarter"}], "traffic": [{}]}
    run = powerbench.run(plan, device="cpu", backend="opencl")
    assert (len(run.cells), (run.costs.rate_per_s > 0).all(), run.costs.dynamic_j.isna().all()) == (5, True, True)
    with pytest.raises(powerbench.PowerbenchError, match="has no tensor-fp16 in the opencl backend"):
        powerbench.run({"costs": [{"resource": "tensor-fp16"}]}, device="cpu", backend="opencl")


def test_patterns_in_memory_get_the_bit_metrics_and_the_analysis_of_a_gemm(monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", json.dumps(SIM))
    sweep = {"experiment": ["baseline", 14], "points": 5}
    run = powerbench.run(BRIEF | {"traffic": [sweep | {"sms": "three-quarters"}]}, device="sim")
    cells = run.cells[run.cells.workload == "traffic"]
    memory = SIM_RESOURCES["memory-read"]
    true_j = [memory.added_w(share) / memory.per_s for share in cells.toggle_k]
    assert list(cells.dynamic_energy_per_op_j / cells.count_bytes) == pytest.approx(true_j, rel=0.03)

    trial = run.trials[run.trials.parameter == 8].iloc[0]
    a = powerbench.pattern("14-bits-least-zeros=8", (256, 256), "fp16", seed=int(trial.seed))
    assert trial.toggle_k_a == powerbench.bit_metrics(a)["toggle_k"]

    (experiment,) = run.experiments.itertuples()
    assert (experiment.trend, experiment.toggle_k > 0.9, experiment.effect < -0.2) == ("falls", True, True)
    assert "16 low bits cleared" in " ".join(str(run).split())
    assert "memory-bits-toggle-k" in run.plot("memory-pattern-14-bits-least-zeros", "memory-bits-toggle-k")


@pytest.mark.gpu
def test_on_a_real_card_farther_bytes_and_random_ones_cost_more():
    run = powerbench.run(
        {"rounds": 1, "short_trials": True, "costs": [{"resource": ["memory-read", "l2-read", "shared-read"]}]}
    )
    costs_j = run.costs.pivot(index="resource", columns="data", values="dynamic_j")
    assert (costs_j.zeros < costs_j.random).all()
    assert costs_j.random["shared-read"] < costs_j.random["l2-read"] < costs_j.random["memory-read"]
    rates = run.costs.pivot(index="resource", columns="data", values="rate_per_s")
    assert rates.zeros["memory-read"] < 1.1 * rates.random["memory-read"] < rates.random["l2-read"]
