"""Finds logs and reads them, on several cores if they are many."""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.importers.columns.power import why_no_power
from powerbench.importers.hints import Hints
from powerbench.importers.readings.parts import LogPart, has_power, read_part
from powerbench.importers.tables.reader import Log, read_log
from powerbench.importers.text.lines import from_ascii
from powerbench.store.files import MANIFEST

MOST_FILES = 100_000
_FILES_A_WORKER = 500


@dataclass(frozen=True)
class LogFile:
    """A log that has been read."""

    name: str
    log: Log
    parts: list[LogPart]
    """Those that tell power."""


def files_under(folder: Path) -> list[Path]:
    """A folder's files in order of name, without hidden ones and stored runs."""
    found: list[Path] = []
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        if MANIFEST not in names:
            found += [path for name in sorted(names) if name[0] != "." and (path := Path(place, name)).is_file()]
        if len(found) > MOST_FILES:
            raise LogError(f"{folder} holds over {MOST_FILES:,} files, which is the limit")
    return found


def read_file(path: Path, name: str, hints: Hints) -> LogFile | LogError:
    """Reads one log. The error is returned, so that a folder's other logs are still read."""
    try:
        log = read_log(path, hints)
        parts = [
            _with_chosen_gpu(read_part(printable(name), log, table, hints), hints) for table in log.tables.values()
        ]
        if not (useful := [each for each in parts if any(has_power(one.columns) for one in each.gpus.values())]):
            raise LogError(_why_no_power(log, parts, hints))
    except LogError as error:
        return LogError(printable(f"{name}: {from_ascii(str(error))}"))
    return LogFile(name, log, useful)


def read_files(folder: Path, paths: Sequence[Path], hints: Hints) -> Iterator[LogFile | LogError]:
    read = partial(_read_under, folder, hints)
    if (workers := min(len(paths) // _FILES_A_WORKER, os.cpu_count() or 1, 8)) < 2:
        yield from map(read, paths)
        return
    with multiprocessing.get_context("spawn").Pool(workers, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        yield from pool.imap(read, paths, chunksize=25)


def _read_under(folder: Path, hints: Hints, path: Path) -> LogFile | LogError:
    return read_file(path, path.relative_to(folder).as_posix(), hints)


def _with_chosen_gpu(read: LogPart, hints: Hints) -> LogPart:
    if hints.device is None:
        return read
    gpus = {gpu: each for gpu, each in read.gpus.items() if hints.device in (gpu.label, gpu.own_label, gpu.uuid)}
    labels = {gpu.label for gpu in gpus}
    return replace(read, gpus=gpus, left_out=[each for each in read.left_out if each.gpu in labels])


def _why_no_power(log: Log, parts: Sequence[LogPart], hints: Hints) -> str:
    tables = list(log.tables.values())
    if hints.device is not None and not any(each.gpus for each in parts):
        return f"it has no GPU {hints.device}. It has: {', '.join(gpu.label for gpu in tables[0].gpus)[:300]}"
    if any(table.layout.powers for table in tables):
        return "its power is not available in any row"
    return why_no_power(tables[0].layout.header.columns)
