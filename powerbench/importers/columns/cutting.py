"""Cuts many lines into the fields of a few columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from powerbench.core.trace import Bools, Ints
from powerbench.importers.formats.log_format import ENTITY, Header
from powerbench.importers.text import strings
from powerbench.importers.text.strings import Strings

Fields = tuple[Ints, list[Strings]]
"""Which of the lines have the header's shape, and their fields in each wanted column."""
_WIDEST_FIELD = 64


def fields(header: Header, lines: Strings, wanted: Sequence[int]) -> Fields:
    """Cuts lines into the fields of the wanted columns."""
    if header.delimiter is not None:
        return _delimited(header, lines, wanted, header.delimiter)
    if not header.starts:
        return _spaced(header, lines, wanted)
    # Slicing is many times faster than splitting, and it alone can place an absent value.
    is_row = ~strings.as_numpy(pc.starts_with(lines, "#")) & ~strings.as_numpy(pc.starts_with(lines, "ID "))
    aligned, size = is_row & _aligned(header, lines, wanted), strings.lengths(lines)
    whole = aligned & (size > header.starts[-1] + 1) & (size < header.starts[-1] + _WIDEST_FIELD)
    rest = np.flatnonzero(is_row & ~whole)
    at, split = _spaced(header, strings.take(lines, rest), wanted) if len(rest) else (rest, [])
    short = aligned & (size <= header.starts[-1] + 1)
    short[rest[at]] = False
    if short.any():
        # Its last fields are absent and their spaces trimmed, or else it is cut. Only a decimal number shows which.
        ragged = strings.matches(strings.take(lines, np.flatnonzero(short)), r"\d\.\d{0,2} $")
        short[np.flatnonzero(short)[ragged]] = False
    sliced, ends = np.flatnonzero(whole | short), (*header.starts[1:], None)
    columns = [strings.cut(lines, header.starts[column], ends[column]) for column in wanted]
    return _merged((sliced, [strings.take(each, sliced) for each in columns]), (rest[at], split))


def _aligned(header: Header, lines: Strings, wanted: Sequence[int]) -> Bools:
    """Whether no wanted column's edge cuts through a field."""
    (starts, ends), letters = strings.bounds(lines), strings.letters(lines)
    aligned = ends - starts > header.starts[1] + 1
    for edge in {at for column in wanted for at in header.starts[column : column + 2]} - {0}:
        aligned[aligned] = letters[np.minimum(starts + edge, ends)[aligned] - 1] == 32
    return aligned


def _spaced(header: Header, lines: Strings, wanted: Sequence[int]) -> Fields:
    split = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    offsets, entity = strings.as_numpy(split.offsets), int(header.names[0] == ENTITY)
    fits = np.diff(offsets) == len(header.names) + entity
    # A header that recurs would keep the rows from being read the quick way.
    at = np.flatnonzero(fits & ~strings.as_numpy(pc.starts_with(lines, "#")))
    if entity:
        # `GPU 0 LINK 1` with two values absent has as many words as a GPU's row.
        at = at[~strings.matches(strings.take(split.values, offsets[at] + 2), "^LINK$")]
    # dcgmi's first column is two words.
    words = [range(column + entity if column else 0, column + entity + 1) for column in wanted]
    return at, [
        strings.joined([strings.take(split.values, offsets[at] + word) for word in each], " ") for each in words
    ]


def _delimited(header: Header, lines: Strings, wanted: Sequence[int], delimiter: str) -> Fields:
    at, width = np.flatnonzero(strings.lengths(lines) > 1), len(header.columns)
    if ord('"') in strings.letters(lines):
        # A quote that stays open would swallow the lines after it.
        field = f'(?:"(?:[^"]|"")*"[^"{delimiter}]*|(?:[^"{delimiter}][^{delimiter}]*)?)'
        at = at[strings.matches(strings.take(lines, at), f"^{field}(?:[{delimiter}]{field})*$")]
    fits, found = _csv(strings.take(lines, at), width, wanted, delimiter)
    if len(rest := np.delete(at, fits)) == 0:
        return at, found
    # A spreadsheet may have added a last delimiter to some rows, or to the header.
    others = strings.take(lines, rest)
    if header.names[-1]:
        others = pc.replace_substring_regex(others, f"[{delimiter}]\\s*$", "  ")
    also, more = _csv(others, width if header.names[-1] else width - 1, wanted, delimiter)
    return _merged((at[fits], found), (rest[also], more))


def _csv(lines: Strings, width: int, wanted: Sequence[int], delimiter: str) -> Fields:
    (starts, ends), names, misfits = strings.bounds(lines), list(map(str, range(width))), []
    if len(lines) == 0 or max(wanted, default=0) >= width:
        return starts[:0], [lines[:0] for _ in wanted]
    text = strings.letters(lines)[starts[0] : ends[-1]].copy()
    text[ends - starts[0] - 1] = ord("\n")

    def leave_out(row: Any) -> str:
        misfits.append(row.number - 1)
        return "skip"

    kept = [names[place] for place in wanted] or names[:1]
    table = csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=leave_out),
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(kept, pa.string()), include_columns=kept),
    )
    columns = [table[names[place]].chunks for place in wanted]
    return np.delete(np.arange(len(lines)), misfits), [each[0] if each else lines[:0] for each in columns]


def _merged(one: Fields, other: Fields) -> Fields:
    """Two sets of rows as one, in the order of their lines."""
    if len(other[0]) == 0:
        return one
    order = np.argsort(at := np.concatenate((one[0], other[0])), kind="stable")
    return at[order], [strings.take(pa.concat_arrays(pair), order) for pair in zip(one[1], other[1], strict=True)]
