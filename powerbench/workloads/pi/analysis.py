"""What a report says of Pi: its estimates, its cost for a point, and its laws of scaling."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import cast

from powerbench.core.flags import Flag
from powerbench.core.run import Manifest
from powerbench.results.analysis import Analysis, Derived
from powerbench.results.charts import PlotGroup
from powerbench.results.records import CellResult, LoadedRun, RunResult, TrialResult
from powerbench.results.summary import Summary
from powerbench.workloads.pi import text
from powerbench.workloads.pi.cell import PiCell
from powerbench.workloads.pi.generators import DISTINCT_POINTS
from powerbench.workloads.pi.scaling import scalings


class PiAnalysis(Analysis):
    """Reports Pi's cells and sweeps."""

    title = "Pi"
    op_phrase = "a Pi estimate from"
    loose_axes = ({"groups", "group_size"},)

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        for trial in trials:
            cell = cast(PiCell, trial.cell)
            if 2 * cell.draws_per_item * cell.jobs > DISTINCT_POINTS[cell.generator]:
                yield trial, Flag.GENERATOR_REPEATS

    def derive(
        self, cells: Sequence[CellResult], trials: Sequence[TrialResult], manifest: Manifest, per: str | None
    ) -> Derived:
        inside_counts: dict[object, list[float]] = {}
        for trial in trials:
            inside_counts.setdefault(trial.cell, []).append(trial.trial.own.get("inside") or 0)
        with_estimates = [_with_estimate(result, inside_counts[result.cell]) for result in cells]
        return Derived(with_estimates, details={"scalings": scalings(trials)})

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        return text.summary(result, cells)

    def figures(self, runs: Sequence[LoadedRun]) -> list[PlotGroup]:
        from powerbench.workloads.pi.plots import pi_plots

        return pi_plots(runs)


def _with_estimate(result: CellResult, inside_counts: Sequence[float]) -> CellResult:
    """Add the estimate of π and the costs per point to a cell, given each trial's count of points in the circle."""
    cell = cast(PiCell, result.cell)
    columns = {
        "pi": 4 * fmean(inside_counts) / cell.samples,
        "pi_se": cell.standard_error(len(inside_counts)),
        "samples_per_s": cell.samples / result.time_per_op_s if result.time_per_op_s else None,
        "energy_per_sample_j": result.energy_per_op_j and result.energy_per_op_j / cell.samples,
    }
    return replace(result, own=columns)
