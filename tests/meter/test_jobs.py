"""One run from a job's several tasks. tests/fleet/test_slurm.py has the same under a real Slurm."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

import powerbench
from powerbench.meter import launchers
from tests.support import DATA, cli, cli_json, environment, wait_until

TWO = [{"watts": 100}, {"watts": 250}]


def task(number, folder="run", seconds=0.1, status=0, **variables):
    """One of three tasks, of which the first two share a node. The variables are as srun's manual gives them."""
    variables |= {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": str(number)}
    variables |= {"SLURM_STEP_NODELIST": "gpu[09-10]", "SLURMD_NODENAME": "gpu09" if number < 2 else "gpu10"}
    cli("exec", "--save", folder, "--", "sleep", seconds, cards=TWO, status=status, **variables)


def test_each_gpu_counts_once_and_a_missing_node_is_named():
    with ThreadPoolExecutor() as pool:
        early = pool.submit(task, 0, seconds=2.5)
        wait_until(Path("run/manifest.json").exists)
        time.sleep(1.1)
        task(1, seconds=2, CUDA_VISIBLE_DEVICES="1")
        early.result()
    found = cli_json("show", "run")
    assert (found["complete"], found["missing"]) == (False, {"nodes": ["gpu10"], "tasks": [2]})
    assert "no part from gpu10" in cli("show", "run").stdout
    task(2)
    task(2, status=125)
    found = cli_json("show", "run")
    watts = {each["id"]: each["mean_power_w"] for each in found["devices"]}
    assert watts == pytest.approx({"gpu09:0": 100, "gpu09:1": 250, "gpu10:0": 100, "gpu10:1": 250}, rel=0.01)
    joules = [each["energy_j"] for each in found["devices"]]
    assert (found["complete"], joules[1] > 3.1 * 250) == (True, True)
    assert {x["name"]: x["energy_j"] for x in found["nodes"]} == {"gpu09": sum(joules[:2]), "gpu10": sum(joules[2:])}


@pytest.mark.parametrize(("folder", "complete"), [("run", False), ("run-2", True), ("gpu10/run", True)])
def test_a_lone_part_is_an_ordinary_run_that_is_whole_if_its_folder_was_its_own(folder, complete):
    task(2, folder)
    found = cli_json("show", folder)
    assert ([each["id"] for each in found["devices"]], found["complete"]) == (["0", "1"], complete)
    assert found["missing"]["nodes"] == ["gpu09"]


@pytest.mark.parametrize(
    ("folder", "own"),
    [
        *((each, True) for each in ("1", "run-1", "job-77_001", "rank1", "out.1", "n1/run", "run-n1", "n1.site/a")),
        *((each, False) for each in ("run1", "n10/a", "train1/a", "run-11", "lr0.1", "lr1e-1", "2026-03-01", "1/a")),
    ],
)
def test_a_folder_is_a_tasks_own_only_if_it_has_its_number_or_its_node_as_a_word(monkeypatch, folder, own):
    variables = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURMD_NODENAME": "n1"}
    monkeypatch.setattr(launchers.os, "environ", variables)
    assert launchers.this_task(Path(folder)).own_folder == own


def test_a_stored_job_opens_and_survives_the_loss_of_its_first_part():
    run = Path(shutil.copytree(DATA / "format-2" / "job", "run"))
    found = powerbench.load(run)
    steps = found.window_totals.set_index("name").loc["step"]
    assert (found.complete, steps["count"], steps.count_samples) == (True, 80, 2560)
    assert list(found.windows.device[:2]) == ["n1:sim", "n2:sim"]
    assert steps.share_j == pytest.approx(2 * 72 * steps.duration_s, rel=0.02)
    (run / "manifest.json").write_text("{")
    found = powerbench.load(run)
    assert (found.complete, "manifest.json is damaged" in found.damage[0]) == (False, True)
    assert found.window_totals.set_index("name")["count"]["step"] == 60


@pytest.mark.skipif(find_spec("torch") is None, reason="no PyTorch")
def test_the_ranks_of_torchrun_record_one_run():
    Path("train.py").write_text("""
import os, time, powerbench
with powerbench.recording("run"):
    for _ in range(5):
        with powerbench.measure("step", device="current") as step:
            time.sleep(0.05)
assert list(step.devices) == [os.environ["LOCAL_RANK"]]
""")
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*command, "--nproc-per-node=2", "train.py"], env=environment(cards=TWO), check=True)
    found = cli_json("show", "run")
    (steps,) = found["window_totals"]
    assert (found["complete"], len(found["devices"]), steps["count"], steps["flags"]) == (True, 2, 10, [])
    assert [each["mean_power_w"] for each in steps["devices"]] == pytest.approx([100, 250], rel=0.01)


def test_host_lists_as_slurm_writes_them():
    names = ["gpu08", "gpu09", "gpu10", "gpu15", "login", "r1n9", "r1n10", "r2n9", "r2n10"]
    assert launchers.host_names("gpu[08-10,15],login,r[1-2]n[9-10]") == names


@pytest.mark.parametrize(
    ("variables", "shared"),
    [
        ({}, False),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, True),
        ({"SLURM_STEP_TASKS_PER_NODE": "2(x3),1", "SLURM_NODEID": "2"}, True),
        ({"SLURM_STEP_TASKS_PER_NODE": "2(x3),1", "SLURM_NODEID": "3"}, False),
        ({"SLURM_STEP_TASKS_PER_NODE": "4", "SLURM_GPUS_PER_TASK": "1"}, False),
        ({"SLURM_STEP_TASKS_PER_NODE": "1", "LOCAL_WORLD_SIZE": "8"}, True),
    ],
)
def test_when_ranks_may_share_gpus(monkeypatch, variables, shared):
    monkeypatch.setattr(launchers.os, "environ", variables)
    assert launchers.ranks_may_share_gpus() is shared
