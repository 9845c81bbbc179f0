"""The facts that a log format states, and the header of a table in it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from powerbench.core.device import SensorFacts
from powerbench.core.imported import Scope
from powerbench.core.trace import Channel
from powerbench.importers.text.fields import DELIMITERS, is_numeric, split_fields
from powerbench.importers.text.headings import Heading, parse_heading
from powerbench.importers.text.lines import LogLine

Record = dict[str, str]
"""One reading of a log that is no table: its fields by their headings."""
Records = Iterator[tuple[int, Record | str]]
"""A line's number, with the record that starts there or with the line's text if it cannot be read."""
IdKind = Literal["index", "label", "uuid", "bus", "slot", "name", "host", "tile", "driver", "gi", "ci"]
"""What a column says about a row's GPU.

A `label` is an index in free text. A `bus` is a PCI address or a serial number. A `slot` tells GPUs apart only where no
other column does. `gi` and `ci` are the GPU instance and the compute instance of a MIG slice.
"""
EVERY_COLUMN = ".*"


@dataclass(frozen=True, eq=False)
class LogFormat:
    """The facts about one tool's log, which may be a table, records or both.

    Patterns are regular expressions. Columns go by `Heading.name`: in lower case, and without a unit in brackets.
    A unit that the log itself states overrides the format's.
    """

    name: str
    power: Mapping[str, Scope | None] = field(default_factory=dict)
    """Patterns for its power columns, best first, and what each covers. A group in a pattern is the GPU's index."""
    power_unit: str | None = None
    time: tuple[str, ...] = ()
    """Its columns of time, best first. `date,time` names two that together tell the time."""
    time_unit: str | None = None
    """The unit of those columns, if they count time in plain numbers."""
    step_ms: tuple[str, ...] = ()
    """Its columns of the milliseconds from one row to the next. They settle whether a clock counts those or seconds."""
    ids: Mapping[str, IdKind] = field(default_factory=dict)
    """Its columns that describe a row's GPU."""
    channels: Mapping[str, Channel] = field(default_factory=dict)
    """Its other columns that a run keeps, best first."""
    counter_unit: str | None = None
    """The unit of its energy counter, which is the column of `Channel.COUNTER_J`."""
    tool_columns: str | None = EVERY_COLUMN
    """A pattern for the tool's other columns, or None if only those named above are sure to be the tool's.

    Any further column was added by a user's script, and is guessed.
    """

    header: "str | Callable[[str], LogHeader | None] | None" = None
    """A pattern in the header of a delimited table, or a function that parses any other header."""
    row: str | None = None
    """A pattern in its rows, where the header alone could be anyone's."""
    filler: str | None = None
    """A pattern for the start of the lines that the tool prints besides headers and rows."""
    signature: str | None = None
    """A pattern in some early line of a log that is no table."""
    records: Callable[[Iterator[LogLine]], Records] | None = None
    """The function that reads a log that is no table."""

    device: str = "GPU"
    """What to call a device that the log does not name."""
    one_device: bool = False
    """Whether every row is of the same device."""
    sensor_facts: SensorFacts = field(default_factory=SensorFacts)
    """What is known of the sensor that the tool reads."""
    delay_s: float = 0.0
    """How much older than the sensor's own readings the tool's rows are, on average."""
    refusal: str | None = None
    """Why a log of this format is recognised and yet not imported."""

    def is_time(self, name: str) -> bool:
        """Return whether a column's name is one of the format's columns of time."""
        return any(name in names.split(",") for names in self.time)

    def power_pattern(self, name: str) -> str | None:
        """Return the first of the format's power patterns that a column's name matches, if any."""
        return next((pattern for pattern in self.power if re.fullmatch(pattern, name)), None)

    def states_role_of(self, name: str) -> bool:
        """Return whether the format says that a column holds power, a time, a GPU's id or another channel."""
        return name in self.ids or name in self.channels or self.is_time(name) or bool(self.power_pattern(name))


@dataclass(frozen=True)
class LogHeader:
    """A table's headings, and how its rows are divided into fields."""

    format: LogFormat
    headings: tuple[Heading, ...]
    delimiter: str | None
    """None where spaces separate the fields."""
    starts: tuple[int, ...] = ()
    """Where each column starts, if columns have fixed widths and are aligned on the left."""
    starts_with_entity: bool = False
    """Whether a row's first field is two words, such as `GPU 0`."""
    is_named_by_user: bool = False
    """Whether its headings are from --columns."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the columns, in order."""
        return tuple(heading.name for heading in self.headings)

    @cached_property
    def script_columns(self) -> dict[int, Heading]:
        """The headings that the user or their script chose, by column. Only these columns are guessed."""
        tool_columns = None if self.is_named_by_user else self.format.tool_columns
        return {
            column: heading
            for column, heading in enumerate(self.headings)
            if not (tool_columns and re.fullmatch(tool_columns, heading.name))
            and not self.format.states_role_of(heading.name)
        }


def make_header(log_format: LogFormat, headings: Iterable[str], delimiter: str | None) -> LogHeader:
    """Return the header that has these headings."""
    return LogHeader(log_format, tuple(map(parse_heading, headings)), delimiter)


def parse_delimited_header(log_format: LogFormat, line: str) -> LogHeader | None:
    """Parse a line as the header of a delimited table. Return None if one of its fields is a number or a time."""
    delimiter = max(DELIMITERS, key=line.count)
    headings = split_fields(line, delimiter)
    return None if any(map(is_numeric, headings)) else make_header(log_format, headings, delimiter)
