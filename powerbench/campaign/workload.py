"""What a plan needs of a workload: its cells, and their work. docs/extending.md shows how to write one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from powerbench.campaign.order import PlannedTrial
from powerbench.campaign.pipeline import Pipeline
from powerbench.campaign.plan_schema import PlanFile
from powerbench.campaign.rig import Rig
from powerbench.campaign.work import Work
from powerbench.core.cell import Cell
from powerbench.workloads.table import PLUGINS, instance_of

_Cell = TypeVar("_Cell", bound=Cell)


class Control(NamedTuple):
    """A cell that a workload adds to those that were asked for, as a baseline or a reference.

    Controls follow all other cells, and are left out on a device with no power sensor.
    """

    cell: Cell


class Workload(ABC, Generic[_Cell]):
    """A kind of work that a plan can name."""

    entry_type: Any
    """The msgspec Struct that one of its tables in a plan is read into."""

    @abstractmethod
    def cells(self, entries: Sequence[Any], file: PlanFile, rig: Rig) -> Iterable[_Cell | Control]:
        """Return the cells that a plan's tables stand for on this device. Raise PowerbenchError for what cannot run."""

    @abstractmethod
    def work(self, cell: _Cell, seed: int) -> Work[Any] | None:
        """Make a trial's op and inputs, in another thread ahead of its turn. None loads nothing on the device."""

    def prepare(self, pipeline: Pipeline, cells: Sequence[_Cell]) -> None:
        """Do what must come before the run's first load. It is done again on resuming."""

    def trial(self, pipeline: Pipeline, planned: PlannedTrial, work: Any) -> None:
        """Begin one trial under load. To time it in another way, pause the pipeline and `add` the trial to it."""
        pipeline.play(planned, work, pipeline.load(planned, work))

    def conclude(self, pipeline: Pipeline) -> None:
        """Do what must follow the run's last trial."""


def workloads() -> dict[str, Workload[Any]]:
    """Return every workload that a plan can name, by its tag."""
    return {tag: instance_of(plugin.workload) for tag, plugin in PLUGINS.items() if plugin.workload}
