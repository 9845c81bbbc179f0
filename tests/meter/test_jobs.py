"""One run from a job's several tasks. tests/fleet/test_slurm.py has the same under a real Slurm."""

import json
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
from powerbench.store import checksums
from tests.support import DATA, cli, cli_json, environment, wait_until

TWO = [{"watts": 100}, {"watts": 250}]


def task(number, folder="run", seconds=0.1, status=0, **variables):
    """One of three tasks, of which the first two share a node. The variables are as srun's manual gives them."""
    variables |= {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": str(number)}
    variables |= {"SLURMD_NODENAME": "gpu09" if number < 2 else "gpu10"}
    variables.setdefault("SLURM_STEP_NODELIST", "gpu[09-10]")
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


@pytest.mark.parametrize("folder", ["run", "run-2", "gpu10/run"])
def test_a_lone_part_that_lacks_a_node_is_incomplete_whatever_its_folder_is_called(folder):
    task(2, folder)
    shown = cli_json("show", folder)
    assert ([device["id"] for device in shown["devices"]], shown["complete"]) == (["0", "1"], False)
    assert shown["missing"]["nodes"] == ["gpu09"]


def test_a_lone_part_that_lacks_no_node_is_complete():
    task(0, SLURM_STEP_NODELIST="gpu09")
    shown = cli_json("show", "run")
    assert (shown["complete"], shown["missing"]) == (True, {"nodes": [], "tasks": [1, 2]})


def test_a_task_that_is_not_told_its_number_stores_an_ordinary_run():
    variables = {"SLURM_STEP_NUM_TASKS": "3", "SLURM_STEP_NODELIST": "gpu[09-10]", "SLURMD_NODENAME": "gpu10"}
    cli("exec", "--save", "run", "--", "true", cards=TWO, **variables)
    assert cli_json("show", "run")["complete"]


def test_a_stored_part_that_called_its_folder_its_own_still_opens():
    run = Path(shutil.copytree(DATA / "format-2" / "job" / "job-1.0" / "task-2", "run-2"))
    before = powerbench.load(run)
    manifest = json.loads((run / "manifest.json").read_text())
    del manifest["crc32"]
    manifest["task"]["own_folder"] = True
    (run / "manifest.json").write_bytes(checksums.as_file(manifest))
    after = powerbench.load(run)
    assert (after.damage, after.complete) == ((), False)
    assert list(after.windows.energy_j) == list(before.windows.energy_j)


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
            time.sleep(0.3)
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
        ({"SLURM_STEP_TASKS_PER_NODE": "4", "SLURM_GPUS_PER_TASK": "1", "SLURM_TRES_BIND": "gres/gpu:none"}, True),
        ({"LOCAL_RANK": "0", "WORLD_SIZE": "4"}, True),
        ({"LOCAL_RANK": "0", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "1"}, False),
        ({"SLURM_STEP_TASKS_PER_NODE": "1", "LOCAL_WORLD_SIZE": "8"}, True),
    ],
)
def test_when_ranks_may_share_gpus(monkeypatch, variables, shared):
    monkeypatch.setattr(launchers.os, "environ", variables)
    assert launchers.ranks_may_share_gpus() is shared
