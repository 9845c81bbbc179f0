"""Reads the numbers out of many lines of one layout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from powerbench.core.trace import Bools, Channel, Floats, Ints
from powerbench.importers.columns.channels import ChannelColumn
from powerbench.importers.columns.cutting import CutLines, cut_columns
from powerbench.importers.columns.gpu_ids import NOT_A_GPU, GpuId, parse_gpu_id
from powerbench.importers.columns.power import PowerColumn
from powerbench.importers.tables.layout import TableLayout
from powerbench.importers.text.arrays import Strings, factorize, join_columns, matches
from powerbench.importers.text.lines import LineChunk
from powerbench.importers.text.numbers import ParsedNumbers, parse_numbers
from powerbench.importers.times.prefixes import extract_prefixes
from powerbench.importers.times.stamps import parse_times

ChannelValues = dict[Channel, NDArray[Any]]
"""A value in every row for each channel. An absent value is NaN."""
_HIGHEST_STORED_W = 1e7
_HIGHEST_COUNT = 9e17
_HIGHEST_STATUS = 1e6
"""A power, an energy count or any other channel's value above these is garbled."""
_HAS_NUMBER = r'(^|[\s,;|"])[-+]?\d'
_ROW_OF_TOTALS = r"^[[:punct:]\s]*(?i:total|sum|average|avg|mean|median|max|min|std)\b"


@dataclass(frozen=True)
class TableRows:
    """A table's rows, a column at a time. A line with a power column for each GPU gives a row for each."""

    line_numbers: Ints
    gpu_codes: Ints
    """Each row's GPU, as an index into a list of GPUs that is kept beside the rows."""
    times_s: Floats | None
    """The times with the month first and with the day first, as `parse_times` gives them."""
    channels: ChannelValues

    def __len__(self) -> int:
        return len(self.line_numbers)

    def has_power(self) -> Bools:
        """Return which rows have a power or an energy count."""
        has_power = np.zeros(len(self), bool)
        for channel in self.channels.keys() & {Channel.LOGGED_W, Channel.COUNTER_J}:
            has_power |= ~np.isnan(self.channels[channel])
        return has_power

    def take(self, selection: Ints | slice) -> "TableRows":
        """Return the selected rows."""
        return TableRows(
            line_numbers=self.line_numbers[selection],
            gpu_codes=self.gpu_codes[selection],
            times_s=None if self.times_s is None else self.times_s[:, selection],
            channels={channel: values[selection] for channel, values in self.channels.items()},
        )

    @classmethod
    def concatenate(cls, pieces: Sequence["TableRows"]) -> "TableRows":
        """Return the rows of several pieces of one table, one after another."""
        times_s = [piece.times_s for piece in pieces if piece.times_s is not None]
        return cls(
            line_numbers=np.concatenate([piece.line_numbers for piece in pieces]),
            gpu_codes=np.concatenate([piece.gpu_codes for piece in pieces]),
            times_s=np.concatenate(times_s, axis=1) if times_s else None,
            channels={key: np.concatenate([piece.channels[key] for piece in pieces]) for key in pieces[0].channels},
        )


@dataclass(frozen=True)
class ParsedChunk:
    """What a chunk of lines holds under one layout."""

    is_understood: Bools
    """Which lines are rows or their timestamps. The rows of switches and CPUs are understood, and not kept."""
    rows: TableRows
    gpus: list[GpuId]
    too_high_w: dict[PowerColumn, Floats]
    """The readings in each power column that no GPU draws."""
    timestamp_lines: tuple[Ints, Floats] | None
    """The numbers of the lines that hold only a timestamp, and their times."""


def parse_chunk(layout: TableLayout, chunk: LineChunk) -> ParsedChunk:
    """Parse those of a chunk's lines that are rows in a layout."""
    lines = pc.replace_substring_regex(chunk.texts, layout.prefix, "") if layout.prefix else chunk.texts
    cut = cut_columns(layout.header, lines, _wanted_columns(layout))
    is_valid = _may_be_readings(layout, lines)[cut.positions]

    channels: ChannelValues = {}
    for channel, source in layout.channels.items():
        channels[channel], is_garbled = _parse_channel(channel, source, cut, layout.decimal_comma)
        if channel == Channel.COUNTER_J:
            is_valid &= ~is_garbled
    power_w = []
    too_high_w = {}
    for power in layout.powers:
        values, is_garbled = parse_numbers(
            cut.fields[power.column], decimal_comma=layout.decimal_comma, units=power.suffixes
        )
        watts = values * power.unit_w
        is_valid &= ~(is_garbled | (watts < 0) | (watts > (_HIGHEST_STORED_W if power.is_nvml else power.highest_w)))
        too_high_w[power] = watts[watts > power.highest_w]
        power_w.append(watts)
    times_s = _parse_row_times(layout, chunk, cut)
    if times_s is not None:
        is_valid &= ~np.isnan(times_s).all(axis=0)
    ids, gpu_codes = _parse_gpus(layout, cut)
    is_valid &= np.array([gpu is not None for gpu in ids], bool)[gpu_codes]
    is_other_device = np.array([gpu is NOT_A_GPU for gpu in ids], bool)[gpu_codes]

    is_understood = np.zeros(len(chunk), bool)
    is_understood[cut.positions] = is_valid | is_other_device
    timestamp_lines = None
    if layout.clock and layout.timestamp_line:
        is_timestamp = matches(lines, layout.timestamp_line)
        stamps = extract_prefixes(lines.filter(is_timestamp), layout.timestamp_line)
        timestamp_lines = chunk.numbers[is_timestamp], parse_times(stamps, layout.clock.format)
        is_understood |= is_timestamp

    kept = np.flatnonzero(is_valid & ~is_other_device)
    rows = TableRows(chunk.numbers[cut.positions], gpu_codes, times_s, channels).take(kept)
    gpus = [gpu or NOT_A_GPU for gpu in ids]
    if any(power.gpu for power in layout.powers):
        rows = _repeat_for_each_gpu(rows, len(layout.powers))
        gpus = [replace(gpu, index=power.gpu) for gpu in gpus for power in layout.powers]
    if layout.powers:
        rows.channels[Channel.LOGGED_W] = np.column_stack(power_w)[kept].ravel()
    return ParsedChunk(is_understood, rows, gpus, too_high_w, timestamp_lines)


def _wanted_columns(layout: TableLayout) -> set[int]:
    """Return the columns that a layout reads."""
    return {
        *(power.column for power in layout.powers),
        *(column for _, column in layout.ids),
        *(column for column, _ in layout.channels.values()),
        *(layout.clock.columns if layout.clock else ()),
    }


def _may_be_readings(layout: TableLayout, lines: Strings) -> Bools:
    """Return which lines may be readings, where the layout's own columns would not show that one is none."""
    if not layout.powers:
        # Nothing else would tell a header from a row.
        return matches(lines, _HAS_NUMBER)
    if layout.clock is None and layout.header.delimiter:
        # In a table with a clock, a row of totals fails for its lack of a time.
        return ~matches(lines, _ROW_OF_TOTALS)
    return np.ones(len(lines), bool)


def _parse_channel(channel: Channel, source: ChannelColumn, cut: CutLines, decimal_comma: bool) -> ParsedNumbers:
    """Read a column in its channel's unit. A value that is negative or absurdly large counts as garbled."""
    is_counter = channel == Channel.COUNTER_J
    values, is_garbled = parse_numbers(cut.fields[source.column], decimal_comma=decimal_comma)
    is_garbled |= (values < 0) | (values > (_HIGHEST_COUNT if is_counter else _HIGHEST_STATUS))
    values = np.where(is_garbled, np.nan, values / source.divisor)
    return ParsedNumbers(values if is_counter else values.astype(np.float32), is_garbled)


def _parse_row_times(layout: TableLayout, chunk: LineChunk, cut: CutLines) -> Floats | None:
    """Return the times in the rows' own columns or prefixes, or None if they have neither."""
    if layout.clock and layout.clock.columns:
        stamps = join_columns([cut.fields[column] for column in layout.clock.columns], " ")
    elif layout.clock and layout.prefix:
        stamps = extract_prefixes(chunk.texts.take(cut.positions), layout.prefix)
    else:
        return None
    return parse_times(stamps, layout.clock.format)


def _parse_gpus(layout: TableLayout, cut: CutLines) -> tuple[list[GpuId | None], Ints]:
    """Return the distinct GPUs that the rows name, with None for a garbled one, and each row's index among them."""
    if not layout.ids:
        return [GpuId()], np.zeros(len(cut.positions), np.int64)
    keys, codes = factorize(join_columns([cut.fields[column] for _, column in layout.ids], "\n"))
    return [parse_gpu_id(layout.ids, key.split("\n")) for key in keys.to_pylist()], codes


def _repeat_for_each_gpu(rows: TableRows, gpu_count: int) -> TableRows:
    """Return each row once for each GPU's power column, with a code for each pair of its former code and a column."""
    repeated = rows.take(np.arange(len(rows)).repeat(gpu_count))
    return replace(repeated, gpu_codes=gpu_count * repeated.gpu_codes + np.tile(np.arange(gpu_count), len(rows)))
