"""Reads scrapes of dcgm-exporter that were saved one after another, in Prometheus's text format."""

import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from powerbench.core.errors import LogError
from powerbench.core.trace import Floats
from powerbench.importers.options import ImportOptions
from powerbench.importers.readings.history.gpus import gpu_key
from powerbench.importers.readings.history.series import Labels, MetricHistory, check_size, is_read, label_set
from powerbench.importers.readings.history.stamps import read_stamps
from powerbench.importers.tables.skipped import SkippedLines, is_cut_short
from powerbench.importers.text.arrays import matches, string_array
from powerbench.importers.text.lines import LineChunk, LogLine
from powerbench.importers.times.prefixes import split_prefix, without_prefix
from powerbench.importers.times.stamps import detect_time_format, parse_times

_METRIC = r"[A-Za-z_:][\w:]*"
_SAMPLE = re.compile(rf"(?P<series>{_METRIC}(?:\{{.*\}})?)[ \t]+(?P<value>[^\s{{}}]+)(?:[ \t]+(?P<stamp>[\d.]+))?")
_TYPICAL_LINE = re.compile(rf'# (?:HELP|TYPE) {_METRIC} |{_METRIC}\{{\w+=".*\}}\s')
_OTHER_METRIC = rf"^(?:# (?:HELP|TYPE|UNIT) |{_METRIC}\{{)"
_READ_METRIC = "(?i)DCGM_FI_DEV_(?:POWER_USAGE|TOTAL_ENERGY)"
_LEAST_TYPICAL_SHARE = 0.3
"""Between the lines of a single metric there may be a date and a blank line."""


@dataclass
class _SavedSeries:
    """The readings of one series so far."""

    metric: str
    labels: Labels
    gpu: tuple[str, ...]
    last_line: str = ""
    values: "array[float]" = field(default_factory=lambda: array("d"))
    scrapes: "array[int]" = field(default_factory=lambda: array("q"))
    """The number of the scrape that each reading is in."""
    stamps: "array[int]" = field(default_factory=lambda: array("q"))
    """The number of each reading's timestamp, among the file's distinct ones."""


def are_scrapes(lines: Sequence[LogLine]) -> bool:
    """Return whether a file's first lines are in Prometheus's text format."""
    typical = sum(_TYPICAL_LINE.match(without_prefix(line.text).lstrip()) is not None for line in lines)
    return typical > _LEAST_TYPICAL_SHARE * len(lines)


def read_scrapes(chunks: Iterable[LineChunk], options: ImportOptions) -> tuple[MetricHistory, SkippedLines]:
    """Return the history in saved scrapes, and the lines that could not be read.

    A reading's time stands after it, before it, or on a line above it. Scrapes with no times are counted.
    """
    reader = _ScrapeReader()
    for chunk in chunks:
        reader.add(chunk)
    return reader.history(options), reader.skipped


class _ScrapeReader:
    """Sorts the lines of saved scrapes into series."""

    def __init__(self) -> None:
        self.skipped = SkippedLines()
        self._series: dict[str, _SavedSeries] = {}
        self._other_metrics: set[str] = set()
        self._reading_count = 0
        self._stamp_above = ""
        self._stamp_numbers: dict[str, int] = {}
        self._stamp_lines: list[int] = []
        """The line on which each distinct timestamp first holds. An empty one stands for none."""
        self._scrape = 0
        self._values_in_scrape: dict[tuple[str, tuple[str, ...]], float] = {}

    def add(self, chunk: LineChunk) -> None:
        """Read the file's next chunk."""
        if self._reading_count:
            # Nine lines in ten are of other metrics, whose names matter only if there is no power.
            chunk = chunk.take(
                np.flatnonzero(matches(chunk.texts, _READ_METRIC) | ~matches(chunk.texts, _OTHER_METRIC))
            )
        unread = [position for position, line in enumerate(chunk) if not self._add_line(line)]
        self.skipped.add(chunk.take(np.array(unread, np.int64)), rows_start=0 if self._reading_count else np.inf)
        check_size(self._reading_count, len(self._series))

    def history(self, options: ImportOptions) -> MetricHistory:
        """Return the series with their times."""
        history = MetricHistory(other_metrics=self._other_metrics, damaged=self.skipped.first_among_rows is not None)
        # A single date above many scrapes is a title.
        is_stamped = len(self._stamp_numbers) > 1 or ("" not in self._stamp_numbers and not self._scrape)
        stamps_s = self._stamps_s(history, options) if is_stamped and self._reading_count else None
        if stamps_s is None:
            history.clock_kind = None
            history.timing = "interval" if options.interval_s else "rows"
        for series in self._series.values():
            counted_s = np.array(series.scrapes) * (options.interval_s or 1.0)
            t_s = counted_s if stamps_s is None else stamps_s[np.array(series.stamps, np.int64)]
            history.add(series.metric, series.labels, t_s, np.array(series.values))
        return history

    def _stamps_s(self, history: MetricHistory, options: ImportOptions) -> Floats:
        """Return the seconds of each distinct timestamp, and tell the history their kind of clock."""
        stamps = list(self._stamp_numbers)
        time_format = detect_time_format(list(filter(None, stamps)))
        times_s = parse_times(string_array(stamps), time_format) if time_format else np.full((2, len(stamps)), np.nan)
        is_untimed = np.isnan(times_s).all(axis=0)
        if time_format is None or is_untimed.any():
            raise LogError(f"line {self._stamp_lines[int(is_untimed.argmax())]} has no time like that of the others")
        return read_stamps(history, times_s, np.array(self._stamp_lines), time_format.kind, options)

    def _add_line(self, line: LogLine) -> bool:
        """Read one line, and return whether it was understood."""
        is_comment = line.text.lstrip().startswith("#")
        prefix, text = split_prefix(line.text.strip().lstrip("# "))
        if not text:
            self._stamp_above = prefix or self._stamp_above
        if is_comment or not text or text.startswith("#"):
            return True
        sample = _SAMPLE.fullmatch(text)
        if sample is None:
            return False
        metric = sample["series"].partition("{")[0]
        if not is_read(metric):
            self._other_metrics.add(metric)
            return True
        try:
            series = self._series.get(sample["series"]) or self._new_series(metric, sample["series"])
            value = float(sample["value"])
        except (ValueError, IndexError):
            return False
        if line.may_be_cut and (not series.last_line or is_cut_short(text, [series.last_line], None)):
            return False
        series.last_line = text
        self._add_reading(series, value, sample["stamp"] or prefix or self._stamp_above, line.number)
        return True

    def _new_series(self, metric: str, text: str) -> _SavedSeries:
        """Start the series that a metric's name and labels stand for. Its labels are parsed only this once."""
        (family,) = text_string_to_metric_families(f"{text} 0\n")
        labels = label_set(family.samples[0].labels)
        self._series[text] = _SavedSeries(metric, labels, gpu_key(labels))
        return self._series[text]

    def _add_reading(self, series: _SavedSeries, value: float, stamp: str, line_number: int) -> None:
        """Keep a reading. It starts the next scrape if its series comes again, or its GPU has another value."""
        earlier = self._values_in_scrape.get((series.metric, series.gpu), value)
        if (series.scrapes and series.scrapes[-1] == self._scrape) or abs(earlier - value) > 0:
            self._scrape += 1
            self._values_in_scrape.clear()
        self._values_in_scrape[series.metric, series.gpu] = value
        if stamp not in self._stamp_numbers:
            self._stamp_numbers[stamp] = len(self._stamp_lines)
            self._stamp_lines.append(line_number)
        series.values.append(value)
        series.scrapes.append(self._scrape)
        series.stamps.append(self._stamp_numbers[stamp])
        self._reading_count += 1
