"""Finds a log's format, and recognises the headers and the filler among its lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, islice

from powerbench.core.errors import LogError
from powerbench.importers.formats.log_format import LogFormat, LogHeader, make_header, parse_delimited_header
from powerbench.importers.formats.records import records_as_table
from powerbench.importers.formats.tools import TOOL_FORMATS
from powerbench.importers.guessing.job_tables import check_not_sacct
from powerbench.importers.guessing.power import looks_like_power
from powerbench.importers.guessing.script_lines import SCRIPT_LINES
from powerbench.importers.guessing.script_table import SCRIPT_TABLE
from powerbench.importers.guessing.unknown_header import GuessedHeader, guess_header, guess_later_header
from powerbench.importers.text.headings import Heading, is_units_row
from powerbench.importers.text.lines import LineChunk, LogLine, with_plain_characters
from powerbench.importers.times.prefixes import is_timestamp, without_prefix

FORMATS = (*TOOL_FORMATS, SCRIPT_TABLE, SCRIPT_LINES)
"""A log is of the first format that recognises it."""
HISTORY_FORMAT = "dcgm-exporter"
"""Its files hold labelled series and are no tables, so they are recognised before any of the others."""
FORMAT_NAMES = (HISTORY_FORMAT, *(log_format.name for log_format in FORMATS if not log_format.refusal))
LINES_SEARCHED = 2000
"""Rows may come before their header, and a job may print pages of its own before its log."""
_LINES_GUESSED_FROM = 100
"""A header that no format recognises must be near the start."""
_LEAST_LABELLED_SHARE = 0.3
"""If fewer of a table's lines than this name a power, they are its title and no script's readings."""
_FILLER = re.compile("|".join(f"(?:{log_format.filler})" for log_format in FORMATS if log_format.filler))
_NO_HEADER = re.compile(r'\s*(\d|GPU +\d+\s+[\dN]|[\[{]\s*["{]|"[^"]*":)')
"""The start of a row or of JSON."""


@dataclass(frozen=True)
class DetectedLog:
    """A log whose format is known, as the lines of one or more tables."""

    chunks: Iterator[LineChunk]
    first_header: LogHeader
    user_headings: tuple[str, ...] = ()
    guessed_line: str | None = None
    """The text of the first header, if no format recognises it."""
    is_from_records: bool = False
    """Whether its rows were made from records, so that no header or prefix stands among them."""

    def header_on(self, line: str) -> LogHeader | None:
        """Return the header that one of the log's lines is, or None if it is no header."""
        if self.is_from_records:
            return None
        header = _recognise_header(line)
        if header:
            return _with_user_headings(header, self.user_headings)
        if self.guessed_line is None:
            return None
        line = without_prefix(line, in_csv=True).strip()
        if line == self.guessed_line:
            return self.first_header
        return None if self.user_headings else guess_later_header(line, self.first_header)


def detect_log(chunks: Iterator[LineChunk], user_headings: tuple[str, ...]) -> DetectedLog:
    """Find a log's format from its first lines. `user_headings` are those of --columns."""
    user_headings = tuple(map(with_plain_characters, user_headings))
    first_chunk = next(chunks)
    chunks = chain([first_chunk], chunks)
    lines = list(islice(first_chunk, LINES_SEARCHED))

    # A job's log may print nvidia-smi's screen before its table, so a header goes before a signature.
    header = next(filter(None, (_recognise_header(line.text) for line in lines)), None)
    if header:
        return DetectedLog(chunks, _with_user_headings(header, user_headings), user_headings)
    log_format = _recognise_records([line.text for line in lines])
    if log_format and (log_format is not SCRIPT_LINES or (not user_headings and _are_labelled_readings(lines))):
        header, chunks = records_as_table(log_format, chunks, is_power=partial(_may_hold_power, log_format))
        return DetectedLog(chunks, header, is_from_records=True)
    check_not_sacct(lines)
    header, header_line = _guess_header(lines, user_headings)
    if header_line is None:
        return DetectedLog(chunks, replace(header, is_named_by_user=bool(user_headings)), user_headings)
    guessed_line = without_prefix(header_line, in_csv=True).strip()
    return DetectedLog(chunks, _with_user_headings(header, user_headings), user_headings, guessed_line)


def is_filler(line: str) -> bool:
    """Return whether a line tells nothing: it is blank, a row of units, or one that a tool prints besides its rows."""
    line = without_prefix(line, in_csv=True).lstrip(' \t"')
    return line.strip(' \t,;|"') in ("", "^C", "sep=") or _FILLER.match(line) is not None or is_units_row(line)


def _recognise_header(line: str) -> LogHeader | None:
    """Return the header that a line is in the first format that recognises it, whatever timestamp precedes it."""
    return _recognise_bare_header(without_prefix(line, in_csv=True)[:100_000])


@lru_cache(64)
def _recognise_bare_header(line: str) -> LogHeader | None:
    """Return the header that a line with no timestamp before it is. Tools repeat theirs, so it is cached."""
    if _NO_HEADER.match(line):
        return None
    for log_format in FORMATS:
        header = None
        if callable(log_format.header):
            header = log_format.header(line)
        elif log_format.header and re.search(log_format.header, line):
            header = parse_delimited_header(log_format, line)
        if header is not None:
            return header
    return None


def _recognise_records(lines: list[str]) -> LogFormat | None:
    """Return the first format whose signature is in these lines."""
    text = "\n".join(line[:20_000] for line in lines)[:2_000_000]
    for log_format in FORMATS:
        if log_format.signature and re.search(log_format.signature, text, re.MULTILINE):
            return log_format
    return None


def _may_hold_power(log_format: LogFormat, heading: Heading) -> bool:
    """Return whether a heading is one of a tool's power columns, or looks like power in a script's log."""
    return bool(log_format.power_pattern(heading.name)) if log_format.power else looks_like_power(heading)


def _are_labelled_readings(lines: Sequence[LogLine]) -> bool:
    """Return whether lines such as `Power: 200 W` are a log's readings, and not the title of a table."""
    is_labelled = [_recognise_records([line.text]) is SCRIPT_LINES for line in lines if line.text.strip()]
    if sum(is_labelled) < 2:
        return False
    try:
        _guess_header(lines, ())
    except LogError:
        return True
    return sum(is_labelled) > _LEAST_LABELLED_SHARE * len(is_labelled)


def _guess_header(lines: Sequence[LogLine], user_headings: tuple[str, ...]) -> GuessedHeader:
    """Guess a header from a log's first lines, without the blank ones and the filler of tools."""
    telling = [
        line
        for line in lines[:_LINES_GUESSED_FROM]
        if is_timestamp(line.text) or is_units_row(line.text) or not is_filler(line.text)
    ]
    return guess_header(telling, user_headings)


def _with_user_headings(header: LogHeader, headings: tuple[str, ...]) -> LogHeader:
    """Return a header with the headings of --columns. A tool's header is kept, unless it is delimited and has more."""
    is_tools = header.format is not SCRIPT_TABLE
    if not headings or (is_tools and (header.delimiter is None or len(headings) >= len(header.headings))):
        return header
    return replace(make_header(header.format, headings, header.delimiter), is_named_by_user=True)
