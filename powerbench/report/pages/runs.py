"""Writes the HTML report on some runs, and a run's tables for a notebook."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from powerbench.report import headline, history_text, job_text, plan_text, study_text, summaries, swing_text
from powerbench.report.cost import NO_RATES, Rates
from powerbench.report.facts import run_facts
from powerbench.report.method_text import method_paragraph
from powerbench.report.pages.rendering import render
from powerbench.report.run_tables import tables_by_caption
from powerbench.report.text import Table, first_few, sensor_notes
from powerbench.results.records import LoadedRun, RunResult

if TYPE_CHECKING:
    from powerbench.results.charts import PlotGroup

MOST_ROWS = 2000
_MOST_NOTEBOOK_ROWS = 40


def page(
    runs: Sequence[LoadedRun],
    groups: "Sequence[PlotGroup]",
    first: Mapping[str, Table] = {},
    fork: bool = False,
    rates: Rates = NO_RATES,
) -> str:
    """Write the HTML report on some runs, with these groups of plots. `first` are tables to open with, by caption.

    `rates` turn a recording's energy into money and emissions.
    """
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
                "key_values": headline.key_values(run.result, rates),
                "findings": _findings(run.result, rates),
                "notes": _reader_notes(run.result),
                "flags": summaries.flag_counts(run.result),
                "controls": summaries.summary_of(run.result).controls + study_text.reference_sentences(run.result),
                "tables": tables_by_caption(run.result, rates),
                "method": method_paragraph(run.result, rates),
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
        tables=tables_by_caption(run.result),
        most_rows=_MOST_NOTEBOOK_ROWS,
    )


def _findings(result: RunResult, rates: Rates) -> list[str]:
    """Return a page's findings on a run: its results, and for a recording what they cost and how its power swings."""
    swings = " ".join(swing_text.sentences(result))
    return summaries.findings(result) + headline.cost_findings(result, rates) + [swings] * bool(swings)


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
