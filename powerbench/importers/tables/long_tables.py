"""Reads long tables, in which one column names each row's metric and another holds its value."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain

import numpy as np

from powerbench.core.errors import LogError
from powerbench.importers.columns.cutting import cut_columns
from powerbench.importers.columns.power import GPU_WORDS
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.detection import DetectedLog, is_filler
from powerbench.importers.formats.log_format import LogHeader, make_header
from powerbench.importers.guessing.gpu_ids import names_a_gpu
from powerbench.importers.guessing.power import explain_missing_power, guess_power_columns, looks_like_power
from powerbench.importers.guessing.script_table import SCRIPT_TABLE
from powerbench.importers.options import ImportOptions
from powerbench.importers.text.arrays import factorize, string_array
from powerbench.importers.text.fields import PADDING
from powerbench.importers.text.headings import Heading, list_headings, parse_heading
from powerbench.importers.text.lines import LineChunk, LogLine
from powerbench.importers.times.prefixes import is_timestamp

_METRIC_HEADINGS = ("metric|metric name|__name__", "field|field name|variable|key|sensor|tag", "measurement|name")
"""The headings of the column that names the metric, best first."""
_VALUE_HEADING = "value|metric value"
_MOST_METRICS = 2000


@dataclass
class LongTable:
    """A long table whose rows have not been read yet."""

    log: DetectedLog
    metric_column: int
    value_column: int
    first_row: int
    """The number of the first line that fits the header."""
    names: dict[str, None] = field(default_factory=dict)
    """The names of the metrics in the rows so far, in order."""

    @property
    def header(self) -> LogHeader:
        """The table's own header."""
        return self.log.first_header

    @property
    def is_dcgm(self) -> bool:
        """Whether its metrics have the names of DCGM's fields."""
        return any(name.upper().startswith("DCGM_FI_") for name in self.names)

    def metrics_of(self, rows: LineChunk) -> list[str]:
        """Return the metric of each of some rows."""
        fields = cut_columns(self.header, rows.texts, [self.metric_column]).fields[self.metric_column]
        return [name.strip(PADDING) for name in fields.to_pylist()]

    def read(self, is_wanted: Callable[[str], bool]) -> Iterator[tuple[LineChunk, LineChunk]]:
        """Yield each chunk's rows of the wanted metrics, and its lines that are neither rows, headers nor filler."""
        heading = self.header.headings[self.metric_column].text
        for chunk in self.log.chunks:
            cut = cut_columns(self.header, chunk.texts, [self.metric_column])
            distinct, codes = factorize(cut.fields[self.metric_column])
            names = [name.strip(PADDING) for name in distinct.to_pylist()]
            self.names |= dict.fromkeys(name for name in names if name not in ("", heading))
            if len(self.names) > _MOST_METRICS:
                raise LogError(f"its column {heading} names over {_MOST_METRICS:,} metrics, which is the limit")
            wanted = np.array([name in self.names and is_wanted(name) for name in names], bool)[codes]
            others = chunk.take(np.setdiff1d(np.arange(len(chunk)), cut.positions))
            is_misfit = [not is_filler(line.text) and not self.log.header_on(line.text) for line in others]
            yield chunk.take(cut.positions[wanted]), others.take(np.flatnonzero(is_misfit))


def find_long_table(log: DetectedLog, options: ImportOptions) -> tuple[DetectedLog, LongTable | None]:
    """Return a log that can still be read from its start, and the same as a long table if it is one."""
    header = log.first_header
    if header.format is not SCRIPT_TABLE or header.delimiter is None or any(map(looks_like_power, header.headings)):
        return log, None
    first = next(log.chunks)
    log = replace(log, chunks=chain([first], log.chunks))
    cut = cut_columns(header, first.texts, range(len(header.headings)))

    def texts_in(column: int) -> list[str]:
        """Return the distinct fields of a column in the first chunk, without its heading."""
        fields = (text.strip(PADDING) for text in factorize(cut.fields[column])[0][:_MOST_METRICS].to_pylist())
        return [text for text in fields if text not in ("", header.headings[column].text)]

    def may_name_metrics(column: int) -> bool:
        """Return whether a column does not name GPUs. An empty one may have lost its names, unless the user knows."""
        texts = texts_in(column)
        is_gpu_column = header.names[column] in (options.gpu_column or "").lower().split(",")
        return not is_gpu_column and (not all(map(names_a_gpu, texts)) if texts else not options.power_column)

    metric_columns = [
        column
        for pattern in _METRIC_HEADINGS
        for column in _columns_headed(header, pattern)
        if may_name_metrics(column)
    ]
    value_columns = _columns_headed(header, _VALUE_HEADING)
    if metric_columns and len(value_columns) == 1 and len(cut.positions):
        names = dict.fromkeys(texts_in(metric_columns[0]))
        return log, LongTable(log, metric_columns[0], value_columns[0], int(first.numbers[cut.positions[0]]), names)
    if not options.power_column:
        for column, heading in enumerate(header.headings):
            _check_names_no_power(heading, texts_in(column))
    return log, None


def power_rows(table: LongTable, options: ImportOptions) -> tuple[DetectedLog, ImportOptions]:
    """Return a long table's rows of power as a table whose values are headed by their metric, and its options.

    --power-column names metrics. Metrics that differ only in their GPU's number each stand for that GPU.
    """
    asked = (options.power_column or "").lower()
    is_value_column = asked == table.header.headings[table.value_column].text.lower()

    @cache
    def may_be_power(name: str) -> bool:
        """Return whether a metric's rows are worth keeping until all names are known."""
        heading = parse_heading(name)
        is_asked = not {heading.text.lower(), heading.name}.isdisjoint([asked, *asked.split(",")])
        return is_value_column or (is_asked if asked else looks_like_power(heading))

    chunks = list(table.read(may_be_power))
    names = list(table.names)
    if not names:
        raise LogError(f"its column {table.header.headings[table.metric_column].text} names no metric in any row")
    chosen = names if is_value_column and len(names) == 1 else _choose_metrics(names, options.power_column)
    headings = list(table.header.headings)
    headings[table.value_column] = parse_heading(re.sub(rf"(?i)({GPU_WORDS})[\W_]?\d+", r"\1", chosen[0]))
    headings[table.metric_column] = parse_heading("gpu index" if len(chosen) > 1 else "-")
    log = replace(
        table.log,
        first_header=replace(table.header, headings=tuple(headings)),
        chunks=(_only_rows_of(table, chosen, rows, misfits) for rows, misfits in chunks),
    )
    return log, replace(options, power_column=headings[table.value_column].text if asked else None)


def _columns_headed(header: LogHeader, pattern: str) -> list[int]:
    """Return the columns whose whole heading matches a pattern, as it is written or in words."""
    return [
        column
        for column, heading in enumerate(header.headings)
        if re.fullmatch(pattern, heading.name) or re.fullmatch(pattern, heading.words)
    ]


def _check_names_no_power(heading: Heading, texts: list[str]) -> None:
    """Refuse a table in which a column of unknown meaning names power among other things, as a long table's does."""
    powers = [text for text in texts if text[0].isalpha() and not names_a_gpu(text)]
    powers = [text for text in powers if looks_like_power(parse_heading(text))]
    if powers and len(texts) > 1:
        raise LogError(
            f"its column {heading.text} has {powers[0][:60]} in some rows, so it may name what each row measures. "
            "If it does, head it metric, and head the column of numbers value."
        )


def _choose_metrics(names: list[str], power_column: str | None) -> list[str]:
    """Return the metric that is the GPU's power, or one for each GPU, by the rules for the headings of a table."""
    header = make_header(SCRIPT_TABLE, names, "\t")
    sample = TableSample(header, [LogLine(1, "\t".join("1" * len(names)))])
    if power_column:
        try:
            columns = sample.columns_named(power_column)
        except LogError:
            columns = []
        if not columns:
            raise LogError(
                f"it is a long table, and none of its metrics is {power_column[:100]}. "
                f"They are: {list_headings(header.headings)}"
            )
    else:
        columns = guess_power_columns(sample)
        if not columns:
            raise LogError(explain_missing_power(header.headings, noun="metric"))
    headings = [header.headings[column] for column in columns]
    shapes = {(re.sub(r"\d+", "", heading.words), heading.unit) for heading in headings}
    are_numbered = len(shapes) == 1 and all(heading.has_word(rf"({GPU_WORDS}) \d+") for heading in headings)
    if len(headings) > 1 and not are_numbered:
        raise LogError(
            f"several metrics may be the GPU's power: {list_headings(headings)}. Give --power-column with one of them."
        )
    return [names[column] for column in columns]


def _only_rows_of(table: LongTable, metrics: list[str], rows: LineChunk, misfits: LineChunk) -> LineChunk:
    """Return the rows of some metrics, among the timestamps and damaged lines, which are kept from passing for rows."""
    rows = rows.take(np.flatnonzero(np.isin(table.metrics_of(rows), metrics)))
    delimiter = table.header.delimiter or " "
    others = [line.text if is_timestamp(line.text) else line.text.replace(delimiter, " ") for line in misfits]
    numbers = np.append(rows.numbers, misfits.numbers)
    lines = LineChunk(string_array([*rows.texts.to_pylist(), *others]), numbers, rows.may_be_cut and len(numbers) > 0)
    return lines.take(np.argsort(numbers))
