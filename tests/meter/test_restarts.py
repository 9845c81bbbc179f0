"""Which processes get a place in a job's run. The variables are those that Slurm 22.05 and torchrun 2.13 set."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest

import powerbench
from powerbench.meter.launchers import this_task
from powerbench.store.job_folder import claim_place
from tests.support import cli, cli_json, environment

REFUSED = None
ONE = [{"watts": 100}]
_PIDS = count(1000)


def sbatch(job=7, requeues=0):
    variables = {"SLURM_JOB_ID": str(job), "SLURM_PROCID": "0", "SLURMD_NODENAME": "n1"}
    return variables | ({"SLURM_RESTART_COUNT": str(requeues)} if requeues else {})


def srun(task=0, tasks=2, step=0, **job):
    variables = {"SLURM_STEP_ID": step, "SLURM_PROCID": task, "SLURM_STEP_NUM_TASKS": tasks}
    return sbatch(**job) | {name: str(value) for name, value in variables.items()}


def torchrun(rank=0, ranks=2, restarts=0, agent="a", agents=1, run_id="none"):
    variables = {
        "RANK": rank,
        "WORLD_SIZE": ranks,
        "GROUP_WORLD_SIZE": agents,
        "TORCHELASTIC_RUN_ID": run_id,
        "TORCHELASTIC_RESTART_COUNT": restarts,
        "TORCHELASTIC_ERROR_FILE": agent and f"/tmp/torchelastic_{agent}/{run_id}_x/attempt_{restarts}/0/error.json",
    }
    return {name: str(value) for name, value in variables.items()}


def elastic(agent, rank, agents=2, **others):
    """A worker of a job with one worker on each of several nodes."""
    return torchrun(rank, ranks=agents, agent=agent, agents=agents, **{"run_id": "job"} | others)


def attempt_of(variables, pid=None):
    with patch("os.environ", variables), patch("os.getpid", return_value=pid or next(_PIDS)):
        try:
            return claim_place(Path("run"), "test", this_task()).task.attempt
        except powerbench.PowerbenchError as error:
            message = str(error)
    assert "Choose another" in message
    return REFUSED


STORIES = {
    "a batch script": [(sbatch(), 1), (sbatch(), REFUSED), (sbatch(requeues=1), 2), (sbatch(requeues=1), REFUSED)],
    "a single task": [(srun(0, 1), 1), (srun(0, 1, step=1), REFUSED), (srun(0, 1, step=3, requeues=2), 2)],
    "another step and size": [(srun(0), 1), *[(srun(task, 3, step=4, requeues=1), 2) for task in (2, 0, 1)]],
    "a later step": [(srun(0), 1), (srun(1, step=1), REFUSED), (sbatch(), REFUSED), (srun(1), 1)],
    "a later step of the restart": [(srun(), 1), (srun(requeues=1), 2), (srun(1, step=1, requeues=1), REFUSED)],
    "another job": [(srun(0), 1), (srun(1, job=8), REFUSED), (srun(job=8, requeues=1), REFUSED), ({}, REFUSED)],
    "a task that starts late": [(srun(0), 1), (srun(0, requeues=1), 2), (srun(1), 1), (srun(1, requeues=1), 2)],
    "torchrun": [(torchrun(0), 1), (torchrun(1, restarts=1), 2), (torchrun(0, restarts=1), 2)],
    "torchrun with one worker": [(torchrun(0, 1), 1), (torchrun(0, 1), REFUSED), (torchrun(0, 1, restarts=1), 2)],
    "torchrun with no logs": [(torchrun(agent=""), 1), (torchrun(agent=""), REFUSED), (torchrun(0, 2, 1, ""), 2)],
    "another torchrun, which restarts once it is refused": [
        (torchrun(0), 1),
        *[(torchrun(rank, restarts=restarts, agent="b"), REFUSED) for restarts in (0, 1) for rank in (0, 1)],
    ],
    "only the node that failed counts the restart": [
        (elastic("a", 0), 1),
        (elastic("b", 1), 1),
        (elastic("a", 0), 2),
        (elastic("b", 1, restarts=1), 2),
        (elastic("a", 0, restarts=1), 3),
        (elastic("b", 1, restarts=1), 3),
    ],
    "nodes come and go": [
        (elastic("a", 0, agents=1), 1),
        (elastic("b", 0), 2),
        (elastic("a", 1), 2),
        (elastic("b", 0, agents=1), 3),
    ],
    "other nodes with no run id": [(elastic("a", 0, run_id="none"), 1), (elastic("c", 0, run_id="none"), REFUSED)],
    "torchrun in a requeued job": [
        (sbatch() | torchrun(run_id="x"), 1),
        (sbatch() | torchrun(run_id="x", restarts=1), 2),
        (sbatch() | torchrun(run_id="y", agent="b"), REFUSED),
        (sbatch(requeues=1) | torchrun(run_id="z", agent="c"), 3),
        (sbatch(requeues=1) | torchrun(1, run_id="z", agent="c"), 3),
        (sbatch(requeues=1) | torchrun(run_id="z", agent="c", restarts=1), 4),
    ],
    "a later step with the same run id": [
        (srun(0) | elastic("a", 0), 1),
        (srun(0, step=1) | elastic("c", 0), REFUSED),
    ],
    "a step for each node": [(srun(0, 1) | elastic("a", 0), 1), (srun(0, 1, step=1) | elastic("b", 1), 1)],
    "an odd run id": [(torchrun(run_id="é/=," * 99), 1), (torchrun(1, run_id="é/=," * 99), 1)],
}


@pytest.mark.parametrize("story", STORIES)
def test_each_task_gets_its_attempt_or_is_refused(story):
    assert [attempt_of(variables) for variables, _ in STORIES[story]] == [attempt for _, attempt in STORIES[story]]


def test_a_worker_that_records_twice_was_not_restarted():
    assert [attempt_of(elastic("a", 0), pid=5) for _ in range(2)] == [1, REFUSED]


def test_a_finished_job_is_not_continued_by_another_with_its_run_id():
    cli("exec", "--save", "run", "--", "true", cards=ONE, **elastic("a", 0))
    assert attempt_of(elastic("c", 0)) is REFUSED


def test_a_run_that_is_no_jobs_is_refused_to_a_requeued_job():
    cli("exec", "--save", "run", "--", "true", cards=ONE)
    before = sorted(Path("run").rglob("*"))
    assert (attempt_of(sbatch(requeues=1)), sorted(Path("run").rglob("*"))) == (REFUSED, before)


def test_tasks_that_start_at_once_get_a_folder_each():
    folders = []
    for requeues in range(3):
        tasks = []
        for number in range(32):
            with patch("os.environ", srun(number, 32, requeues=requeues)):
                tasks.append(this_task())
        with ThreadPoolExecutor(16) as pool:
            places = list(pool.map(lambda task: claim_place(Path("run"), "test", task), tasks))
        assert {place.task.attempt for place in places} == {requeues + 1}
        folders += [place.folder for place in places]
    assert (len(set(folders)), folders.count(Path("run"))) == (96, 1)


def test_a_requeued_command_adds_to_its_run_and_changes_no_file():
    def attempt(script, status=0, **job):
        arguments = ("exec", "--save", "run", "--json", "--out", "report", "--", "sh", "-c", script)
        cli(*arguments, status=status, cards=ONE, **sbatch(**job))
        return json.loads(Path("report").read_text())["energy_j"]

    first_j = attempt("sleep 0.5; exit 3", status=3)
    assert (cli_json("show", "run")["exit_status"], cli_json("show", "run")["attempts"]) == (3, 1)
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    second_j = attempt("sleep 0.5", requeues=1)
    assert {path: path.read_bytes() for path in before} == before
    run = cli_json("show", "run")
    assert (run["complete"], run["failed"], run["attempts"]) == (True, False, 2)
    assert run["earlier_attempts"] == [{"number": 1, "ending": "failed in task 0 on n1, run 1: exit status 3"}]
    assert run["devices"][0]["energy_j"] == pytest.approx(first_j + second_j, rel=0.005)


def test_a_dated_folder_tells_that_its_job_was_restarted():
    with patch.dict("os.environ", srun(1, requeues=1)), powerbench.recording(device="sim") as path:
        pass
    run = cli_json("show", path)
    assert (run["complete"], run["attempts"]) == (True, 2)


@pytest.mark.skipif(find_spec("torch") is None, reason="no PyTorch")
def test_torchrun_restarts_into_the_same_run_and_another_torchrun_is_refused():
    Path("train.py").write_text("""
import os, pathlib, time, powerbench
first = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
with powerbench.recording("run"):
    pathlib.Path(f"began-{os.environ['RANK']}").touch()
    while len(list(pathlib.Path().glob("began-*"))) < 2:
        time.sleep(0.05)
    for _ in range(5):
        with powerbench.measure("step"):
            time.sleep(0.05)
    if first:
        time.sleep(1.2 if os.environ["RANK"] == "1" else 60)
        raise OSError("a link went down")
""")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, "--nproc-per-node=2", "--max-restarts=1", "train.py"]
    subprocess.run(command, env=environment(cards=ONE), check=True)
    run = cli_json("show", "run")
    assert (run["complete"], run["attempts"], run["window_totals"][0]["count"]) == (True, 2, 20)
    assert "task 1" in run["earlier_attempts"][0]["ending"]
    assert [device["mean_power_w"] for device in run["devices"]] == [pytest.approx(100, rel=0.01)]
    again = subprocess.run(command, env=environment(cards=ONE), capture_output=True, text=True)
    assert (again.returncode, "already holds a run" in again.stderr) == (1, True)
    assert cli_json("show", "run") == run
