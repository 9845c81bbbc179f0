"""`fleet` on a real Slurm of two nodes, in a network namespace of its own, with simulated GPUs."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from powerbench.health.slurm import commands as slurm
from powerbench.health.slurm.dispatch import Dispatcher
from powerbench.health.slurm.fleet import Fleet, Task
from tests.support import POWERBENCH, cli_json, environment, started, wait_until

HERE = Path(__file__).parent


@pytest.mark.slurm
@pytest.mark.parametrize("scenario", ["checks", "shards", "requeued_recordings"])
def test_on_a_real_slurm(scenario):
    on_slurm(scenario)


@pytest.mark.slurm
def test_as_an_ordinary_user():
    if python_for_nobody() is None:
        pytest.skip("the user nobody can run no Python that has this checkout and its libraries")
    on_slurm("ordinary_user")


def on_slurm(scenario):
    # MUNGE refuses a folder that others cannot enter, and pytest's are such.
    with tempfile.TemporaryDirectory() as state:
        Path(state).chmod(0o755)
        inside = [sys.executable, "-c", f"from tests.fleet.test_slurm import {scenario}; {scenario}()"]
        command = ["unshare", "-n", "bash", HERE / "slurm-up.sh", state, *inside]
        done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def states(result):
    return {node["name"]: node["state"] for node in result["nodes"]}


def checks():
    out, options = Path("it's 100%j"), ("--partition", "gpu", "--history", "history", "--device", "sim")
    slow = [{"speed": 3}, {"speed": 3, "wrong_results": True}]
    with started("fleet", *options, "--out", out, "--json", sim=slow) as fleet:
        wait_until(lambda: any(Path("history").glob("SIM-n2-*/runs/*/manifest.json")))
        run("scancel", run("squeue", "-h", "-w", "n2", "-o", "%i"))
        result = json.loads(fleet.communicate()[0])
    assert (fleet.returncode, states(result)) == (2, {"n1": "done", "n2": "cancelled"}), result
    assert [(gpu["host"], gpu["verdict"]) for gpu in result["gpus"]] == [("n1", "fail"), ("n1", "inconclusive")]
    assert "cancelled" in (out / "report.html").read_text(encoding="utf-8")
    assert "CANCELLED" in (out / "n2.log").read_text()

    result = cli_json("fleet", "--resume", out, status=2, sim=[{}, {}])
    assert (states(result), len(result["gpus"])) == ({"n1": "done", "n2": "done"}, 4)
    assert [len(file.read_text().splitlines()) for file in Path("history").glob("*/*.jsonl")] == [1] * 4

    run("scontrol", "update", "nodename=n2", "state=down", "reason=bad fan")
    result = cli_json("fleet", *options, "--wait", 3, "--sbatch=--begin=now+600", status=2)
    # Neither node was checked, so n1's failure stands.
    assert [gpu["verdict"] for gpu in result["gpus"]] == ["fail", *["inconclusive"] * 3]
    assert all("not-checked" in str(gpu["findings"]) for gpu in result["gpus"])
    assert (states(result), result["nodes"][1]["detail"]) == ({"n1": "timed-out", "n2": "down"}, "down: bad fan")
    wait_until(lambda: not run("squeue", "-h"))


def as_nobody(*command, cwd="/", **variables):
    env = environment(**variables)
    env |= {"PYTHONPATH": env["PYTHONPATH"] + os.pathsep + sysconfig.get_path("purelib"), "HOME": str(cwd)}
    user = {"user": "nobody", "group": 65534, "extra_groups": []}
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, **user)


def python_for_nobody():
    """This one may lie in root's home."""
    for python in (sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}"):
        with suppress(OSError):
            if as_nobody(python, "-c", "import powerbench, msgspec").returncode == 0:
                return python
    return None


def ordinary_user():
    (home := Path(os.environ["SLURM_CONF"]).with_name("home")).mkdir()
    shutil.chown(home, "nobody")
    python = python_for_nobody()
    defaults = {"SQUEUE_PARTITION": "other", "SQUEUE_USERS": "root", "SCANCEL_STATE": "RUNNING", "SBATCH_WAIT": "1"}

    def fleet(*options, status, **variables):
        command = (python, "-m", "powerbench", "fleet", "--json", *options)
        done = as_nobody(*command, cwd=home, POWERBENCH_CACHE=str(home / "cache"), **variables)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    run("scontrol", "update", "partitionname=gpu", "hidden=yes")
    reserve = ("scontrol", "create", "reservation", "starttime=now", "duration=60")
    run(*reserve, "reservationname=theirs", "nodes=n1", "users=root")
    run(*reserve, "reservationname=ours", "nodes=n2", "users=nobody", "flags=maint")
    wait_until(lambda: run("sinfo", "-h", "-N", "-p", "gpu", "-o", "%T").split() == ["reserved", "maint"])
    options = ("--partition", "gpu", "--history", "history", "--device", "sim")
    result = fleet(*options, "--wait", "2", "--out", "out", "--sbatch=--job-name=mine", status=3, **defaults)
    assert states(result) == {"n1": "timed-out", "n2": "timed-out"}, result
    for node, state in zip(result["nodes"], ("reserved", "maint"), strict=True):
        assert re.match(rf"still pending .* state is {state}: --sbatch=--reservation", node["detail"]), node
    wait_until(lambda: not run("squeue", "-h", "--all"))

    # In its own reservation a job runs, and tells a failure that this user's history cannot take.
    run("scontrol", "update", "nodename=n1", "state=drain", "reason=fan")
    (home / "history").chmod(0o555)
    result = fleet(*options, "--sbatch=--reservation=ours", status=2, sim={"wrong_results": True}, **defaults)
    assert states(result) == {"n1": "down", "n2": "done"}, result
    assert "could not be added" in result["errors"][0]


def shards():
    plan = "rounds = 6\nreference_every = 0\n[[gemm]]\nexperiment = ['baseline', 11]\n"
    plan += "parameter = [0.5, 1]\nsize = 64\nsms = 32\n"
    Path("plan.toml").write_text(plan)
    trials = Path("out/shard-1/trials.jsonl")
    with started(
        "fleet", "plan.toml", "--partition", "gpu", "--shards", 2, "--device", "sim", "--out", "out", sim={"speed": 1}
    ):
        wait_until(lambda: trials.exists() and len(trials.read_text().splitlines()) > 3)
        # As in a pre-emption, the job goes back into the queue. It then finds another card.
        job = json.loads(Path("out/fleet.json").read_text())["tasks"][0]["job"]
        run("scontrol", "requeue", job)
    wait_until(lambda: run("squeue", "-h", "-j", job, "-o", "%T") == "PENDING")
    first = run("cat", "out/shard-1/manifest.json").count("SIM-n1")
    run("scontrol", "update", f"jobid={job}", "starttime=now", f"reqnodelist={'n2' if first else 'n1'}")
    result = cli_json("fleet", "--resume", "out")
    assert sorted(result["runs"]) == ["out/shard-1", "out/shard-1-2", "out/shard-2"], result
    assert [(cell["trials"], cell["cards"] > 1) for cell in result["cells"]] == [(6, True)] * 3
    whole = cli_json("run", "plan.toml", "--device", "sim", "--no-report", "--out", "whole")
    assert [cell["effect"] for cell in result["cells"][1:]] == pytest.approx(
        [cell["effect"] for cell in whole["cells"][1:]], abs=0.02
    )

    def seeds(pattern):
        return {json.loads(line)["seed"] for file in Path().glob(pattern) for line in file.read_text().splitlines()}

    assert seeds("out/*/trials.jsonl") == seeds("whole/trials.jsonl")
    one_run_from_srun()


def one_run_from_srun():
    step = "import time, powerbench\nwith powerbench.measure('step', device='sim'): time.sleep(0.2)"
    run("srun", "-N2", "-n3", *POWERBENCH, "exec", "--device", "sim", "--save", "job", "--", sys.executable, "-c", step)
    found = cli_json("show", "job")
    assert ([each["id"] for each in found["devices"]], found["complete"]) == (["n1:sim", "n2:sim"], True), found
    assert [(each["count"], round(each["devices"][0]["mean_power_w"])) for each in found["window_totals"]] == [(3, 72)]


def test_nodes_as_sinfo_spells_them(monkeypatch):
    lines = [
        "a|mixed|gpu:h100:8(S:0-1),mps:400|none",
        "b|idle~|gpu:a100:2(S:0,2),gpu:a100_1g.5gb:7|none",
        "c|idle*|gpu:4|Not responding",
        "d|drained|gpu:4|fan | RMA",
        "e|idle|(null)|none",
    ]
    monkeypatch.setattr(slurm, "_call", lambda *_: "\n".join(lines))
    found = [(node.name, node.gpus, node.down) for node in slurm.gpu_nodes("p")]
    assert found == [("a", 8, None), ("b", 9, None), ("c", 4, "idle*: Not responding"), ("d", 4, "drained: fan | RMA")]


@pytest.mark.parametrize(
    ("states", "is_down"),
    [
        (
            "reserved maint blocked perfctrs planned unknown allocated+ mixed- mixed$ idle~ allocated# idle% idle!",
            False,
        ),
        ("reboot reboot^ reboot* reboot_issued reboot_requested allocated@ draining@ down^ completing", False),
        ("down down* down~ down$ drained drained$ draining fail failing future inval idle* maint* unknown*", True),
    ],
)
def test_only_nodes_that_need_an_admin_are_down(monkeypatch, states, is_down):
    monkeypatch.setattr(slurm, "_call", lambda *_: "\n".join(f"{each}|{each}|gpu:1|none" for each in states.split()))
    assert {node.name: bool(node.down) for node in slurm.gpu_nodes("p")} == dict.fromkeys(states.split(), is_down)


@pytest.mark.parametrize("option", ["--clusters=other", "-Mother", "--array=1-4", "--wait", "--test-only"])
def test_options_that_would_lose_the_jobs_are_refused(option):
    slurm.check_options(["--account=ops", "--wait-all-nodes=1", "--cluster-constraint=a", "-Aops"])
    with pytest.raises(slurm.SlurmError, match="cannot follow"):
        slurm.check_options([option])


def dispatched(monkeypatch, answer):
    """Runs a fleet of three nodes, with `answer` in place of sbatch and squeue."""

    def call(program, *arguments, script=""):
        if program == "sinfo":
            return "a|idle|gpu:1|none\nb|idle|gpu:1|none\nc|idle|gpu:1|none"
        return answer(program, script and script.split()[-1])

    monkeypatch.setattr(slurm, "_call", call)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    tasks = [Task(name=name) for name in "abc"]
    fleet = Fleet(name="f", partition="p", options=[], devices=[], backend=None, timeout_s=1, tasks=tasks)
    Dispatcher(Path(), fleet, print).run(20)
    return [task.state for task in tasks]


def test_jobs_wait_for_room_under_a_limit_on_submissions(monkeypatch):
    queue = []

    def answer(program, node):
        if program == "sbatch":
            if queue:
                raise slurm.SlurmError("sbatch failed: sbatch: error: QOSMaxSubmitJobPerUserLimit")
            queue.append(node)
            return "Submitting to p\n7\n"
        if queue:
            Path(f"{queue.pop()}.done").touch()
        return ""

    assert dispatched(monkeypatch, answer) == ["done"] * 3


def test_results_count_while_the_controller_does_not_answer(monkeypatch):
    def answer(program, node):
        if program == "sbatch":
            Path(f"{node}.done").touch()
        elif Path("a.done").exists():
            raise slurm.SlurmError("squeue failed: Unable to contact slurm controller")
        return "7"

    assert dispatched(monkeypatch, answer) == ["done"] * 3


def requeued_recordings():
    Path("train.py").write_text("""
import os, pathlib, time, powerbench
with powerbench.recording("tasks", device="sim"):
    for _ in range(5):
        with powerbench.measure("step", device="sim"):
            time.sleep(0.05)
    if "SLURM_RESTART_COUNT" not in os.environ:
        time.sleep(1.2)
        pathlib.Path(f"ready-{os.environ['SLURM_PROCID']}").touch()
        time.sleep(120)
""")
    Path("job.sh").write_text(f"""#!/bin/sh
[ -z "$SLURM_RESTART_COUNT" ] || srun true
{shlex.join(POWERBENCH)} exec --device sim --save script -- srun {sys.executable} train.py
srun {sys.executable} train.py 2> later-step.log
""")
    job = run("sbatch", "--parsable", "--nodes=2", "job.sh")
    wait_until(lambda: len(list(Path().glob("ready-*"))) == 2)
    run("scontrol", "requeue", job)
    wait_until(lambda: run("squeue", "-h", "-o", "%T") == "PENDING")
    # A node refuses a job that starts in the second in which it revoked that job's credential.
    time.sleep(2)
    run("scontrol", "update", f"job={job}", "StartTime=now")
    wait_until(lambda: not run("squeue", "-h"))

    tasks, script = cli_json("show", "tasks"), cli_json("show", "script")
    assert [(shown["complete"], shown["attempts"]) for shown in (tasks, script)] == [(True, 2)] * 2, (tasks, script)
    assert [device["id"] for device in tasks["devices"]] == ["n1:sim", "n2:sim"]
    assert tasks["window_totals"][0]["count"] == 20
    assert "already holds a run" in Path("later-step.log").read_text()
