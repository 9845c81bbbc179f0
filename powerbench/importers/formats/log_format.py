"""What describes a log format, and the header of a table in it."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from powerbench.core.imported import Scope
from powerbench.core.trace import Channel
from powerbench.importers.text.headings import Column, parse_column

DELIMITERS = (";", "\t", ",", "|")
ENTITY = "entity"
"""dcgmi's first column, whose fields are two words: `GPU 0`."""
Lines = Iterator[tuple[int, str]]
"""Lines, with their numbers. Each ends in a space, but for a last one that had no newline."""
Records = Iterator[tuple[int, dict[str, str] | str]]
"""Readings as fields by their heading, or the text of a line that cannot be read. Each has its line's number."""


@dataclass(frozen=True, eq=False)
class LogFormat:
    """One tool's way to print a log: as a table, as records, or both. Patterns are regular expressions."""

    name: str
    power: Mapping[str, Scope | None] = field(default_factory=dict)
    """Patterns for the names of power columns, best first, and what each covers. A group in one is the GPU's id."""
    header: "str | Callable[[str], Header | None] | None" = None
    """A pattern in the header of a delimited table, or a function that parses any other header."""
    row: str | None = None
    """A pattern in its rows, where the header alone could be anyone's."""
    filler: str | None = None
    """A pattern for the start of lines that the tool prints besides headers and rows."""
    signature: str | None = None
    """A pattern in some early line of a log that is no table."""
    records: Callable[[Lines], Records] | None = None
    """Reads such a log."""
    channels: Mapping[str, Channel] = field(default_factory=dict)
    """The names of the other columns that a run keeps, best first."""
    power_unit: str | None = "w"
    """The unit where neither the heading nor the fields state one."""
    time_unit: str | None = None
    device: str = "GPU"
    """What to call a device that the log does not name."""
    one_device: bool = False
    """Whether every row is of the same device."""
    last_resort: bool = False
    """Whether its signature may as well be in the title of a table, which then goes first."""
    refusal: str | None = None
    """Why this format is known, and yet not imported."""


@dataclass(frozen=True)
class Header:
    """A table's columns, and how its rows are divided."""

    format: LogFormat
    columns: tuple[Column, ...]
    delimiter: str | None
    """None where fields are apart by spaces."""
    starts: tuple[int, ...] = ()
    """Where each column starts, if they are fixed and aligned on the left."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)


def header_of(log_format: LogFormat, headings: Iterable[str], delimiter: str | None) -> Header:
    """A header with these headings."""
    return Header(log_format, tuple(map(parse_column, headings)), delimiter)


def delimited_header(log_format: LogFormat, line: str) -> Header | None:
    """A line as the header of a delimited table. None if one of its fields is a number or a time."""
    delimiter = max(DELIMITERS, key=line.count)
    headings = split_fields(line, delimiter)
    return None if any(map(is_figure, headings)) else header_of(log_format, headings, delimiter)


def is_figure(text: str) -> bool:
    """Whether a field is a number, with or without a unit, or a time."""
    return re.fullmatch(r"[-+]?\d[\d\s.,:/_TZeE+-]*[A-Za-z%]{0,3}", text[:60]) is not None


def split_fields(line: str, delimiter: str | None) -> list[str]:
    """One line's fields, without their padding and quotes."""
    if delimiter is None:
        return line.split()
    (row,) = csv.reader([line[:100_000] or " "], delimiter=delimiter, skipinitialspace=True)
    return [each.strip() for each in row]
