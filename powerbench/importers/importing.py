"""`powerbench import`. Nothing is written until all of the input has been read."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from powerbench.core.errors import LogError
from powerbench.core.plan import Plan
from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.run import FORMAT_VERSION, Manifest, Trial
from powerbench.importers.hints import Hints
from powerbench.importers.marks.reading import place_marks, read_marks
from powerbench.importers.readings.files import files_under, read_file, read_files
from powerbench.importers.storing.collection import LogCollection
from powerbench.store.files import MANIFEST, check_unused, new_directory
from powerbench.store.imported import write_imported


def import_logs(source: Path, marks_path: Path | None, hints: Hints, out: Path | None) -> Path:
    """Stores a log or a folder of logs as a run, and gives its directory."""
    if out is not None:
        check_unused(out)
    if (source / MANIFEST).is_file():
        raise LogError(f"{source} is a run already. `powerbench show` prints it.")
    marks = marks_path and read_marks(marks_path, hints)
    logs = LogCollection("standard input" if str(source) == "-" else str(source))
    plan, trials = None, list[Trial]()
    if not source.is_dir():
        for read in logs.accept(read_file(source, logs.source, hints)):
            logs.add(read)
    else:
        plan, trials = _read_folder(source, logs, hints)
        if plan and marks:
            raise LogError(f"{source} is in the study's layout, where each file is a trial. Leave out --marks.")
    imported = logs.imported()
    if not logs.parts:
        raise LogError(" ".join([f"{source} holds no log that can be read.", *imported.notes]))

    windows = place_marks(marks, logs.parts, hints.timezone) if marks else []
    places, ids, devices = logs.devices()
    if plan is not None:
        # A study's GPU may have had another index on another day.
        places, ids, devices = dict.fromkeys(places, 0), ids[:1], devices[:1]
    manifest = Manifest(
        FORMAT_VERSION,
        "recording" if plan is None else "plan",
        tuple(devices),
        (DEFAULT_MODEL,) * len(devices),
        plan=plan,
        ids=tuple(ids),
        imported=imported,
    )
    was_there = out is not None and out.exists()
    path = new_directory(out, "import")
    try:
        write_imported(path, manifest, logs.series(places), trials or windows)
    except BaseException:
        if not was_there:
            with suppress(OSError):
                path.rmdir()
        raise
    # Arrow keeps what it has freed, and the run is about to be read again.
    pa.default_memory_pool().release_unused()
    return path


def _read_folder(folder: Path, logs: LogCollection, hints: Hints) -> tuple[Plan | None, list[Trial]]:
    # The study's sweeps need the number formats, which can take longer to import than a log takes to read.
    from powerbench.importers.storing.study import read_study, study_file

    files = {path: study_file(path) for path in files_under(folder)}
    if study := list(filter(None, files.values())):
        for path in (path for path, known in files.items() if known is None):
            logs.note("Files left out, since the study has no such name", path.relative_to(folder).as_posix())
        return read_study(folder, study, logs, hints)
    for file in read_files(folder, list(files), hints):
        try:
            for read in logs.accept(file):
                logs.add(read)
        except LogError as error:
            logs.note("Files left out", str(error))
    return None, []
