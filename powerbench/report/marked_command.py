"""Writes the report of `exec`, with the windows that its command marked."""

from typing import NamedTuple

from powerbench.report import documents, job_text, text
from powerbench.report.cost import Rates
from powerbench.report.meter_text import render_command
from powerbench.results.records import CommandResult, RunResult


class CommandWindows(NamedTuple):
    """What came of a command's marks."""

    recording: RunResult | None
    """The results of its recording, or None if it wrote no marks or they are lost."""
    failure: str | None = None
    """A sentence on why they are lost."""

    @property
    def notes(self) -> list[str]:
        """The sentences that say what the windows leave out, such as lines that were skipped."""
        if self.recording is not None:
            return job_text.omission_notes(self.recording)
        return [self.failure] if self.failure else []


def document(result: CommandResult, windows: CommandWindows, rates: Rates) -> documents.Document:
    """Describe a command for --json. The keys for its windows are those of `show`."""
    command = documents.command(result, rates)
    if windows.recording is not None:
        recording = documents.run(windows.recording, rates)
        return command | {key: recording[key] for key in ("window_totals", "work", "notes")}
    return command | {"notes": windows.notes} if windows.notes else command


def render(result: CommandResult, windows: CommandWindows, rates: Rates) -> str:
    """Write a command's report for the terminal, and under it the sums of its windows if it wrote marks."""
    report = render_command(result, rates)
    recording = windows.recording
    if recording is None or not recording.window_totals:
        return text.blocks([report], text.paragraphs(windows.notes))
    explained = {flag for run in result.counted for energy in run.energies for flag in energy.flags}
    flags = [flag for total in recording.window_totals for flag in total.energy.flags if flag not in explained]
    return text.blocks(
        [report],
        [f"The windows are summed over all {len(result.runs)} runs."] if len(result.runs) > 1 else [],
        text.table(*job_text.window_totals_table(recording, indented=True)),
        text.paragraphs(job_text.unit_findings(recording), "  "),
        text.paragraphs(windows.notes),
        text.advice(flags),
    )
