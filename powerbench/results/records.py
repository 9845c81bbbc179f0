"""The values that are derived from a run. Their field names are the keys of --json and the columns of the tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from powerbench.core.cell import Axes, Cell
from powerbench.core.counts import UnitCost, unit_columns
from powerbench.core.device import Device
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.run import IDLE_BEFORE, Failure, Manifest, Trial, Window
from powerbench.core.trace import Floats, Ints
from powerbench.core.window_table import MeasuredWindows
from powerbench.energy.windows import in_parallel
from powerbench.results.swings.values import Swings
from powerbench.stats.intervals import Interval
from powerbench.stats.trends import Trend
from powerbench.store.stored_run import Missing, StoredRun

WindowPath = tuple[str, ...]
"""The names of the windows around a window, outermost first, and then its own."""


@dataclass(frozen=True)
class TrialResult:
    """One trial of a cell, with the energy that was measured in it."""

    trial: Trial
    cell: Cell
    energy: Energy
    adjusted_power_w: float | None = None
    """The power that it would have drawn at the reference cell's mean temperature and time."""
    memory_power_w: float | None = None
    """The part of its power that the memory drew, if the sensor tells that and the trial was long enough for it."""

    @property
    def adjusted_energy_per_op_j(self) -> float | None:
        """The joules of one op with heat and drift removed, or None if the trial was not adjusted or has no ops."""
        power_w = self.adjusted_power_w
        return power_w * self.energy.duration_s / self.trial.ops if power_w is not None and self.trial.ops else None

    @property
    def time_per_op_s(self) -> float | None:
        """The seconds for which one op kept the device busy, or None if the trial has no ops."""
        return self.trial.busy_ns / 1e9 / self.trial.ops if self.trial.ops else None

    @property
    def energy_per_op_j(self) -> float | None:
        """The joules of one op, or None if energy was not measured or the trial has no ops."""
        joules = self.energy.energy_j
        return joules / self.trial.ops if joules is not None and self.trial.ops else None


@dataclass(frozen=True, kw_only=True)
class CellResult(Axes):
    """One row of a run's results: a cell's axes, and the means over its trials."""

    trials: int
    power_w: float | None
    power_ci_w: Interval | None
    memory_power_w: float | None
    time_per_op_s: float | None
    energy_per_op_j: float | None
    energy_per_op_ci_j: Interval | None
    ops_per_s: float | None
    adjusted_power_w: float | None
    adjusted_energy_per_op_j: float | None
    effect: float | None
    effect_ci: Interval | None
    dynamic_energy_per_op_j: float | None
    baseline: str | None
    """The idle state that dynamic energy is counted above."""
    baseline_w: float | None
    baseline_ci_w: Interval | None
    busy: float | None
    sm_mhz: float | None
    temp_c: float | None
    sm_active: float | None
    tensor_active: float | None
    memory_active: float | None
    sensor_tolerance: float | None
    timings: str | None
    method: str
    flags: tuple[Flag, ...]
    bits: dict[str, float | None] | None = None
    host_time_per_op_s: float | None = None
    transfer_s: float | None = None
    cell: Cell
    own: dict[str, Any] = field(default_factory=dict)
    """The columns that only its workload has, by name."""
    user_axes: dict[str, Any] = field(default_factory=dict)
    """The values of the axes that the user made up, by their columns' names."""

    @property
    def cell_as_run(self) -> Cell:
        """The cell to name this result by. `cell` is what the plan asked for."""
        return self.cell.as_run(self)

    @property
    def costs(self) -> dict[str, UnitCost]:
        """The cost of each unit of work that the cell counts."""
        return {
            unit: UnitCost.of(unit, count, self.energy_per_op_j, self.energy_per_op_ci_j, self.time_per_op_s)
            for unit, count in self.cell.traits.counts
        }

    def columns(self) -> dict[str, Any]:
        """Return the cell's axes and measured values, by their keys in --json."""
        values = {name: getattr(self, name) for name in CELL_FIGURES}
        return self.axis_columns() | values | self.own | self.user_axes | unit_columns(self.costs.values())


def figure_names(record: type[Axes], *others: str) -> tuple[str, ...]:
    """Return the names of a result class's fields, apart from its axes and from `others`."""
    left_out = {*others, *(axis.name for axis in fields(Axes))}
    return tuple(column.name for column in fields(record) if column.name not in left_out)


CELL_FIGURES = figure_names(CellResult, "cell", "own", "user_axes")
"""The names of the measured values that every cell has."""


@dataclass(frozen=True, kw_only=True)
class ExperimentResult(Axes):
    """The effect and the trend of one sweep of a parameter. `parameter` is where its largest effect is."""

    cells: int
    adjusted: bool
    effect: float | None
    effect_ci: Interval | None
    trend: Trend
    trend_correlation: float | None
    correlations: dict[str, float | None]
    flags: tuple[Flag, ...]


@dataclass(frozen=True, kw_only=True)
class ReferenceResult(Axes):
    """How a reference cell repeated, and the drift that it shows. Standard deviations are shares of the mean."""

    trials: int
    power_w: float
    power_sd: float | None
    energy_sd: float | None
    adjusted_energy_sd: float | None
    w_per_c: float | None
    w_per_c_ci: Interval | None
    w_per_s: float | None
    w_per_s_ci: Interval | None
    flags: tuple[Flag, ...]


@dataclass(frozen=True)
class ResultPart:
    """A result that is made from several cells, and that `compare` sets against its namesake in another run."""

    name: str
    figures: Mapping[str, Sequence[float]]
    """Its power, time and energy in each round."""
    trials: Sequence[TrialResult]
    """The trials that it is derived from."""
    error: float = 0.0
    """A standard error that all rounds share, as a share of its energy."""


@dataclass(frozen=True)
class WindowResult:
    """A named span of a recording, with the energy that each device used in it."""

    window: Window
    energies: tuple[Energy, ...]
    """One for each device."""


@dataclass(frozen=True)
class WindowTotal:
    """The summed energy of all of a program's windows that have one name and one nesting."""

    path: WindowPath
    rows: Ints
    """The windows' indices in `MeasuredWindows`."""
    energy: Energy
    """The energy of the time in which any of the windows was open, on all their devices."""
    devices: dict[str, Energy]
    share_j: float | None
    """That energy, less what windows of other names that were open beside them get."""
    run_share: float | None
    """`share_j` as a share of the energy of their devices' whole recording."""
    mean_j: float | None
    mean_ci_j: Interval | None
    mean_s: float | None
    costs: dict[str, UnitCost]
    """For each unit: its cost in the windows that counted it, by their shares."""


@dataclass(frozen=True)
class LabelTotal:
    """The energy of one value of a label in a monitoring history, such as one pod's."""

    name: str | None
    """None stands for the time in which GPUs had no such label."""
    devices: tuple[str, ...]
    gpu_s: float
    """The time for which it held each of those GPUs, summed over them."""
    energy: Energy
    """Its share of their energy, which is all of it unless other values held a GPU at the same time."""


@dataclass(frozen=True)
class MeasuredResult:
    """The energy of a program's windows, both summed by name and for each window. Unknown joules are NaN."""

    windows: MeasuredWindows
    totals: tuple[WindowTotal, ...]
    """Each total is followed by those nested inside it, and the costliest come first."""
    energy_j: Floats
    share_j: Floats


@dataclass(frozen=True)
class RunResult:
    """Everything that is derived from a run: a plan's cells and trials, or a recording's totals and windows."""

    path: Path
    manifest: Manifest
    wall_s: float | None
    complete: bool = True
    cells: dict[int, CellResult] = field(default_factory=dict)
    """The cells' results by their index in the plan, without the reference cells."""
    experiments: tuple[ExperimentResult, ...] = ()
    references: tuple[ReferenceResult, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    """The results that are specific to a workload, by their key in --json."""
    parts: tuple[ResultPart, ...] = ()
    trials: tuple[TrialResult, ...] = ()
    totals: tuple[Energy, ...] = ()
    """A recording from end to end, for each device."""
    windows: tuple[WindowResult, ...] = ()
    damage: tuple[str, ...] = ()
    """A sentence for each of the run's files that is damaged."""
    measured: MeasuredResult | None = None
    label_totals: tuple[LabelTotal, ...] = ()
    """These are the energies of each job, pod or other label's value in a history, with the costliest first."""
    nodes: dict[str, Energy] = field(default_factory=dict)
    """For a job of several parts: each node's total."""
    missing: Missing = field(default_factory=Missing)
    earlier_attempts: tuple[str, ...] = ()
    """For a job that was restarted, why each attempt but the last ended, in words that follow "attempt 1"."""
    per: str | None = None
    """The unit of work that the reader asked to go by."""
    find_swings: Callable[[], Swings] | None = field(default=None, compare=False, repr=False)
    """For a recording, what derives `swings`. It reads the run again, so it is called only when they are wanted."""

    @cached_property
    def swings(self) -> Swings | None:
        """How the power of a recording's GPUs swung, or None for the run of a plan."""
        return self.find_swings() if self.find_swings else None

    @property
    def attempts(self) -> int:
        """How many times the job was started. It is 1 for any run that was not restarted."""
        return len(self.earlier_attempts) + 1

    @property
    def total(self) -> Energy:
        """The energy of a recording's devices together. A restarted job's lasts as long as all its attempts."""
        total = in_parallel(self.totals)
        return replace(total, duration_s=self.wall_s) if self.earlier_attempts and self.nodes and self.wall_s else total

    @property
    def units(self) -> list[str]:
        """The units of work that the run counts, in the order in which they were first counted."""
        if self.measured is not None:
            return list(self.measured.windows.counts)
        cells = self.manifest.plan.cells if self.manifest.plan else ()
        return list(dict.fromkeys(unit for cell in cells for unit, _ in cell.traits.counts))

    @property
    def window_totals(self) -> tuple[WindowTotal, ...]:
        """The totals of a program's windows by name, which are empty if it measured none."""
        return self.measured.totals if self.measured else ()

    def cells_of(self, tag: str) -> list[CellResult]:
        """Return the results of the cells that belong to the workload with this tag."""
        return [result for result in self.cells.values() if result.cell.tag == tag]

    def is_aside(self, name: str) -> bool:
        """Whether a window of this name is the idle time before `exec`'s command, which the totals leave out."""
        return name == IDLE_BEFORE and self.manifest.command is not None

    def marked(self) -> list[tuple[str, str, Energy]]:
        """Return a row of window name, device id and energy for each window on each device.

        An imported window has no row for a GPU that is not in its log.
        """
        return [
            (result.window.name, device_id, energy)
            for result in self.windows
            for device_id, energy in zip(self.manifest.ids, result.energies, strict=True)
            if not (self.manifest.imported and Flag.NO_SENSOR in energy.flags)
        ]


@dataclass(frozen=True)
class LoadedRun:
    """A stored run with its results, and its name in a report."""

    label: str
    stored: StoredRun
    result: RunResult

    @property
    def simulated(self) -> bool:
        """Whether any of the run's devices is a simulated GPU."""
        return any(device.simulated for device in self.stored.manifest.devices)


@dataclass(frozen=True)
class CommandRun:
    """One run of a command under `exec`."""

    energies: tuple[Energy, ...]
    """One for each device."""
    failure: Failure | None = None

    @property
    def status(self) -> int | None:
        """The command's exit status, or minus the signal that ended it. None if a stored run does not tell."""
        return self.failure.status if self.failure else 0


@dataclass(frozen=True)
class CommandResult:
    """The energy that `exec` measured over one or more runs of a command."""

    command: tuple[str, ...]
    devices: dict[str, Device]
    idle: tuple[Energy, ...]
    """Each device's idle energy just before the first run."""
    runs: tuple[CommandRun, ...]
    path: Path | None
    failures: tuple[Failure, ...] = ()
    """The failure of a run, or else the reason why runs that were asked for never began."""

    @property
    def counted(self) -> tuple[CommandRun, ...]:
        """The runs that the reported values rest on: those that succeeded, or all of them if none did."""
        return tuple(run for run in self.runs if run.failure is None) or self.runs
