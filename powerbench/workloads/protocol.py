"""What a workload tells the rest of powerbench. docs/extending.md shows how to write one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from numpy.typing import NDArray

from powerbench.backends.protocol import AnyJob, Job, Program
from powerbench.core.cell import Cell
from powerbench.core.flags import Flag
from powerbench.core.run import Manifest, Outcome

if TYPE_CHECKING:
    from powerbench.campaign.order import Step
    from powerbench.campaign.plan_schema import PlanFile
    from powerbench.campaign.rig import Rig
    from powerbench.campaign.runner import Runner
    from powerbench.report.figures.panels import Group
    from powerbench.report.text import Table
    from powerbench.results.loading import LoadedRun
    from powerbench.results.records import CellResult, RunResult, TrialResult

_Cell = TypeVar("_Cell", bound=Cell)


class Work(Program[AnyJob]):
    """One trial's op and inputs, and the check of its output."""

    def refill(self, job: Any) -> None:
        """Put these inputs in a finished job of the same family. Needed for cells whose job `stays_loaded`."""
        raise NotImplementedError

    def reader(self, job: Job) -> Callable[[], NDArray[Any]]:
        """Called once a trial's last op is queued. The function returned gives the output, after that op has run."""
        return job.output

    @abstractmethod
    def check(self, output: NDArray[Any]) -> Outcome:
        """Raises WrongResultError unless `output` is right. It runs in another thread, beside the next trial."""


@dataclass(frozen=True)
class Varied:
    """What an experiment varies, in a reader's words."""

    title: str
    parameter: str
    doubles: bool = False
    """Whether the parameter doubles from cell to cell."""


@dataclass(frozen=True)
class Section:
    """A table of a workload's own. A page shows it under its caption, and a terminal after its text."""

    caption: str
    text: str
    table: Table | None = None


@dataclass
class Summary:
    """What a workload has to say of a run."""

    findings: list[str] = field(default_factory=list)
    highlights: list[str] = field(default_factory=list)
    """More findings for a page, whose tables come last."""
    sections: list[Section] = field(default_factory=list)
    listed: list[CellResult] = field(default_factory=list)
    """The cells that its sections list, which the common table then leaves out."""
    controls: list[str] = field(default_factory=list)
    """How it held conditions steady."""
    facts: dict[str, str] = field(default_factory=dict)
    """What `compare` lists, where two runs differ in it."""


@dataclass(frozen=True)
class Part:
    """Something that `compare` sets against its namesake in another run."""

    name: str
    figures: Mapping[str, Sequence[float]]
    """Its power, time and energy in each round."""
    trials: Sequence[TrialResult]
    """Those that it rests on."""
    error: float = 0.0
    """A standard error that all rounds share, as a share of its energy."""


class Workload(ABC, Generic[_Cell]):
    """A kind of work. It needs its attributes, `cells` and `work`, and the rest has defaults."""

    cell_type: type[_Cell]
    entry_type: Any
    """What one of its tables in a plan holds: a msgspec Struct."""
    title: str
    op_phrase = "one"
    """It goes between "An op is" and a cell's `op_label`."""
    columns: ClassVar[Mapping[str, type]] = {}
    """The names and types of its own columns."""
    own_axes: tuple[str, ...] = ()
    """Those of `columns` that say what ran. Cells of two runs are compared only if these agree."""
    cells_are_results = True
    """False if its cells are only a means to other figures. They are then not charted, and `compare` takes `parts`."""

    # Planning.

    @abstractmethod
    def cells(self, entries: Sequence[Any], file: PlanFile, rig: Rig) -> Iterable[_Cell]:
        """The cells that a plan's tables stand for on this device. Raises PowerbenchError for what cannot run."""

    def controls(self, cells: Sequence[_Cell], file: PlanFile) -> Iterable[_Cell]:
        """Baselines and references to add to its cells, where there is a power sensor."""
        return ()

    def located(self, entry: Any, folder: Path) -> Any:
        """A table of a plan in `folder`, with the files that it names found from there."""
        return entry

    def notes(self, cells: Sequence[_Cell]) -> list[str]:
        """What a reader of its figures must know first."""
        return []

    # Running.

    @abstractmethod
    def work(self, cell: _Cell, seed: int) -> Work[Any] | None:
        """A trial's op and inputs, made in another thread ahead of its turn. None loads nothing on the device."""

    def reopened(self, manifest: Manifest, device: str | None) -> Rig | None:
        """The rig to resume a run on, for a workload that runs alone and on none of powerbench's backends."""
        return None

    def prepare(self, runner: Runner, cells: Sequence[_Cell]) -> None:
        """Called before a run's first load, and again on resuming."""

    def trial(self, runner: Runner, step: Step, work: Any) -> None:
        """Begin one trial under load. To time it in another way, pause the runner and `add` the trial to it."""
        runner.play(step, work, runner.load(step, work))

    # Results.

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterable[tuple[TrialResult, Flag]]:
        """Flags of its own on its trials."""
        return ()

    def own_columns(self, cell: _Cell, result: CellResult, trials: Sequence[TrialResult]) -> dict[str, Any]:
        """A cell's values for `columns`."""
        return {}

    def compared(self, cells: Sequence[CellResult], trials: Sequence[TrialResult]) -> Sequence[CellResult]:
        """Its cells' results, in order, with any effects and columns that come of setting them against one another."""
        return cells

    def analyses(self, trials: Sequence[TrialResult]) -> dict[str, Sequence[Any]]:
        """Results that span its cells, as dataclasses, by their key in --json."""
        return {}

    def document(self, result: RunResult) -> dict[str, Any]:
        """More keys for --json."""
        return {}

    def parts(self, result: RunResult) -> list[Part]:
        """What `compare` takes in place of cells that are no results."""
        return []

    def may_differ(self, a: Sequence[CellResult], b: Sequence[CellResult]) -> list[set[str]]:
        """Ever larger sets of axes to ignore in pairing the cells of two runs that have no exact match."""
        return [{"size_bytes"}]

    # Reports.

    def varied(self, experiment: str) -> Varied | None:
        """None for an experiment that a user made up."""
        return None

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        """`cells` are its own."""
        return Summary()

    def figures(self, runs: Sequence[LoadedRun]) -> list[Group]:
        """Its own charts. Import Matplotlib in here, since it is slow to load."""
        return []
