"""A workload that the package has never heard of gets everything that the built-in ones get."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import powerbench
from tests.support import DATA, ROOT, cli, cli_json, environment, python

PLAN = 'rounds = 3\nshort_trials = true\nidle = ["context"]\n[[scale]]\nfactor = [0, 1, 3]\n'


def toy(*arguments, status=0, **env):
    command = [sys.executable, ROOT / "examples" / "scale_workload.py", *map(str, arguments)]
    done = subprocess.run(command, env=environment(**env), capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A run that failed halfway and was resumed."""
    folder = tmp_path_factory.mktemp("toy")
    (folder / "plan.toml").write_text(PLAN)
    run = ("run", folder / "plan.toml", "--device", "sim", "--out", folder / "run", "--no-report")
    assert "--resume" in toy(*run, status=1, sim={"gpu_error_s": 2.8}).stderr
    assert 1 < len((folder / "run" / "trials.jsonl").read_text().splitlines()) < 10
    return folder / "run", json.loads(toy("run", "--resume", folder / "run", "--no-report", "--json").stdout)


def test_it_runs_and_resumes(stored):
    _, found = stored
    idle, *cells = found["cells"]
    assert found["complete"]
    assert [(cell["workload"], cell["parameter"], cell["trials"]) for cell in cells] == [
        ("scale", factor, 3) for factor in (0, 1, 3)
    ]
    assert [cell["power_w"] - idle["power_w"] for cell in cells] == pytest.approx([100, 120, 160], abs=6)
    assert [cell["largest"] for cell in cells] == pytest.approx([0, 1, 3], abs=0.01)
    assert [cell["effect"] for cell in cells] == [pytest.approx(-0.08, abs=0.02), None, pytest.approx(0.16, abs=0.02)]
    assert [each["trend"] for each in found["experiments"]] == ["rises"]


def test_it_is_shown_reported_compared_and_exported(stored):
    run, found = stored
    shown = toy("show", run).stdout
    assert all(text in shown for text in ("scale 3", "no value above 3.00", "one pass over 65,536 floats"))
    toy("report", run, "--out", "page.html")
    assert all(text in Path("page.html").read_text() for text in ("no value above 3.00", "Energy of one op: Scaling"))
    compared = json.loads(toy("compare", run, run, "--json").stdout)["cells"]
    assert [(cell["name"], cell["energy"]["change"]) for cell in compared[1:]] == [(f"scale {x}", 0) for x in (0, 1, 3)]
    toy("export", run, "--out", "cells.csv")
    assert list(pd.read_csv("cells.csv").largest[1:]) == pytest.approx([cell["largest"] for cell in found["cells"][1:]])


def test_without_it_a_run_shows_the_common_columns_and_says_so(stored):
    run, known = stored
    found = cli_json("show", run)
    assert found["complete"]
    for key in ("workload", "power_w", "energy_per_op_j", "energy_per_op_ci_j", "time_per_op_s", "flags"):
        assert [cell[key] for cell in found["cells"]] == [cell[key] for cell in known["cells"]]
    (note,) = found["notes"]
    assert "does not know the workload `scale`" in note
    assert all(text in cli("show", run).stdout for text in ("`scale`", "scale factor=3, length=65536"))
    assert len(cli_json("compare", run, run)["cells"]) == len(powerbench.load(run).cells) == 4
    cli("report", run, "--out", "page.html")
    assert "does not know the workload" in Path("page.html").read_text()
    assert "cannot run" in cli("run", "--resume", run, status=1).stderr


def test_a_second_axis_tells_rows_apart_and_matches_them():
    Path("plan.toml").write_text("rounds = 2\nshort_trials = true\n[[scale]]\nfactor = [1, 3]\nlength = [4096, 8192]\n")
    found = json.loads(toy("run", "plan.toml", "--device", "sim", "--out", "run", "--no-report", "--json").stdout)
    expected = [(length, factor) for length in (4096, 8192) for factor in (1, 3)]
    assert [(cell["length"], cell["parameter"]) for cell in found["cells"]] == expected
    assert [sweep["length"] for sweep in found["experiments"]] in ([], [4096, 8192])
    assert all(f"{length:,} floats" in toy("show", "run").stdout for length in (4096, 8192))
    compared = json.loads(toy("compare", "run", "run", "--json").stdout)["cells"]
    assert len({cell["name"] for cell in compared}) == 4
    assert [cell["energy"]["change"] for cell in compared] == [0] * 4
    toy("export", "run", "--out", "cells.csv")
    assert list(pd.read_csv("cells.csv")[["length", "parameter"]].itertuples(index=False, name=None)) == expected


def test_its_wrong_result_is_a_failure():
    Path("plan.toml").write_text(PLAN)
    assert "differs" in toy("run", "plan.toml", "--device", "sim", status=1, sim={"wrong_results": True}).stderr


@pytest.mark.parametrize(
    "backend",
    ["cpu", pytest.param("opencl", marks=pytest.mark.opencl), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_it_runs_on_a_real_backend(backend):
    Path("plan.toml").write_text("rounds = 1\nshort_trials = true\n[[scale]]\nfactor = 3\n")
    (cell,) = json.loads(toy("run", "plan.toml", "--backend", backend, "--no-report", "--json").stdout)["cells"]
    assert cell["largest"] == pytest.approx(3, abs=0.01)


def test_reading_a_run_loads_no_driver():
    code = f"import sys, powerbench; powerbench.load({str(DATA / 'format-1' / 'plan')!r}).cells; print(*sys.modules)"
    loaded = set(python(code).split())
    assert "powerbench.workloads.gemm.analysis" in loaded
    assert not loaded & {"pynvml", "cuda", "nvmath", "pyopencl", "pycuda", "matplotlib", "powerbench.sensors.nvml"}
