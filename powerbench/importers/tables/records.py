"""Turns a log that is no table into one."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from powerbench.core.errors import LogError
from powerbench.importers.columns.power import is_power
from powerbench.importers.formats.log_format import Header, Lines, LogFormat, header_of
from powerbench.importers.text import strings
from powerbench.importers.text.headings import parse_column
from powerbench.importers.text.lines import Chunk

_BATCH = 2000
_MOST_COLUMNS = 2000


def as_table(log_format: LogFormat, chunks: Iterable[Chunk]) -> tuple[Header, Iterator[Chunk]]:
    """A header with the headings of the first records, and every record as a row under it."""
    assert log_format.records is not None
    records = log_format.records(_lines(chunks))
    first = list(islice(records, _BATCH))
    headings = list(dict.fromkeys(heading for _, each in first if isinstance(each, dict) for heading in each))
    if not headings:
        said = f". Line {first[0][0]} is: {str(first[0][1])[:120].strip()}" if first else ""
        raise LogError(f"it has no whole reading{said}")
    # A last column that stays empty keeps a line that cannot be read from fitting.
    headings = [*headings[:_MOST_COLUMNS], "-"]

    known, numbered = set(headings), {re.sub(r"\d+", "0", each) for each in headings if is_power(parse_column(each))}

    def row(number: int, record: dict[str, str] | str) -> str:
        for late in record.keys() - known if isinstance(record, dict) else ():
            if re.sub(r"\d+", "0", late) in numbered:
                raise LogError(f"another GPU's power, {late[:60]}, first comes on line {number}. Split the log there.")
        fields = [record] if isinstance(record, str) else [record.get(heading, "") for heading in headings]
        return "\t".join(field[:200].replace("\t", " ").replace('"', "") for field in fields) + " "

    def rows() -> Iterator[Chunk]:
        waiting = chain(first, records)
        while batch := [(number, row(number, record)) for number, record in islice(waiting, _BATCH)]:
            yield Chunk(strings.of([text for _, text in batch]), np.array([number for number, _ in batch]))

    return header_of(log_format, headings, "\t"), rows()


def _lines(chunks: Iterable[Chunk]) -> Lines:
    for chunk in chunks:
        if not chunk.ended:
            yield int(chunk.numbers[0]), chunk.lines[0].as_py().rstrip()
            continue
        for at in range(0, len(chunk.lines), _BATCH):
            yield from zip(
                chunk.numbers[at : at + _BATCH].tolist(), chunk.lines[at : at + _BATCH].to_pylist(), strict=True
            )
