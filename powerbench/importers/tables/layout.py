"""Finds from a table's first lines how to read all of its rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from powerbench.core.errors import LogError
from powerbench.core.trace import Channel
from powerbench.importers.columns.channels import ChannelColumn, stated_channels
from powerbench.importers.columns.clock import ClockColumns
from powerbench.importers.columns.decimal_mark import has_decimal_comma
from powerbench.importers.columns.gpu_ids import IdColumn, host_column
from powerbench.importers.columns.power import PowerColumn
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.formats.log_format import LogHeader
from powerbench.importers.guessing.job_tables import check_not_jobs
from powerbench.importers.guessing.script_table import SCRIPT_TABLE
from powerbench.importers.guessing.summaries import check_not_summaries
from powerbench.importers.options import ImportOptions
from powerbench.importers.tables.roles import find_clock, find_ids, find_power, time_headed_columns
from powerbench.importers.text.fields import is_numeric, split_fields
from powerbench.importers.text.headings import list_headings
from powerbench.importers.text.lines import LogLine
from powerbench.importers.times.prefixes import is_timestamp, prefix_pattern, split_prefix, without_prefix
from powerbench.importers.times.stamps import detect_time_format

_NAME_THE_COLUMNS = "Name the rows' columns in order, as in --columns timestamp,index,power.draw"
_ROWS_SEARCHED_FOR_PREFIX = 20


@dataclass(frozen=True)
class TableLayout:
    """Where a table keeps its power, its time and its GPU, and how it writes them."""

    sample: TableSample
    powers: tuple[PowerColumn, ...] = ()
    """The main power column, or one for each GPU."""
    channels: dict[Channel, ChannelColumn] = field(default_factory=dict)
    ids: tuple[IdColumn, ...] = ()
    clock: ClockColumns | None = None
    prefix: str | None = None
    """The pattern of the timestamp before each row."""
    timestamp_line: str | None = None
    """The pattern of a timestamp on a line of its own, which holds for the rows below it."""
    decimal_comma: bool = False
    misfit: str | None = None
    """Why the first rows do not fit the header."""

    @property
    def header(self) -> LogHeader:
        """The header, without any headings that its rows have no fields for."""
        return self.sample.header


def find_layout(
    header: LogHeader, lines: Sequence[LogLine], options: ImportOptions, *, may_have_prefix: bool
) -> TableLayout:
    """Return the layout that a table's first lines show. They may be rows, or timestamps above rows."""
    if header.format.refusal:
        raise LogError(header.format.refusal)
    rows = [line for line in lines if not is_timestamp(line.text)] or lines
    row_pattern = header.format.row
    if row_pattern and 2 * sum(re.search(row_pattern, row.text) is not None for row in rows) < len(rows):
        header = replace(header, format=SCRIPT_TABLE)
    header, prefix = _find_prefix(header, rows[:_ROWS_SEARCHED_FOR_PREFIX]) if may_have_prefix else (header, None)
    bare_rows = [row._replace(text=re.sub(prefix, "", row.text)) for row in rows] if prefix else rows
    sample = _fit_header(header, bare_rows)
    if not sample.lines:
        width = len(split_fields(without_prefix(rows[0].text) if prefix else rows[0].text, header.delimiter))
        misfit = f"{_describe_widths(header, rows[0], width)}. {_NAME_THE_COLUMNS}"
        return TableLayout(sample, prefix=prefix, misfit=misfit)

    if header.format is SCRIPT_TABLE:
        # These come first, so that no refusal suggests an option that would make a log of such a table.
        check_not_jobs(sample)
        if not options.power_column:
            check_not_summaries(sample)
    powers = find_power(sample, options)
    power_columns = {power.column for power in powers}
    ids = find_ids(sample, power_columns, options)
    if len(sample.headings) < len(header.headings):
        _check_spare_headings(header, sample, powers, ids)
    clock = find_clock(sample, power_columns | {column for _, column in ids}, options)
    timestamp_line = None
    if clock is None and options.time_column is None:
        if prefix:
            clock = _clock_in_prefixes(rows, in_csv=header.delimiter == ",")
        else:
            clock, timestamp_line = _clock_above_rows(lines)
    return TableLayout(
        sample,
        powers=powers,
        # With a power column for each GPU, it is unknown whose the other columns are.
        channels=stated_channels(sample.header) if len(powers) < 2 else {},
        ids=host_column(sample, ids) if any(power.gpu for power in powers) else ids,
        clock=clock,
        prefix=prefix,
        timestamp_line=timestamp_line,
        decimal_comma=has_decimal_comma(sample, powers) if options.decimal_comma is None else options.decimal_comma,
    )


def _find_prefix(header: LogHeader, rows: Sequence[LogLine]) -> tuple[LogHeader, str | None]:
    """Return the header of what follows a timestamp before each row, and that timestamp's pattern if there is one."""
    in_csv = header.delimiter == ","
    patterns = Counter(filter(None, (prefix_pattern(row.text, in_csv=in_csv) for row in rows)))
    if 3 * patterns.total() < len(rows):
        return header, None
    ((pattern, _),) = patterns.most_common(1)
    as_they_are = TableSample(header, rows)
    whole_fields = sum(is_timestamp(text, in_csv=False) for text in as_they_are.fields(0))
    if header.delimiter and 2 * whole_fields > len(rows):
        return header, None
    if 0 not in time_headed_columns(header):
        return header, pattern

    # The header starts with a time, so the first stamp is the table's own, unless a second one follows it.
    second_stamps = [split_prefix(without_prefix(row.text, in_csv=in_csv), in_csv=in_csv)[0] for row in rows]
    if 2 * sum(map(bool, second_stamps)) > len(rows):
        return header, pattern
    holds_delimiter = header.delimiter is None or (in_csv and "," in split_prefix(rows[0].text, in_csv=True)[0])
    if holds_delimiter and len(header.headings) > 1 and not as_they_are.lines:
        # The stamp would be split into two fields, so it is read as a prefix.
        return replace(header, headings=header.headings[1:]), pattern
    return header, None


def _clock_in_prefixes(lines: Sequence[LogLine], *, in_csv: bool) -> ClockColumns | None:
    """Return the clock of the timestamps that these lines start with, if they can be read."""
    stamps = [split_prefix(line.text, in_csv=in_csv)[0] for line in lines]
    time_format = detect_time_format(list(filter(None, stamps)))
    return ClockColumns((), time_format) if time_format else None


def _clock_above_rows(lines: Sequence[LogLine]) -> tuple[ClockColumns | None, str | None]:
    """Return the clock and the pattern of timestamps on lines of their own, if they come every so many rows."""
    positions = [position for position, line in enumerate(lines) if is_timestamp(line.text)]
    is_regular = len({later - earlier for earlier, later in pairwise(positions)}) == 1
    clock = _clock_in_prefixes([lines[position] for position in positions], in_csv=False) if is_regular else None
    return clock, f"{prefix_pattern(lines[positions[0]].text)}$" if clock else None


def _fit_header(header: LogHeader, rows: Sequence[LogLine]) -> TableSample:
    """Return the rows that fit a header, which loses its last headings if most rows have no fields for them."""
    sample = TableSample(header, rows)
    if header.delimiter is None or 2 * len(sample.lines) >= len(rows):
        return sample
    ((width, count),) = Counter(len(split_fields(row.text, header.delimiter)) for row in rows).most_common(1)
    if 1 < width < len(header.headings) and count > len(sample.lines):
        return TableSample(replace(header, headings=header.headings[:width]), rows)
    return sample


def _check_spare_headings(
    header: LogHeader, sample: TableSample, powers: Sequence[PowerColumn], ids: Sequence[IdColumn]
) -> None:
    """Refuse a header that is wider than its rows, unless they show that the spare headings come after power."""
    if powers and all(sample.fields(power.column)[0].endswith("W") for power in powers):
        return
    known = {*(power.column for power in powers), *(column for _, column in ids), *time_headed_columns(header)}
    before_power = range(max((power.column for power in powers), default=0))
    if not powers or any(is_numeric(sample.fields(column)[0]) for column in before_power if column not in known):
        raise LogError(
            f"{_describe_widths(header, sample.lines[0], len(sample.headings))}, so which is missing is unknown. "
            f"It has: {list_headings(header.headings)}. {_NAME_THE_COLUMNS}"
        )


def _describe_widths(header: LogHeader, row: LogLine, row_width: int) -> str:
    """Return the start of a message about a header and a row of different widths."""
    return f"its header has {len(header.headings)} fields, and line {row.number} has {row_width}"
