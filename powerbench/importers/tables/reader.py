"""Reads a whole log into a table for each kind of header that it has."""

import math
import re
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.trace import Bools, Ints
from powerbench.importers.detection import LINES_SEARCHED, DetectedLog, is_filler
from powerbench.importers.formats.log_format import LogHeader
from powerbench.importers.options import ImportOptions
from powerbench.importers.tables.layout import find_layout
from powerbench.importers.tables.rows import ParsedChunk, parse_chunk
from powerbench.importers.tables.skipped import SkippedLines, is_cut_short
from powerbench.importers.tables.table import LogTable
from powerbench.importers.text.arrays import factorize
from powerbench.importers.text.fields import is_numeric, split_fields
from powerbench.importers.text.headings import is_units_row, parse_heading
from powerbench.importers.text.lines import LineChunk, LogLine
from powerbench.importers.times.prefixes import is_timestamp

_SAMPLE_ROWS = 64
"""Enough rows for 16 GPUs to come four times."""
_MOST_TITLE_LINES = 10
"""More lines than this above a header are rows that came before it."""
_MOST_HEADERS = 100


@dataclass(frozen=True)
class ParsedLog:
    """A file's tables, and what became of its other lines."""

    tables: list[LogTable]
    header_lines: Ints
    """The numbers of the lines that are headers."""
    skipped: SkippedLines


def read_log(log: DetectedLog, options: ImportOptions) -> ParsedLog:
    """Read a log in any known format. Refuse one that has no rows, or whose power cannot be in its unit."""
    reader = _TableReader(log, options)
    for chunk in log.chunks:
        reader.add(chunk)
    for table in reader.tables.values():
        table.check_power_units()
    tables = [table for table in reader.tables.values() if table.gpus]
    if tables:
        return ParsedLog(tables, np.array(reader.header_lines, np.int64), reader.skipped)

    line = reader.skipped.first or reader.skipped.cut
    if line is None:
        raise LogError("it has a header, and no rows of a GPU")
    misfit = next(filter(None, (table.layout.misfit for table in reader.tables.values())), None)
    raise LogError(
        misfit or f"none of its rows has a time, a GPU and a power that can be read. Line {line.number} is: {line.text}"
    )


class _TableReader:
    """Sorts a log's lines into headers, filler, the rows of tables, and skipped lines."""

    def __init__(self, log: DetectedLog, options: ImportOptions) -> None:
        self.tables: dict[LogHeader, LogTable] = {}
        self.header_lines: list[int] = []
        self.skipped = SkippedLines()
        self._log = log
        self._options = options
        self._header = log.first_header
        """The header in force at the end of the chunks so far."""
        self._recent_rows: list[str] = []

    def add(self, chunk: LineChunk) -> None:
        """Read the log's next chunk."""
        header = self._header
        if chunk.may_be_cut and is_cut_short(chunk.texts[0].as_py(), self._recent_rows, header.delimiter):
            if not self._log.header_on(chunk.texts[0].as_py()):
                self.skipped.add(chunk, rows_start=0)
            return
        # Most lines are rows under the header in force, so other headers are looked for only among the rest.
        parsed = self._parse(header, chunk)
        is_row = parsed.is_understood if parsed else np.zeros(len(chunk), bool)
        headers, is_expected = self._find_headers_and_filler(chunk, np.flatnonzero(~is_row))
        if any(other != header for other in headers.values()):
            is_row = self._add_sections(chunk, headers)
        elif parsed:
            self.tables[header].add(parsed)
        self.header_lines += chunk.numbers[list(headers)].tolist()

        row_positions = np.flatnonzero(is_row)
        skipped_positions = np.flatnonzero(~is_row & ~is_expected)
        rows = chunk.take(row_positions[:1])
        skipped = chunk.take(skipped_positions)
        rows_start = 0 if self._recent_rows else self._find_rows_start(rows, skipped, header.delimiter)
        self.skipped.add(skipped, rows_start)
        self._recent_rows += chunk.texts.take(row_positions[-_SAMPLE_ROWS:]).to_pylist()
        del self._recent_rows[:-_SAMPLE_ROWS]

    def _parse(self, header: LogHeader, chunk: LineChunk) -> ParsedChunk | None:
        """Parse a chunk's lines as rows under a header. Return None until a line has come that shows their layout."""
        if header not in self.tables:
            lines, units_row = self._sample(header, chunk)
            if all(is_timestamp(line.text) for line in lines):
                return None
            has_prefixes = not self._log.is_from_records
            layout = find_layout(_with_units(header, units_row), lines, self._options, may_have_prefix=has_prefixes)
            self.tables[header] = LogTable(layout)
        return parse_chunk(self.tables[header].layout, chunk) if len(chunk) else None

    def _sample(self, header: LogHeader, chunk: LineChunk) -> tuple[list[LogLine], str]:
        """Return a chunk's first lines that may be a header's rows or their timestamps, and any row of units."""
        lines: list[LogLine] = []
        units_row = ""
        has_seen_header = False
        for line in islice(chunk, LINES_SEARCHED):
            line_header = self._log.header_on(line.text)
            if line_header:
                if line_header != header and lines:
                    break
                if not has_seen_header and len(lines) <= _MOST_TITLE_LINES:
                    lines = [above for above in lines[-1:] if is_timestamp(above.text)]
                has_seen_header = True
            elif re.search(r"\d|N/A|\[", line.text) and (is_timestamp(line.text) or not is_filler(line.text)):
                lines.append(line)
            elif not lines and is_units_row(line.text):
                units_row = line.text
            if len(lines) >= _SAMPLE_ROWS:
                break
        return lines, units_row

    def _find_headers_and_filler(self, chunk: LineChunk, positions: Ints) -> tuple[dict[int, LogHeader], Bools]:
        """Return the headers among some lines by their position, and which lines of the chunk are headers or filler."""
        distinct, indices = factorize(chunk.texts.take(positions))
        texts = distinct.to_pylist()
        headers = [self._log.header_on(text) for text in texts]
        is_known = [header is not None or is_filler(text) for text, header in zip(texts, headers, strict=True)]
        is_expected = np.zeros(len(chunk), bool)
        is_expected[positions] = np.array(is_known, bool)[indices]
        by_position = zip(positions.tolist(), (headers[index] for index in indices.tolist()), strict=True)
        return {position: header for position, header in by_position if header}, is_expected

    def _add_sections(self, chunk: LineChunk, headers: dict[int, LogHeader]) -> Bools:
        """Add each of a chunk's lines to the table of the last header above it, and return which lines were rows."""
        in_order = [self._header, *headers.values()]
        codes = {header: code for code, header in enumerate(dict.fromkeys(in_order))}
        if len(codes.keys() | self.tables.keys()) > _MOST_HEADERS:
            raise LogError(f"it has over {_MOST_HEADERS} different headers, which is the limit")
        section_lengths = np.diff([0, *headers, len(chunk)])
        line_codes = np.repeat([codes[header] for header in in_order], section_lengths)
        is_row = np.zeros(len(chunk), bool)
        for header, code in codes.items():
            positions = np.flatnonzero(line_codes == code)
            parsed = self._parse(header, chunk.take(positions))
            if parsed:
                self.tables[header].add(parsed)
                is_row[positions] = parsed.is_understood
        self._header = in_order[-1]
        return is_row

    def _find_rows_start(self, rows: LineChunk, skipped: LineChunk, delimiter: str | None) -> float:
        """Return the line number of the log's first row, or of a damaged row between its header and that one."""
        if len(rows) == 0:
            return math.inf
        first_row = next(iter(rows))
        width = len(split_fields(first_row.text, delimiter))
        header_line = self.header_lines[0] if self.header_lines else first_row.number
        is_between = (skipped.numbers > header_line) & (skipped.numbers < first_row.number)
        for line in islice(skipped.take(np.flatnonzero(is_between)), _SAMPLE_ROWS):
            fields = split_fields(line.text, delimiter)
            if len(fields) == width and any(map(is_numeric, fields)):
                return line.number
        return first_row.number


def _with_units(header: LogHeader, units_row: str) -> LogHeader:
    """Return a delimited header with the units from the row below it, for the headings that have none."""
    units = [field.strip("[]()- ") for field in split_fields(units_row, header.delimiter)]
    if header.delimiter is None or len(units) != len(header.headings):
        return header
    headings = (
        parse_heading(f"{heading.text} [{unit}]") if unit and not heading.unit else heading
        for heading, unit in zip(header.headings, units, strict=True)
    )
    return replace(header, headings=tuple(headings))
