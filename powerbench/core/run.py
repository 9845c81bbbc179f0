"""The records that a run directory holds besides its readings. docs/runs.md describes the format."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from powerbench.core.bits import Bits
from powerbench.core.costs import CostTable
from powerbench.core.device import Device
from powerbench.core.imported import Imported
from powerbench.core.plan import Plan
from powerbench.core.request import Request
from powerbench.core.response import SensorModel
from powerbench.core.server_counters import MetricsSource
from powerbench.core.setting import Setting

FORMAT_VERSION = 3
WHOLE_RECORDING = "recording"
"""The name of the window that a recording stores as it ends."""
IDLE_BEFORE = "idle before"
"""The name of the window that `exec` stores before its command starts. It is no part of the whole."""
FAILED_SUFFIX = ", failed"
"""Ends the name of a command's run that failed after others had not."""


def run_label(window_name: str) -> str | None:
    """Return `run N` if a window that `exec` stored is a run of its command, and else None."""
    label = window_name.removesuffix(FAILED_SUFFIX)
    return label if re.fullmatch(r"run \d+", label) else None


@dataclass(frozen=True)
class Invocation:
    """One process that wrote to a run. A resumed run has several."""

    start_ns: int
    wall_offset_ns: int
    """Add it to one of its times to get nanoseconds since 1970."""
    host: str
    versions: dict[str, str]
    arguments: tuple[str, ...] | None = None
    """The arguments of the `powerbench` command, or None if the run was begun from Python."""


@dataclass(frozen=True)
class JobTask:
    """One of the processes that Slurm or torchrun started together, or the only one."""

    job: str
    """All tasks of one attempt share this id, which is torchrun's run id, or else Slurm's job and step."""
    number: int
    """Its rank in the job, from 0."""
    tasks: int
    """How many the job has."""
    node: str
    nodes: tuple[str, ...] = ()
    """All of the job's nodes, where the launcher tells them."""
    slurm_job: str = ""
    """The id of the Slurm job that it runs in, which stays the same when the job is requeued."""
    slurm_step: str = ""
    requeues: int = 0
    """How often Slurm had requeued that job."""
    agent: str = ""
    """Identifies the torchrun process that started it. Each node has its own, which outlives restarts."""
    agents: int = 1
    """How many of those the job has."""
    restarts: int = 0
    """How often that agent had restarted its workers after one of them failed."""
    attempt: int = 1
    """This numbers the task's attempt from 1, among the attempts that claimed a place in the run."""


@dataclass(frozen=True)
class Failure:
    """A failure of the user's code: an op raised or was wrong, a command failed, or a program raised."""

    label: str
    message: str
    """The whole error, with the user's traceback if there is one."""
    reason: str
    """The error in one line."""
    cell: int | None = None
    """Its index in the plan, if it failed only once it was being measured."""
    status: int | None = None
    """For a run of a command: its exit status, or minus the number of the signal that ended it."""


@dataclass(frozen=True)
class ImportedCode:
    """The checksum of a module or an installed package that was imported when a run began."""

    name: str
    sha256: str
    file: str | None = None
    """This is None for an installed package."""


@dataclass(frozen=True)
class Manifest:
    """The stored description of a run: what it measures, on which devices, and how their sensors respond."""

    format: int
    kind: Literal["plan", "recording"]
    devices: tuple[Device, ...]
    models: tuple[SensorModel, ...]
    """The timings of each device's sensor."""
    stretches: tuple[Invocation, ...] = ()
    """One for each process that wrote to the run. The name is the stored key."""
    plan: Plan | None = None
    backend: str | None = None
    device_was_default: bool = False
    ids: tuple[str, ...] = ()
    """These name the devices: by their indices in a recording, and by their UUIDs in a plan on several GPUs."""
    command: tuple[str, ...] | None = None
    settings: tuple[Setting, ...] = ()
    imported: Imported | None = None
    task: JobTask | None = None
    failures: tuple[Failure, ...] = ()
    code: tuple[ImportedCode, ...] = ()
    """This lists the code that a file of benchmarks imported, which a resumed run must find unchanged."""
    metrics: MetricsSource | None = None
    """For a recording with --metrics, the server whose counters it scraped."""
    costs: CostTable | None = None
    """For `bench` and `profile`, the card's costs as the run began, from which its floors are derived."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What was learned by checking a trial's result."""

    bits: Bits | None = None
    non_finite_share: float | None = None
    """The share of the op's output that is infinite or NaN."""
    own: dict[str, int | float | None] = field(default_factory=dict)
    """The workload's own values, such as Pi's count of points `inside`. They are stored beside the other keys."""


@dataclass(frozen=True)
class Phases:
    """The times of the phases of one call of an op, on the host's clock."""

    compile_s: float
    """Next to nothing, where an earlier trial built the kernel."""
    transfer_s: float
    host_s: float
    """The time from the launch until the host sees the op end."""


@dataclass(frozen=True)
class Trial(Outcome):
    """The marks of one cell in one round. Power is measured from `start_ns` to `end_ns`."""

    round: int
    cell: int
    seed: int
    began_ns: int
    """When the load began, before it settled."""
    start_ns: int
    end_ns: int
    ops: int = 0
    busy_ns: int = 0
    """The device's own time for those ops."""
    repeat: int = 0
    """Tells apart the trials of a cell that runs several times in a round."""
    phases: Phases | None = None
    requests: tuple[Request, ...] | None = None
    """A trial of `llm` lists every request that ended in it, even before or after its measurement interval."""

    @property
    def step(self) -> tuple[int, int, int]:
        """The trial's place in its plan, as `Plan.steps` gives it: its round, its cell and its repeat."""
        return self.round, self.cell, self.repeat


@dataclass(frozen=True)
class Window:
    """A named span of time in a recording."""

    name: str
    start_ns: int
    end_ns: int


class DeviceSpan(NamedTuple):
    """A span of time in one device's readings."""

    device: int
    start_ns: int
    end_ns: int
