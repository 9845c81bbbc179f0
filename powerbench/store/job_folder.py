"""Decides where each task of each attempt of a job stores its part: the first takes the folder, the rest go inside."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from powerbench.core.errors import DiskError, PowerbenchError
from powerbench.core.run import WHOLE_RECORDING, JobTask, Window
from powerbench.store.claims import CLAIMS, Claim, read_claims, write_claim
from powerbench.store.files import (
    MANIFEST,
    WINDOWS,
    RunFile,
    already_holds_a_run,
    check_unused,
    dated_path,
    make_if_absent,
    new_directory,
    writing,
)
from powerbench.store.marks import read_marks
from powerbench.store.restarts import are_peers, choose_attempt


class Place(NamedTuple):
    """Where a process stores its recording."""

    run: Path
    """The folder that opens as the whole run."""
    folder: Path
    """The folder of this process's part, which is `run` itself or lies inside it."""
    task: JobTask | None = None
    """The process as a task of a job, with the number of its attempt."""
    failure: DiskError | None = None
    """Why the folder could not be made. The process then stores nothing."""


def claim_place(wanted: Path | None, name: str, task: JobTask | None) -> Place:
    """Make the folder that this process stores its recording in. With no `wanted`, it is a dated one called `name`.

    All the tasks of all the attempts of a job may want the same folder. A PowerbenchError refuses one that holds any
    other run or cannot be a run's folder. A full disk is no such error: it is returned as the place's `failure`.
    """
    try:
        if wanted is not None and task is not None:
            with writing(wanted):
                return _claim_for_task(wanted, task)
        folder = new_directory(wanted, name)
    except DiskError as error:
        folder = wanted or dated_path(name)
        return Place(folder, folder, failure=error)
    # A dated folder is this task's alone. It still tells if the job was restarted, and so holds only part of the work.
    return Place(folder, folder, task and replace(task, number=0, tasks=1, nodes=()))


def part_folders(run: Path) -> list[Path]:
    """Return the folders in a run that hold a task's part of it. An ordinary run is its own only part."""
    # Up to format 2, a job had one attempt, whose folder was named after the job.
    inner = sorted([*run.glob("attempt-*/task-*"), *run.glob("job-*/task-*")])
    return [folder for folder in (run, *inner) if (folder / MANIFEST).is_file()]


def _claim_for_task(run: Path, task: JobTask) -> Place:
    """Claim a task's place in its job's run, and make its folder."""
    attempt = choose_attempt(Claim.of(task, os.getpid()), _claims_so_far(run), partial(_has_finished, run))
    if attempt is None:
        raise already_holds_a_run(run)
    task = replace(task, attempt=attempt)
    claim = Claim.of(task, os.getpid())
    claim_file = write_claim(run, claim)

    attempt_folder = run / f"attempt-{attempt}"
    task_folder = attempt_folder / f"task-{task.number}"
    # An unrelated job may have found the folder empty at the same moment.
    if all(are_peers(claim, other) for other in read_claims(run) if other.attempt == attempt):
        # Of several processes that make one directory, just one succeeds, on a network's file system too.
        is_first = make_if_absent(attempt_folder) and attempt == 1
        if make_if_absent(task_folder):
            return Place(run, run if is_first else task_folder, task)
    claim_file.unlink()
    raise already_holds_a_run(run)


def _claims_so_far(run: Path) -> list[Claim]:
    """Return the claims in a folder. If it has none, raise a PowerbenchError unless a new run may go there."""
    try:
        check_unused(run)
    except PowerbenchError:
        # A task's claim comes before its other files, so in this order a run that is just starting has claims.
        has_other_files = not (run / CLAIMS).is_dir() or any(path.name != CLAIMS for path in run.iterdir())
        claims = read_claims(run)
        if has_other_files and not claims:
            raise
        return claims
    return []


def _has_finished(run: Path, attempt: int) -> bool:
    """Whether every task that has a claim in an attempt recorded to its end, and none of them failed."""
    # This imports the workloads, which a recording seldom needs so early.
    from powerbench.store.manifest import read_manifest

    unfinished = {claim.number for claim in read_claims(run) if claim.attempt == attempt}
    for folder in part_folders(run):
        with suppress(PowerbenchError):
            manifest = read_manifest(folder).manifest
            names = [window.name for window in read_marks(RunFile(folder / WINDOWS), Window).valid]
            if (
                manifest.task
                and manifest.task.attempt == attempt
                and WHOLE_RECORDING in names
                and not manifest.failures
            ):
                unfinished.discard(manifest.task.number)
    return not unfinished
