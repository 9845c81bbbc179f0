"""Collects every plot that some runs have, in the order of a report."""

from collections.abc import Sequence
from dataclasses import replace

from powerbench.report.figures.levels import levels_group, unit_costs_group
from powerbench.report.figures.phases import phases_group
from powerbench.report.figures.spectrum import spectrum_group
from powerbench.report.figures.trace import trace_groups
from powerbench.results.analysis import analyses_of
from powerbench.results.charts import PlotGroup
from powerbench.results.records import LoadedRun


def groups_of(runs: Sequence[LoadedRun]) -> list[PlotGroup]:
    """Return every group of plots for some runs, in the order of a report. Groups that share a name are joined."""
    analyses = analyses_of(cell.cell for run in runs for cell in run.result.cells.values())
    of_workloads = [group for analysis in analyses for group in analysis.figures(runs)]
    # The answer in the user's own unit comes first, and what the sensor read comes last.
    answers = [unit_costs_group(runs), phases_group(runs), *of_workloads, levels_group(runs)]
    groups = [*answers, *trace_groups(runs), spectrum_group(runs)]
    joined: dict[str, PlotGroup] = {}
    for group in groups:
        if group.panels:
            first = joined.setdefault(group.name, replace(group, panels=[]))
            joined[group.name] = replace(first, panels=[*first.panels, *group.panels])
    return list(joined.values())
