"""Reads a user's CSV file of named start and end times."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.core.text import decode
from powerbench.core.trace import Floats
from powerbench.importers.marks.columns import MarkColumns, columns_from_header, columns_from_row, is_count
from powerbench.importers.text.arrays import string_array
from powerbench.importers.text.fields import DELIMITERS
from powerbench.importers.text.headings import Heading
from powerbench.importers.text.units import SECONDS_PER_UNIT
from powerbench.importers.times.stamps import (
    WRAP_S,
    ClockKind,
    TimeFormat,
    bare_counts,
    detect_time_format,
    parse_times,
    unit_suffix,
)

_MOST_BYTES, _MOST_MARKS = 16 << 20, 100_000
_MOST_TITLE_ROWS = 50
_LINES_SAMPLED = 200
"""The delimiter is the one that most of so many lines have twice."""


class _MarkRow(NamedTuple):
    """One row of a file of marks."""

    line_number: int
    fields: list[str]


@dataclass(frozen=True)
class MarksFile:
    """A file's marks, on their own clock."""

    path: Path
    names: list[str]
    first_line: int
    clock_kind: ClockKind
    edges_s: list[Floats]
    """The starts and the ends in two rows, for each order of day and month that they can be read in."""


def read_marks(path: Path, day_first: bool | None, data: bytes | None = None) -> MarksFile:
    """Read a file of marks, and refuse one in which any mark is incomplete or does not end after it starts.

    `data` is the file's content, if it has been read already.
    """
    rows, columns = _find_table(path, _read_rows(path, marks_bytes(path) if data is None else data))
    if not 0 < len(rows) <= _MOST_MARKS:
        raise LogError(f"{path} must have 1 to {_MOST_MARKS:,} rows of a name, a start and an end")
    for row in rows:
        if len(row.fields) <= max(columns.name, columns.start, columns.end):
            raise LogError(f"{path}, line {row.line_number}: a mark needs a name, a start and an end")
    starts = [row.fields[columns.start] for row in rows]
    ends = [row.fields[columns.end] for row in rows]
    # The first start may be a plain 0, so the ends show the format better.
    start_format = _time_format(path, starts if columns.end_is_duration else ends, columns.start_heading)
    end_format = _time_format(path, ends, columns.end_heading)
    starts_s = parse_times(string_array(starts), start_format)
    ends_s = parse_times(string_array(ends), end_format)
    if columns.end_is_duration:
        if end_format.kind in ("utc", "local"):
            raise LogError(printable(f"{path}, line {rows[0].line_number}: {ends[0][:60]} is no duration"))
        ends_s += starts_s
    wrap_s = WRAP_S.get(start_format.kind)
    if wrap_s:
        ends_s += np.where(ends_s < starts_s - wrap_s / 2, wrap_s, 0)

    orders = [
        np.stack([starts_s[order], ends_s[order]]) for order in ((0, 1) if day_first is None else (int(day_first),))
    ]
    valid = [edges_s for edges_s in orders if (edges_s[1] > edges_s[0]).all()]
    if not valid:
        bad = int(np.argmin(orders[0][1] > orders[0][0]))
        problem = (
            "is not two times of one kind" if np.isnan(orders[0][:, bad]).any() else "does not end after it starts"
        )
        raise LogError(
            printable(f"{path}, line {rows[bad].line_number}: {starts[bad][:60]} to {ends[bad][:60]} {problem}")
        )
    names = [printable(" ".join(row.fields[columns.name][:200].split())) for row in rows]
    return MarksFile(path, names, first_line=rows[0].line_number, clock_kind=start_format.kind, edges_s=valid)


def marks_bytes(path: Path) -> bytes:
    """Return the content of a file of marks, and refuse one that is over the limit."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise LogError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _MOST_BYTES:
        raise LogError(f"{path} is over 16 MiB, which is the limit for marks")
    return data


def _read_rows(path: Path, data: bytes) -> list[_MarkRow]:
    """Return the rows of a CSV file that are not empty."""
    lines = io.StringIO(decode(data), newline="").readlines()
    delimiter = max(DELIMITERS, key=lambda mark: sum(line.count(mark) >= 2 for line in lines[:_LINES_SAMPLED]))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_MarkRow(reader.line_num, [field.strip() for field in fields]) for fields in reader]
    except csv.Error as error:
        raise LogError(f"{path}, line {reader.line_num}: {error}") from error
    return [row for row in rows if any(row.fields)]


def _find_table(path: Path, rows: list[_MarkRow]) -> tuple[list[_MarkRow], MarkColumns]:
    """Return the rows that are marks, without any title or header, and their columns."""
    for position, (_, fields) in enumerate(rows[:_MOST_TITLE_ROWS]):
        time_columns = [column for column, field in enumerate(fields) if detect_time_format([field])]
        if len(fields) > 2 and len(time_columns) > 1:
            row_above = rows[position - 1].fields if position else []
            try:
                return rows[position:], columns_from_row(time_columns, len(fields), row_above)
            except LogError as error:
                raise LogError(printable(f"{path}: {error}")) from None
        columns = columns_from_header(fields)
        if columns:
            return [row for row in rows[position + 1 :] if row.fields != fields], columns
    return [], MarkColumns(name=0, start=1, end=2)


def _time_format(path: Path, stamps: list[str], heading: Heading | None) -> TimeFormat:
    """Return how a column of marks writes its times. Plain numbers are seconds, unless a unit says otherwise."""
    seen = detect_time_format(stamps) or TimeFormat("elapsed", unit_s=1.0)
    unit = (heading.unit if heading else None) or unit_suffix(stamps[:1])
    if seen.unit_s is None:
        return seen
    if unit in SECONDS_PER_UNIT:
        return seen.with_unit(unit, first_count=bare_counts(stamps[:1])[0])
    if heading and seen.kind != "utc" and (unit or is_count(heading)):
        raise LogError(
            printable(f"{path}: its column {heading.text} holds {unit or 'counts'}, and marks need times. ")
            + "If they are times, give their unit in the heading, as in start_s or start_ms."
        )
    return seen
