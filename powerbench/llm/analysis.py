"""What a report says of a run of `llm`."""

from collections.abc import Iterator, Sequence
from typing import cast

from powerbench.core.flags import Flag
from powerbench.core.run import Manifest
from powerbench.llm import caveats, columns, prices, text
from powerbench.llm.cell import LlmCell
from powerbench.report import documents
from powerbench.results.analysis import Analysis, Derived
from powerbench.results.charts import PlotGroup
from powerbench.results.records import CellResult, LoadedRun, RunResult, TrialResult
from powerbench.results.summary import Summary


class LlmAnalysis(Analysis):
    """Gives a server's energy and latency at each level of load, and its price list."""

    title = "the server"

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        return caveats.flags_of(trials, manifest)

    def derive(
        self, cells: Sequence[CellResult], trials: Sequence[TrialResult], manifest: Manifest, per: str | None
    ) -> Derived:
        details: dict[str, object] = {"summed_devices": list(map(documents.device, manifest.devices))}
        if any(cast(LlmCell, cell.cell).options.prices for cell in cells):
            details["prices"] = prices.price_list(trials)
        return Derived(columns.with_columns(cells, trials), details)

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        return text.summary(result, cells)

    def figures(self, runs: Sequence[LoadedRun]) -> list[PlotGroup]:
        from powerbench.llm import figures

        return [figures.curve_group(runs)]
