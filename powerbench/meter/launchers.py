"""Reads what torchrun, Slurm and MPI tell a process about the others that they started with it."""

import multiprocessing
import os
import platform
import re
from dataclasses import replace

from powerbench.core.run import JobTask

_LOCAL_RANK = (
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)
_LOCAL_SIZE = (
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "PALS_LOCAL_SIZE",
)
"""The innermost launcher comes first: `srun` often starts torchrun. DeepSpeed sets LOCAL_SIZE."""


def local_rank() -> int | None:
    """Return this process's rank among those on its node, or None if no launcher tells it."""
    return _env_int(*_LOCAL_RANK)


def local_ranks() -> int:
    """Return how many ranks a launcher has started on this node. If it tells only their number in all, that counts."""
    ranks = _env_int(*_LOCAL_SIZE)
    if ranks is not None:
        return ranks
    # Lightning, and scripts that spawn their own ranks, set only these.
    if "LOCAL_RANK" in os.environ and (ranks := _env_int("WORLD_SIZE")) is not None:
        return ranks
    # As in 2(x3),1: three nodes have two tasks each, and the last has one.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks_by_node = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    node = _env_int("SLURM_NODEID") or 0
    return tasks_by_node[node] if node < len(tasks_by_node) else 1


def ranks_may_share_gpus() -> bool:
    """Whether other ranks on this node may see the GPUs that this one sees."""
    return local_ranks() > 1 and not _slurm_binds_gpus()


def is_worker() -> bool:
    """Whether this process is one of several that may each use a GPU, though no launcher tells its place among them."""
    if "LOCAL_RANK" not in os.environ and _env_int(*_LOCAL_SIZE) is None and (_env_int("WORLD_SIZE") or 1) > 1:
        return True
    return multiprocessing.parent_process() is not None


def _slurm_binds_gpus() -> bool:
    """Whether this process is a task of `srun` that sees only its own GPUs."""
    if "LOCAL_RANK" in os.environ or _env_int(*_LOCAL_SIZE) is not None:
        return False
    binding = os.environ.get("SLURM_GPU_BIND", "") + os.environ.get("SLURM_TRES_BIND", "")
    has_own = os.environ.get("SLURM_GPUS_PER_TASK") or "gpu" in os.environ.get("SLURM_TRES_PER_TASK", "")
    return "none" not in binding and bool(has_own or re.search("single|per_task|map_gpu|mask_gpu", binding))


def this_task() -> JobTask | None:
    """Describe this process as a task of a torchrun or Slurm job, or return None if neither of them started it."""
    task = _slurm_task()
    run_id = os.environ.get("TORCHELASTIC_RUN_ID")
    if run_id is None:
        return task if task.slurm_job or task.tasks > 1 else None
    task = replace(task, agent=_torchrun_agent(task.node), restarts=_env_int("TORCHELASTIC_RESTART_COUNT") or 0)
    number = _env_int("RANK")
    tasks = _env_int("WORLD_SIZE")
    if tasks == 1 and task.tasks > 1:
        # Each of srun's tasks has a torchrun of its own, with one worker.
        return replace(task, agents=task.tasks)
    if number is None or tasks is None:
        number, tasks = 0, 1
    return replace(task, job=run_id, number=number, tasks=tasks, nodes=(), agents=_env_int("GROUP_WORLD_SIZE") or 1)


def _slurm_task() -> JobTask:
    """Describe this process by Slurm's variables. Outside srun, as in a batch script, it is its job's only task."""
    job = os.environ.get("SLURM_JOB_ID", "")
    step = os.environ.get("SLURM_STEP_ID", "")
    only_task = JobTask(
        job=f"{job}.{step or 'batch'}",
        number=0,
        tasks=1,
        node=os.environ.get("SLURMD_NODENAME") or platform.node(),
        slurm_job=job,
        slurm_step=step,
        requeues=_env_int("SLURM_RESTART_COUNT") or 0,
    )
    number = _env_int("SLURM_PROCID")
    tasks = _env_int("SLURM_STEP_NUM_TASKS")
    if number is None or tasks is None or tasks < 2:
        return only_task
    nodes = tuple(host_names(os.environ.get("SLURM_STEP_NODELIST", "")))
    return replace(only_task, number=number, tasks=tasks, nodes=nodes)


def _torchrun_agent(node: str) -> str:
    """Return an id for the torchrun process that started this one, which stays the same over its restarts.

    An agent logs to a folder with a random name, as in FOLDER/attempt_0/RANK/error.json. One that keeps no logs is
    known only by its node.
    """
    log_folder = os.environ.get("TORCHELASTIC_ERROR_FILE", "").rpartition("attempt_")[0]
    return f"{node}:{log_folder}"


def host_names(hostlist: str) -> list[str]:
    """Return every name in a list of hosts as Slurm writes it, such as `gpu[08-10,15],r[1-2]n[1-4]`."""
    patterns = re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist)
    return [name for pattern in patterns for name in _expand_ranges(pattern)]


def _expand_ranges(pattern: str) -> list[str]:
    """Return the names that a pattern such as `r[1-2]n[08-10,15]` stands for. Numbers keep their leading zeros."""
    brackets = re.search(r"\[([\d,-]+)\]", pattern)
    if brackets is None:
        return [pattern]
    numbers = []
    for low, high in re.findall(r"(\d+)(?:-(\d+))?", brackets[1]):
        numbers += [str(number).zfill(len(low)) for number in range(int(low), int(high or low) + 1)]
    prefix = pattern[: brackets.start()]
    endings = _expand_ranges(pattern[brackets.end() :])
    return [prefix + number + ending for number in numbers for ending in endings]


def _env_int(*names: str) -> int | None:
    """Return the value of the first of these environment variables that holds a whole number, or None."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)
