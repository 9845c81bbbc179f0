"""The user's ops as a workload."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from powerbench.benchmarking import columns, text
from powerbench.benchmarking.cell import OwnCell
from powerbench.benchmarking.turns import Turns
from powerbench.core.flags import Flag
from powerbench.workloads.gemm.experiments import EXPERIMENTS
from powerbench.workloads.protocol import Summary, Varied, Workload

if TYPE_CHECKING:
    from powerbench.campaign.order import Step
    from powerbench.campaign.rig import Rig
    from powerbench.campaign.runner import Runner
    from powerbench.core.run import Manifest
    from powerbench.report.figures.panels import Group
    from powerbench.results.loading import LoadedRun
    from powerbench.results.records import CellResult, RunResult, TrialResult


class OwnWorkload(Workload[OwnCell]):
    """`bench` makes its cells and loads their ops, so it has no table in plans, and no work to make."""

    cell_type, title = OwnCell, "your ops"

    def cells(self, *_: object) -> list[OwnCell]:
        return []

    def work(self, cell: OwnCell, seed: int) -> None:
        return None

    def reopened(self, manifest: Manifest, device: str | None) -> Rig:
        from powerbench.benchmarking.preparing import reopened

        return reopened(manifest, None, device)

    def prepare(self, runner: Runner, cells: Sequence[OwnCell]) -> None:
        runner.kept(Turns).choose_lengths()

    def trial(self, runner: Runner, step: Step, work: None) -> None:
        runner.kept(Turns).take(step)

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        short = columns.short_of_precision(trials)
        for each in trials:
            assert isinstance(each.cell, OwnCell)
            yield from ((each, flag) for flag in each.cell.flags)
            if each.cell in short:
                yield each, Flag.PRECISION_NOT_REACHED

    def compared(self, cells: Sequence[CellResult], trials: Sequence[TrialResult], per: str | None) -> list[CellResult]:
        return columns.compared(cells, trials, per)

    def varied(self, experiment: str) -> Varied | None:
        return EXPERIMENTS[experiment].varied if experiment in EXPERIMENTS else None

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        return text.summary(cells, result.per)

    def figures(self, runs: Sequence[LoadedRun]) -> list[Group]:
        from powerbench.benchmarking import figures
        from powerbench.report.figures.bits import bits_group
        from powerbench.report.figures.sweeps import families, sweep_group

        found = families(runs, self)
        swept = [*sweep_group("patterns", "Input patterns", found, "op"), *bits_group(found, "op")]
        # A report may have the same figures of GEMMs.
        return [
            figures.sweep_group(runs),
            figures.pareto_group(runs),
            *(
                replace(each, name=f"op-{each.name}", panels=[replace(x, name=f"op-{x.name}") for x in each.panels])
                for each in swept
            ),
        ]
