"""Keeps account of the lines that gave no rows."""

import re
from dataclasses import dataclass

from powerbench.importers.detection import is_filler
from powerbench.importers.text.fields import split_fields
from powerbench.importers.text.lines import LineChunk, LogLine
from powerbench.importers.times.prefixes import is_timestamp, without_prefix

_NUMBER_AND_TAIL = re.compile(r"(?P<digits>\d+|$)(?P<tail>.*)")
"""A field's whole part, and its decimals and unit. An empty field has neither."""


@dataclass
class SkippedLines:
    """The lines of a log that are neither rows, headers nor filler."""

    count: int = 0
    first: LogLine | None = None
    first_among_rows: int | None = None
    """The number of the first that is damage and no title."""
    cut: LogLine | None = None
    """A last line that is cut short. It is not counted."""

    def add(self, lines: LineChunk, rows_start: float) -> None:
        """Count more skipped lines. `rows_start` is the line number from which they lie among the rows."""
        if len(lines) == 0:
            return
        line = next(iter(lines))
        shortened = line._replace(text=" ".join(line.text[:2000].split())[:120])
        if lines.may_be_cut:
            self.cut = shortened
            return
        self.count += len(lines)
        self.first = self.first or shortened
        among_rows = lines.numbers[lines.numbers >= rows_start]
        if self.first_among_rows is None and len(among_rows):
            self.first_among_rows = int(among_rows[0])


def is_cut_short(line: str, earlier_rows: list[str], delimiter: str | None) -> bool:
    """Return whether a last line with no newline has fewer fields than the rows before it, or a shorter last number."""
    earlier = [_fields_after_prefix(row, delimiter) for row in earlier_rows if not is_timestamp(row)]
    if not earlier or is_timestamp(line):
        return bool(earlier)
    if is_filler(line):
        return False
    fields = _fields_after_prefix(line, delimiter)
    if len(fields) < min(map(len, earlier)):
        return True
    numbers = list(filter(None, (_NUMBER_AND_TAIL.match(row[-1]) for row in earlier if row and row[-1])))
    last = _NUMBER_AND_TAIL.match(fields[-1]) if fields else None
    if not numbers or last is None:
        return False
    has_shorter_tail = len(last["tail"]) < min(len(number["tail"]) for number in numbers)
    has_fewer_digits = len(last["digits"]) < min(len(number["digits"]) for number in numbers)
    return has_shorter_tail or (has_fewer_digits and not last["tail"])


def _fields_after_prefix(row: str, delimiter: str | None) -> list[str]:
    """Return a row's fields, without a timestamp that it starts with."""
    return split_fields(without_prefix(row) or row, delimiter)
