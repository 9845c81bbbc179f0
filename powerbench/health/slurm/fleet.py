"""Stores the state of `fleet` in its folder, so that it and each of its jobs can take up their work again."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from powerbench.core.errors import PowerbenchError
from powerbench.health.verdicts import NodeState
from powerbench.store.checksums import JSON_ERRORS
from powerbench.store.files import read_json_bytes, replace_file, writing

FILE = "fleet.json"
SPARE = "unsaved"
"""The folder for the checks that a job could not add to the history."""


class Task(msgspec.Struct, kw_only=True):
    """The work of one job: a node to check, or a shard of a plan."""

    name: str
    rounds: tuple[int, int] | None = None
    """A shard's first round, and the one after its last."""
    job: str | None = None
    state: str = "new"
    detail: str | None = None
    submissions: int = 0


class Fleet(msgspec.Struct, kw_only=True):
    """One call of `fleet`, as its fleet.json holds it."""

    format: Literal[1] = 1
    name: str
    """The name of its jobs in Slurm."""
    partition: str
    options: list[str]
    """The user's own, for sbatch."""
    devices: list[str]
    backend: str | None
    timeout_s: float
    history: str | None = None
    plan: dict[str, Any] | None = None
    """The keys of its plan's file."""
    plan_name: str = ""
    tasks: list[Task] = []

    @property
    def nodes(self) -> tuple[NodeState, ...]:
        """What has become of each task so far."""
        return tuple(NodeState(task.name, task.state, task.detail) for task in self.tasks)

    def save(self, folder: Path) -> None:
        """Write fleet.json in the fleet's folder, atomically."""
        with writing(folder / FILE):
            replace_file(folder / FILE, msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def open_fleet(folder: Path) -> Fleet:
    """Read the fleet.json in a fleet's folder."""
    try:
        return msgspec.json.decode(read_json_bytes(folder / FILE), type=Fleet)
    except JSON_ERRORS as error:
        raise PowerbenchError(f"{folder / FILE} is damaged, or from a later powerbench: {error}") from error


def result_path(folder: Path, task: Task) -> Path:
    """Return the file that a task writes when it is done, which lists the GPUs that it checked, a line each."""
    return folder / f"{task.name}.done"
