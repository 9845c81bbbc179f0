"""`run` and `show`, as real processes."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

import powerbench
from tests.support import NO_GPU, POWERBENCH, cli, cli_json, environment, python, started, wait_until

SIM = ("--device", "sim")
CELL_KEYS = {"workload", "experiment", "parameter", "dtype", "unit", "trials", "power_w", "power_ci_w"}
CELL_KEYS |= {"time_per_op_s", "energy_per_op_j", "sm_mhz", "temp_c", "method", "flags"}
TINY = "rounds = 2\nsettle_s = 0\ncount_s = 0.05\n[[pi]]\n[[gemm]]\nsize = 64\n"


def trial_lines():
    path = Path("run/trials.jsonl")
    return path.read_text().splitlines() if path.exists() else []


def last_announced(stderr):
    return int(re.findall(r"\[(\d+)/26]", stderr)[-1])


def assert_resumes(kept):
    """The run opens with what it had, and `--resume` adds exactly the rest."""
    assert 0 < len(kept) < 26
    cut = cli_json("show", "run")
    assert not cut["complete"]
    assert sum(cell["trials"] for cell in cut["cells"]) == len(kept)
    assert "INCOMPLETE" in cli("show", "run").stdout
    done = cli_json("run", "--resume", "run", "--no-report")
    assert done["complete"]
    assert trial_lines()[: len(kept)] == kept
    assert [cell["trials"] for cell in done["cells"]] == [1, 1, 4, 4, 4, 4, 4, 4]
    trials = powerbench.load("run").trials
    assert trials.start_s.is_monotonic_increasing
    assert trials.power_w.between(70, 705).all()
    assert {flag for flags in trials["flags"] for flag in flags} == {"power-capped"}


def test_sim_shows_the_full_table_marked_simulated():
    done = cli("run", *SIM, "--out", "run")
    for words in ("SIMULATED", "idle, no context", "idle, context held", "Pi", "GEMM, sorted", "all zeros, 5"):
        assert words in " ".join(done.stdout.split())
    assert "[26/26]" in done.stderr
    assert cli("show", "run").stdout == done.stdout


def test_the_json_has_the_promised_keys():
    result = cli_json("run", *SIM, "--no-report")
    named = {"name": "Simulated GPU", "kind": "gpu", "uuid": "SIM-0", "simulated": True}
    assert result["device"] == named | {"scope": "board"}
    assert result["wall_s"] > 8 * 1.5
    assert cli_json("show", result["run"]) == result
    for cell in result["cells"]:
        assert set(cell) >= CELL_KEYS
        assert cell["power_ci_w"][0] < cell["power_w"] < cell["power_ci_w"][1]
        assert ({"pi", "samples", "samples_per_s"} <= set(cell)) == (cell["workload"] == "pi")


def test_with_no_gpu_the_cpu_is_announced_and_energy_is_null(monkeypatch):
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    Path("p.toml").write_text(TINY)
    text = cli("run", "p.toml", "--out", "run", OCL_ICD_VENDORS="/none", **NO_GPU).stdout
    for words in ("No GPU was found", "Energy was not measured", "powerbench doctor"):
        assert words in text
    for cell in cli_json("show", "run")["cells"]:
        assert (cell["power_w"], cell["energy_per_op_j"], cell["flags"]) == (None, None, ["no-sensor"])
        assert cell["time_per_op_s"] > 0


@pytest.mark.opencl
def test_opencl_and_numpy_find_the_same_pi():
    Path("p.toml").write_text(TINY)
    numpy, opencl = (cli_json("run", "p.toml", "--device", "cpu", "--backend", name) for name in ("cpu", "opencl"))
    assert opencl["backend"] == "opencl"
    assert numpy["cells"][0]["pi"] == opencl["cells"][0]["pi"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_costs_at_most_a_batch_of_trials(number, status):
    with started("run", *SIM, "--out", "run", sim={"speed": 4}) as process:
        wait_until(lambda: len(trial_lines()) >= 4)
        process.send_signal(number)
        stderr = process.communicate()[1]
    assert process.returncode == status
    assert "Traceback" not in stderr
    assert ("--resume run" in stderr) == (number != signal.SIGKILL)
    # One trial plays while the next is announced. Only SIGKILL loses those of the last second, which had ended.
    assert len(trial_lines()) >= last_announced(stderr) - (4 if number == signal.SIGKILL else 2)
    assert_resumes(trial_lines())


def test_a_full_disk_costs_at_most_a_batch_of_trials():
    import resource

    done = subprocess.run(
        [*POWERBENCH, "run", *SIM, "--out", "run"],
        env=environment(PYTHONDONTWRITEBYTECODE="1"),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000)),
    )
    assert done.returncode == 1
    assert "cannot write run/readings.arrows: File too large" in done.stderr
    assert len(trial_lines()) >= last_announced(done.stderr) - 4
    assert_resumes(trial_lines())


@pytest.mark.parametrize(
    ("fault", "cause"), [({"gpu_error_s": 9}, "GPU failed"), ({"sensor_lost_s": 9}, "sampler died")]
)
def test_a_failing_device_costs_at_most_the_trial_in_flight(fault, cause):
    assert cause in cli("run", *SIM, "--out", "run", sim=fault, status=1).stderr
    assert_resumes(trial_lines())


def test_resuming_at_hot_idle_heats_the_gpu_first():
    cli("run", *SIM, "--out", "run", "--no-report")
    kept = trial_lines()[:-1]
    Path("run/trials.jsonl").write_text("\n".join(kept) + '\n{"round": 3, "ce')
    assert_resumes(kept)
    assert powerbench.load("run").trials.temp_c.iloc[-1] > 31


def test_resume_refuses_another_gpu_or_a_changed_plan():
    Path("p.toml").write_text(TINY)
    cli("run", "p.toml", *SIM, "--out", "run", sim={"gpu_error_s": 0.6}, status=1)
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert "SIM-1" in cli("run", "--resume", "run", sim={"uuid": "SIM-1"}, status=1).stderr
    assert "power limit" in cli("run", "--resume", "run", sim={"limit_w": 500}, status=1).stderr
    assert "began on Simulated GPU" in cli("run", "--resume", "run", "--device", "cpu", status=1).stderr
    Path("p.toml").write_text(TINY.replace("64", "32"))
    assert "not the plan" in cli("run", "p.toml", "--resume", "--out", "run", status=1).stderr
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before
    Path("p.toml").write_text(TINY)
    assert cli_json("run", "p.toml", "--resume", "--out", "run")["complete"]


def test_a_run_has_one_writer_and_is_never_overwritten():
    with started("run", *SIM, "--out", "run", sim={"speed": 1}):
        wait_until(trial_lines)
        assert "still writing" in cli("run", "--resume", "run", status=1).stderr
    assert "never overwritten" in cli("run", *SIM, "--out", "run", status=1).stderr
    assert "not an empty directory" in cli("run", *SIM, "--out", ".", status=1).stderr


def test_a_dry_run_writes_nothing():
    assert "26 trials" in cli("run", *SIM, "--dry-run").stdout
    assert os.listdir() == []


def test_an_ascii_terminal_still_gets_the_table():
    assert " us " in cli("run", *SIM, PYTHONIOENCODING="ascii").stdout


def test_help_imports_nothing_heavy():
    code = (
        "import sys, powerbench.cli.main; print({'numpy', 'pandas', 'pyarrow', 'scipy', 'pynvml'} & set(sys.modules))"
    )
    assert python(code) == "set()"
