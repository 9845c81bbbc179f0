"""Decides where each of a job's tasks stores its part: the first takes the folder, and the others go inside it."""

from pathlib import Path

from powerbench.core.errors import PowerbenchError
from powerbench.core.run import JobTask
from powerbench.store.files import MANIFEST, check_unused, make_if_absent, new_directory, safe_name, writing

_LONGEST_JOB_ID = 100
"""How many characters of a job's id go into a folder's name."""


def claim_directory(wanted: Path | None, name: str, task: JobTask | None) -> Path:
    """Make and return the directory that this process stores its run in.

    All the tasks of a job may want the same one. The first to arrive gets it, and each other gets a folder inside it.
    """
    if wanted is None or task is None:
        return new_directory(wanted, name)
    job_folder = wanted / f"job-{safe_name(task.job)[:_LONGEST_JOB_ID]}"
    task_folder = job_folder / f"task-{task.number}"
    try:
        check_unused(wanted)
    except PowerbenchError:
        if not job_folder.is_dir():
            raise
    # Of several processes that make one directory, just one succeeds, on a network's file system too.
    with writing(wanted):
        wanted.mkdir(parents=True, exist_ok=True)
        is_first = make_if_absent(job_folder)
        if not make_if_absent(task_folder):
            raise PowerbenchError(f"{wanted} already holds a run, which is never overwritten. Choose another.")
    return wanted if is_first else task_folder


def part_folders(run: Path) -> list[Path]:
    """Return the folders in a run that hold a task's part of it. An ordinary run is its own only part."""
    return [folder for folder in (run, *sorted(run.glob("job-*/task-*"))) if (folder / MANIFEST).is_file()]
