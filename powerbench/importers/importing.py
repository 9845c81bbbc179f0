"""Imports logs as a run. Nothing is written until all of the input has been read."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.core.plan import Plan
from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.run import FORMAT_VERSION, Manifest, Trial, Window
from powerbench.core.secret import PROMETHEUS_TOKEN
from powerbench.importers.marks.placing import describe_overhangs, place_marks
from powerbench.importers.marks.reading import MarksFile, read_marks
from powerbench.importers.options import ImportOptions, ServerRange
from powerbench.importers.readings.files import list_files, read_file, read_files
from powerbench.importers.readings.history.part import check_options
from powerbench.importers.storing.collection import LogCollection
from powerbench.importers.storing.devices import identify_devices
from powerbench.store.files import MANIFEST, check_unused, new_directory
from powerbench.store.imported import write_imported


def import_logs(source: Path, marks_path: Path | None, options: ImportOptions, out: Path | None) -> Path:
    """Store a log, or a folder of logs, as a run, and return the run's directory.

    Args:
        source: A log, a folder of logs, or `-` for the standard input.
        marks_path: A CSV file of named start and end times, which become the run's windows.
        options: What the user says about the logs.
        out: The directory to store the run in, or None for a new one in the usual place.

    Raises:
        LogError: The input is no log, or can be read in more than one way.
    """
    if out is not None:
        check_unused(out)
    if (source / MANIFEST).is_file():
        raise LogError(f"{source} is a run already. `powerbench show` prints it.")
    marks = read_marks(marks_path, options.day_first) if marks_path else None
    logs = LogCollection("standard input" if str(source) == "-" else str(source))
    plan: Plan | None = None
    trials: list[Trial] = []
    if source.is_dir():
        plan, trials = _read_folder(source, logs, options)
    else:
        logs.add_file(read_file(source, logs.source, options))
    if plan and marks:
        raise LogError(f"{source} is in the study's layout, where each file is a trial. Leave out --marks.")
    logs.finish_history(options)
    if not logs.parts:
        raise LogError(" ".join([f"{source} holds no log that can be read.", *logs.notes.sentences([])]))
    return _write_run(logs, plan, trials or _place(marks, logs, options), out)


def import_from_server(server: ServerRange, marks_path: Path | None, options: ImportOptions, out: Path | None) -> Path:
    """Store dcgm-exporter's history on a Prometheus server as a run, and return the run's directory.

    Args:
        server: The server, and the time to import. A token is taken from `POWERBENCH_PROMETHEUS_TOKEN`.
        marks_path: A CSV file of named start and end times, which become the run's windows.
        options: The GPUs to keep, and the labels to total by.
        out: The directory to store the run in, or None for a new one in the usual place.

    Raises:
        LogError: The server cannot be read, or has no such history.
    """
    # Only this way in needs an HTTP client, which is slow to load.
    from powerbench.core.urls import check_server_url
    from powerbench.importers.readings.history.server import fetch_history

    check_server_url(server.url, PROMETHEUS_TOKEN, example="http://localhost:9090")
    check_options(options)
    if out is not None:
        check_unused(out)
    marks = read_marks(marks_path, options.day_first) if marks_path else None
    logs = LogCollection(server.url)
    try:
        logs.add_history(server.url, fetch_history(server, options))
    except LogError as error:
        raise LogError(printable(f"{server.url}: {error}")) from None
    logs.finish_history(options)
    return _write_run(logs, None, _place(marks, logs, options), out)


def _place(marks: MarksFile | None, logs: LogCollection, options: ImportOptions) -> list[Window]:
    """Return the marks as windows on the logs' clock, and note those that reach beyond the logs."""
    windows = place_marks(marks, logs.parts, options.timezone) if marks else []
    for description in describe_overhangs(windows, logs.parts):
        logs.notes.add("Marks that reach outside the log", description)
    return windows


def _read_folder(folder: Path, logs: LogCollection, options: ImportOptions) -> tuple[Plan | None, list[Trial]]:
    """Add a folder's logs to a collection. Return its plan and trials if it is in the published study's layout."""
    # The study's sweeps need the number formats, which can take longer to import than a log takes to read.
    from powerbench.importers.storing.study import parse_study_path, read_study

    study_files = {path: parse_study_path(path) for path in list_files(folder)}
    if any(study_files.values()):
        for path in (path for path, study_file in study_files.items() if study_file is None):
            logs.notes.add("Files left out, since the study has no such name", path.relative_to(folder).as_posix())
        return read_study(folder, list(filter(None, study_files.values())), logs, options)
    for file in read_files(folder, list(study_files), options):
        try:
            if isinstance(file, LogError):
                raise file
            logs.add_file(file)
        except LogError as error:
            logs.notes.add("Files left out", str(error))
    return None, []


def _write_run(
    logs: LogCollection, plan: Plan | None, marks: Sequence[Trial] | Sequence[Window], out: Path | None
) -> Path:
    """Write the logs as a run, and return its directory. A failure leaves no new directory behind."""
    ids, devices, index_of = identify_devices(logs.parts)
    if plan is not None:
        # A study is of one GPU, which may have had another index on another day.
        ids = ids[:1]
        devices = devices[:1]
        index_of = dict.fromkeys(index_of, 0)
    manifest = Manifest(
        FORMAT_VERSION,
        "recording" if plan is None else "plan",
        devices,
        (DEFAULT_MODEL,) * len(devices),
        plan=plan,
        ids=ids,
        imported=logs.provenance(index_of),
    )
    existed = out is not None and out.exists()
    path = new_directory(out, "import")
    try:
        write_imported(path, manifest, logs.series(index_of), marks)
    except BaseException:
        if not existed:
            with suppress(OSError):
                path.rmdir()
        raise
    return path
