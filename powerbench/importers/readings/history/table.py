"""Reads dcgm-exporter's metrics from a long table, whose other columns are their labels."""

import numpy as np

from powerbench.core.errors import LogError
from powerbench.importers.columns.cutting import cut_columns
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.options import ImportOptions
from powerbench.importers.readings.history.series import MetricHistory, check_size, is_read, label_set
from powerbench.importers.readings.history.stamps import read_stamps
from powerbench.importers.tables.long_tables import LongTable
from powerbench.importers.tables.roles import find_clock, time_headed_columns
from powerbench.importers.tables.skipped import SkippedLines, is_cut_short
from powerbench.importers.text.arrays import Strings, factorize, join_columns, matches
from powerbench.importers.text.fields import PADDING
from powerbench.importers.text.lines import LineChunk
from powerbench.importers.text.numbers import parse_numbers
from powerbench.importers.times.stamps import parse_times

_ROWS_SAMPLED = 64
_ROW_NUMBER_HEADINGS = ("", "-", "index", "unnamed: 0")
_ABSENT_LABELS = ("nan", "NaN", "None", "null", "NULL")
"""These are what a data frame or a database writes where a series lacks a label."""


def read_table(table: LongTable, options: ImportOptions) -> tuple[MetricHistory, SkippedLines]:
    """Return the history in a long table of dcgm-exporter's metrics, and the lines that could not be read."""
    history = MetricHistory()
    skipped = SkippedLines()
    rows = _whole_rows(table, skipped)
    history.other_metrics = set(table.names)
    if not rows:
        return history, skipped
    header = table.header
    sample = TableSample(header, list(rows[0].take(np.arange(min(len(rows[0]), _ROWS_SAMPLED)))))
    clock = find_clock(sample, {table.metric_column, table.value_column}, options)
    if clock is None:
        raise LogError("none of its columns holds times in a known form, which a long table of DCGM's metrics needs")
    not_labels = {table.value_column, table.metric_column, *clock.columns, *time_headed_columns(header)}
    label_columns = [
        column
        for column, name in enumerate(header.names)
        if column not in not_labels and name not in _ROW_NUMBER_HEADINGS
    ]
    label_names = [header.headings[column].text for column in label_columns]

    for chunk in rows:
        fields = cut_columns(header, chunk.texts, range(len(header.headings))).fields
        values, is_garbled = parse_numbers(
            fields[table.value_column], decimal_comma=_has_decimal_comma(table, fields[table.value_column], options)
        )
        times_s = parse_times(join_columns([fields[column] for column in clock.columns], " "), clock.format)
        is_garbled |= np.isnan(times_s).all(axis=0)
        skipped.add(chunk.take(np.flatnonzero(is_garbled)), rows_start=0)
        kept = np.flatnonzero(~is_garbled)
        if not len(kept):
            continue
        t_s = read_stamps(history, times_s[:, kept], chunk.numbers[kept], clock.format.kind, options)
        key_fields = [fields[column].take(kept) for column in (table.metric_column, *label_columns)]
        keys, codes = factorize(join_columns(key_fields, "\n"))
        check_size(len(kept), len(keys))
        by_series = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        for key, positions in zip(keys.to_pylist(), by_series, strict=True):
            metric, *texts = (text.strip(PADDING) for text in key.split("\n"))
            labels = {name: text for name, text in zip(label_names, texts, strict=True) if text not in _ABSENT_LABELS}
            history.add(metric, label_set(labels), t_s[positions], values[kept[positions]])
    history.damaged = skipped.first_among_rows is not None
    return history, skipped


def _whole_rows(table: LongTable, skipped: SkippedLines) -> list[LineChunk]:
    """Return the chunks of rows that hold power or energy. Lines that are no rows, or are cut short, are skipped."""
    chunks: list[LineChunk] = []
    for rows, misfits in table.read(is_read):
        skipped.add(misfits, rows_start=int(table.first_row))
        if rows.may_be_cut and len(rows) and chunks:
            line = rows.texts[0].as_py()
            metric = table.metrics_of(rows)[0]
            pairs = zip(chunks[-1], table.metrics_of(chunks[-1]), strict=True)
            earlier = [row.text for row, name in pairs if name == metric][-_ROWS_SAMPLED:]
            if is_cut_short(line, earlier, table.header.delimiter):
                skipped.add(rows, rows_start=0)
                continue
        if len(rows):
            chunks.append(rows)
    return chunks


def _has_decimal_comma(table: LongTable, values: Strings, options: ImportOptions) -> bool:
    """Return whether values have a decimal comma. Only semicolons between the columns settle that."""
    if options.decimal_comma is not None:
        return options.decimal_comma
    has_comma = matches(values, ",")
    if has_comma.any() and table.header.delimiter != ";":
        example = values[int(has_comma.argmax())].as_py()[:40]
        raise LogError(f"the comma in its value {example} may be a decimal mark. Give --decimal comma or point.")
    return bool(has_comma.any())
