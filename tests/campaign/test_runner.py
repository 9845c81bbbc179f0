"""Whole runs on the simulated GPU, against its true energy."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import powerbench
from powerbench.campaign.rig import sim_rig
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.spec import SimSpec
from powerbench.starting import prepare
from powerbench.store.reader import open_run
from tests.support import true_j


def run_on(gpu, plan="quick"):
    prepared = replace(prepare(plan, "sim", None, Path("run"), False), rig=sim_rig(gpu))
    prepared.carry_out(prepared.directory())
    return powerbench.load("run")


def test_every_trial_matches_the_true_energy():
    gpu = SimGpu(SimSpec(), SimClock(), memory_s=1e6)
    run = run_on(gpu)
    for stored, found in zip(open_run(run.path).trials, run.trials.itertuples(), strict=True):
        # A short trial is five samples, each with 0.5% of noise.
        truth_j, (low_j, high_j) = true_j(gpu, stored.start_ns, stored.end_ns), found.energy_ci_j
        assert found.energy_j == pytest.approx(truth_j, rel=0.007 if found.duration_s < 0.2 else 0.003)
        assert low_j < truth_j < high_j
    cells = run.cells.set_index(["workload", "experiment"]).sort_index()
    pi, context_w = cells.loc["pi"].iloc[0], cells.loc["idle", "context"].power_w.item()
    assert pi.time_per_op_s == pytest.approx(2**20 / 2e9)
    assert pi.energy_per_op_j == pytest.approx(pi.power_w * pi.time_per_op_s, rel=1e-4)
    assert pi.dynamic_energy_per_op_j == pytest.approx((pi.power_w - context_w) * pi.time_per_op_s, rel=1e-4)
    assert (pi.baseline, pi.busy) == ("context", pytest.approx(1))


def test_a_trial_waits_for_the_power_to_settle():
    gpu = SimGpu(SimSpec(), SimClock())
    gpu.work(1.0, 300)
    run = run_on(gpu, "idle")
    assert run.trials.start_s[0] > 0.8
    assert run.cells["flags"][0] == ()
    assert run.cells.power_w[0] < 80


@pytest.mark.parametrize(
    ("fault", "flag"),
    [
        ({"foreign_processes": 1}, "foreign-process"),
        ({"pulse_w": 200}, "not-settled"),
        ({"limit_w": 300}, "power-capped"),
    ],
)
def test_conditions_are_flagged_on_the_cell(monkeypatch, fault, flag):
    Path("p.toml").write_text("rounds = 3\ncount_s = 2\n[[pi]]")
    assert powerbench.run("p.toml", device="sim").cells["flags"][0] == ()
    monkeypatch.setenv("POWERBENCH_SIM", json.dumps(fault))
    assert flag in powerbench.run("p.toml", device="sim").cells["flags"][0]


def test_a_wrong_result_is_a_failure_and_not_a_wattage(monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", '{"wrong_results": true}')
    with pytest.raises(powerbench.PowerbenchError, match="reference"):
        powerbench.run(device="sim", out="run")
    assert set(powerbench.load("run").cells.workload) == {"idle"}


@pytest.mark.parametrize("sources", [["counter"], ["average"], ["instant", "status"]])
def test_poorer_sensors_still_give_the_steady_power(monkeypatch, sources):
    Path("p.toml").write_text('rounds = 2\nidle = ["context"]\n[[pi]]')
    monkeypatch.setenv("POWERBENCH_SIM", json.dumps({"sources": sources, "heating_w_per_c": 0}))
    cells = powerbench.run("p.toml", device="sim").cells
    assert list(cells.power_w) == pytest.approx([123, 438], rel=0.01)
    assert list(cells["flags"]) == [(), ()]
