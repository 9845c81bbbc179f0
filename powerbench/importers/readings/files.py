"""Finds a folder's logs and reads them, on several cores if they are many."""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.importers.columns.power import has_numbers
from powerbench.importers.detection import LINES_SEARCHED, detect_log
from powerbench.importers.guessing.power import explain_missing_power, may_be_gpu_power
from powerbench.importers.options import ImportOptions
from powerbench.importers.readings.history.part import check_options
from powerbench.importers.readings.history.replies import is_reply, read_saved_replies
from powerbench.importers.readings.history.scrapes import are_scrapes, read_scrapes
from powerbench.importers.readings.history.series import MetricHistory
from powerbench.importers.readings.history.table import read_table
from powerbench.importers.readings.parts import LogPart, read_part
from powerbench.importers.tables.long_tables import find_long_table, power_rows
from powerbench.importers.tables.reader import ParsedLog, read_log
from powerbench.importers.tables.skipped import SkippedLines
from powerbench.importers.text.headings import list_headings
from powerbench.importers.text.lines import read_chunks
from powerbench.store.files import MANIFEST

_MOST_FILES = 100_000
_FILES_PER_WORKER = 500
"""A worker takes about as long to start as a hundred small files take to read."""
_MOST_WORKERS = 8


@dataclass(frozen=True)
class LogFile:
    """A log that has been read."""

    name: str
    parts: list[LogPart]
    """Its tables that have power."""
    tables_without_power: int
    skipped: SkippedLines
    history: MetricHistory | None = None
    """The series of a file of dcgm-exporter's history, which become a part together with those of any other files."""


def list_files(folder: Path) -> list[Path]:
    """Return the files under a folder in order of name, without hidden ones and those of stored runs."""
    paths: list[Path] = []
    for directory, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        if MANIFEST not in names:
            visible = (Path(directory, name) for name in sorted(names) if not name.startswith("."))
            paths += filter(Path.is_file, visible)
        if len(paths) > _MOST_FILES:
            raise LogError(f"{folder} holds over {_MOST_FILES:,} files, which is the limit")
    return paths


def read_file(path: Path, name: str, options: ImportOptions) -> LogFile:
    """Read one log, which messages call `name`. Refuse one that has no power."""
    try:
        chunks = read_chunks(path, is_document=is_reply)
        first = next(chunks, None)
        if first is None:
            raise LogError("it is empty")
        chunks = chain([first], chunks)
        lines = list(islice(first, LINES_SEARCHED))
        if len(lines) == 1 and is_reply(lines[0].text):
            return _history_file(name, read_saved_replies(lines[0].text), SkippedLines(), options)
        if are_scrapes(lines):
            return _history_file(name, *read_scrapes(chunks, options), options)
        log, long_table = find_long_table(detect_log(chunks, options.columns), options)
        if long_table and long_table.is_dcgm:
            return _history_file(name, *read_table(long_table, options), options)
        if long_table:
            log, options = power_rows(long_table, options)
        return _log_file(name, read_log(log, options), options)
    except LogError as error:
        raise LogError(printable(f"{name}: {error}")) from None


def read_files(folder: Path, paths: Sequence[Path], options: ImportOptions) -> Iterator[LogFile | LogError]:
    """Yield each of a folder's logs in order, or the error that refuses it."""
    read = partial(_read_or_refuse, folder, options)
    workers = min(len(paths) // _FILES_PER_WORKER, os.cpu_count() or 1, _MOST_WORKERS)
    if workers < 2:
        yield from map(read, paths)
        return
    context = multiprocessing.get_context("spawn")
    with context.Pool(workers, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)) as pool:
        yield from pool.imap(read, paths, chunksize=25)


def _history_file(name: str, history: MetricHistory, skipped: SkippedLines, options: ImportOptions) -> LogFile:
    """Return a file of dcgm-exporter's history. Refuse one that has no power."""
    history.check_has_readings()
    check_options(options)
    return LogFile(name, [], tables_without_power=0, skipped=skipped, history=history)


def _log_file(name: str, log: ParsedLog, options: ImportOptions) -> LogFile:
    """Return a file with a part for each of its tables that has power. Refuse one that has none."""
    if options.by or options.select:
        raise LogError("it is not dcgm-exporter's history, so it has no labels. Leave out --by and --select.")
    parts = [_keep_device(read_part(printable(name), log, table, options), options.device) for table in log.tables]
    with_power = [part for part in parts if any(readings.has_power for readings in part.gpus.values())]
    if not with_power:
        raise LogError(_explain_no_power(log, parts, options.device))
    return LogFile(name, with_power, tables_without_power=len(parts) - len(with_power), skipped=log.skipped)


def _read_or_refuse(folder: Path, options: ImportOptions, path: Path) -> LogFile | LogError:
    """Read one of a folder's logs. An error is returned, so that the other logs are still read."""
    try:
        return read_file(path, path.relative_to(folder).as_posix(), options)
    except LogError as error:
        return error


def _keep_device(part: LogPart, device: str | None) -> LogPart:
    """Return a part with only the GPU that --device names, or with all if it names none."""
    if device is None:
        return part
    gpus = {gpu: readings for gpu, readings in part.gpus.items() if device in (gpu.label, gpu.local_label, gpu.uuid)}
    labels = {gpu.label for gpu in gpus}
    return replace(part, gpus=gpus, left_out=[time for time in part.left_out if time.gpu in labels])


def _explain_no_power(log: ParsedLog, parts: Sequence[LogPart], device: str | None) -> str:
    """Return why a log whose rows could be read gives no power."""
    if device is not None and not any(part.gpus for part in parts):
        return f"it has no GPU {device}. It has: {', '.join(gpu.label for gpu in log.tables[0].gpus)[:300]}"
    layout = next((table.layout for table in log.tables if table.layout.powers), None)
    if layout is not None:
        tried = [power.heading for power in layout.powers]
        message = f"its power is not available in any row of {list_headings(tried)}"
        others = [
            heading
            for column, heading in enumerate(layout.header.headings)
            if heading not in tried and may_be_gpu_power(heading) and has_numbers(layout.sample, column)
        ]
        return f"{message}. Give --power-column with one of: {list_headings(others)}" if others else message
    return explain_missing_power(log.tables[0].layout.header.headings)
