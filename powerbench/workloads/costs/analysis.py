"""What a report says of `costs`, and of the patterns of memory traffic."""

from collections.abc import Hashable, Iterator, Sequence

from powerbench.core.flags import Flag
from powerbench.core.run import Manifest
from powerbench.results.analysis import Analysis, Derived
from powerbench.results.charts import PlotGroup
from powerbench.results.records import CellResult, LoadedRun, RunResult, TrialResult
from powerbench.results.summary import Summary
from powerbench.workloads.costs import text
from powerbench.workloads.costs.rows import cost_rows
from powerbench.workloads.gemm.analysis import GemmAnalysis, at_another_clock


class CostsAnalysis(Analysis):
    """Reports the cost of a byte or a flop of each resource, and the energy roofline that follows from them."""

    title = "costs"
    ops_are_alike = False
    loose_axes = ({"sms"},)

    def derive(
        self, cells: Sequence[CellResult], trials: Sequence[TrialResult], manifest: Manifest, per: str | None
    ) -> Derived:
        return Derived(cells, {"costs": cost_rows(cells, trials)})

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        return text.costs_summary(result, cells)

    def figures(self, runs: Sequence[LoadedRun]) -> list[PlotGroup]:
        from powerbench.workloads.costs.plots import costs_group, roofline_group

        return [roofline_group(runs), costs_group(runs)]


class TrafficAnalysis(Analysis):
    """Reports how the energy of reading memory follows its bits, as GEMM's analysis does for a product."""

    title = "memory traffic"
    op_phrase = "a pass that reads"
    loose_axes = ({"sms"},)
    experiments = GemmAnalysis.experiments

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        """Flag the trials on a part of the chip that ran at another clock than the rest of their op's."""
        by_op: dict[Hashable, list[TrialResult]] = {}
        for trial in trials:
            if trial.cell.axes().sms:
                by_op.setdefault(trial.cell.traits.family, []).append(trial)
        for op_trials in by_op.values():
            yield from ((trial, Flag.CLOCK_DIFFERS) for trial in at_another_clock(op_trials))

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        return text.traffic_summary(result, cells)

    def figures(self, runs: Sequence[LoadedRun]) -> list[PlotGroup]:
        from powerbench.report.figures.bits import bits_group
        from powerbench.report.figures.sweeps import families, sweep_group

        swept = families(runs, self)
        groups = [*sweep_group("patterns", "Patterns read from memory", swept, "pass"), *bits_group(swept, "pass")]
        return [group.with_prefix("memory-") for group in groups]
