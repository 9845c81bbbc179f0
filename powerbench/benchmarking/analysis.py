"""What a report says of a run of `bench`."""

from collections.abc import Iterator, Sequence
from typing import cast

from powerbench.benchmarking import columns, floors, precision, text
from powerbench.benchmarking.cell import BenchCell
from powerbench.core.cell import Cell
from powerbench.core.flags import Flag
from powerbench.core.run import Manifest
from powerbench.report.floor_text import with_floors
from powerbench.results.analysis import Analysis, Derived
from powerbench.results.cells import by_cell
from powerbench.results.charts import PlotGroup
from powerbench.results.records import CellResult, LoadedRun, RunResult, TrialResult
from powerbench.results.summary import Summary
from powerbench.workloads.gemm.analysis import GemmAnalysis


class BenchAnalysis(Analysis):
    """Sets the user's ops against their baselines, round by round."""

    title = "your ops"
    experiments = GemmAnalysis.experiments

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        imprecise = precision.short_of_precision(trials)
        idle = _cells_that_idled(trials)
        for trial in trials:
            yield from ((trial, flag) for flag in cast(BenchCell, trial.cell).flags)
            if trial.cell in imprecise:
                yield trial, Flag.PRECISION_NOT_REACHED
            if trial.cell in idle:
                yield trial, Flag.NO_WORK_SEEN

    def derive(
        self, cells: Sequence[CellResult], trials: Sequence[TrialResult], manifest: Manifest, per: str | None
    ) -> Derived:
        compared = columns.with_comparisons(cells, trials, per)
        return Derived([floors.with_floor_columns(result, manifest.costs) for result in compared])

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        return with_floors(text.summary(cells, result.per), floors.floored_ops(cells), result.manifest.costs, "a call")

    def figures(self, runs: Sequence[LoadedRun]) -> list[PlotGroup]:
        from powerbench.benchmarking import figures
        from powerbench.report.figures.bits import bits_group
        from powerbench.report.figures.sweeps import families, sweep_group

        swept = families(runs, self)
        of_patterns = [*sweep_group("patterns", "Input patterns", swept, "op"), *bits_group(swept, "op")]
        of_variants = [figures.contests_group(runs), figures.energy_group(runs), figures.pareto_group(runs)]
        return [*of_variants, *(group.with_prefix("op-") for group in of_patterns)]


def _cells_that_idled(trials: Sequence[TrialResult]) -> set[Cell]:
    """Return the cells in most of whose trials the GPU did no work, among the trials for which its sensor can tell."""
    return {
        of_cell[0].cell
        for of_cell in by_cell(trials).values()
        if sum(trial.energy.idled is True for trial in of_cell) > sum(trial.energy.idled is False for trial in of_cell)
    }
