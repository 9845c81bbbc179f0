"""Writes the HTML report on some runs, and a run's tables for a notebook."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from powerbench.report import history_text, job_text, meter_text, plan_text, study_text, summaries
from powerbench.report.cell_text import cells_table, has_sweeps
from powerbench.report.facts import run_facts
from powerbench.report.pages.rendering import render
from powerbench.report.text import Table, first_few, sensor_notes
from powerbench.results.records import LoadedRun, RunResult

if TYPE_CHECKING:
    from powerbench.results.charts import PlotGroup

MOST_ROWS = 2000
_MOST_NOTEBOOK_ROWS = 40


def page(
    runs: Sequence[LoadedRun], groups: "Sequence[PlotGroup]", first: Mapping[str, Table] = {}, fork: bool = False
) -> str:
    """Write the HTML report on some runs, with these groups of plots. `first` are tables to open with, by caption."""
    devices = dict.fromkeys(device.name for run in runs for device in run.stored.manifest.devices)
    return render(
        "runs.html",
        fork=fork,
        title=runs[0].label if len(runs) == 1 else f"{len(runs)} runs",
        devices=", ".join(devices),
        simulated=[run.label for run in runs if run.simulated],
        damage=[(run.label, note) for run in runs for note in run.result.damage],
        first=first,
        groups=groups,
        runs=[
            {
                "label": run.label,
                "findings": summaries.findings(run.result),
                "notes": _reader_notes(run.result),
                "flags": summaries.flag_counts(run.result),
                "controls": summaries.summary_of(run.result).controls + study_text.reference_sentences(run.result),
                "tables": _tables_by_caption(run.result),
                "facts": run_facts(run.result),
            }
            for run in runs
        ],
        most_rows=MOST_ROWS,
    )


def notebook(run: LoadedRun) -> str:
    """Write the HTML that a notebook shows for a run: its notes and the first rows of its tables, with no plots."""
    return render(
        "notebook.html",
        run=run,
        notes=_reader_notes(run.result),
        tables=_tables_by_caption(run.result),
        most_rows=_MOST_NOTEBOOK_ROWS,
    )


def _reader_notes(result: RunResult) -> list[str]:
    """Return the caveats that a page gives on a run: of its sensors, plan, logs, failures and missing parts."""
    manifest = result.manifest
    notes = sensor_notes(manifest.devices)
    if manifest.plan is not None:
        notes += [plan_text.IMPORTED_STUDY] if manifest.imported else first_few(summaries.plan_notes(manifest.plan))
    if manifest.imported is not None:
        notes += [*manifest.imported.power_notes, *manifest.imported.notes, *history_text.omission_notes(result)]
    notes += first_few(summaries.failure_notes(result)) + job_text.attempt_notes(result)
    notes += job_text.omission_notes(result)
    if not result.complete and not (result.damage or result.missing.tasks or manifest.failures):
        notes.append("This run is incomplete: it was stopped before its end.")
    return notes


def _tables_by_caption(result: RunResult) -> dict[str, Table]:
    """Return the tables that a page shows for a run, by their captions. Those with no rows are left out."""
    if result.manifest.plan is None:
        tables = {
            "Totals by label": history_text.labels_table(result),
            "Windows": meter_text.windows_table(result),
            "Nodes": job_text.nodes_table(result),
            "Windows by name": job_text.window_totals_table(result, indented=False),
        }
    else:
        sections = summaries.summary_of(result).sections
        tables = {
            "Experiments": study_text.experiments_table(result),
            "Measurements": cells_table(summaries.common_cells(result), has_sweeps(result)),
            **{section.caption: section.table for section in sections if section.table},
        }
    return {name: table for name, table in tables.items() if table.rows}
