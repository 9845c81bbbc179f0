"""What torchrun, Slurm and MPI tell a process about the others that they started with it."""

import os
import platform
import re

from powerbench.core.run import JobTask

_LOCAL_RANK = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
_LOCAL_SIZE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
"""The innermost launcher comes first: `srun` often starts torchrun."""


def local_rank() -> int:
    """This process's place among those on its node."""
    return _number(*_LOCAL_RANK) or 0


def ranks_may_share_gpus() -> bool:
    """Whether other ranks on this node may see the GPUs that this one sees."""
    if (ranks := _number(*_LOCAL_SIZE)) is not None:
        return ranks > 1
    if os.environ.get("SLURM_GPUS_PER_TASK") or "gpu" in os.environ.get("SLURM_TRES_PER_TASK", ""):
        return False
    # As in 2(x3),1: three nodes have two tasks each, and the last has one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    node = _number("SLURM_NODEID") or 0
    return node < len(tasks) and tasks[node] > 1


def this_task() -> JobTask | None:
    """This process as one of a job's several tasks. None if it is alone."""
    variables, nodes = os.environ, tuple[str, ...]()
    if "TORCHELASTIC_RUN_ID" in variables and _number("WORLD_SIZE") != 1:
        job, number, tasks = variables["TORCHELASTIC_RUN_ID"], _number("RANK"), _number("WORLD_SIZE")
    else:
        job = f"{variables.get('SLURM_JOB_ID')}.{variables.get('SLURM_STEP_ID')}"
        number, tasks = _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS")
        nodes = tuple(host_names(variables.get("SLURM_STEP_NODELIST", "")))
    if number is None or tasks is None or tasks < 2:
        return None
    node = variables.get("SLURMD_NODENAME") or platform.node()
    return JobTask(job, number, tasks, node, nodes)


def host_names(hostlist: str) -> list[str]:
    """The names in a list as Slurm writes it, such as `gpu[08-10,15],r[1-2]n[1-4]`."""
    return [name for entry in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist) for name in _expanded(entry)]


def _expanded(entry: str) -> list[str]:
    if (found := re.search(r"\[([\d,-]+)\]", entry)) is None:
        return [entry]
    ranges = re.findall(r"(\d+)(?:-(\d+))?", found[1])
    numbers = (f"{at:0{len(low)}}" for low, high in ranges for at in range(int(low), int(high or low) + 1))
    return [entry[: found.start()] + number + rest for number in numbers for rest in _expanded(entry[found.end() :])]


def _number(*names: str) -> int | None:
    return next((int(value) for name in names if (value := os.environ.get(name, "")).isdecimal()), None)
