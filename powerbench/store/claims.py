"""Writes and reads the claims in a job's run: an empty file for each task of each attempt, whose name describes it.

An empty file is made in one step, and needs no room on the disk. So a task that was killed as it started, or that found
the disk full, is still known to have been there.
"""

import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from powerbench.core.run import JobTask
from powerbench.store.files import safe_name, sync_folder

CLAIMS = "claims"
_LONGEST_ID = 40
"""A job's id that is longer goes into a claim as its checksum, since a file's name is limited to 255 bytes."""


class Claim(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A process's place in a job's run. The fields are those of `JobTask`, and the id of the process."""

    attempt: int
    number: int
    tasks: int
    job: str
    slurm_job: str = ""
    slurm_step: str = ""
    requeues: int = 0
    agent: str = ""
    agents: int = 1
    restarts: int = 0
    pid: int = 0

    @classmethod
    def of(cls, task: JobTask, pid: int = 0) -> "Claim":
        """Return a task's claim, with ids that can be part of a file's name."""
        return cls(
            attempt=task.attempt,
            number=task.number,
            tasks=task.tasks,
            job=_as_name(task.job),
            slurm_job=_as_name(task.slurm_job),
            slurm_step=_as_name(task.slurm_step),
            requeues=task.requeues,
            agent=_as_name(task.agent),
            agents=task.agents,
            restarts=task.restarts,
            pid=pid,
        )


def write_claim(run: Path, claim: Claim) -> Path:
    """Add a claim to a run's folder, which is made if need be, and return the claim's file."""
    folder = run / CLAIMS
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ",".join(f"{key}={value}" for key, value in msgspec.to_builtins(claim).items())
    path.touch(exist_ok=False)
    # A node that loses power is a common reason for another attempt, which the claim must then let in.
    sync_folder(folder)
    return path


def read_claims(run: Path) -> list[Claim]:
    """Return the claims in a run's folder. A file whose name is no claim is passed over."""
    claims = []
    for path in sorted((run / CLAIMS).glob("attempt=*")):
        pairs = (pair.partition("=") for pair in path.name.split(","))
        with suppress(msgspec.ValidationError):
            claims.append(msgspec.convert({key: value for key, _, value in pairs}, Claim, strict=False))
    return claims


def _as_name(text: str) -> str:
    """Return an id as it is if it is short and plain, and otherwise its checksum."""
    if text.isascii() and text == safe_name(text) and len(text) <= _LONGEST_ID:
        return text
    return f"{zlib.crc32(text.encode(errors='backslashreplace')):08x}"
