"""What a report says of a profile."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from powerbench.core.flags import Flag
from powerbench.core.formats import printable
from powerbench.core.run import Manifest
from powerbench.profiler import tables, text
from powerbench.profiler.breakdown import Breakdown, breakdown_of
from powerbench.profiler.cell import ProfileCell
from powerbench.results.analysis import Analysis, Derived
from powerbench.results.charts import PlotGroup
from powerbench.results.records import CellResult, LoadedRun, ResultPart, RunResult, TrialResult
from powerbench.results.summary import Summary


class ProfileAnalysis(Analysis):
    """Turns the trials of a step and its replays into rows of operators, shapes and modules."""

    title = "a profile"
    cells_are_results = False

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        breakdown = breakdown_of(manifest, trials)
        step_flags = []
        if breakdown is not None and breakdown.is_unexplained:
            step_flags.append(Flag.UNEXPLAINED)
        if breakdown is not None and breakdown.not_replayed:
            step_flags.append(Flag.NOT_REPLAYED)
        for trial in trials:
            cell = cast(ProfileCell, trial.cell)
            yield from ((trial, flag) for flag in cell.flags)
            if cell.role == "step":
                yield from ((trial, flag) for flag in step_flags)

    def derive(
        self, cells: Sequence[CellResult], trials: Sequence[TrialResult], manifest: Manifest, per: str | None
    ) -> Derived:
        breakdown = breakdown_of(manifest, trials, per)
        return Derived(cells, tables.document(breakdown), _parts_to_compare(breakdown) if breakdown else ())

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        breakdown = breakdown_of_run(result)
        summary = text.summary(breakdown) if breakdown else Summary(findings=[text.STOPPED])
        return replace(summary, listed=list(cells))

    def figures(self, runs: Sequence[LoadedRun]) -> list[PlotGroup]:
        from powerbench.profiler.figures import flame_group

        breakdowns = [(run, breakdown_of_run(run.result)) for run in runs]
        return [flame_group([(run, breakdown) for run, breakdown in breakdowns if breakdown])]


def breakdown_of_run(result: RunResult) -> Breakdown | None:
    """Split a run's step into its parts. Return None if the run is no profile, or was stopped too early."""
    return breakdown_of(result.manifest, result.trials, result.per) if result.cells_of("profile") else None


def _parts_to_compare(breakdown: Breakdown) -> list[ResultPart]:
    """Return the step, and each operator in each phase, as the results that `compare` sets against another run's."""
    operators = breakdown.totals_by(lambda piece: [printable(f"{piece.shape.operator}, {piece.phase}")])
    return [
        ResultPart(
            name=name,
            figures=breakdown.values_by_round(amount),
            trials=breakdown.trials_of(amount),
            # Pooling's allowance is half a 95% interval, which is about two standard errors.
            error=amount.allowance_j / (amount.energy_j or 1.0) / 2,
        )
        for name, amount in ({"the step": breakdown.step} | operators).items()
    ]
