"""What a report says of GEMMs: whether they kept to their regime, and how their energy follows their inputs."""

from collections.abc import Iterator, Sequence
from statistics import median
from types import MappingProxyType
from typing import cast

from powerbench.core.flags import Flag
from powerbench.core.run import Manifest
from powerbench.results.analysis import Analysis
from powerbench.results.charts import PlotGroup
from powerbench.results.records import CellResult, LoadedRun, RunResult, TrialResult
from powerbench.results.summary import Summary
from powerbench.workloads.gemm import text
from powerbench.workloads.gemm.cell import SAME_CLOCK_SHARE, GemmCell, GemmOp
from powerbench.workloads.gemm.experiments import EXPERIMENTS


class GemmAnalysis(Analysis):
    """Reports GEMM's cells and experiments."""

    title = "GEMM"
    op_phrase = "a GEMM of"
    loose_axes = ({"sms"}, {"sms", "regime"})
    experiments = MappingProxyType(
        {name: experiment.varied for name, experiment in EXPERIMENTS.items() if experiment.varied}
    )

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        """Flag the trials that were to run below the cap at one clock, and did not."""
        by_op: dict[GemmOp, list[TrialResult]] = {}
        for trial in trials:
            if isinstance(trial.cell, GemmCell) and trial.cell.regime == "uncapped":
                by_op.setdefault(trial.cell.op, []).append(trial)
        for op, op_trials in by_op.items():
            if op.as_run(manifest.settings).regime == "full":
                yield from ((trial, Flag.NOT_UNCAPPED) for trial in op_trials)
            else:
                yield from ((trial, Flag.CLOCK_DIFFERS) for trial in at_another_clock(op_trials))

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        return text.summary(result, cells)

    def figures(self, runs: Sequence[LoadedRun]) -> list[PlotGroup]:
        from powerbench.report.figures.bits import bits_group
        from powerbench.report.figures.costs import size_group
        from powerbench.report.figures.sweeps import families, sweep_group

        swept = families(runs, self)
        return [
            *sweep_group("patterns", "Input patterns", swept, "GEMM"),
            *bits_group(swept, "GEMM"),
            size_group(runs, "gemm", "GEMM", "side of the matrices", 2, _square_side),
        ]


def at_another_clock(trials: Sequence[TrialResult]) -> list[TrialResult]:
    """Return those of some trials whose clock differs from the usual one among them."""
    clocks_mhz = [(trial, trial.energy.sm_mhz) for trial in trials if trial.energy.sm_mhz]
    usual_mhz = median([mhz for _, mhz in clocks_mhz] or [0.0])
    return [trial for trial, mhz in clocks_mhz if abs(mhz / usual_mhz - 1) > SAME_CLOCK_SHARE]


def _square_side(cell: CellResult) -> int | None:
    """Return the side of a square GEMM's matrices, and None for any other shape."""
    return cast(int | None, cell.op.get("size"))
