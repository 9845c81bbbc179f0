"""Opens a run directory: whole, cut short or damaged."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from powerbench.core.cell import UnknownCell
from powerbench.core.errors import PowerbenchError
from powerbench.core.plan import Plan
from powerbench.core.run import FAILED_SUFFIX, Failure, Manifest, Trial, Window, run_label
from powerbench.store import jobs
from powerbench.store.batches import Batch, sound_batches
from powerbench.store.damage import Damage, lost_spans, manifest_notes, marks_notes, readings_notes
from powerbench.store.files import MANIFEST, READINGS, TRIALS, WINDOWS, reading
from powerbench.store.job_folder import part_folders
from powerbench.store.manifest import read_manifest
from powerbench.store.marks import StoredMarks, read_marks
from powerbench.store.measured import read_measured
from powerbench.store.stored_run import StoredRun


def open_run(path: Path) -> StoredRun:
    with reading(path):
        if path.name == MANIFEST and path.is_file():
            path = path.parent
        if not (folders := part_folders(path)):
            problem = f"is not a run: it has no {MANIFEST}" if path.exists() else "does not exist"
            raise PowerbenchError(f"{path} {problem}")
    parts, errors = [], []
    for folder in folders:
        try:
            parts.append(_open_part(folder))
        except PowerbenchError as error:
            errors.append(error)
    if not parts:
        raise errors[0]
    manifest = parts[0].manifest
    if manifest.plan or manifest.imported or manifest.format == 1:
        return parts[0]
    run, log_folders = jobs.joined(parts)
    measured = read_measured(path, log_folders)
    damage = replace(run.damage, notes=(*run.damage.notes, *measured.damage, *map(str, errors)))
    return replace(
        run, path=path if run.parts else run.path, measured=measured, damage=damage, missing=jobs.missing(parts)
    )


def _open_part(path: Path) -> StoredRun:
    # Each file counts what is in the next, so in this order a writer that is still at work seems to have lost nothing.
    manifest, contents, intact = read_manifest(path)
    marks_path = path / (WINDOWS if manifest.plan is None else TRIALS)
    marks: StoredMarks[Any]
    if manifest.plan is None:
        marks = read_marks(marks_path, Window, contents is not None)
        trials, windows = (), tuple(marks.sound)
        manifest = _with_failed_runs(manifest, windows)
    else:
        marks = read_marks(marks_path, Trial, contents is not None)
        trials, windows = tuple(marks.sound), ()
        if not _fit(trials, manifest.plan):
            raise PowerbenchError(
                f"{marks_path} is damaged: a trial repeats or does not fit the plan"
                if intact
                else f"{path / MANIFEST} is damaged: the trials do not fit its plan"
            )
    if contents is None:
        damage = Damage(tuple(manifest_notes(intact)), in_manifest=not intact)
        return StoredRun(path, manifest, trials, windows, None, marks.batches_before, damage)

    batches = _sound_batches(path / READINGS)
    written = max(contents.batches, *marks.batches_before, batches[-1].number + 1 if batches else 0)
    notes = (
        *manifest_notes(intact),
        *marks_notes(marks_path, marks.damaged_lines, len(marks.sound), contents.marks),
        *readings_notes(path / READINGS, batches, written),
    )
    lost = lost_spans(path / READINGS, batches, written, contents.spans, len(manifest.devices))
    damage = Damage(notes, lost, not intact)
    return StoredRun(path, manifest, trials, windows, batches, marks.batches_before, damage, contents.window_logs)


def _with_failed_runs(manifest: Manifest, windows: Sequence[Window]) -> Manifest:
    """Add the failures that an older `exec` stored only in the names of its windows."""
    if manifest.command is None or manifest.failures:
        return manifest
    labels = [run_label(window.name) for window in windows if window.name.endswith(FAILED_SUFFIX)]
    reason = "it did not exit with status 0"
    return replace(manifest, failures=tuple(Failure(label, reason, reason) for label in labels if label))


def _sound_batches(path: Path) -> list[Batch]:
    if not path.exists():
        return []
    with reading(path), path.open("rb", buffering=1 << 18) as file:
        return list(sound_batches(file))


def _fit(trials: Sequence[Trial], plan: Plan) -> bool:
    """Whether each trial takes some time, and is a step of the plan that no other is."""
    # How often an unknown workload's cells recur is not known.
    unknown = {index for index, cell in enumerate(plan.cells) if isinstance(cell, UnknownCell)}
    steps = {trial.step for trial in trials if trial.end_ns > trial.start_ns}
    return len(steps) == len(trials) and {step for step in steps if step[1] not in unknown} <= set(plan.steps())
