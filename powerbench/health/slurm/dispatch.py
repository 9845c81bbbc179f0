"""Lays out a fleet's tasks, submits them to Slurm, and follows them to their ends."""

import math
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from powerbench.campaign.plan_file import read_plan
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.health.slurm import commands as slurm
from powerbench.health.slurm.fleet import Fleet, Task, result_path
from powerbench.health.slurm.shards import shard_tasks
from powerbench.store.files import new_directory, writing

_QUEUED = "queued"
_ENDINGS = {
    "CANCELLED": "cancelled",
    "TIMEOUT": "timed-out",
    "DEADLINE": "timed-out",
    "NODE_FAIL": "down",
    "BOOT_FAIL": "down",
    "PREEMPTED": "pre-empted",
    "FAILED": "failed",
    "OUT_OF_MEMORY": "failed",
    "COMPLETED": "failed",
}
"""The state of a task that left no result, by the state in which its job ended."""
_MOST_SUBMISSIONS = 4
"""How often a task is submitted, if its job is pre-empted or its node fails."""
_FIRST_PAUSE_S = 0.5
_PAUSE_GROWTH = 1.2
_LONGEST_PAUSE_S = 20.0
"""The pause between polls grows to this, so that short jobs are noticed soon and long ones cost Slurm little."""
_SHORTEST_PAUSE_S = 0.1
_SPARE_MINUTES = 3
"""What the time limit of a node's job adds to its check's timeout."""
_NFS_DELAY_S = 65.0
"""A file that a job wrote may take this long to show on another node."""


class Dispatcher:
    """Keeps a fleet's jobs in Slurm's queue, and its fleet.json up to date."""

    def __init__(self, folder: Path, fleet: Fleet, tell: Callable[[str], None]) -> None:
        self._folder = folder.resolve()
        self._fleet = fleet
        self._tell = tell
        self._nodes: dict[str, slurm.Node] = {}
        self._jobs: dict[str, tuple[str, str]] = {}
        """Each job's state and reason, as of the last poll."""
        self._completed_since: dict[str, float] = {}
        """When each job was first seen to have completed without a result."""
        self._submit_refusal: str | None = None
        """What sbatch said, if since the last poll it has refused a job because too many are queued."""

    def run(self, wait_s: float) -> None:
        """Submit the tasks that are neither done nor queued, and wait for all. After `wait_s`, cancel the rest."""
        deadline = time.monotonic() + wait_s
        self._list_nodes()
        self._jobs = slurm.job_states(self._fleet.name)
        for task in self._fleet.tasks:
            task.state = _QUEUED
            if result_path(self._folder, task).exists():
                self._end(task, "done")
            elif self._job_state(task) in _ENDINGS:
                task.submissions = 0
                self._submit(task)

        pause_s = _FIRST_PAUSE_S
        unfinished = self._collect_results()
        while unfinished and time.monotonic() <= deadline:
            pause_s = min(_PAUSE_GROWTH * pause_s, _LONGEST_PAUSE_S)
            time.sleep(min(pause_s, max(deadline - time.monotonic(), _SHORTEST_PAUSE_S)))
            # A controller that is restarting is asked again.
            with suppress(slurm.SlurmError):
                self._poll(unfinished)
            unfinished = self._collect_results()

        with suppress(slurm.SlurmError):
            slurm.cancel([task.job for task in unfinished if task.job])
        for task in unfinished:
            self._end(task, "timed-out", self._why_waiting(task, wait_s))

    def _list_nodes(self) -> None:
        """Ask Slurm anew for the partition's GPU nodes and their states."""
        self._nodes = {node.name: node for node in slurm.gpu_nodes(self._fleet.partition)}

    def _poll(self, tasks: list[Task]) -> None:
        """Ask Slurm for the states of these tasks' jobs, and act on each."""
        self._jobs = slurm.job_states(self._fleet.name)
        self._submit_refusal = None
        if any(self._job_state(task) == "PENDING" and task.rounds is None for task in tasks):
            self._list_nodes()
        for task in tasks:
            self._follow(task, self._job_state(task))

    def _collect_results(self) -> list[Task]:
        """End the tasks that have left a result, even while Slurm does not answer, and return those that go on."""
        for task in self._fleet.tasks:
            if task.state == _QUEUED and result_path(self._folder, task).exists():
                self._end(task, "done")
        return [task for task in self._fleet.tasks if task.state == _QUEUED]

    def _job_state(self, task: Task) -> str:
        """Return the state of a task's job as of the last poll. One that Slurm has forgotten has completed."""
        state, _ = self._jobs.get(task.job or "", ("COMPLETED", ""))
        return state

    def _why_waiting(self, task: Task, wait_s: float) -> str:
        """Say why a task had not finished when the wait ended."""
        if task.job is None:
            return f"still not submitted after {wait_s:g} s ({self._submit_refusal})"
        state, reason = self._jobs.get(task.job, ("queued", "None"))
        why = f"still {state.lower()} after {wait_s:g} s"
        if reason != "None":
            why += f" ({reason})"
        node = self._nodes.get(task.name)
        if state == "PENDING" and node:
            why += f". The node's state is {node.state}"
            if node.state.startswith(("reserved", "maint")):
                why += ": --sbatch=--reservation=NAME runs in its reservation"
        return printable(why)

    def _follow(self, task: Task, state: str) -> None:
        """Act on the state of a task's job: end the task, submit it again, or let it go on."""
        down = self._why_down(task)
        if result_path(self._folder, task).exists():
            self._end(task, "done")
        elif task.job is None:
            self._submit(task)
        elif state == "PENDING" and down:
            slurm.cancel([task.job])
            self._end(task, "down", down)
        elif state in ("PREEMPTED", "NODE_FAIL") and task.submissions < _MOST_SUBMISSIONS:
            self._tell(f"{task.name}: {_ENDINGS[state]}, so it is submitted again")
            self._submit(task)
        elif state in _ENDINGS and not (state == "COMPLETED" and self._result_may_still_show(task.job)):
            ending = _ENDINGS[state]
            self._end(task, ending, self._last_logged(task) if ending == "failed" else f"job {task.job}")

    def _result_may_still_show(self, job: str) -> bool:
        """Whether a job was first seen completed so lately that NFS may not yet show its result on this node."""
        now = time.monotonic()
        return now - self._completed_since.setdefault(job, now) < _NFS_DELAY_S

    def _why_down(self, task: Task) -> str | None:
        """Return why the node that a task is to check takes no jobs, or None if it does or the task is a shard."""
        if task.rounds is not None:
            return None
        return self._nodes[task.name].down if task.name in self._nodes else "it is no longer in the partition"

    def _submit(self, task: Task) -> None:
        """Submit a job for a task, unless its node is down or Slurm's limit on submitted jobs is reached."""
        fleet = self._fleet
        down = self._why_down(task)
        if down:
            self._end(task, "down", down)
            return
        task.job = None
        task.state = _QUEUED
        task.detail = None
        if self._submit_refusal:
            return
        needs = ["--gres=gpu:1"]
        if task.rounds is None:
            gpus = self._nodes[task.name].gpus
            minutes = math.ceil(fleet.timeout_s / 60) + _SPARE_MINUTES
            needs = [f"--nodelist={task.name}", f"--gres=gpu:{gpus}", "--exclusive", f"--time={minutes}"]
        options = [f"--partition={fleet.partition}", *needs, *fleet.options]
        command = shlex.join([sys.executable, "-P", "-m", "powerbench.health.slurm.task", str(self._folder), task.name])
        try:
            task.job = slurm.submit(f"#!/bin/sh\nexec {command}\n", fleet.name, self._log_path(task), options)
        except slurm.SlurmError as error:
            if "MaxSubmit" in str(error):
                self._submit_refusal = str(error)
            else:
                self._end(task, "failed", str(error))
            return
        task.submissions += 1
        fleet.save(self._folder)

    def _end(self, task: Task, state: str, detail: str | None = None) -> None:
        """Record a task's final state in fleet.json, and tell the user."""
        task.state = state
        task.detail = detail
        self._fleet.save(self._folder)
        self._tell(f"{task.name}: {state}")

    def _log_path(self, task: Task) -> Path:
        """Return the file that takes the output of a task's jobs."""
        return self._folder / f"{task.name}.log"

    def _last_logged(self, task: Task) -> str:
        """Return the last line of a task's log, which tells why its job failed, or say that it has no log."""
        try:
            return printable(self._log_path(task).read_text(errors="replace").strip().splitlines()[-1][:300])
        except (OSError, IndexError):
            return f"job {task.job} left no log. Its node must see this folder and this Python."


def start(fleet: Fleet, plan: str | None, history: Path | None, shards: int | None, out: Path | None) -> Path:
    """Give a new fleet its tasks, one for each node to check or each shard of a plan. Return its new folder."""
    if (plan is None) == (history is None):
        raise PowerbenchError("give --history DIR to check every node, or a PLAN to share among GPUs, and not both")
    if plan is None and shards is not None:
        raise PowerbenchError("--shards shares a PLAN, and none is given")
    slurm.check_options(fleet.options)
    if plan is not None:
        fleet.plan_name, file = read_plan(plan)
        fleet.plan = msgspec.to_builtins(file)
    nodes = slurm.gpu_nodes(fleet.partition)
    if not nodes:
        raise PowerbenchError(f"the partition {fleet.partition} has no node with GPUs. `sinfo -o '%P %G'` lists them.")
    if history is not None:
        with writing(history):
            history.mkdir(parents=True, exist_ok=True)
        fleet.history = str(history.resolve())
        fleet.tasks = [Task(name=node.name) for node in nodes]
    elif fleet.plan is not None:
        usable_gpus = sum(node.gpus for node in nodes if not node.down)
        fleet.tasks = shard_tasks(fleet.plan["rounds"], shards or usable_gpus or 1)
    folder = new_directory(out, "fleet")
    fleet.save(folder)
    return folder
