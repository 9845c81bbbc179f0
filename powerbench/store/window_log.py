"""Writes one process's windows into the runs that are being recorded. docs/runs.md describes the files.

Each window is written as it closes, so that a worker that is killed loses none. Only a process that stores the readings
too holds its windows back for a moment: writing one by one doubles what a marker costs.
"""

import itertools
import json
import logging
import os
import platform
import struct
import threading
import zlib
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from powerbench.core.formats import printable, shortened
from powerbench.store import checksums

FOLDER, NAMES, RECORDS, FAILED = "measured", ".jsonl", ".bin", ".failed"
MOST_NAMES, MOST_UNITS = 1000, 100
OTHERS = "(other names)"
"""Stands for every name past the limit."""
_WINDOW, _COUNT = struct.Struct("<Iqqqq"), struct.Struct("<Iqqqd")
_LONGEST_NAME = 200
_MOST_HELD = 64


class Watched(Protocol):
    """A device that a window is on."""

    @property
    def card(self) -> str: ...


class LogEntry(NamedTuple):
    """A window's place in a log. Numbers count from 1, and 0 is none."""

    log: "WindowLog"
    number: int
    parent: int
    label: int


class WindowLog:
    """Its files are made with the first window. A run that cannot be written never stops the program."""

    def __init__(self, runs: Sequence[Path], holds: bool = False) -> None:
        self.holds = holds
        """Whether windows may wait for `flush`."""
        self._held = deque[tuple[LogEntry, tuple[int, int] | None, Mapping[str, float] | None]]()
        self._stems = [run / FOLDER / f"{os.getpid()}-{os.urandom(4).hex()}" for run in runs]
        self._lock = threading.RLock()
        self._files: dict[Path, tuple[int, int]] | None = None
        self._labels: dict[object, int] = {}
        self._units: dict[str, int] = {}
        self._numbers, self._definitions = itertools.count(1), itertools.count(1)

    def entry(self, parent: LogEntry | None, name: object, devices: tuple[Watched, ...], by_default: bool) -> LogEntry:
        """A place for a window that is about to open."""
        within, above = (parent.label, parent.number) if parent is not None and parent.log is self else (0, 0)
        text = "(unnamed)" if name is None else str(name)
        if (label := self._labels.get((within, text, devices, by_default))) is None:
            with self._lock:
                key = within, text if len(self._labels) < MOST_NAMES else OTHERS, devices, by_default
                if (label := self._labels.get(key)) is None:
                    cards = [device.card for device in devices]
                    label = self._define(name=_shown(key[1]), within=within, cards=cards, by_default=by_default)
                    self._labels[key] = label
        return LogEntry(self, next(self._numbers), above, label)

    def add(self, entry: LogEntry, marks_ns: tuple[int, int] | None, counts: Mapping[str, float] | None) -> None:
        """A window that has closed, and what it has counted so far; or with no marks, what it counts later."""
        self._held.append((entry, marks_ns, counts))
        if not self.holds or len(self._held) >= _MOST_HELD:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            records = b""
            while self._held:
                entry, marks_ns, counts = self._held.popleft()
                if counts:
                    records += self._count_records(entry, counts)
                if marks_ns:
                    records += _sealed(_WINDOW.pack(entry.label, entry.number, entry.parent, *marks_ns))
            if records:
                self._write(1, records)

    def leave(self, run: Path) -> None:
        """Write no more to a run."""
        with self._lock:
            self.flush()
            self._stems = [stem for stem in self._stems if stem.parent.parent != run]
            for stem in [stem for stem in self._files or () if stem not in self._stems]:
                self._close(stem)

    def _define(self, **definition: object) -> int:
        number = next(self._definitions)
        self._write(0, _line({"id": number, **definition}))
        return number

    def _count_records(self, entry: LogEntry, amounts: Mapping[str, float]) -> bytes:
        records = b""
        for unit, amount in amounts.items():
            if unit not in self._units and len(self._units) < MOST_UNITS:
                self._units[unit] = self._define(unit=_shown(unit))
            if unit in self._units:
                records += _sealed(_COUNT.pack(self._units[unit], entry.number, 0, 0, amount))
        return records

    def _write(self, which: int, data: bytes) -> None:
        with self._lock:
            if self._files is None:
                self._files = {}
                for stem in self._stems:
                    self._open(stem)
                self._write(0, _line({"host": platform.node()}))
            for stem, files in list(self._files.items()):
                try:
                    rest = data
                    while rest := rest[os.write(files[which], rest) :]:
                        pass
                except OSError as error:
                    self._close(stem)
                    _give_up(stem, error)

    def _open(self, stem: Path) -> None:
        assert self._files is not None
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        try:
            stem.parent.mkdir(exist_ok=True)
            names, records = (os.open(stem.with_suffix(suffix), flags, 0o666) for suffix in (NAMES, RECORDS))
            self._files[stem] = names, records
        except OSError as error:
            _give_up(stem, error)

    def _close(self, stem: Path) -> None:
        assert self._files is not None
        for file in self._files.pop(stem):
            with suppress(OSError):
                os.close(file)


def sizes(run: Path) -> dict[str, int]:
    """The length of each file of windows in a run."""
    return {file.name: file.stat().st_size for file in sorted((run / FOLDER).glob("*")) if file.suffix != FAILED}


def _give_up(stem: Path, error: OSError) -> None:
    run = printable(str(stem.parent.parent))
    logging.getLogger("powerbench").warning("powerbench: cannot store more windows in %s: %s", run, error.strerror)
    # An empty file needs no room on the disk.
    with suppress(OSError):
        stem.with_suffix(FAILED).touch()


def _sealed(record: bytes) -> bytes:
    return record + zlib.crc32(record).to_bytes(4, "little")


def _shown(text: str) -> str:
    return shortened(printable(text[: _LONGEST_NAME + 1]), _LONGEST_NAME)


def _line(content: dict[str, object]) -> bytes:
    return json.dumps(checksums.with_checksum(content)).encode() + b"\n"
