"""Reads the tables of windows that a program's processes wrote into a run. window_log.py writes them."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from powerbench.core.flags import Flag
from powerbench.core.formats import listing, printable
from powerbench.core.nesting_by_time import CommandRows
from powerbench.core.trace import Floats, Ints
from powerbench.core.window_table import (
    STILL_OPEN,
    MeasuredWindows,
    RowKind,
    ShareClaim,
    nested,
    no_rows,
    rows_of_numbers,
)
from powerbench.store import checksums
from powerbench.store.files import read_json_bytes, reading
from powerbench.store.migrations.format_2 import with_parents_of_today
from powerbench.store.window_log import FAILED, FOLDER, MOST_UNITS, NAMES, RECORDS

_MOST_NOTES = 10
_RECORD = np.dtype(
    [("id", "<u4"), ("number", "<i8"), ("parent", "<i8"), ("start", "<i8"), ("end", "<i8"), ("crc", "<u4")]
)


class LogFolder(NamedTuple):
    """A run or a part of one, as its windows need it."""

    path: Path
    sizes: Mapping[str, int]
    """What its files held when the recording ended."""
    host: str
    cards: Mapping[str, int]
    """The index of each of its node's devices."""
    start_ns: int
    end_ns: int
    shift_ns: int
    """From its clock to the run's."""


class _Line(msgspec.Struct):
    """A line in a file of names. It describes the process, a kind of row or a unit, or holds a note."""

    host: str | None = None
    claim: ShareClaim = ShareClaim.UNKNOWN
    of_marks: bool = False
    lacks_units: bool = False
    note: str | None = None
    id: int = 0
    unit: str | None = None
    name: str | None = None
    cards: tuple[str, ...] = ()
    by_default: bool = False
    parent_is_guess: bool = False
    flags: tuple[Flag, ...] = ()
    within: int | None = None
    """Only format 2 has this."""


def read_measured(run: Path, folders: Sequence[LogFolder]) -> MeasuredWindows:
    """Read the windows of every process in some folders of a run, into one table."""
    reader = _RowCollector()
    for folder in folders:
        with reading(folder.path / FOLDER):
            names = {*folder.sizes, *(file.name for file in (folder.path / FOLDER).glob("[0-9]*-*.*"))}
            for stem in sorted({name.partition(".")[0] for name in names}):
                if not reader.add(folder, folder.path / FOLDER / stem):
                    reader.damaged.append(str((folder.path / FOLDER / stem).relative_to(run)))
    return reader.table()


class _ProcessRows(NamedTuple):
    """The columns that one process adds to the table."""

    kind: Ints
    parent: Ints
    start_ns: Ints
    end_ns: Ints


class _RowCollector:
    """Collects the rows and counts of one process after another."""

    def __init__(self) -> None:
        self.damaged: list[str] = []
        self._kinds: dict[RowKind, int] = {}
        self._processes = [_ProcessRows(no_rows(), no_rows(), no_rows(), no_rows())]
        self._counts: dict[str, list[tuple[Ints, Floats]]] = {}
        self._row_count = 0
        self._marked_rows: dict[Path, list[Ints]] = {}
        """Maps the folder of each part of the run to the indices of the rows that came from POWERBENCH_MARKS."""
        self._measured_rows: dict[Path, list[Ints]] = {}
        """Maps the folder of each part of the run to the indices of the rows that came from `measure`."""
        self._outside_count = 0
        self._other_hosts: set[str] = set()
        self._lacks_units = False
        self._notes: dict[str, None] = {}

    def add(self, folder: LogFolder, stem: Path) -> bool:
        """Add one process's windows, and return whether they are all there."""
        # A line is written before its first use, so in this order a writer at work seems to have lost nothing.
        records, has_all_records = _valid_records(stem.with_suffix(RECORDS), folder.sizes)
        lines, has_all_lines = _valid_lines(stem.with_suffix(NAMES))
        if hosts := {line.host for line in lines if line.host is not None and line.host != folder.host}:
            self._other_hosts |= hosts
            return True
        self._lacks_units |= any(line.lacks_units for line in lines)
        self._notes |= dict.fromkeys(printable(line.note) for line in lines if line.note)
        kinds = self._kinds_by_id(lines, folder)
        units = {line.id: line.unit for line in lines if line.unit is not None}
        is_row = np.isin(records["id"], list(kinds))
        rows = _latest_versions(records[is_row])
        if within := {line.id: line.within for line in lines if line.within is not None}:
            rows = with_parents_of_today(rows, within)

        for unit_id, unit in units.items():
            counts = records[records["id"] == unit_id]
            places = rows_of_numbers(rows["number"], counts["number"])
            amounts = counts["end"][places >= 0].view(np.float64)
            self._counts.setdefault(unit, []).append((self._row_count + places[places >= 0], amounts))
        rows_by_folder = self._marked_rows if any(line.of_marks for line in lines) else self._measured_rows
        rows_by_folder.setdefault(folder.path, []).append(self._row_count + np.arange(len(rows)))
        self._add_rows(rows, kinds, folder)
        all_are_known = bool(np.all(is_row | np.isin(records["id"], list(units))))
        return has_all_records and has_all_lines and all_are_known and not stem.with_suffix(FAILED).exists()

    def table(self) -> MeasuredWindows:
        """Return the closed windows of all the processes."""
        counts = {}
        for unit, pieces in self._counts.items():
            rows, amounts = map(np.concatenate, zip(*pieces, strict=True))
            rows, places = np.unique(rows, return_inverse=True)
            counts[unit] = rows, np.bincount(places, amounts).astype(np.float64)
        notes = list(self._notes)[:_MOST_NOTES]
        if len(self._notes) > _MOST_NOTES:
            notes.append(f"There are {len(self._notes) - _MOST_NOTES:,} more notes on marks that are left out.")
        if self._outside_count:
            notes.append(f"Windows that ended after the last readings are left out: {self._outside_count:,}.")
        if self._other_hosts:
            notes.append(f"Windows from {listing(sorted(self._other_hosts))} are left out, since it was not recorded.")
        if self._lacks_units:
            notes.append(f"Counts are left out, since a process stores only its first {MOST_UNITS} units.")
        damage = (f"some windows are lost from {listing(self.damaged, 3)}.",) if self.damaged else ()
        commands = [
            CommandRows(np.concatenate(marked_rows), np.concatenate(self._measured_rows[path]))
            for path, marked_rows in self._marked_rows.items()
            if path in self._measured_rows
        ]
        kind, parent, start_ns, end_ns = map(np.concatenate, zip(*self._processes, strict=True))
        windows = nested(list(self._kinds), kind, parent, start_ns, end_ns, commands)
        return replace(windows, counts=counts, damage=damage, notes=tuple(notes)).only(windows.end_ns != STILL_OPEN)

    def _add_rows(self, rows: NDArray[Any], kinds: Mapping[int, int], folder: LogFolder) -> None:
        """Add a process's rows on the run's clock. One that the readings do not cover counts as never closed."""
        is_closed = rows["end"] != STILL_OPEN
        is_inside = (folder.start_ns <= rows["start"]) & (rows["end"] <= folder.end_ns)
        self._outside_count += int(np.sum(is_closed & (rows["end"] > folder.end_ns)))
        ids = np.array(sorted(kinds), np.int64)
        kind = np.array([kinds[line_id] for line_id in ids.tolist()], np.int64)[np.searchsorted(ids, rows["id"])]
        # A parent opened first, so a number that is not lower can only be damage, which must make no cycle.
        parent = np.where(
            (rows["parent"] < rows["number"]) | (rows["number"] < 0),
            rows_of_numbers(rows["number"], rows["parent"]),
            -1,
        )
        start_ns = rows["start"] + folder.shift_ns
        end_ns = np.maximum(np.minimum(rows["end"], folder.end_ns) + folder.shift_ns, start_ns + 1)
        self._processes.append(
            _ProcessRows(
                kind=kind,
                parent=np.where(parent >= 0, self._row_count + parent, -1),
                start_ns=start_ns,
                end_ns=np.where(is_inside, end_ns, STILL_OPEN),
            )
        )
        self._row_count += len(rows)

    def _kinds_by_id(self, lines: Sequence[_Line], folder: LogFolder) -> dict[int, int]:
        """Return the run's index for each kind of row that a process defined."""
        claim = max((line.claim for line in lines if line.host is not None), default=ShareClaim.UNKNOWN)
        kinds = {}
        for line in lines:
            if line.name is not None:
                devices = [folder.cards[card] for card in line.cards if card in folder.cards]
                if line.by_default:
                    devices = devices or list(folder.cards.values())
                elif len(devices) < len(line.cards):
                    devices = []
                kind = RowKind(line.name, tuple(devices), line.parent_is_guess, claim, line.flags)
                kinds[line.id] = self._kinds.setdefault(kind, len(self._kinds))
        return kinds


def _latest_versions(rows: NDArray[Any]) -> NDArray[Any]:
    """Return the last version of each row, in the order of their numbers."""
    _, from_the_end = np.unique(rows["number"][::-1], return_index=True)
    return np.asarray(rows[::-1][from_the_end])


def _valid_records(path: Path, sizes: Mapping[str, int]) -> tuple[NDArray[Any], bool]:
    """Return the valid records of a file, and whether those are all. A torn last one is no damage."""
    data = memoryview(path.read_bytes() if path.exists() else b"")
    size = _RECORD.itemsize
    records = np.frombuffer(data, _RECORD, len(data) // size)
    sums = (zlib.crc32(data[start : start + size - 4]) for start in range(0, records.nbytes, size))
    is_valid = np.fromiter(sums, np.uint32, len(records)) == records["crc"]
    if is_valid.all():
        return records, len(data) >= sizes.get(path.name, 0)
    return records[is_valid], False


def _valid_lines(path: Path) -> tuple[list[_Line], bool]:
    """Return the valid lines of a file of names, and whether those are all. A torn last one is no damage."""
    lines = []
    has_all = True
    for text in read_json_bytes(path).splitlines(keepends=True) if path.exists() else ():
        if not text.strip():
            continue
        try:
            content = msgspec.json.decode(text, type=dict[str, Any])
            if checksums.is_intact(content):
                lines.append(msgspec.convert(content, _Line))
            else:
                has_all = False
        except checksums.JSON_ERRORS:
            has_all &= not text.endswith((b"\n", b"\r"))
    return lines, has_all
