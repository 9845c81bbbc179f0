"""Reads the numbers out of many lines of one layout."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from powerbench.core.trace import Bools, Channel, Floats, Ints
from powerbench.importers.columns.cutting import fields
from powerbench.importers.columns.gpu_ids import NOT_A_GPU, GpuId, parse_gpu_id
from powerbench.importers.tables.layout import Layout
from powerbench.importers.text import strings
from powerbench.importers.text.numbers import parse_numbers
from powerbench.importers.text.strings import Strings
from powerbench.importers.times.stamps import (
    parse_times,
)

MONTH_FIRST, DAY_FIRST = -1, -2
"""The keys of the times, among the channels."""
_LONGEST_PREFIX = 80
_MOST_STORED_W = 1e7
_SUMMARY = r"^\W*(?i:total|sum|average|avg|mean|median|max|min|std)\b"


@dataclass(frozen=True)
class Rows:
    """The numbers in some lines, a column at a time. A line with a column for each GPU gives a row for each."""

    understood: Ints
    """Which of the lines are rows or their timestamps. Rows of switches and CPUs are among them."""
    at: Ints
    """The line of each row of a GPU."""
    gpus: list[GpuId]
    gpu_codes: Ints
    """Each row's place in `gpus`."""
    values: dict[int, NDArray[Any]]
    too_high: list[tuple[int, Floats]]
    """For each power column with figures that no GPU draws: its place, and their watts."""
    stamp_lines: tuple[Ints, Floats] | None
    """The lines that hold only a timestamp, and their times."""


def read_rows(layout: Layout, lines: Strings) -> Rows:
    """The rows among some lines."""
    prefixes, channels = None, _channels(layout)
    if layout.prefix is not None:
        heads = strings.cut(lines, 0, _LONGEST_PREFIX)
        rests = pc.replace_substring_regex(heads, layout.prefix, "", max_replacements=1)
        size = strings.lengths(heads) - strings.lengths(rests)
        prefixes, lines = strings.cut(heads, 0, size), strings.cut(lines, size)
    places = [*channels.values(), *(place for _, place in layout.ids), *(each.place for each in layout.powers)]
    wanted = sorted({*places, *(layout.times.places if layout.times else ())})
    at, found = fields(layout.header, lines, wanted)
    column = dict(zip(wanted, found, strict=True))

    good, values, stamp_lines = np.ones(len(at), bool), dict[int, NDArray[Any]](), None
    for channel, place in channels.items():
        values[channel], garbled = _channel(channel, column[place], layout.decimal_comma)
        if channel == Channel.COUNTER_J:
            good &= ~garbled
    if not layout.powers:
        # Nothing else would tell a header from a row.
        good &= strings.matches(strings.take(lines, at), r'(^|[\s,;|"])[-+]?\d')
    elif layout.times is None and layout.header.delimiter:
        # Elsewhere a row of totals shows by its time.
        good &= ~strings.matches(strings.take(lines, at), _SUMMARY)
    watts, too_high = [], []
    for power in layout.powers:
        numbers, garbled = parse_numbers(column[power.place], decimal_comma=layout.decimal_comma, units=[power.suffix])
        watts.append(numbers * power.unit_w)
        if (high := watts[-1] > power.most_w).any():
            too_high.append((power.place, watts[-1][high]))
        good &= ~(garbled | (numbers < 0) | (watts[-1] > (_MOST_STORED_W if power.is_nvml else power.most_w)))
    if layout.times and layout.stamp_line:
        stamps = np.flatnonzero(strings.matches(lines, layout.stamp_line))
        texts = pc.ascii_trim(strings.take(lines, stamps), ' \t[]()",;|:-')
        stamp_lines = stamps, parse_times(texts, layout.times.format)
    elif layout.times:
        if layout.times.places:
            texts = strings.joined([column[place] for place in layout.times.places], " ")
        else:
            texts = pc.ascii_trim(strings.take(prefixes, at), ' \t[]()",;|:-')
        values[MONTH_FIRST], values[DAY_FIRST] = times = parse_times(texts, layout.times.format)
        good &= ~np.isnan(times).all(axis=0)

    gpus, codes = _gpus(layout, column, len(at))
    other = np.array([each is NOT_A_GPU for each in gpus], bool)[codes]
    good &= np.array([each is not None for each in gpus], bool)[codes]
    understood = at[good | other] if stamp_lines is None else np.union1d(at[good | other], stamp_lines[0])
    kept: Bools | slice = slice(None) if good.all() and not other.any() else good & ~other
    values = {channel: each[kept] for channel, each in values.items()}
    rows = Rows(understood, at[kept], [each or NOT_A_GPU for each in gpus], codes[kept], values, too_high, stamp_lines)
    if layout.powers:
        values[Channel.LOGGED_W] = np.stack([each[kept] for each in watts], axis=1).ravel()
    return (
        _for_each_gpu(rows, [each.gpu for each in layout.powers]) if any(each.gpu for each in layout.powers) else rows
    )


def _channels(layout: Layout) -> dict[int, int]:
    """The place of each column that is kept beside the main power. With a column for each GPU, none is."""
    names, wanted = layout.header.names, layout.header.format.channels if len(layout.powers) < 2 else {}
    plain = [column.unit not in ("mw", "uw", "kw", "\\xb0f") for column in layout.header.columns]
    return {wanted[name]: at for name in reversed([*wanted]) if name in names and plain[at := names.index(name)]}


def _channel(channel: int, texts: Strings, decimal_comma: bool) -> tuple[NDArray[Any], Bools]:
    """A column's values, with NaN for those that cannot be, and which those are."""
    is_counter = channel == Channel.COUNTER_J
    numbers, garbled = parse_numbers(texts, decimal_comma=decimal_comma)
    garbled |= (numbers < 0) | (numbers > (9e17 if is_counter else 1e6))
    numbers[garbled] = np.nan
    # Counters are in millijoules.
    return numbers / 1000 if is_counter else numbers.astype(np.float32), garbled


def _gpus(layout: Layout, column: dict[int, Strings], count: int) -> tuple[list[GpuId | None], Ints]:
    """The different GPUs that the rows name, and which of them each row's is."""
    keys, codes = [""], np.zeros(count, np.int64)
    if layout.ids:
        keys, codes = strings.distinct(strings.joined([column[place] for _, place in layout.ids], "\n"))
    kinds = [kind for kind, _ in layout.ids]
    return [parse_gpu_id(list(zip(kinds, key.split("\n"), strict=False))) for key in keys], codes


def _for_each_gpu(rows: Rows, indices: list[str | None]) -> Rows:
    """Each row once for each power column. Its power is in that order already."""
    count = len(indices)
    values = {key: each if key == Channel.LOGGED_W else each.repeat(count) for key, each in rows.values.items()}
    gpus = [replace(gpu, index=index) for gpu in rows.gpus for index in indices]
    codes = (count * rows.gpu_codes[:, None] + np.arange(count)).ravel()
    return replace(rows, at=rows.at.repeat(count), gpus=gpus, gpu_codes=codes, values=values)
