"""Figures derived from a run. Their field names are the keys of --json and the columns of the tables."""

from dataclasses import dataclass
from pathlib import Path

from powerbench.records.device import Device
from powerbench.records.energy import Energy
from powerbench.records.flags import Flag
from powerbench.records.run import Manifest, Trial, Window

Interval = tuple[float, float]


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    energy: Energy

    @property
    def time_per_op_s(self) -> float | None:
        return self.trial.busy_ns / 1e9 / self.trial.ops if self.trial.ops else None

    @property
    def energy_per_op_j(self) -> float | None:
        joules = self.energy.energy_j
        return joules / self.trial.ops if joules is not None and self.trial.ops else None


@dataclass(frozen=True, kw_only=True)
class CellResult:
    workload: str
    experiment: str | None = None
    parameter: float | None = None
    dtype: str | None = None
    unit: str | None = None
    size: int | None = None
    sms: int | None = None
    trials: int
    power_w: float | None
    power_ci_w: Interval | None
    time_per_op_s: float | None
    energy_per_op_j: float | None
    energy_per_op_ci_j: Interval | None
    dynamic_energy_per_op_j: float | None
    baseline: str | None
    """The idle state that dynamic energy is counted above."""
    busy: float | None
    sm_mhz: float | None
    temp_c: float | None
    method: str
    flags: tuple[Flag, ...]
    pi: float | None = None
    samples: int | None = None
    samples_per_s: float | None = None


@dataclass(frozen=True)
class WindowResult:
    window: Window
    energies: tuple[Energy, ...]
    """One for each device."""


@dataclass(frozen=True)
class RunResult:
    path: Path
    manifest: Manifest
    wall_s: float
    complete: bool = True
    cells: tuple[CellResult, ...] = ()
    trials: tuple[TrialResult, ...] = ()
    totals: tuple[Energy, ...] = ()
    """A recording from end to end, for each device."""
    windows: tuple[WindowResult, ...] = ()


@dataclass(frozen=True)
class CommandRun:
    status: int
    energies: tuple[Energy, ...]
    """One for each device."""


@dataclass(frozen=True)
class CommandResult:
    command: tuple[str, ...]
    devices: dict[str, Device]
    idle: tuple[Energy, ...]
    """Each device just before the first run."""
    runs: tuple[CommandRun, ...]
    path: Path | None
