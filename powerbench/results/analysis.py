"""What a report needs of a workload: its flags, columns, findings and figures. docs/extending.md has an example."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from powerbench.core.cell import Cell, UnknownCell
from powerbench.core.flags import Flag
from powerbench.core.run import Manifest
from powerbench.results.charts import Group
from powerbench.results.records import CellResult, LoadedRun, ResultPart, RunResult, TrialResult
from powerbench.results.summary import Summary
from powerbench.workloads.table import PLUGINS, instance_of


@dataclass(frozen=True)
class Varied:
    """What an experiment varies, in a reader's words."""

    title: str
    parameter: str
    doubles: bool = False
    """Whether the parameter doubles from cell to cell."""


@dataclass(frozen=True)
class Derived:
    """A workload's own results."""

    cells: Sequence[CellResult]
    """Its cells' results, in the order in which it got them, with its own columns and effects."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Results that span its cells, by their key in --json. They may hold dataclasses."""
    parts: Sequence[ResultPart] = ()
    """What `compare` takes in place of cells that are no results."""


class Analysis:
    """How one kind of cell is reported. Everything has a default."""

    title = "the workload"
    op_phrase = "one"
    """It goes between "An op is" and a cell's `op_label`."""
    cells_are_results = True
    """False if its cells are only a means to other figures. They are then neither charted nor compared."""
    loose_axes: Sequence[set[str]] = ()
    """Ever larger sets of axes that may differ, where a cell has no exact match in the run that it is compared with."""
    experiments: Mapping[str, Varied] = MappingProxyType({})
    """What each of its named experiments varies."""

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterable[tuple[TrialResult, Flag]]:
        """Return its own flags, each with the trial that has it."""
        return ()

    def derive(
        self, cells: Sequence[CellResult], trials: Sequence[TrialResult], manifest: Manifest, per: str | None
    ) -> Derived:
        """Work out its own results from its cells and trials. `per` is the unit of work that the reader goes by."""
        return Derived(cells)

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        """Say what its own `cells` showed in a run."""
        return Summary()

    def figures(self, runs: Sequence[LoadedRun]) -> list[Group]:
        """Return its own charts. Import Matplotlib in here, since it is slow to load."""
        return []


_COMMON = Analysis()


def analysis_of(cell: Cell) -> Analysis:
    """Return the analysis of a cell's workload. One that has none, or that is unknown, gets the defaults."""
    name = None if isinstance(cell, UnknownCell) else PLUGINS[cell.tag].analysis
    analysis: Analysis = instance_of(name) if name else _COMMON
    return analysis


def analyses_of(cells: Iterable[Cell]) -> list[Analysis]:
    """Return the analysis of each workload among some cells, in the order in which they first appear."""
    return list(dict.fromkeys(map(analysis_of, cells)))
