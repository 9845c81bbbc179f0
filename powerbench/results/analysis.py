"""What a report needs of a workload: its flags, columns, findings and plots. docs/extending.md has an example."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from powerbench.core.cell import Cell, UnknownCell
from powerbench.core.flags import Flag
from powerbench.core.run import Manifest
from powerbench.results.charts import PlotGroup
from powerbench.results.records import CellResult, LoadedRun, ResultPart, RunResult, TrialResult
from powerbench.results.summary import Summary
from powerbench.workloads.table import PLUGINS, instance_of


@dataclass(frozen=True)
class Varied:
    """The title of an experiment and the name of the parameter that it varies, in a reader's words."""

    title: str
    parameter: str
    doubles: bool = False
    """Whether the parameter doubles from cell to cell."""


@dataclass(frozen=True)
class Derived:
    """The results that a workload's analysis adds to those that every run has."""

    cells: Sequence[CellResult]
    """Its cells' results, in the order in which it got them, with the columns and effects that it adds."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Results that span its cells, by their key in --json. They may hold dataclasses."""
    parts: Sequence[ResultPart] = ()
    """What `compare` takes in place of cells that are no results."""


class Analysis:
    """How one workload's cells are reported. A workload overrides only what differs from these defaults."""

    title = "the workload"
    op_phrase = "one"
    """It goes between "An op is" and a cell's `op_label`."""
    cells_are_results = True
    """False if its cells are only a means to other results. They are then neither plotted nor compared."""
    ops_are_alike = True
    """False if its ops are unlike pieces of work, whose joules it means nothing to plot side by side."""
    loose_axes: Sequence[set[str]] = ()
    """Ever larger sets of axes that may differ, where a cell has no exact match in the run that it is compared with."""
    experiments: Mapping[str, Varied] = MappingProxyType({})
    """What each of its named experiments varies."""

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterable[tuple[TrialResult, Flag]]:
        """Return the flags that are specific to this workload, each with the trial that has it."""
        return ()

    def derive(
        self, cells: Sequence[CellResult], trials: Sequence[TrialResult], manifest: Manifest, per: str | None
    ) -> Derived:
        """Return what this workload adds to its cells' results. `per` is the unit of work that the reader goes by."""
        return Derived(cells)

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        """Return the sentences and tables that say what this workload's `cells` showed in a run."""
        return Summary()

    def figures(self, runs: Sequence[LoadedRun]) -> list[PlotGroup]:
        """Return this workload's plots of some runs. Import Matplotlib in here, since it is slow to load."""
        return []


_DEFAULT_ANALYSIS = Analysis()


def analysis_of(cell: Cell) -> Analysis:
    """Return the analysis of a cell's workload. One that has none, or that is unknown, gets the defaults."""
    name = None if isinstance(cell, UnknownCell) else PLUGINS[cell.tag].analysis
    analysis: Analysis = instance_of(name) if name else _DEFAULT_ANALYSIS
    return analysis


def analyses_of(cells: Iterable[Cell]) -> list[Analysis]:
    """Return the analysis of each workload among some cells, in the order in which they first appear."""
    return list(dict.fromkeys(map(analysis_of, cells)))
