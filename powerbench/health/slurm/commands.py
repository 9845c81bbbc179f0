"""Runs Slurm's commands. None of them needs its accounting database."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable

_DOWN = {"down", "drained", "draining", "error", "fail", "failing", "future", "inval"}
"""States that last until an admin acts. In any other, such as reserved, maint or blocked, a job waits its turn."""
_IGNORED_VARIABLES = re.compile(r"S(QUEUE|INFO|CANCEL)_.*|SBATCH_(ARRAY_INX|CLUSTERS|ERROR|GPUS.*|WAIT)")
"""A user's defaults that would hide our jobs or change what they are. SBATCH_ACCOUNT and its like still hold."""
_UNTRACEABLE = re.compile(r"--(array|clusters?|test-only|wait|wrap)(=.*)?|-[aMW].*")
"""The options of sbatch with which a job could not be followed."""
_TIMEOUT_S = 120


class SlurmError(PowerbenchError):
    """A command of Slurm's is missing or failed."""


@dataclass(frozen=True)
class Node:
    """A node with GPUs, as sinfo lists it."""

    name: str
    gpus: int
    state: str
    down: str | None
    """Its state and the reason for it, if it takes no jobs."""


def _call(*command: str, script: str = "") -> str:
    """Run one of Slurm's commands with `script` as its input, and return its output. A failure is a SlurmError."""
    env = {name: value for name, value in os.environ.items() if not _IGNORED_VARIABLES.fullmatch(name)}
    try:
        done = subprocess.run(command, input=script, env=env, capture_output=True, errors="replace", timeout=_TIMEOUT_S)
    except FileNotFoundError:
        raise SlurmError(f"{command[0]} is not on the PATH. Run `fleet` on a node that can submit to Slurm.") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer within two minutes") from None
    if done.returncode:
        raise SlurmError(printable(f"{command[0]} failed: {' '.join(done.stderr.split())[-300:]}"))
    return done.stdout


def gpu_nodes(partition: str) -> list[Node]:
    """Return the nodes of a partition that have GPUs."""
    nodes = {}
    for line in _call("sinfo", "--noheader", "--Node", f"--partition={partition}", "--format=%N|%T|%G|%E").splitlines():
        columns = line.split("|", 3)
        name, state, resources, reason = columns + [""] * (4 - len(columns))
        gpus = _count_gpus(resources)
        if gpus:
            why = state if reason in ("", "none") else f"{state}: {reason}"
            nodes[name] = Node(name=name, gpus=gpus, state=state, down=printable(why) if _is_down(state) else None)
    return list(nodes.values())


def _count_gpus(resources: str) -> int:
    """Return the number of GPUs in a node's generic resources, such as `gpu:4` or `gpu:h100:8(S:0-1),mps:400`."""
    without_sockets = re.sub(r"\(.*?\)", "", resources)
    return sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,]+)*?:(\d+)(?=,|$)", without_sockets)))


def _is_down(state: str) -> bool:
    """Whether a node in this state of sinfo's will take no job until an admin acts."""
    # A star marks a node that does not respond, and @ and ^ one that will be back from a reboot.
    rebooting = state.startswith("reboot") or state.endswith(("@", "^"))
    return not rebooting and ("*" in state or state.rstrip("~#%!+-$") in _DOWN)


def check_options(options: Sequence[str]) -> None:
    """Raise a SlurmError if a user's options for sbatch would keep `fleet` from following its jobs."""
    for option in filter(_UNTRACEABLE.fullmatch, options):
        cure = "Set SLURM_CLUSTERS instead" if option.startswith(("--cluster", "-M")) else "Leave it out"
        raise SlurmError(printable(f"`fleet` cannot follow jobs that are submitted with {option[:80]}. {cure}."))


def submit(script: str, name: str, log: Path, options: Sequence[str]) -> str:
    """Submit a batch script as a job on one node, with this name and log file, and return the job's id."""
    # Slurm expands % in the log's name, unless it has a backslash, which it then drops.
    output = str(log).replace("\\", "\\\\").replace("%", "\\%")
    usual = ("--parsable", f"--output={output}", "--open-mode=append", "--nodes=1", "--requeue")
    # The name comes last, and so holds, since the jobs are found by it.
    reply = _call("sbatch", *usual, *options, f"--job-name={name}", script=script)
    jobs = re.findall(r"^(\d+)(?:;\S+)?$", reply, re.MULTILINE)
    if not jobs:
        raise SlurmError(printable(f"sbatch gave no job's number: {reply[-300:]!r}"))
    return str(jobs[-1])


def job_states(name: str) -> dict[str, tuple[str, str]]:
    """Return the state and its reason for each job of this name, by id. Slurm forgets a job soon after it ends."""
    # Without --all, only root is shown the jobs of a hidden partition.
    lines = _call("squeue", "--noheader", "--all", "--states=all", f"--name={name}", "--format=%i|%T|%r").splitlines()
    rows = (line.split("|", 2) for line in lines if line.count("|") > 1)
    return {job: (state, reason) for job, state, reason in rows}


def cancel(jobs: Sequence[str]) -> None:
    """Cancel the Slurm jobs with these ids."""
    if jobs:
        _call("scancel", "--quiet", *jobs)
