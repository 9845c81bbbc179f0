"""A run stores and reports the multiprocessors that a GEMM was granted, whatever it asked for."""

import re
from pathlib import Path

import pytest

import powerbench
from powerbench.backends.sim import SimBackend
from powerbench.core.errors import PowerbenchError
from powerbench.store.reader import open_run
from tests.support import cli, cli_json


def plan(**table):
    return {"rounds": 2, "short_trials": True, "gemm": [{"size": 64, **table}]}


def run(out="run", resume=False, **table):
    return powerbench.run(plan(**table), device="sim", out=out, resume=resume)


def test_a_part_that_is_rounded_up_is_reported_and_compared_as_what_it_is():
    asked_20, asked_24 = run("a", sms=20), run("b", sms=24)
    assert set(asked_20.trials.sms) == set(asked_20.cells.sms) == {24}
    assert asked_20.cells.time_per_op_s[0] == pytest.approx(asked_24.cells.time_per_op_s[0])
    assert set(re.findall(r"(\d+)\s+(?:of\s+the\s+chip's|multiprocessors)", cli("show", "a").stdout)) == {"24"}
    assert "differ in sms" not in cli("compare", "a", "b", "--fail-above", "20%").stdout


def test_two_sizes_that_are_granted_the_same_part_are_both_reported():
    run(sms=[20, 24], experiment=["baseline", 11], points=3)
    assert [cell["sms"] for cell in cli_json("show", "run")["cells"]] == [24] * 8
    cli("report", "run")


@pytest.mark.parametrize("sms", [130, 132, 1000])
def test_all_of_the_chip_is_no_part_of_it(sms):
    assert run(sms=sms).cells.sms.isna().all()


def test_rows_are_named_by_what_was_granted():
    run(sms=[20, 200], dtype=["fp16", "bf16"])
    text = cli("show", "run").stdout
    assert set(re.findall(r"using\s+(\d+|the\s+whole)", text)) == {"24", "the whole"}


def test_the_tiled_kernel_takes_any_number():
    assert run(sms=20, kernel="tiled").cells.sms[0] == 20


def test_a_resumed_run_keeps_what_was_granted(monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", '{"gpu_error_s": 1.5}')
    table = {"sms": 20, "experiment": ["baseline", 11], "points": 3}
    with pytest.raises(PowerbenchError):
        run(**table)
    assert open_run(Path("run")).trials
    monkeypatch.delenv("POWERBENCH_SIM")
    assert set(run(resume=True, **table).trials.sms) == {24}


def test_the_search_probes_only_parts_that_are_granted(monkeypatch):
    monkeypatch.setattr(SimBackend, "granted_sms", lambda _, sms: sms + -sms % 24 if sms <= 120 else None)
    (setting,) = open_run(run().path).manifest.settings
    assert {setting.sms, *(probe.sms for probe in setting.probes)} <= {24, 48, 72, 96, 120, None}
    assert setting.sms


@pytest.mark.parametrize("table", [{"sms": 32}, {}], ids=["named", "searched"])
def test_a_hint_is_passed_on_and_is_not_reported_as_a_part(monkeypatch, table):
    confined = run("confined", **table)
    monkeypatch.setattr(SimBackend, "granted_sms", lambda _, sms: None)
    hinted = run("hinted", **table)
    assert hinted.cells.sms.isna().all()
    assert hinted.cells.time_per_op_s[0] == pytest.approx(confined.cells.time_per_op_s[0])
    assert f"did not confine a GEMM to {confined.cells.sms[0]:.0f} " in " ".join(cli("show", "hinted").stdout.split())
