"""A plan as a dict."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import powerbench
from powerbench import PowerbenchError
from powerbench.campaign.plan_file import plan_from_dict, read_plan

PLAN = "rounds = 2\nshort_trials = true\n[[gemm]]\nexperiment = 11\nparameter = [0, 0.5]\nsize = 32\nsms = 64\n"


def test_a_dict_that_was_stopped_is_resumed_and_a_changed_one_is_refused(monkeypatch):
    plan = tomllib.loads(PLAN)
    with monkeypatch.context() as patch:
        patch.setenv("POWERBENCH_SIM", json.dumps({"gpu_error_s": 1}))
        with pytest.raises(PowerbenchError):
            powerbench.run(plan, device="sim", out="run")
    assert not powerbench.load("run").complete
    with pytest.raises(PowerbenchError, match="the dict is not the plan that run began with"):
        powerbench.run(plan | {"seed": 2}, out="run", resume=True)
    run = powerbench.run(plan, out="run", resume=True)
    assert (run.complete, list(run.cells.trials), plan) == (True, [2, 2], tomllib.loads(PLAN))
    Path("p.toml").write_text(PLAN)
    assert powerbench.run("p.toml", out="run", resume=True).cells.equals(run.cells)


def test_pythons_own_types_stand_for_tomls():
    Path("p.toml").write_text("[[gemm]]\nparameter = [0, 0.5]\nm = [1, 2]\nsms = 8\na_file = '~/a.npy'\n")
    table = {"parameter": np.array([0, 0.5]), "m": range(1, 3), "sms": np.int8(8), "a_file": Path("~/a.npy"), "k": None}
    assert plan_from_dict({"gemm": (table,)}) == read_plan("p.toml")[1]


@pytest.mark.parametrize(
    "text",
    ["", "round = 2", "rounds = 0", "[gemm]", "[[gemm]]\ndtype = 'fp61'", "[[gemm]]\nsize = [8, 8]", "count_s = nan"],
)
def test_a_mistake_gets_a_files_message(text):
    Path("p.toml").write_text(text)
    said = []
    for plan in ("p.toml", tomllib.loads(text)):
        with pytest.raises(PowerbenchError) as error:
            powerbench.run(plan, device="sim")
        said.append(str(error.value))
    assert said[0].replace("p.toml", "the dict") == said[1]
    assert not Path("runs").exists()


def test_what_no_file_could_hold_is_refused():
    endless = {}
    endless["gemm"] = [endless]
    for plan, said in (
        (endless, "nested too deeply"),
        ({"gemm": [{"size": range(10**18)}]}, "over 200,000 values"),
        ({"gemm": [{}] * 20_001}, "over 20,000 tables"),
        ({"idle": ["x" * 2**20] * 2}, "over 1,048,576 characters"),
        ({"gemm": [{1: 2}]}, "a key is a text, and 1 is not"),
        ({"gemm": [{"dtype": {"fp16", "int8"}}]}, r"`gemm\[0\].dtype` is a set"),
    ):
        with pytest.raises(PowerbenchError, match=said):
            powerbench.run(plan, device="sim")
