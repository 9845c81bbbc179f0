"""Collects the tables that a person reads of a run, as a page, a notebook and LaTeX show them."""

from powerbench.report import history_text, job_text, meter_text, study_text, summaries, swing_text
from powerbench.report.cell_text import cells_table, has_sweeps
from powerbench.report.cost import NO_RATES, Rates
from powerbench.report.text import Table
from powerbench.results.records import RunResult


def tables_by_caption(result: RunResult, rates: Rates = NO_RATES) -> dict[str, Table]:
    """Return a run's tables by their captions, with the answer first. Those with no rows are left out."""
    if result.manifest.plan is None:
        tables = {
            "Totals by label": history_text.labels_table(result, rates),
            "Work": job_text.work_table(result),
            "Windows by name": job_text.window_totals_table(result, indented=False, with_work=False),
            "Nodes": job_text.nodes_table(result),
            "Devices and marks" if result.windows else "Devices": meter_text.windows_table(result),
            "Swings": swing_text.swings_table(result),
        }
    else:
        sections = summaries.summary_of(result).sections
        tables = {
            "Experiments": study_text.experiments_table(result),
            "Measurements": cells_table(summaries.common_cells(result), has_sweeps(result)),
            **{section.caption: section.table for section in sections if section.table},
        }
    return {name: table for name, table in tables.items() if table.rows}
