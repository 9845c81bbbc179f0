"""Cuts many lines into the fields of a few columns."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from powerbench.core.trace import Bools, Ints
from powerbench.importers.formats.log_format import LogHeader
from powerbench.importers.text.arrays import Strings, join_columns, matches

_WIDEST_FIELD = 64
"""A line that runs further than this past the start of its last fixed column has had another line glued to it."""
_CSV_BLOCK_BYTES = 1 << 18
"""Arrow parses a block that fits in the processor's cache a third faster. A block must also hold the longest line."""


class CutLines(NamedTuple):
    """The lines that have a header's shape, and their fields."""

    positions: Ints
    """Where these lines stood among all that were given, in order."""
    fields: dict[int, Strings]
    """The fields of each wanted column, which may still be padded."""


def cut_columns(header: LogHeader, lines: Strings, columns: Collection[int]) -> CutLines:
    """Return the fields of the wanted columns, in those lines that have the header's shape."""
    if header.delimiter is not None:
        return _cut_delimited(header, lines, columns, header.delimiter)
    if header.starts:
        return _cut_fixed_width(header, lines, columns)
    return _cut_at_spaces(header, lines, np.arange(len(lines)), columns)


def _cut_at_spaces(header: LogHeader, lines: Strings, positions: Ints, columns: Collection[int]) -> CutLines:
    """Cut lines at runs of spaces, and keep those with a word for every column. `positions` labels the lines."""
    words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    extra_words = int(header.starts_with_entity)
    fits = np.asarray(pc.list_value_length(words)) == len(header.headings) + extra_words
    fits &= ~np.asarray(pc.starts_with(lines, "#"))
    if header.starts_with_entity:
        # `GPU 0 LINK 1` with two values absent has as many words as a GPU's row.
        fits &= ~matches(lines, r"^\s*\S+\s+\S+\s+LINK(\s|$)")
    words = words.filter(fits)
    fields = {column: pc.list_element(words, column + extra_words) for column in columns}
    if header.starts_with_entity and 0 in fields:
        fields[0] = join_columns([pc.list_element(words, 0), fields[0]], " ")
    return CutLines(positions[fits], fields)


def _cut_fixed_width(header: LogHeader, lines: Strings, columns: Collection[int]) -> CutLines:
    """Slice lines where the header's columns start, which alone can place an absent value. Split the rest at spaces."""
    lengths = np.asarray(pc.binary_length(lines))
    last_start = header.starts[-1]
    is_row = ~matches(lines, "^(#|ID )")
    is_aligned = is_row & (lengths > header.starts[1]) & _is_aligned(header, lines, columns)
    is_whole = is_aligned & (lengths > last_start) & (lengths < last_start + _WIDEST_FIELD)
    others = np.flatnonzero(is_row & ~is_whole)
    split = _cut_at_spaces(header, lines.take(others), others, columns)

    # A short row's last values are absent and their spaces trimmed, or else it is cut. Missing decimals show a cut.
    short = np.setdiff1d(np.flatnonzero(is_aligned & (lengths <= last_start)), split.positions)
    trimmed = short[~matches(lines.take(short), r"\d\.\d{0,2}$")]
    sliced = np.union1d(np.flatnonzero(is_whole), trimmed)
    ends = (*header.starts[1:], last_start + _WIDEST_FIELD)
    fields = {column: _slice(lines, header.starts[column], ends[column]).take(sliced) for column in columns}
    return _merge(CutLines(sliced, fields), split)


def _is_aligned(header: LogHeader, lines: Strings, columns: Collection[int]) -> Bools:
    """Return which lines have a space, or have ended, before both edges of every wanted column."""
    is_aligned = np.ones(len(lines), bool)
    for edge in {edge for column in columns for edge in header.starts[column : column + 2]} - {0}:
        is_aligned &= np.asarray(pc.is_in(_slice(lines, edge - 1, edge), pa.array(["", " "])))
    return is_aligned


def _slice(lines: Strings, start: int, end: int) -> Strings:
    """Return the same bytes of every line. Counting characters would scan each line from its start."""
    return pc.binary_slice(lines.view(pa.binary()), start, end).view(pa.string())


def _cut_delimited(header: LogHeader, lines: Strings, columns: Collection[int], delimiter: str) -> CutLines:
    """Cut lines as CSV, and keep those with a field for every column."""
    is_wellformed = np.asarray(pc.binary_length(lines)) > 0
    if ord('"') in np.frombuffer(_joined(lines), np.uint8):
        # A quote that stays open would swallow the lines after it.
        field = f'(?:"(?:[^"]|"")*"[^"{delimiter}]*|(?:[^"{delimiter}][^{delimiter}]*)?)'
        is_wellformed &= matches(lines, f"^{field}(?:[{delimiter}]{field})*$")
    positions = np.flatnonzero(is_wellformed)
    fitting = _read_csv(header, lines.filter(is_wellformed), positions, columns)
    if len(fitting.positions) == len(positions):
        return fitting

    # A spreadsheet may have added a last delimiter to some rows, or to the header.
    others = np.setdiff1d(positions, fitting.positions, assume_unique=True)
    if header.names[-1]:
        mended = pc.replace_substring_regex(lines.take(others), f"[{delimiter}]\\s*$", " ")
    else:
        mended = join_columns([lines.take(others), ""], delimiter)
    return _merge(fitting, _read_csv(header, mended, others, columns))


def _read_csv(header: LogHeader, lines: Strings, positions: Ints, columns: Collection[int]) -> CutLines:
    """Parse lines with Arrow's CSV reader, and leave out those of another width. `positions` labels the lines."""
    if len(lines) == 0:
        return CutLines(positions, dict.fromkeys(columns, lines))
    block_bytes = _CSV_BLOCK_BYTES + pc.max(pc.binary_length(lines)).as_py()
    names = [str(column) for column in range(len(header.headings))]
    wanted = [names[column] for column in columns] or names[:1]
    misfits = []

    def skip(row: Any) -> str:
        """Remember a row of another width, and tell Arrow to leave it out."""
        misfits.append(row.number - 1)
        return "skip"

    # Arrow numbers the invalid rows only when it reads with one thread.
    table = csv.read_csv(
        pa.BufferReader(_joined(lines)),
        csv.ReadOptions(use_threads=False, block_size=block_bytes, column_names=names),
        csv.ParseOptions(delimiter=header.delimiter, invalid_row_handler=skip),
        csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted),
    )
    return CutLines(
        np.delete(positions, misfits), {column: table[names[column]].combine_chunks() for column in columns}
    )


def _joined(lines: Strings) -> Any:
    """Return lines as one Arrow buffer, with newlines between them."""
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()


def _merge(first: CutLines, second: CutLines) -> CutLines:
    """Return two sets of cut lines as one, in the order of their positions."""
    positions = np.concatenate([first.positions, second.positions])
    order = np.argsort(positions, kind="stable")
    fields = {column: pa.concat_arrays([first.fields[column], second.fields[column]]) for column in first.fields}
    return CutLines(positions[order], {column: strings.take(order) for column, strings in fields.items()})
