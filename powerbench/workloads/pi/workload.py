"""Pi as a workload."""

from collections.abc import Iterator, Sequence

from powerbench.campaign.order import PlannedTrial
from powerbench.campaign.pipeline import Pipeline
from powerbench.campaign.plan_schema import PlanFile
from powerbench.campaign.rig import Rig
from powerbench.campaign.workload import Workload
from powerbench.workloads.pi.cell import PiCell
from powerbench.workloads.pi.planning import PiEntry, pi_cells
from powerbench.workloads.pi.trials import run_pi_trial
from powerbench.workloads.pi.work import Pi


class PiWorkload(Workload[PiCell]):
    """Estimates π by Monte Carlo, as a plan's [[pi]] tables ask."""

    entry_type = PiEntry

    def cells(self, entries: Sequence[PiEntry], file: PlanFile, rig: Rig) -> Iterator[PiCell]:
        return (cell for entry in entries for cell in pi_cells(entry, rig))

    def work(self, cell: PiCell, seed: int) -> Pi:
        return Pi(cell, seed)

    def trial(self, pipeline: Pipeline, planned: PlannedTrial, work: Pi) -> None:
        pipeline.pause()
        if pipeline.plan.recompile:
            pipeline.backend.clear_kernels()
        run_pi_trial(pipeline, planned, work, pipeline.load(planned, work))
