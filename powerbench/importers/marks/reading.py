"""A user's CSV file of named start and end times, placed on a log's clock."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import product
from pathlib import Path

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.core.run import Window
from powerbench.core.text import decode
from powerbench.core.trace import Floats
from powerbench.importers.hints import Hints
from powerbench.importers.readings.parts import DATED_S, LogPart
from powerbench.importers.text import strings
from powerbench.importers.text.headings import SECONDS, Column, listed, parse_column
from powerbench.importers.text.numbers import parse_numbers
from powerbench.importers.times.stamps import (
    WRAP_S,
    ClockKind,
    TimeFormat,
    detect_time_format,
    parse_times,
    unit_suffix,
)

_MOST_BYTES, _MOST_MARKS = 16 << 20, 100_000
_DAY_S = WRAP_S["day"]
_START, _END = r"start\w*|begin\w*|from|first|t 0", r"end|ends|ended|stop\w*|finish\w*|to|until|last|t 1"
_DURATION = "duration|dur|length|took|latency|(?<!start )(?<!end )elapsed$"
_COUNTS = "steps?|iters?|iterations?|batch|batches|samples?|rows?|index|idx|frames?|tokens?|lines?|cycles?|ticks?"
_NAMES = ("name|label", "mark|phase|event|stage|region|window|step")


@dataclass(frozen=True)
class _Columns:
    """The places of a mark's fields, and the headings of its times."""

    name: int
    start: int
    end: int
    start_heading: Column | None = None
    end_heading: Column | None = None
    is_duration: bool = False
    """Whether the last field is a length, and no end."""


@dataclass(frozen=True)
class Marks:
    """A file's marks, on their own clock."""

    path: Path
    names: list[str]
    lines: list[int]
    kind: ClockKind
    readings_s: list[Floats]
    """Starts and ends in two rows, for each order of day and month that they can be read in."""


def read_marks(path: Path, hints: Hints) -> Marks:
    """Reads a file of marks."""
    rows, columns = _rows(path)
    places = columns.name, columns.start, columns.end
    if not 0 < len(rows) <= _MOST_MARKS:
        raise LogError(f"{path} must have 1 to {_MOST_MARKS:,} rows of a name, a start and an end")
    for line, row in rows:
        if len(row) <= max(places):
            raise LogError(f"{path}, line {line}: a mark needs a name, a start and an end")
    names, starts, ends = ([row[place] for _, row in rows] for place in places)
    start_format = _time_format(path, starts if columns.is_duration else ends, columns.start_heading)
    end_format = _time_format(path, ends, columns.end_heading)
    both = np.stack([parse_times(strings.of(starts), start_format), parse_times(strings.of(ends), end_format)], axis=1)
    if columns.is_duration:
        both[:, 1] += both[:, 0]
        if end_format.kind not in ("elapsed", "day", "hour"):
            raise LogError(printable(f"{path}, line {rows[0][0]}: {ends[0][:60]} is no duration"))
    if wrap_s := WRAP_S.get(start_format.kind):
        both[:, 1] += np.where(both[:, 1] < both[:, 0] - wrap_s / 2, wrap_s, 0)
    orders = list(both) if hints.day_first is None else [both[int(hints.day_first)]]
    if not (valid := [each for each in orders if (each[1] > each[0]).all()]):
        at = int((~(orders[0][1] > orders[0][0])).argmax())
        problem = "is not two times of one kind" if np.isnan(orders[0][:, at]).any() else "does not end after it starts"
        raise LogError(printable(f"{path}, line {rows[at][0]}: {starts[at][:60]} to {ends[at][:60]} {problem}"))
    return Marks(
        path,
        [printable(" ".join(name[:200].split())) for name in names],
        [line for line, _ in rows],
        start_format.kind,
        valid,
    )


def _time_format(path: Path, texts: list[str], column: Column | None) -> TimeFormat:
    """How a column of marks writes its times. Bare numbers are seconds, unless their heading says otherwise."""
    seen = detect_time_format(texts) or TimeFormat("elapsed", 1.0)
    unit = (column.unit if column else None) or unit_suffix(texts[:1])
    if seen.unit_s is None or (seen.kind == "utc" and unit not in SECONDS):
        return seen
    if column and unit not in SECONDS and (unit or _is_count(column)):
        raise LogError(
            printable(f"{path}: its column {column.heading} holds {unit or 'counts'}, and marks need times. ")
            + "If they are times, give their unit in the heading, as in start_s or start_ms."
        )
    first = parse_numbers(strings.of([re.sub(r" ?[a-z]+$", "", texts[0]).replace(",", ".")]))[0][0]
    return seen.with_unit(unit, first) if unit in SECONDS else seen


def _is_count(column: Column) -> bool:
    """Whether a heading is that of a count, as start_step is, and not that of a time, as epoch_start may be."""
    after = re.split(rf"\b(?:{_START}|{_END}|{_DURATION})\b", column.words)[-1]
    if column.has("time|ts|t|elapsed|offset") and not column.has(_COUNTS):
        return False
    return column.has(_COUNTS) or after.strip() not in ("", "at")


def _columns(row: list[str]) -> _Columns | None:
    """The columns that a header names. Where several may be the start or the end, a time is preferred to a count."""
    columns = [parse_column(field) for field in row]

    def best(words: str) -> int | None:
        places = [at for at, column in enumerate(columns) if column.has(words)]
        return min(places, key=lambda at: columns[at].unit not in SECONDS and _is_count(columns[at]), default=None)

    start, end, duration = best(_START), best(_END), best(_DURATION)
    last = duration if end is None or (duration is not None and _is_count(columns[end])) else end
    if start is None or last is None or start == last or len(row) < 3:
        return None
    others = [at for at, column in enumerate(columns) if not column.has(f"{_START}|{_END}|{_DURATION}")] or [0]
    name = next((at for words in _NAMES for at in others if columns[at].has(words)), others[0])
    return _Columns(name, start, last, columns[start], columns[last], is_duration=last != end)


def _unnamed_columns(path: Path, times: list[int], above: list[str], width: int) -> _Columns:
    """The columns of rows whose header, if they have one, names no start and end."""
    name, (start, end) = 2 if times == [0, 1] else 0, times[-2:]
    headings = [parse_column(above[at]) for at in (start, end)] if len(above) == width else []
    if len(headings) < 2 or not all(each.heading for each in headings):
        return _Columns(name, start, end)
    raise LogError(
        printable(f"{path}: which of {listed(map(parse_column, above))} are the start and the end is unknown. ")
        + "Head them start and end, or start and duration."
    )


def _rows(path: Path) -> tuple[list[tuple[int, list[str]]], _Columns]:
    """The rows with their line numbers, and their columns."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise LogError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _MOST_BYTES:
        raise LogError(f"{path} is over 16 MiB, which is the limit for marks")
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", decode(data))
    delimiter = max(";\t,|", key=lambda each: sum(line.count(each) >= 2 for line in lines[:200]))
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, fields) for row in reader if any(fields := [field.strip() for field in row])]
    except csv.Error as error:
        raise LogError(f"{path}, line {reader.line_num}: {error}") from error
    for at, (_, row) in enumerate(rows[:50]):
        times = [place for place, field in enumerate(row) if detect_time_format([field])]
        if len(row) > 2 and len(times) > 1:
            return rows[at:], _unnamed_columns(path, times, rows[at - 1][1] if at else [], len(row))
        if columns := _columns(row):
            return [each for each in rows[at + 1 :] if each[1] != row], columns
    return [], _Columns(0, 1, 2)


def place_marks(marks: Marks, parts: Sequence[LogPart], zone: tzinfo | None) -> list[Window]:
    """The marks as windows, each in the part that holds the most of it. One outside them all gets no figure."""
    count = len(marks.names)
    best_s, placed_ns = np.zeros(count), np.tile([[-2 * NS], [-NS]], count)
    for read in parts[:1] if marks.kind == "elapsed" else parts:
        part = read.part
        length_s = (part.end_ns - part.start_ns) / NS
        ways = _since_first_row(marks, read, zone)
        inside_s = [np.diff(each.clip(0, length_s), axis=0)[0] for each in ways]
        way = max(range(len(ways)), key=lambda at: inside_s[at].sum())
        better = inside_s[way] > best_s
        best_s[better] = inside_s[way][better]
        placed_ns[:, better] = part.start_ns + np.round(ways[way][:, better].clip(-1e9, 1e9) * 1e6) * 1000
    if not best_s.any():
        first = parts[0].part
        raise LogError(
            f"{marks.path}: no mark lies within the log, which lasts {(first.end_ns - first.start_ns) / NS:g} s"
            + (f" from {first.started}" if first.started else "")
            + ". Marks are times on the log's clock, or seconds from its first row."
        )
    return [
        Window(name, start, max(end, start + 1))
        for name, start, end in zip(marks.names, *placed_ns.tolist(), strict=True)
    ]


def _since_first_row(marks: Marks, read: LogPart, zone: tzinfo | None) -> list[Floats]:
    part, where = read.part, f"{marks.path}, line {marks.lines[0]}"
    if part.timing == "rows":
        raise LogError(f"{part.file} does not tell the time of its rows, so marks need --interval")
    if marks.kind == "elapsed":
        return [marks.readings_s[0] - (read.origins_s[0] if read.kind == "elapsed" and read.origins_s else 0.0)]
    if not read.origins_s or (read.kind != marks.kind and {read.kind, marks.kind} & {"hour", "elapsed"}):
        raise LogError(
            f"{where}: {part.file} has no steady clock of this kind. Give marks in seconds from its first row."
        )
    if (read.kind == "utc") != (marks.kind == "utc") and zone is None:
        raise LogError(
            f"{where}: only one of the marks and the log tells its time zone. Give the other's with --timezone, "
            "such as UTC, +01:00 or Europe/Paris."
        )
    ways = []
    for origin_s, times_s in product(read.origins_s, marks.readings_s):
        if zone is not None and read.kind != marks.kind:
            origin_s += _offset_s(origin_s, zone) if read.kind == "utc" else 0.0
            times_s = times_s + (_offset_s(float(times_s[0, 0]), zone) if marks.kind == "utc" else 0.0)
        since_s = times_s - origin_s
        wrap_s = WRAP_S.get(marks.kind) or WRAP_S.get(read.kind or "utc")
        if wrap_s or (origin_s > DATED_S) != (times_s[0, 0] > DATED_S):
            wrap_s, length_s = wrap_s or _DAY_S, (part.end_ns - part.start_ns) / NS
            if length_s >= wrap_s:
                raise LogError(f"{where}: that time comes twice in the log. Give marks in seconds from its first row.")
            since_s = since_s - wrap_s * np.round((since_s[0] - length_s / 2) / wrap_s)
        ways.append(since_s)
    return ways


def _offset_s(utc_s: float, zone: tzinfo) -> float:
    offset = datetime.fromtimestamp(max(utc_s, 0.0), UTC).astimezone(zone).utcoffset()
    return offset.total_seconds() if offset else 0.0
