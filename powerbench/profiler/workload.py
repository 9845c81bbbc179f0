"""A profile as a workload, for all that reads a stored run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.formats import printable
from powerbench.profiler import tables, text
from powerbench.profiler.breakdown import Breakdown, breakdown_of
from powerbench.profiler.cell import ProfileCell
from powerbench.workloads.protocol import Part, Summary, Workload

if TYPE_CHECKING:
    from powerbench.core.run import Manifest
    from powerbench.report.figures.panels import Group
    from powerbench.results.loading import LoadedRun
    from powerbench.results.records import CellResult, RunResult, TrialResult


class ProfileWorkload(Workload[ProfileCell]):
    """`profile` makes its cells and runs its trials, so it has no table in plans, and no work to make."""

    cell_type, title, cells_are_results = ProfileCell, "a profile", False

    def cells(self, *_: object) -> list[ProfileCell]:
        return []

    def work(self, cell: ProfileCell, seed: int) -> None:
        return None

    def reopened(self, manifest: Manifest, device: str | None) -> NoReturn:
        raise PowerbenchError("a profile cannot be resumed, since its tensors are gone. Profile the step again.")

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        found = breakdown_of(len(manifest.plan.cells), trials) if manifest.plan else None
        for each in trials:
            assert isinstance(each.cell, ProfileCell)
            yield from ((each, flag) for flag in each.cell.flags)
            if each.cell.role == "step" and found is not None:
                flags = {Flag.UNEXPLAINED: found.is_unexplained, Flag.NOT_REPLAYED: found.not_replayed}
                yield from ((each, flag) for flag in flags if flags[flag])

    def document(self, result: RunResult) -> dict[str, Any]:
        return tables.document(_breakdown(result))

    def parts(self, result: RunResult) -> list[Part]:
        if (found := _breakdown(result)) is None:
            return []
        named = {"the step": found.step} | found.by(lambda x: [printable(f"{x.shape.operator}, {x.shape.phase}")])
        return [
            Part(name, found.rounds(each), found.trials_of(each), each.pooling_j / (each.energy_j or 1.0) / 2)
            for name, each in named.items()
        ]

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        found = _breakdown(result)
        return replace(Summary([text.STOPPED]) if found is None else text.summary(found), listed=list(cells))

    def figures(self, runs: Sequence[LoadedRun]) -> list[Group]:
        from powerbench.profiler.figures import flame_group

        return [flame_group([(run, found) for run in runs if (found := _breakdown(run.result))])]


def _breakdown(result: RunResult) -> Breakdown | None:
    plan = result.manifest.plan
    return breakdown_of(len(plan.cells), result.trials, result.per) if plan and result.cells_of("profile") else None
