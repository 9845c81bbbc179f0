"""Writes and reads scrapes.jsonl, which has a line for each time that a recording read a server's counters."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from powerbench.core.server_counters import MetricSeries
from powerbench.store import checksums
from powerbench.store.files import AppendOnly, RunFile, as_utf8
from powerbench.store.marks import is_torn

SCRAPES = "scrapes.jsonl"


class Scrape(msgspec.Struct, omit_defaults=True):
    """One request for a server's metrics, with its times on the recording's clock."""

    sent_ns: int
    answered_ns: int
    values: dict[int, float] = {}
    """The value of each series, by its number."""
    series: dict[int, MetricSeries] = {}
    """The series that no earlier scrape had, by the numbers that they get here."""
    failure: str | None = None
    """Why it has no values."""


class StoredScrapes(NamedTuple):
    """What was read from a file of scrapes."""

    scrapes: list[Scrape]
    """A scrape that was lost to damage is here as a failed one."""
    series: dict[int, MetricSeries]
    is_damaged: bool


class ScrapeLog:
    """A recording's file of scrapes. If it cannot be written, PowerbenchError is raised."""

    def __init__(self, folder: Path) -> None:
        self._file = AppendOnly(folder / SCRAPES)
        self._numbers: dict[tuple[object, ...], int] = {}

    @property
    def series_count(self) -> int:
        """How many series it has stored so far."""
        return len(self._numbers)

    def add(
        self, sent_ns: int, answered_ns: int, samples: Sequence[tuple[MetricSeries, float]], failure: str | None = None
    ) -> None:
        """Store a scrape's samples, or why it failed."""
        scrape = Scrape(sent_ns, answered_ns, failure=failure)
        for series, value in samples:
            key = (series.name, *sorted(series.labels.items()))
            if key not in self._numbers:
                self._numbers[key] = len(self._numbers)
                scrape.series[self._numbers[key]] = series
            scrape.values[self._numbers[key]] = value
        self._file.append(checksums.line_with_checksum(msgspec.json.encode(scrape)) + b"\n")

    def close(self) -> None:
        """Close the file."""
        self._file.file.close()


def read_scrapes(folder: Path) -> StoredScrapes:
    """Read a recording's scrapes, in order. There are none if it has no such file."""
    scrapes: list[Scrape] = []
    series: dict[int, MetricSeries] = {}
    is_damaged = False
    for scrape in _decoded_lines(RunFile(folder / SCRAPES)):
        if scrape is not None:
            series |= scrape.series
        if scrape is None or not scrape.values.keys() <= series.keys():
            is_damaged = True
            last_ns = scrapes[-1].answered_ns if scrapes else 0
            scrape = Scrape(last_ns, last_ns, failure=f"{SCRAPES} is damaged")
        scrapes.append(scrape)
    return StoredScrapes(scrapes, series, is_damaged)


def _decoded_lines(file: RunFile) -> Iterator[Scrape | None]:
    """Yield each line's scrape, or None for a line that is damaged. A torn last line is no damage, and is dropped."""
    for line in as_utf8(file.read_bytes()).splitlines(keepends=True) if file.path.exists() else ():
        if not line.strip() or is_torn(line):
            continue
        try:
            is_intact = f'"{checksums.KEY}"'.encode() in line and not checksums.line_was_changed(line)
            yield msgspec.json.decode(line, type=Scrape) if is_intact else None
        except checksums.JSON_ERRORS:
            yield None
