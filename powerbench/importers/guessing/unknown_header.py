"""Guesses the header of a log that no format recognises."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from powerbench.core.errors import LogError
from powerbench.importers.formats.log_format import LogHeader, parse_delimited_header
from powerbench.importers.guessing.gpu_ids import names_a_gpu
from powerbench.importers.guessing.headerless import header_from_fields, header_from_names
from powerbench.importers.guessing.power import looks_like_power
from powerbench.importers.guessing.script_table import SCRIPT_TABLE, possible_headers
from powerbench.importers.text.fields import DELIMITERS, is_numeric, split_fields
from powerbench.importers.text.headings import is_units_row, parse_heading
from powerbench.importers.text.lines import LogLine
from powerbench.importers.times.prefixes import is_timestamp, without_prefix

_ROWS_SAMPLED = 40
"""Enough rows for 16 GPUs to come twice."""
_MOST_HEADING_WORDS = 5
_LINES_UNDER_HEADER = 8
"""Enough lines under a possible header to outvote a few that are no rows."""


class GuessedHeader(NamedTuple):
    """A header that no format recognises."""

    header: LogHeader
    line: str | None
    """The line that it stands on, or None if the log has no header."""


def guess_header(lines: Sequence[LogLine], headings: tuple[str, ...]) -> GuessedHeader:
    """Return the first line that heads rows of its width, or else a header from `headings` or the rows' own fields."""
    # A rule of dashes under a header is neither a header nor a row.
    lines = [line for line in lines if any(map(str.isalnum, line.text))]
    rows = [line for line in lines if re.search(r"\d|N/A", line.text)][:_ROWS_SAMPLED]
    for position, line in enumerate(lines):
        header = _header_above(line.text, [below.text for below in lines[position + 1 :][:_LINES_UNDER_HEADER]])
        if header is None:
            continue
        if not headings and not any(map(looks_like_power, header.headings)):
            # It may be a title over rows that show their own columns.
            with suppress(LogError):
                return GuessedHeader(header_from_fields([row for row in rows if row.text != line.text]), None)
        return GuessedHeader(header, line.text)
    if headings:
        return GuessedHeader(header_from_names(rows, headings), None)
    try:
        return GuessedHeader(header_from_fields(rows), None)
    except LogError:
        _check_no_unread_header(lines)
        raise


def guess_later_header(line: str, first: LogHeader) -> LogHeader | None:
    """Return the header that a line is, if it has its power under the same heading as the script's first header."""
    later = parse_delimited_header(SCRIPT_TABLE, line[:20_000]) if first.delimiter else None
    return later if later and any(map(looks_like_power, set(later.headings) & set(first.headings))) else None


def _check_no_unread_header(lines: Sequence[LogLine]) -> None:
    """Refuse lines that have no usable header, and yet name power in a field. Naming their columns may misread them."""
    for line in lines:
        fields = split_fields(line.text, max(DELIMITERS, key=line.text.count))
        names = [field for field in fields if field[:1].isalpha() and len(field.split()) <= _MOST_HEADING_WORDS]
        if len(fields) > 1 and any(_names_power(name) for name in names):
            raise LogError(
                f"line {line.number} names power, but is not a header that fits the rows below it: "
                f"{' '.join(line.text[:2000].split())[:100]}. Make it one, with a heading and its unit for each column."
            )


def _names_power(field: str) -> bool:
    """Return whether a field is a heading of power, and not a GPU's name."""
    return looks_like_power(parse_heading(field)) and not names_a_gpu(field)


def _header_above(line: str, below: list[str]) -> LogHeader | None:
    """Return a line as a header, if the first of the lines below it and most of the others are its rows."""
    below = [text for text in below if not is_timestamp(text) and not is_units_row(text) and text != line]
    if not below:
        return None
    for header in possible_headers(without_prefix(line, in_csv=True)):
        fits = [_fits(header, text) or _fits(header, without_prefix(text, in_csv=True)) for text in below]
        if fits[0] and 2 * sum(fits) > len(fits) and (len(header.headings) > 1 or looks_like_power(header.headings[0])):
            return header
    return None


def _fits(header: LogHeader, line: str) -> bool:
    """Return whether a line could be a row under a header: it has about as many fields, and numbers among them."""
    fields = split_fields(line, header.delimiter)
    width = len(header.headings)
    if width == 1:
        return len(fields) == 1 and re.fullmatch(r"[\d.]+(,\d+)? ?[muk]?W?", fields[0]) is not None
    number_count = sum(map(is_numeric, fields))
    if header.delimiter is None:
        return len(fields) == width and 2 * number_count >= width and "W" not in fields
    # A row may have a timestamp before it, or lack its last field.
    return len(fields) > 1 and abs(len(fields) - width) <= 1 and number_count > 0
