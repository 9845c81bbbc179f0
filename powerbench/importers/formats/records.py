"""Turns the records of a log that is no table into the rows of one."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

import numpy as np

from powerbench.core.errors import LogError
from powerbench.importers.formats.log_format import LogFormat, LogHeader, Record, Records, make_header
from powerbench.importers.text.arrays import string_array
from powerbench.importers.text.headings import Heading, parse_heading
from powerbench.importers.text.lines import LineChunk

_RECORDS_PER_CHUNK = 2000
"""The first chunk of records also fixes the table's headings."""
_MOST_COLUMNS = 2000
_LONGEST_FIELD = 200


def records_as_table(
    log_format: LogFormat, chunks: Iterable[LineChunk], is_power: Callable[[Heading], bool]
) -> tuple[LogHeader, Iterator[LineChunk]]:
    """Return a header with the headings of a log's first records, and every record as a row under it.

    `is_power` tells which headings hold power. Another GPU's power that first comes in a later record is refused.
    """
    assert log_format.records is not None
    records = log_format.records(chain.from_iterable(chunks))
    first = list(islice(records, _RECORDS_PER_CHUNK))
    headings = list(dict.fromkeys(heading for _, record in first if isinstance(record, dict) for heading in record))
    if not headings:
        example = f". Line {first[0][0]} is: {str(first[0][1])[:120].strip()}" if first else ""
        raise LogError(f"it has no whole reading{example}")
    # A last column that stays empty keeps a line that cannot be read from fitting.
    headings = [*headings[:_MOST_COLUMNS], "-"]
    checked = _without_late_gpus(chain(first, records), set(headings), is_power)
    return make_header(log_format, headings, "\t"), _as_chunks(checked, headings)


def _without_late_gpus(
    records: Iterable[tuple[int, Record | str]], known: set[str], is_power: Callable[[Heading], bool]
) -> Records:
    """Pass records on, and refuse a new heading that differs from a known power's only in its number."""
    power_shapes = {re.sub(r"\d+", "0", heading) for heading in known if is_power(parse_heading(heading))}
    for line_number, record in records:
        for late in record.keys() - known if isinstance(record, dict) else ():
            if re.sub(r"\d+", "0", late) in power_shapes:
                raise LogError(
                    f"another GPU's power, {late[:60]}, first comes on line {line_number}. Split the log there."
                )
        yield line_number, record


def _as_chunks(records: Records, headings: list[str]) -> Iterator[LineChunk]:
    """Yield records as chunks of lines with tabs between their fields. An unreadable line stays a single field."""
    while batch := list(islice(records, _RECORDS_PER_CHUNK)):
        lines = []
        for _, record in batch:
            fields = [record] if isinstance(record, str) else [record.get(heading, "") for heading in headings]
            lines.append("\t".join(field[:_LONGEST_FIELD].replace("\t", " ").replace('"', "") for field in fields))
        yield LineChunk(string_array(lines), np.array([line_number for line_number, _ in batch]))
