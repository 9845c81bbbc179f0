"""Opens a run directory: whole, cut short or damaged."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from powerbench.core.cell import UnknownCell
from powerbench.core.errors import PowerbenchError
from powerbench.core.plan import Plan
from powerbench.core.run import Trial, Window
from powerbench.store import jobs
from powerbench.store.attempts import attempts_of, missing_at_end
from powerbench.store.batches import valid_batches
from powerbench.store.claims import read_claims
from powerbench.store.damage import Damage, lost_spans, manifest_notes, marks_notes, readings_notes
from powerbench.store.files import MANIFEST, reading
from powerbench.store.job_folder import part_folders
from powerbench.store.manifest import read_manifest
from powerbench.store.marks import StoredMarks, read_marks
from powerbench.store.measured import read_measured
from powerbench.store.migrations.failed_runs import with_failed_runs
from powerbench.store.migrations.format_1 import data_files
from powerbench.store.pending import read_pending
from powerbench.store.server_work import with_server_work
from powerbench.store.stored_run import StoredRun


def open_run(path: Path) -> StoredRun:
    """Open the run in a directory, which may also be named by its manifest. Nothing is written.

    The parts of a job are joined into one run. What is damaged is left out, and is named in the result's `damage`.
    """
    with reading(path):
        if path.name == MANIFEST and path.is_file():
            path = path.parent
        folders = part_folders(path)
        if not folders:
            problem = f"is not a run: it has no {MANIFEST}" if path.exists() else "does not exist"
            raise PowerbenchError(f"{path} {problem}")
    parts = []
    errors = []
    for folder in folders:
        try:
            parts.append(_open_part(folder))
        except PowerbenchError as error:
            errors.append(error)
    if not parts:
        raise errors[0]
    manifest = parts[0].manifest
    if manifest.plan or manifest.imported:
        return parts[0]
    with reading(path):
        claims = read_claims(path)
    attempts = attempts_of(parts, claims)
    run, log_folders = jobs.joined([attempt.parts for attempt in attempts])
    part_at = {part.path: part for part in parts}
    scraped = [(part_at[folder.path], folder) for folder in log_folders]
    measured = with_server_work(read_measured(path, log_folders), scraped)
    return replace(
        run,
        path=path if run.parts or claims else run.path,
        measured=measured,
        damage=replace(run.damage, notes=(*run.damage.notes, *measured.damage, *map(str, errors))),
        missing=missing_at_end(attempts),
        earlier_attempts=tuple(attempt.ending for attempt in attempts[:-1]),
    )


def _open_part(folder: Path) -> StoredRun:
    """Read the manifest, marks and batches of readings in one folder: an ordinary run, or one task's part of a job."""
    # Each file counts what is in the next, so in this order a writer that is still at work seems to have lost nothing.
    manifest, contents, intact = read_manifest(folder)
    marks_file, readings_file = data_files(folder, manifest)
    marks: StoredMarks[Any] = read_marks(marks_file, Window if manifest.plan is None else Trial)
    batches = valid_batches(readings_file)

    if manifest.plan is None:
        manifest = with_failed_runs(manifest, marks.valid)
    elif not _trials_fit_plan(marks.valid, manifest.plan):
        raise PowerbenchError(
            f"{marks_file.path} is damaged: a trial repeats or does not fit the plan"
            if intact
            else f"{folder / MANIFEST} is damaged: the trials do not fit its plan"
        )

    batches_written = max(contents.batches, *marks.batches_before, batches[-1].number + 1 if batches else 0)
    notes = (
        *manifest_notes(intact),
        *marks_notes(marks_file.path, marks.damaged_lines, len(marks.valid), contents.marks),
        *readings_notes(readings_file.path, batches, batches_written),
    )
    lost = lost_spans(
        readings_file,
        valid=batches,
        written_count=batches_written,
        batch_spans=contents.spans,
        device_count=len(manifest.devices),
    )
    return StoredRun(
        path=folder,
        manifest=manifest,
        trials=() if manifest.plan is None else tuple(marks.valid),
        windows=tuple(marks.valid) if manifest.plan is None else (),
        readings_file=readings_file,
        batches=batches,
        # After a lost batch they would hide that the run's end is lost.
        pending=() if lost else read_pending(folder, batch_number=batches_written),
        batches_before=marks.batches_before,
        damage=Damage(notes=notes, lost=lost, in_manifest=not intact),
        log_sizes=contents.window_logs,
    )


def _trials_fit_plan(trials: Sequence[Trial], plan: Plan) -> bool:
    """Whether each trial takes some time, and is a step of the plan that no other trial is."""
    steps = {trial.step for trial in trials if trial.end_ns > trial.start_ns}
    if len(steps) != len(trials):
        return False
    # How often an unknown workload's cells recur is not known.
    unknown_cells = {index for index, cell in enumerate(plan.cells) if isinstance(cell, UnknownCell)}
    return {trial.step for trial in trials if trial.cell not in unknown_cells} <= set(plan.steps())
