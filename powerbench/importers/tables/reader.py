"""Reads a whole log into a table for each kind of header that it has."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.errors import LogError
from powerbench.core.trace import Channel, Floats, Ints
from powerbench.importers.columns.gpu_ids import MOST_GPUS, GpuId
from powerbench.importers.columns.power import PowerColumn, is_power
from powerbench.importers.detection import find_header, find_record_format, is_filler
from powerbench.importers.formats.log_format import (
    Header,
    LogFormat,
    delimited_header,
    header_of,
    is_figure,
    split_fields,
)
from powerbench.importers.guessing import script_table as table
from powerbench.importers.guessing.headerless import unknown_header
from powerbench.importers.hints import Hints
from powerbench.importers.tables.layout import Layout, find_layout
from powerbench.importers.tables.records import as_table
from powerbench.importers.tables.rows import DAY_FIRST, MONTH_FIRST, Rows, read_rows
from powerbench.importers.text import strings
from powerbench.importers.text.headings import is_units_row, parse_column
from powerbench.importers.text.lines import Chunk, chunks, to_ascii
from powerbench.importers.text.strings import Strings
from powerbench.importers.times.prefixes import is_timestamp, without_prefix

_SAMPLE, _SEARCHED = 64, 2000
_MOST_LAYOUTS = 100
LINE, GPU = -3, -4
"""The keys of each row's line number and GPU, among the channels."""


@dataclass
class LogTable:
    """The rows under one kind of header, as they are read."""

    layout: Layout
    gpus: dict[GpuId, int] = field(default_factory=dict)
    lines: int = 0
    """How many lines gave rows."""
    too_high: Counter[int] = field(default_factory=Counter)
    """How many figures that no GPU draws are in each power column."""
    least_too_high_w: dict[int, float] = field(default_factory=dict)
    _pieces: dict[int, list[NDArray[Any]]] = field(default_factory=dict)
    _stamp_lines: list[tuple[Ints, Floats]] = field(default_factory=list)

    def add(self, rows: Rows, numbers: Ints) -> None:
        codes = np.zeros(len(rows.gpus), np.uint8)
        for at in np.flatnonzero(np.bincount(rows.gpu_codes)).tolist():
            if len(self.gpus) >= MOST_GPUS and rows.gpus[at] not in self.gpus:
                raise LogError(f"it has over {MOST_GPUS} GPUs, which is the limit. If it has fewer, give --gpu-column.")
            codes[at] = self.gpus.setdefault(rows.gpus[at], len(self.gpus))
        own: dict[int, NDArray[Any]] = {LINE: numbers[rows.at].astype(np.int32), GPU: codes[rows.gpu_codes]}
        for key, values in (rows.values | own).items():
            self._pieces.setdefault(key, []).append(values)
        self.lines += len(rows.understood)
        for place, watts in rows.too_high:
            self.too_high[place] += len(watts)
            self.least_too_high_w[place] = min(self.least_too_high_w.get(place, np.inf), float(watts.min()))
        if rows.stamp_lines is not None:
            self._stamp_lines.append((numbers[rows.stamp_lines[0]], rows.stamp_lines[1]))

    def has_wrong_unit(self, power: PowerColumn) -> bool:
        """Whether a column's figures that no GPU draws are too many, or too like the rest, to be a sensor's faults."""
        if not (count := self.too_high[power.place]):
            return False
        if power.is_nvml:
            return 2 * count > self.lines
        if count > max(self.lines * (0.3 if power.unit_known else 0.02), self.lines > 1):
            return True
        watts = np.concatenate(self._pieces[Channel.LOGGED_W])
        known_w = watts[~np.isnan(watts)]
        return len(known_w) == 0 or self.least_too_high_w[power.place] < 8 * np.median(known_w)

    def take_columns(self) -> dict[int, NDArray[Any]]:
        """Hands over the whole columns, and keeps no copy."""
        columns = {key: np.concatenate(self._pieces.pop(key)) for key in list(self._pieces)}
        if self._stamp_lines:
            lines, times = (np.concatenate(each, axis=-1) for each in zip(*self._stamp_lines, strict=True))
            above = (np.searchsorted(lines, columns[LINE]) - 1).clip(0)
            columns[MONTH_FIRST], columns[DAY_FIRST] = times[:, above]
        return columns


@dataclass
class Log:
    """A file's tables, and what became of its other lines."""

    tables: dict[Header, LogTable] = field(default_factory=dict)
    header_lines: list[int] = field(default_factory=list)
    skipped: int = 0
    first_skipped: tuple[int, str] | None = None
    first_damaged: int | None = None
    """The first line that was skipped among the rows."""
    cut_line: tuple[int, str] | None = None


def read_log(path: Path, hints: Hints) -> Log:
    """Reads a log in any known format."""
    coming = chunks(path)
    if (first := next(coming, None)) is None:
        raise LogError("it is empty")
    coming, reader = chain([first], coming), _Reader(hints)
    start = [(int(first.numbers[at]), line) for at, line in _first_lines(first.lines, 200)]
    # Rows may come before their header, and a job's log may print nvidia-smi's screen before its table.
    header = next(filter(None, (reader.header_on(line) for _, line in _first_lines(first.lines, _SEARCHED))), None)
    if header is not None:
        reader.start(header)
    elif log_format := _record_format([line for _, line in _first_lines(first.lines, _SEARCHED)], start, hints):
        header, coming = as_table(log_format, coming)
        reader.start(header, is_text=False)
    else:
        reader.start(*unknown_header(start, tuple(map(to_ascii, hints.columns))))
    reader.read(coming)
    return _checked(reader.log)


def _record_format(lines: list[str], start: list[tuple[int, str]], hints: Hints) -> LogFormat | None:
    """The format of a log that starts with these lines, if it is no table."""
    if (found := find_record_format(lines)) is None or not found.last_resort:
        return found
    signed = [find_record_format([line]) is found for line in lines if line.strip()]
    if hints.columns or sum(signed) < 2:
        return None
    try:
        unknown_header(start, ())
    except LogError:
        return found
    return found if np.mean(signed) > 0.3 else None


def _checked(log: Log) -> Log:
    """The log without tables that have no rows. Raises if that is all of them, or if a column cannot be watts."""
    for each in log.tables.values():
        for power in each.layout.powers:
            if each.has_wrong_unit(power):
                figure_w = each.least_too_high_w[power.place]
                raise LogError(
                    f"its column {power.column.heading} would be {figure_w:,.0f} W, which no GPU draws. "
                    "Give its unit, as in --power-unit mW, or --scope wall if it is a whole machine's."
                )
    misfit = next(filter(None, (each.layout.misfit for each in log.tables.values())), None)
    log.tables = {header: each for header, each in log.tables.items() if each.gpus}
    if not log.tables:
        if (said := log.first_skipped or log.cut_line) is None:
            raise LogError("it has a header, and no rows of a GPU")
        raise LogError(
            misfit or f"none of its rows has a time, a GPU and a power that can be read. Line {said[0]} is: {said[1]}"
        )
    return log


class _Reader:
    """Sorts the lines of each chunk into headers, rows and the rest."""

    _header: Header

    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self.log = Log()
        self._is_text = True
        self._own_lines: dict[str, Header] = {}
        """A header that no format knows, by its text."""
        self._recent: list[str] = []
        """The last few rows."""

    def start(self, header: Header, line: str | None = None, is_text: bool = True) -> None:
        """Sets the first header. `is_text` is false for rows that were made from records."""
        self._header, self._is_text = self._renamed(header) if line else header, is_text
        if line is not None:
            self._own_lines[without_prefix(line, in_csv=True).strip()] = self._header

    def header_on(self, line: str) -> Header | None:
        """The header that a line is."""
        if not self._is_text:
            return None
        if (header := find_header(line)) is not None:
            return self._renamed(header)
        if not self._own_lines:
            return None
        line = without_prefix(line, in_csv=True).strip()
        if (header := self._own_lines.get(line)) is not None or self._hints.columns:
            return header
        # A later table of the same script has its power under the same heading.
        (first,) = self._own_lines.values()
        later = delimited_header(table.FORMAT, line[:20_000]) if first.delimiter else None
        return later if later and any(map(is_power, set(later.columns) & set(first.columns))) else None

    def _renamed(self, header: Header) -> Header:
        """A header with the user's names, unless it is a tool's own and has as many."""
        given = self._hints.columns
        is_own = header.format is not table.FORMAT and (header.delimiter is None or len(given) >= len(header.columns))
        return header if not given or is_own else header_of(header.format, map(to_ascii, given), header.delimiter)

    def read(self, coming: Iterator[Chunk]) -> None:
        """Reads every chunk."""
        for chunk in coming:
            self._add(chunk)

    def _add(self, chunk: Chunk) -> None:
        lines, numbers, log, header = chunk.lines, chunk.numbers, self.log, self._header
        if not chunk.ended and _is_cut(text := lines[0].as_py(), self._recent, header.delimiter):
            if not self.header_on(text):
                log.cut_line = int(numbers[0]), _shown(text)
            return
        # Headers are looked for only among the lines that are no rows under the last one.
        rows = self._rows(header, lines, numbers)
        others = np.ones(len(lines), bool)
        others[rows.understood if rows else []] = False
        headers, filler = self._classify(lines, np.flatnonzero(others))
        log.header_lines += numbers[list(headers)].tolist()
        groups = [(header, np.arange(len(lines)), rows)]
        if any(each != header for each in {id(each): each for each in headers.values()}.values()):
            kinds = {each: at for at, each in enumerate(dict.fromkeys((header, *headers.values())))}
            if len(kinds.keys() | log.tables.keys()) > _MOST_LAYOUTS:
                raise LogError(f"it has over {_MOST_LAYOUTS} different headers, which is the limit")
            latest = np.searchsorted(list(headers), np.arange(len(lines)), side="right")
            under = np.array([0, *(kinds[each] for each in headers.values())])[latest]
            places = {each: np.flatnonzero(under == kind) for each, kind in kinds.items()}
            groups = [(each, at, self._rows(each, strings.take(lines, at), numbers[at])) for each, at in places.items()]
            self._header = headers[max(headers)]

        is_row = np.zeros(len(lines), bool)
        for each, at, found in groups:
            if found is not None:
                log.tables[each].add(found, numbers[at])
                is_row[at[found.understood]] = True
        skipped = ~is_row
        skipped[[*headers]] = skipped[filler] = False
        first_row = 0 if self._recent else int(is_row.argmax()) if is_row.any() else len(lines)
        if 0 < first_row < len(lines) and headers and (below := min(headers) + 1) < first_row:
            first_row = _first_like(
                lines, below + np.flatnonzero(skipped[below:first_row]), first_row, header.delimiter
            )
        self._note_skipped(chunk, np.flatnonzero(skipped), first_row)
        self._recent = [*self._recent, *strings.take(lines, np.flatnonzero(is_row)[-_SAMPLE:]).to_pylist()][-_SAMPLE:]

    def _note_skipped(self, chunk: Chunk, skipped: Ints, first_row: int) -> None:
        if len(skipped) == 0:
            return
        log, first = self.log, (int(chunk.numbers[skipped[0]]), _shown(chunk.lines[skipped[0]].as_py()))
        if not chunk.ended:
            log.cut_line = first
            return
        log.skipped += len(skipped)
        log.first_skipped = log.first_skipped or first
        if len(damaged := skipped[skipped >= first_row]):
            log.first_damaged = log.first_damaged or int(chunk.numbers[damaged[0]])

    def _rows(self, header: Header, lines: Strings, numbers: Ints) -> Rows | None:
        """The rows among these lines. None until one has come to show the layout."""
        if header not in self.log.tables:
            sample, units = self._sample(header, lines, numbers)
            if not sample:
                return None
            self.log.tables[header] = LogTable(
                find_layout(_with_units(header, units), sample, self._hints, self._is_text)
            )
        return read_rows(self.log.tables[header].layout, lines) if len(lines) else None

    def _sample(self, header: Header, lines: Strings, numbers: Ints) -> tuple[list[tuple[int, str]], str]:
        """The first lines that may be rows, and any row of units. Those under the header are better than a title."""
        sample: list[tuple[int, str]] = []
        seen, units = False, ""
        for at, line in _first_lines(lines, _SEARCHED):
            if (found := self.header_on(line)) is not None:
                if found != header and sample:
                    break
                titles = not seen and len(sample) <= 10
                sample, seen = [each for each in sample[-1:] if is_timestamp(each[1])] if titles else sample, True
            elif re.search(r"\d|N/A|\[", line) and (is_timestamp(line) or not is_filler(line)):
                sample.append((int(numbers[at]), line))
            elif not sample and is_units_row(line):
                units = line
            if len(sample) >= _SAMPLE:
                break
        return sample if not all(is_timestamp(line) for _, line in sample) else [], units

    def _classify(self, lines: Strings, among: Ints) -> tuple[dict[int, Header], Ints]:
        """The headers by their place, and the places of the filler."""
        texts, which = strings.distinct(strings.take(lines, among))
        headers = [self.header_on(text) for text in texts]
        filler = np.array([not header and is_filler(text) for text, header in zip(texts, headers, strict=True)], bool)
        places = np.flatnonzero(np.array([each is not None for each in headers], bool)[which])
        found = {int(among[at]): header for at in places if (header := headers[which[at]])}
        return found, among[filler[which]]


def _first_lines(lines: Strings, count: int) -> Iterator[tuple[int, str]]:
    for first in range(0, min(len(lines), count), 50):
        yield from enumerate(lines[first : first + 50].to_pylist(), first)


def _first_like(lines: Strings, among: Ints, row: int, delimiter: str | None) -> int:
    """The first of these lines that has figures and a row's fields, and so is no title. Else `row`."""
    width = len(split_fields(lines[row].as_py(), delimiter))
    for at in among[:_SAMPLE].tolist():
        fields = split_fields(lines[at].as_py(), delimiter)
        if len(fields) == width and any(map(is_figure, fields)):
            return int(at)
    return row


def _with_units(header: Header, line: str) -> Header:
    """A delimited header with the units from the row below it."""
    units = [each.strip("[]()- ") for each in split_fields(line, header.delimiter)]
    if header.delimiter is None or len(units) != len(header.columns):
        return header
    pairs = zip(header.columns, units, strict=True)
    return replace(
        header, columns=tuple(parse_column(f"{a.heading} [{b}]") if b and not a.unit else a for a, b in pairs)
    )


def _is_cut(line: str, rows: list[str], delimiter: str | None) -> bool:
    """Whether a last line with no newline has fewer fields than the rows before it, or a shorter last number."""
    rows = [row for row in rows if not is_timestamp(row)]
    if not rows or (is_filler(line) and not is_timestamp(line)):
        return False
    *earlier, fields = (split_fields(without_prefix(each) or each, delimiter) for each in (*rows, line))
    if is_timestamp(line) or len(fields) < min(map(len, earlier)):
        return True
    numbers = [found for each in earlier if each and (found := re.match(r"(\d+)(.*)", each[-1]))]
    if not numbers or not fields or (last := re.match(r"(\d+|$)(.*)", fields[-1])) is None:
        return False
    digits, tail = (min(len(each[part]) for each in numbers) for part in (1, 2))
    return len(last[2]) < tail or (not last[2] and len(last[1]) < digits)


def _shown(line: str) -> str:
    return " ".join(line[:2000].split())[:120]
