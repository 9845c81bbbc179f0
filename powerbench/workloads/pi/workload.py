"""Pi as a workload."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

from powerbench.core.flags import Flag
from powerbench.workloads.pi import text
from powerbench.workloads.pi.cell import PiCell
from powerbench.workloads.pi.generators import DISTINCT_POINTS
from powerbench.workloads.pi.planning import PiEntry, pi_cells
from powerbench.workloads.pi.scaling import scalings
from powerbench.workloads.pi.trials import pi_trial
from powerbench.workloads.pi.work import Pi
from powerbench.workloads.protocol import Summary, Workload

if TYPE_CHECKING:
    from powerbench.campaign.order import Step
    from powerbench.campaign.plan_schema import PlanFile
    from powerbench.campaign.rig import Rig
    from powerbench.campaign.runner import Runner
    from powerbench.core.run import Manifest
    from powerbench.report.figures.panels import Group
    from powerbench.results.loading import LoadedRun
    from powerbench.results.records import CellResult, RunResult, TrialResult


class PiWorkload(Workload[PiCell]):
    cell_type, entry_type, title, op_phrase = PiCell, PiEntry, "Pi", "a Pi estimate from"
    columns: ClassVar[Mapping[str, type]] = {
        **dict.fromkeys(("pi", "pi_se", "samples", "samples_per_s", "energy_per_sample_j"), float),
        **{"generator": str, "groups": float, "group_size": float},
    }
    own_axes = ("samples", "generator", "groups", "group_size")

    def cells(self, entries: Sequence[PiEntry], file: PlanFile, rig: Rig) -> Iterator[PiCell]:
        return (cell for entry in entries for cell in pi_cells(entry, rig))

    def work(self, cell: PiCell, seed: int) -> Pi:
        return Pi(cell, seed)

    def trial(self, runner: Runner, step: Step, work: Pi) -> None:
        runner.pause()
        if runner.plan.recompile:
            runner.backend.clear_kernels()
        pi_trial(runner, step, work, runner.load(step, work))

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        for each in trials:
            if (
                isinstance(cell := each.cell, PiCell)
                and 2 * cell.pairs_an_item * cell.jobs > DISTINCT_POINTS[cell.generator]
            ):
                yield each, Flag.GENERATOR_REPEATS

    def own_columns(self, cell: PiCell, result: CellResult, trials: Sequence[TrialResult]) -> dict[str, Any]:
        return {
            "pi": 4 * fmean(each.trial.own.get("inside") or 0 for each in trials) / cell.samples,
            "pi_se": cell.standard_error(len(trials)),
            "samples_per_s": cell.samples / result.time_per_op_s if result.time_per_op_s else None,
            "energy_per_sample_j": result.energy_per_op_j and result.energy_per_op_j / cell.samples,
            **{name: getattr(cell, name) for name in self.own_axes},
        }

    def analyses(self, trials: Sequence[TrialResult]) -> dict[str, Sequence[Any]]:
        return {"scalings": scalings(trials)}

    def may_differ(self, a: Sequence[CellResult], b: Sequence[CellResult]) -> list[set[str]]:
        return [{"groups", "group_size"}]

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        return text.summary(result, cells)

    def figures(self, runs: Sequence[LoadedRun]) -> list[Group]:
        from powerbench.workloads.pi.figures import pi_figures

        return pi_figures(runs)
