"""`compare --fail-above` and `--markdown`."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from powerbench.core.flags import Flag
from powerbench.report.comparison import compare
from powerbench.report.gate import gate
from powerbench.results.loading import load_run
from tests.log_files import query_log
from tests.support import ROOT, cli

NAME = "a|b <img src=x> [c](d)"


@cache
def quick():
    return load_run(ROOT / "results" / "h100-quick").result


def judged(a, b, limit):
    return gate(a, b, compare(a, b, 0.05), limit)


def costlier(run, gain):
    trials = [replace(x, energy=replace(x.energy, energy_j=x.energy.energy_j * gain)) for x in run.trials]
    return replace(run, trials=tuple(trials))


@pytest.mark.parametrize(("gain", "status"), [(0.7, 0), (1.0, 0), (1.09, 3), (1.11, 3), (1.3, 1)])
def test_only_a_sure_rise_fails_and_only_a_sure_absence_of_one_passes(gain, status):
    assert judged(quick(), costlier(quick(), gain), 0.1).status == status


def test_what_was_not_measured_alike_cannot_pass():
    run = quick()
    fewer = replace(run, cells=dict(list(run.cells.items())[:-2]))
    other = replace(run, manifest=replace(run.manifest, devices=(replace(run.manifest.devices[0], uuid="GPU-b"),)))
    idle = replace(run, cells={at: cell for at, cell in run.cells.items() if cell.workload == "idle"})
    pairs = {
        "Run B has no figure for": (run, fewer),
        "Run B is incomplete": (run, replace(run, complete=False)),
        "differ in UUID": (run, costlier(other, 1.3)),
        "Nothing has an energy": (idle, idle),
    }
    for reason, pair in pairs.items():
        found = judged(*pair, 0.1)
        assert (found.status, reason in found.reason) == (3, True), found
    assert judged(fewer, run, 0.1).status == 0


def test_cells_that_were_matched_though_they_ran_other_ops_cannot_pass():
    run = quick()
    smaller = {
        at: replace(cell, op={**cell.op, "sms": 8}) if cell.workload == "gemm" else cell
        for at, cell in run.cells.items()
    }
    assert "A and B differ in sms" in judged(run, replace(run, cells=smaller), 0.1).reason


@given(gains=st.tuples(*[st.floats(0.9, 1.3)] * 2), flag=st.sampled_from(Flag), data=st.data())
def test_no_loss_of_evidence_and_no_rise_in_energy_turns_a_plan_into_a_pass(gains, flag, data):
    ranks = [
        ["pass", "unresolved", "fail"].index(judged(quick(), costlier(quick(), x), 0.1).verdict) for x in sorted(gains)
    ]
    assert ranks == sorted(ranks)
    runs, side = [quick(), costlier(quick(), 1.12)], data.draw(st.integers(0, 1))
    lost = data.draw(st.sets(st.sampled_from(range(len(quick().trials))), min_size=1))
    changes = ({"flags": (flag,)}, {"energy_j": None, "flags": (Flag.SENSOR_GAP,)})
    for change in changes:
        trials = [
            replace(x, energy=replace(x.energy, **change)) if at in lost else x
            for at, x in enumerate(runs[side].trials)
        ]
        pair = list(runs)
        pair[side] = replace(runs[side], trials=tuple(trials))
        assert judged(*pair, 0.1).verdict != "pass"


def test_the_command_exits_with_the_verdict_and_writes_markdown():
    Path("marks.csv").write_text("".join(f"{NAME},{at},{at + 4}\n" for at in (1, 5, 9)))
    for name, watts in (("a", 100.0), ("b", 120.0)):
        cli("import", "-", "--marks", "marks.csv", "--out", name, stdin=query_log([watts] * 30))
    done = cli("compare", "a", "b", "--fail-above", "2%", "--markdown", "summary.md", "--json", status=1)
    assert json.loads(done.stdout)["gate"]["above"] == [NAME]
    lines = Path("summary.md").read_text(encoding="utf-8").splitlines()
    assert lines[0].startswith("**Fail.** Energy rose by more than 2% in a\\|b")
    assert any(line.startswith(r"| a\|b \<img src=x\> \[c\](d) | 400 J | 480 J | +20.0 ±") for line in lines)
    assert "cannot write" in cli("compare", "a", "b", "--fail-above", "2%", "--markdown", ".", status=1).stderr
    assert "does not exist" in cli("compare", "a", "none", "--fail-above", "2%", status=3).stderr
