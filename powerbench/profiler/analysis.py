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
from powerbench.results.charts import Group
from powerbench.results.records import CellResult, LoadedRun, ResultPart, RunResult, TrialResult
from powerbench.results.summary import Summary


class ProfileAnalysis(Analysis):
    """Turns the trials of a step and its replays into rows of operators, shapes and modules."""

    title = "a profile"
    cells_are_results = False

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        breakdown = breakdown_of(manifest, trials)
        of_step = []
        if breakdown is not None and breakdown.is_unexplained:
            of_step.append(Flag.UNEXPLAINED)
        if breakdown is not None and breakdown.not_replayed:
            of_step.append(Flag.NOT_REPLAYED)
        for trial in trials:
            cell = cast(ProfileCell, trial.cell)
            yield from ((trial, flag) for flag in (*cell.flags, *(of_step if cell.role == "step" else ())))

    def derive(
        self, cells: Sequence[CellResult], trials: Sequence[TrialResult], manifest: Manifest, per: str | None
    ) -> Derived:
        breakdown = breakdown_of(manifest, trials, per)
        return Derived(cells, tables.document(breakdown), _parts(breakdown) if breakdown else ())

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        breakdown = _breakdown(result)
        return replace(text.summary(breakdown) if breakdown else Summary([text.STOPPED]), listed=list(cells))

    def figures(self, runs: Sequence[LoadedRun]) -> list[Group]:
        from powerbench.profiler.figures import flame_group

        return [flame_group([(run, breakdown) for run in runs if (breakdown := _breakdown(run.result))])]


def _breakdown(result: RunResult) -> Breakdown | None:
    return breakdown_of(result.manifest, result.trials, result.per) if result.cells_of("profile") else None


def _parts(breakdown: Breakdown) -> list[ResultPart]:
    """Return the step, and each operator in each phase, as `compare` takes them."""
    operators = breakdown.by(lambda piece: [printable(f"{piece.shape.operator}, {piece.shape.phase}")])
    return [
        ResultPart(
            name=name,
            figures=breakdown.rounds(amount),
            trials=breakdown.trials_of(amount),
            # Pooling's allowance is half a 95% interval, which is about two standard errors.
            error=amount.pooling_j / (amount.energy_j or 1.0) / 2,
        )
        for name, amount in ({"the step": breakdown.step} | operators).items()
    ]
