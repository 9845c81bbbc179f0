"""What a report says of the two memory workloads."""

from collections.abc import Sequence
from types import MappingProxyType

from powerbench.results.analysis import Analysis, Varied
from powerbench.results.charts import PlotGroup
from powerbench.results.records import LoadedRun
from powerbench.workloads.memory.cell import FLIPS

_ANY_SIZE = ({"size_bytes"},)
"""The default size follows the card's memory, so two cards' runs may differ in it."""


class HoldAnalysis(Analysis):
    """Reports memory that is held, by the common columns alone."""

    title = "held memory"
    loose_axes = _ANY_SIZE


class FlipAnalysis(Analysis):
    """Draws a pass's energy against the bits that it flips."""

    title = "bit flips"
    op_phrase = "a pass over"
    loose_axes = _ANY_SIZE
    experiments = MappingProxyType({FLIPS: Varied("Bits flipped in memory", "bits flipped in each word")})

    def figures(self, runs: Sequence[LoadedRun]) -> list[PlotGroup]:
        from powerbench.report.figures.sweeps import families, sweep_group

        return sweep_group("flips", "Memory", families(runs, self), "pass")
