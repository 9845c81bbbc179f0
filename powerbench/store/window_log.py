"""Writes one process's table of windows into a run that is being recorded. docs/runs.md describes the files.

A row is written as its window closes, so that a worker that is killed loses none. It is written again once the GPU has
reached its marks, and the later version counts.
"""

import itertools
import json
import logging
import os
import platform
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from powerbench.core.flags import Flag
from powerbench.core.formats import printable, shortened
from powerbench.core.window_table import ShareClaim
from powerbench.store import checksums

FOLDER, NAMES, RECORDS, FAILED = "measured", ".jsonl", ".bin", ".failed"
MOST_UNITS = 100
_ROW, _COUNT = struct.Struct("<Iqqqq"), struct.Struct("<Iqqqd")
_LONGEST_NAME = 200
_MOST_KINDS_KEPT = 10_000
"""A program that names each window anew would fill the memory. A kind that was forgotten is just defined again."""


class WindowKind(NamedTuple):
    """What a row says besides its numbers. It is stored once, as a line that rows refer to."""

    name: str
    cards: tuple[str, ...]
    by_default: bool
    """Whether the program named no device."""
    parent_is_guess: bool
    flags: tuple[Flag, ...]


class WindowRow(NamedTuple):
    """One window. A process numbers its windows from 1, and 0 stands for no parent."""

    kind: WindowKind
    number: int
    parent: int
    start_ns: int
    end_ns: int


class WindowLog:
    """The two files of one process in one run, which are made with the first row. It never stops the program.

    Threads must take turns in using it. With `of_marks`, its rows come from the lines that `exec`'s command writes.
    """

    def __init__(self, run: Path, *, of_marks: bool = False) -> None:
        self._of_marks = of_marks
        self._stem = run / FOLDER / f"{os.getpid()}-{os.urandom(4).hex()}"
        self._files: dict[str, int] = {}
        self._kinds: dict[WindowKind, int] = {}
        self._units: dict[str, int | None] = {}
        self._ids = itertools.count(1)
        self._claim: ShareClaim | None = None
        self._stays_open = True
        self._has_failed = False
        self._owes_sign_of_failure = False

    def add_row(self, row: WindowRow, claim: ShareClaim) -> None:
        """Store a row, or a later version of one. `claim` is the process's so far."""
        if claim != self._claim:
            self._claim = claim
            self._write_line({"host": platform.node(), "claim": int(claim), "of_marks": self._of_marks})
        if row.kind not in self._kinds:
            if len(self._kinds) >= _MOST_KINDS_KEPT:
                self._kinds.clear()
            self._kinds[row.kind] = self._define(**row.kind._replace(name=_shown(row.kind.name))._asdict())
        self._write(RECORDS, _with_checksum(_ROW.pack(self._kinds[row.kind], *row[1:])))

    def add_counts(self, number: int, amounts: Mapping[str, float]) -> None:
        """Add to the work that the window with this number has counted."""
        records = b""
        for unit, amount in amounts.items():
            if unit not in self._units and len(self._units) <= MOST_UNITS:
                self._units[unit] = self._define_unit(unit)
            if (unit_id := self._units.get(unit)) is not None:
                records += _with_checksum(_COUNT.pack(unit_id, number, 0, 0, amount))
        self._write(RECORDS, records)

    def add_note(self, note: str) -> None:
        """Store a sentence that says what is left out, such as a line of marks that could not be read."""
        self._write_line({"note": note})

    def close(self) -> None:
        """Close the files. Whatever still comes, such as a late count, opens them for a moment."""
        self._stays_open = False
        while self._files:
            with suppress(OSError):
                os.close(self._files.popitem()[1])
        self._leave_sign_of_failure()

    def _define_unit(self, unit: str) -> int | None:
        """Store the name of a new unit, and return its id. Past the limit, store that units are left out."""
        if len(self._units) < MOST_UNITS:
            return self._define(unit=_shown(unit))
        self._write_line({"lacks_units": True})
        return None

    def _define(self, **definition: object) -> int:
        """Store a line that records can refer to, and return its id."""
        line_id = next(self._ids)
        self._write_line({"id": line_id, **definition})
        return line_id

    def _write_line(self, content: dict[str, object]) -> None:
        """Append a line of JSON, with its checksum, to the file of names."""
        self._write(NAMES, json.dumps(checksums.with_checksum(content)).encode() + b"\n")

    def _write(self, suffix: str, data: bytes) -> None:
        """Append to one of the two files. If that fails, say so once, and write no more."""
        if self._has_failed:
            self._leave_sign_of_failure()
            return
        try:
            if suffix not in self._files:
                self._stem.parent.mkdir(exist_ok=True)
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
                self._files[suffix] = os.open(self._stem.with_suffix(suffix), flags, 0o666)
            while data:
                data = data[os.write(self._files[suffix], data) :]
        except OSError as error:
            self._give_up(error)
        if not self._stays_open:
            self.close()

    def _give_up(self, error: OSError) -> None:
        """Warn that no more windows are stored, and leave a sign of that in the run."""
        self._has_failed = self._owes_sign_of_failure = True
        self.close()
        run = printable(str(self._stem.parent.parent))
        logging.getLogger("powerbench").warning("powerbench: cannot store more windows in %s: %s", run, error.strerror)

    def _leave_sign_of_failure(self) -> None:
        """Make the empty file that says that writing stopped. A full disk may refuse it, so each call tries again."""
        if self._owes_sign_of_failure:
            with suppress(OSError):
                self._stem.parent.mkdir(exist_ok=True)
                self._stem.with_suffix(FAILED).touch()
                self._owes_sign_of_failure = False


def sizes(run: Path) -> dict[str, int]:
    """Return the length of each file of windows in a run."""
    return {file.name: file.stat().st_size for file in sorted((run / FOLDER).glob("*")) if file.suffix != FAILED}


def _with_checksum(record: bytes) -> bytes:
    """Return a record followed by its CRC-32."""
    return record + zlib.crc32(record).to_bytes(4, "little")


def _shown(text: str) -> str:
    """Return a user's name as it is stored: printable, and no longer than the limit."""
    return shortened(printable(text[: _LONGEST_NAME + 1]), _LONGEST_NAME)
