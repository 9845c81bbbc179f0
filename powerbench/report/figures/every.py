"""Every chart that some runs have, in the order of a report."""

from collections.abc import Sequence
from dataclasses import replace

from powerbench.report.figures.levels import levels, unit_costs
from powerbench.report.figures.trace import traces
from powerbench.results.analysis import analyses_of
from powerbench.results.charts import Group
from powerbench.results.records import LoadedRun


def groups_of(runs: Sequence[LoadedRun]) -> list[Group]:
    """Groups of one name are joined. Traces do not overlay, so with several runs they come last."""
    analyses = analyses_of(each.cell for run in runs for each in run.result.cells.values())
    own = [group for analysis in analyses for group in analysis.figures(runs)]
    joined: dict[str, Group] = {}
    # A page opens with the answer in the user's own unit, where there is one.
    if any(run.result.units for run in runs):
        groups = [unit_costs(runs), *own, levels(runs), *traces(runs)]
    elif len(runs) == 1 and all(analysis.cells_are_results for analysis in analyses):
        groups = [levels(runs), *traces(runs), *own]
    else:
        groups = [levels(runs), *own, *traces(runs)]
    for group in groups:
        if group.panels:
            first = joined.setdefault(group.name, replace(group, panels=[]))
            joined[group.name] = replace(first, panels=[*first.panels, *group.panels])
    return list(joined.values())
