"""`bench` on the simulated GPU. An op with a `sim_cost` has a known energy, whatever the host is doing."""

import json
import math
import random
import sys
import threading
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import powerbench
from powerbench import PowerbenchError
from powerbench.benchmarking import paired, variant
from powerbench.benchmarking.analysis import BenchAnalysis
from powerbench.results.loading import load_run
from powerbench.sim.gpu import AWAKE_W
from powerbench.stats.stopping import PILOT_TRIALS, trials_needed
from tests.rates import assert_rate_is
from tests.support import cli, cli_json, python

KERNELS = """
import powerbench

@powerbench.benchmark(n=[1, 2])
def scale(n):
    print("set-up may print")
    def eager(): pass
    def fused(): pass
    eager.sim_cost, fused.sim_cost = (n * 2e-3, 200), (n * SECONDS, 200)
    return {"eager": eager, "fused": fused}, {"bytes": 1000 * n}

@powerbench.benchmark
def forgetful():
    pass
"""


@pytest.fixture(autouse=True)
def _no_heating(monkeypatch, _own_folders):
    monkeypatch.setenv("POWERBENCH_SIM", '{"heating_w_per_c": 0}')


def costing(seconds=1e-3, watts=200, does=lambda: None):
    def op():
        return does()

    op.sim_cost = seconds, watts
    return op


def raising(error):
    """Raises in the middle of the run that is stored in `run`."""
    calls = count()

    def does():
        if Path("run/manifest.json").exists() and next(calls) == 50:
            raise error

    return does


def bench(ops, **options):
    return powerbench.bench(ops, **{"device": "sim", "max_s": 1} | options)


def settings(run):
    plan = json.loads((run.path / "manifest.json").read_text())["plan"]
    return plan["settle_s"], plan["count_s"]


def test_each_variant_has_its_true_cost_and_its_effect_and_those_not_beaten_are_marked():
    costs = {"eager": (2e-3, 200), "fast": (1e-3, 500), "frugal": (1.5e-3, 100)}
    run = bench({name: costing(*cost) for name, cost in costs.items()}, max_s=10, counts={"flops": 1e6})
    cells, joules = run.cells, [seconds * (AWAKE_W + watts) for seconds, watts in costs.values()]
    assert (list(cells.name), run.complete, run.failures) == (list(costs), True, {})
    assert list(cells.time_per_op_s) == pytest.approx([2e-3, 1e-3, 1.5e-3])
    assert list(cells.energy_per_op_j) == pytest.approx(joules, rel=0.005)
    assert list(cells.j_per_flops * 1e6) == pytest.approx(joules, rel=0.005)
    assert math.isnan(cells.effect[0])
    assert list(cells.effect[1:]) == pytest.approx([joules[1] / joules[0] - 1, joules[2] / joules[0] - 1], abs=0.006)
    assert list(cells.time_effect[1:]) == pytest.approx([-0.5, -0.25])
    assert list(cells.pareto) == [False, True, True]
    assert settings(run) == (0.4, 0.25)


@pytest.mark.parametrize(("watts", "max_s", "within"), [(200, 5, 0.005), (800, 15, 0.008)])
def test_one_percent_is_told_within_its_seconds_below_the_cap_and_at_it(watts, max_s, within):
    run = bench({"a": costing(1e-3, watts), "b": costing(1.01e-3, watts)}, max_s=max_s, precision=1e-4)
    low, high = (b := run.cells.iloc[1]).effect_ci
    assert 0.01 - 2 * within < low < b.effect == pytest.approx(0.01, abs=within)
    assert 0 < low < high < 0.01 + 2 * within
    assert 0.8 * max_s < run.trials.end_s.max() <= max_s + 0.1
    assert ("power-capped" in b["flags"], "precision-not-reached" in b["flags"]) == (watts == 800, True)
    assert run.complete
    # The simulated card's power oscillates with a period of 1.07 s at its cap.
    assert settings(run) == (0.04, pytest.approx(1.07, abs=0.02) if watts == 800 else 0.1)


def test_an_op_at_the_cap_sits_out_the_overshoot_that_follows_a_lighter_one():
    assert settings(bench({"light": costing(watts=100), "capped": costing(watts=800)})) == (0.5, 1.0)


def test_the_pilot_ends_a_run_whose_precision_is_reached():
    run = bench({"a": costing(), "b": costing()}, max_s=600, precision=0.02)
    assert (list(run.cells.trials), list(run.cells["flags"]), run.complete) == ([10, 10], [(), ()], True)


def test_an_op_against_itself_is_called_different_once_in_twenty_though_the_card_drifts():
    draw, different = random.Random(0), []
    for _ in range(2000):
        a, b = {}, {}
        for at in count():
            for place, each in enumerate(draw.sample([a, b], 2)):
                each[at] = (1 + 0.002 * (2 * at + place)) * draw.gauss(1, 0.005)
            if at + 1 == PILOT_TRIALS:
                needed = trials_needed(paired.log_ratios(b, a), 0.004)
            if at + 1 >= PILOT_TRIALS and at + 1 >= needed:
                break
        low, high = paired.change(b, a).interval
        different.append(not low <= 0 <= high)
    assert_rate_is(different, 0.05)


def test_a_variant_that_raises_early_or_late_has_its_traceback_and_the_others_are_stored():
    ops = {"a": costing(), "early": lambda: 1 / 0, "late": costing(does=raising(KeyError("late"))), "b": costing(2e-3)}
    assert (run := bench(ops, out="run", max_s=4)).complete
    assert (list(run.cells.name), list(run.failures)) == (["a", "b"], ["early", "late"])
    assert run.cells.effect[1] == pytest.approx(1, abs=0.02)
    for name, said in (("early", "ZeroDivisionError"), ("late", "KeyError: 'late'")):
        assert run.failures[name].startswith(f'Traceback (most recent call last):\n  File "{__file__}"')
        assert said in run.failures[name]


def test_ctrl_c_keeps_the_trials_so_far_and_resuming_adds_the_rest():
    ops = {"a": costing(), "b": costing(2e-3, does=raising(KeyboardInterrupt()))}
    with pytest.raises(KeyboardInterrupt, match="resume=True"):
        bench(ops, out="run", max_s=4)
    kept = (stopped := powerbench.load("run")).trials
    assert (stopped.complete, 4 <= len(kept) < 20) == (False, True)
    with pytest.raises(PowerbenchError, match="not the ops that the run began with: b"):
        bench({"a": costing()}, out="run", resume=True)
    run = bench(ops, out="run", resume=True)
    assert (run.complete, list(run.cells.trials)) == (True, [10, 10])
    assert list(run.trials.energy_per_op_j[: len(kept)]) == pytest.approx(list(kept.energy_per_op_j), rel=0.01)
    assert run.cells.effect[1] == pytest.approx(1, abs=0.02)


def test_a_wrong_variant_gets_no_figure():
    x, out = np.arange(1.0, 100.0), np.empty(99)
    does = {
        "right": lambda: np.multiply(x, x, out=out),
        "rounded": lambda: (x * x).astype(np.float32) * np.float32(1.0001),
        "off by one": lambda: np.where(x == 50, 0, x * x),
        "not a number": lambda: x * np.nan,
        "too short": lambda: x[1:],
        "does nothing": lambda: out,
        "silent": lambda: None,
    }
    run = bench({name: costing(does=each) for name, each in does.items()}, check=True)
    assert list(run.cells.name) == ["right", "rounded"]
    causes = ("returns nothing", "in 1 of 99 numbers", "in 99 of 99", "the shape (98,)", "returns the same array")
    assert all(cause in said for cause, said in zip(causes, run.failures.values(), strict=True)), run.failures


@pytest.mark.parametrize(("off", "names"), [(0.061, ["right", "other"]), (0.12, ["right"])])
def test_bf16_may_differ_as_fused_attention_does(off, names):
    x = powerbench.pattern("sigma=1", (64, 64), "bf16")
    x[0, 0] = 0
    other = x.copy()
    other[0, 0] = off
    assert (
        list(bench({"right": costing(does=x.copy), "other": costing(does=other.copy)}, check=True).cells.name) == names
    )


def test_inputs_that_change_are_flagged_in_every_op_that_holds_them_and_outputs_are_not():
    x, y, out = np.ones(100), np.ones(100), np.empty(100)
    does = {
        "reads": lambda: x + 1,
        "decays": lambda: np.multiply(x, 0.5, out=x),
        "doubles": lambda: np.multiply(y, 2, out=out),
        "triples": lambda: np.multiply(y, 3, out=out),
    }
    cells = bench({name: costing(does=each) for name, each in does.items()}).cells
    assert ["inputs-change" in flags for flags in cells["flags"]] == [True, True, False, False]


def test_an_op_that_is_too_slow_to_repeat_is_refused_after_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(variant, "LONGEST_CALL_S", 0.05)
    with pytest.raises(PowerbenchError, match=r"^no op can be measured. op failed: one call takes over 0.05 s"):
        bench(lambda: threading.Event().wait(0.3), max_s=0.1)
    assert "Ctrl-C stops it" in caplog.text


def test_a_cpu_with_no_sensor_is_timed_and_no_energy_is_made_up():
    cell = powerbench.bench(lambda: threading.Event().wait(0.01), device="cpu", max_s=0.1).cells.iloc[0]
    assert (cell.time_per_op_s >= 0.01, math.isnan(cell.energy_per_op_j), cell.trials) == (True, True, 3)
    assert "no-sensor" in cell["flags"]


def test_an_experiment_runs_on_the_users_op_with_its_bits_and_its_figures():
    @powerbench.benchmark(pattern="11")
    def own(pattern):
        x = powerbench.pattern(pattern, (32, 32), "fp16")
        return costing(watts=100 + 400 * np.mean(x != 0), does=x.sum)

    run = bench(own, out="run")
    cells = run.cells.set_index("pattern")
    assert cells.effect["11-sparsity=1"] == pytest.approx((AWAKE_W + 100) / (AWAKE_W + 500) - 1, abs=0.01)
    assert cells.zero_share["11-sparsity=0.5"] == pytest.approx(0.5, abs=0.05)
    assert cells.alignment.isna().all()
    assert list(run.experiments.experiment) == ["11-sparsity"]
    panels = {panel.name for group in BenchAnalysis().figures([load_run(run.path)]) for panel in group.panels}
    assert {"op-pattern-11-sparsity", "op-bits-toggle-k"} <= panels


@pytest.mark.parametrize(
    ("ops", "options", "said"),
    [
        (np.ones(2), {}, "is a ndarray, which cannot be called"),
        ({}, {}, "is empty"),
        ({"a\n": int, "a\\n": int}, {}, "names print alike"),
        (lambda: lambda: 1, {}, "it returns a function"),
        (lambda: (yield), {}, "whose work has not run"),
        (int, {"precision": "1%"}, "precision is a share"),
        (int, {"max_s": math.nan}, "max_s is a number"),
        (int, {"counts": {"flops": -1}}, "the count of flops"),
        (int, {"rotate": True}, "must set them up again"),
        ({"a": int}, {"baseline": "z"}, "'z' is none of these: a"),
        (powerbench.benchmark(m=range(1000), n=range(1000))(lambda m, n: sys.exit()), {}, "1,000,000 cells"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_stores_nothing(ops, options, said):
    with pytest.raises(PowerbenchError, match=said):
        bench(ops, out="run", **options)
    assert not Path("run").exists()


def test_a_files_runs_are_shown_gated_and_resumed_by_the_commands():
    def measured(name, seconds, *more, status=0):
        Path("kernels.py").write_text(KERNELS.replace("SECONDS", seconds))
        arguments = ("--device=sim", "--max-s=4", "--no-report", "--out", name, *more)
        return cli("bench", "kernels.py", *arguments, status=status)

    old = json.loads(measured("old", "1e-3", "-k", "scale", "--json").stdout)
    assert [(x["name"], x["n"]) for x in old["cells"]] == [
        (f"scale/{x}", n) for n in (1, 2) for x in ("eager", "fused")
    ]
    assert old["cells"][3]["effect"] == pytest.approx(-0.5, abs=0.005)
    assert old["cells"][3]["j_per_bytes"] == pytest.approx(2e-3 * (AWAKE_W + 200) / 2000, rel=0.005)
    assert "FAILED: forgetful has no figure. it returned nothing" in measured("new", "1.1e-3", status=1).stdout
    gate = json.loads(cli("compare", "old", "new", "--fail-above=2%", "--json", status=1).stdout)["gate"]
    assert gate["above"] == ["scale/fused n=1", "scale/fused n=2"]
    assert cli_json("compare", "old", "new", "--fail-above=15%", status=3)["gate"]["unresolved"] == ["forgetful"]
    assert "kernels.py has changed" in cli("run", "--resume", "old", status=1).stderr
    Path("new/trials.jsonl").write_text("".join(Path("new/trials.jsonl").read_text().splitlines(True)[:6]))
    resumed = json.loads(cli("run", "--resume", "new", "--no-report", "--json", status=1).stdout)
    assert (resumed["complete"], resumed["cells"][3]["effect"]) == (True, pytest.approx(-0.45, abs=0.005))


def test_ops_that_the_host_paces_get_a_cpus_allowance_between_runs():
    for name in "ab":
        bench(int, out=name)
    low, high = cli_json("compare", "a", "b")["cells"][0]["energy"]["change_ci"]
    assert (1 + high) / (1 + low) > 1.3


def test_a_variants_name_stays_text():
    name = "=1+1|<i>$\\frac$[red]"
    bench({name: costing(2e-3), "b": costing()}, out="run")
    assert name in cli("show", "run").stdout
    cli("report", "run")
    page = Path("run/report.html").read_text()
    assert ("Energy against time" in page, "&lt;i&gt;" in page, "<i>" in page) == (True, True, False)
    cli("export", "run", "--out", "cells.csv")
    table = pd.read_csv("cells.csv")
    assert (table.name[0], table.against[1]) == (f"'{name}", f"'{name}")


def test_no_framework_is_imported_unless_the_op_did():
    code = """
import sys, powerbench
powerbench.bench({"a": int, "b": float}, device="sim", max_s=1, check=True, graph=True)
print(*{"torch", "triton", "cupy", "pycuda", "pyopencl", "jax", "pytest"} & set(sys.modules))
"""
    assert python(code) == ""
