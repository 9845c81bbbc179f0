"""Finds how to read the rows under one header."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from powerbench.core.errors import LogError
from powerbench.core.imported import Scope
from powerbench.importers.columns.clock import TimeColumns, find_times, is_clock, runs_on
from powerbench.importers.columns.gpu_ids import IdColumns, Turns, column_in_turn, find_id_columns
from powerbench.importers.columns.power import PowerColumn, find_power, summary_columns, swept_columns
from powerbench.importers.columns.sample import Sample
from powerbench.importers.formats.log_format import Header, is_figure, split_fields
from powerbench.importers.guessing import script_table as table
from powerbench.importers.hints import Hints
from powerbench.importers.text.headings import ENERGY_UNITS, listed
from powerbench.importers.times.prefixes import is_timestamp, prefix_pattern, split_prefix, without_prefix
from powerbench.importers.times.stamps import (
    detect_time_format,
)

_RENAME = "Name the rows' columns in order, as in --columns timestamp,index,power.draw"


@dataclass(frozen=True)
class Layout:
    """Where a table keeps its power, its time and its GPU, and how it writes them."""

    header: Header
    powers: tuple[PowerColumn, ...] = ()
    """The main power column, or one for each GPU."""
    scope: Scope | None = None
    prefix: str | None = None
    """The pattern of the timestamp before each row."""
    stamp_line: str | None = None
    """The pattern of a timestamp on a line of its own, which holds for the rows below it."""
    times: TimeColumns | None = None
    """It has no columns where one of those patterns tells the time."""
    ids: IdColumns = ()
    in_turn: Turns | None = None
    decimal_comma: bool = False
    unread_clock: str | None = None
    """The heading of a column that is named like a clock, where no time could be read."""
    misfit: str | None = None
    """Why the first rows do not fit the header."""


def find_layout(header: Header, numbered: list[tuple[int, str]], hints: Hints, is_text: bool = True) -> Layout:
    """The layout that a table's first lines show. `is_text` is false for rows that were made from records."""
    if header.format.refusal:
        raise LogError(header.format.refusal)
    stamps = [at for at, (_, line) in enumerate(numbered) if is_timestamp(line)]
    rows = [each for at, each in enumerate(numbered) if at not in stamps] or numbered
    numbers, lines = [number for number, _ in rows], [line for _, line in rows]
    if (row := header.format.row) and 2 * sum(re.search(row, line) is not None for line in lines) < len(lines):
        header = replace(header, format=table.FORMAT)
    header, prefix = _with_prefix(header, numbers, lines) if is_text else (header, None)
    sample = _fitted(header, numbers, [re.sub(prefix, "", line) for line in lines] if prefix else lines)
    if not sample.lines:
        width = len(split_fields(without_prefix(lines[0]) if prefix else lines[0], header.delimiter))
        misfit = f"its header has {len(header.columns)} fields, and line {numbers[0]} has {width}. {_RENAME}"
        return Layout(header, prefix=prefix, misfit=misfit)

    powers, scope = find_power(sample, hints)
    taken = {each.place for each in powers}
    ids = find_id_columns(sample, taken, hints)
    if len(sample.columns) < len(header.columns) and header.delimiter is not None:
        _check_spare_heading(header, sample, powers, ids)
    if header.format is table.FORMAT and not hints.power_column:
        _check_not_summaries(sample, powers)
    times, stamp_line = find_times(sample, taken | {place for _, place in ids}, hints), None
    if times is None and hints.time_column is None:
        texts = [split_prefix(line, in_csv=header.delimiter == ",")[0] for line in lines] if prefix else []
        if not prefix and len({after - before for before, after in pairwise(stamps)}) == 1:
            texts = [split_prefix(numbered[at][1])[0] for at in stamps]
            stamp_line = f"{prefix_pattern(numbered[stamps[0]][1], in_csv=False)}$"
        if time_format := detect_time_format(list(filter(None, texts))):
            times = TimeColumns((), time_format)
    if any(each.gpu for each in powers):
        ids = _beside_gpu_columns(sample, ids)
    comma = _has_decimal_comma(sample, powers) if hints.decimal_comma is None else hints.decimal_comma
    clocks = [] if times or hints.time_column else [at for at, each in enumerate(sample.columns) if is_clock(each)]
    in_turn = None if hints.gpu_column else column_in_turn(sample, ids, taken, times.places if times else clocks)
    unread = next((sample.columns[at].heading for at in clocks if sample[at][0]), None)
    stamp_line = stamp_line if times else None
    return Layout(sample.header, powers, scope, prefix, stamp_line, times, ids, in_turn, comma, unread)


def _with_prefix(header: Header, numbers: list[int], lines: list[str]) -> tuple[Header, str | None]:
    """The pattern of a timestamp before each row, and the header of what follows it."""
    in_csv, lines = header.delimiter == ",", lines[:20]
    patterns = Counter(prefix_pattern(line, in_csv=in_csv) for line in lines)
    pattern = max(filter(None, patterns), key=patterns.__getitem__, default=None)
    if pattern is None or 3 * patterns[None] > 2 * len(lines):
        return header, None
    if header.delimiter and 2 * sum(
        is_timestamp(each, in_csv=False) for each in Sample(header, numbers, lines)[0]
    ) > len(lines):
        return header, None
    if not is_clock(header.columns[0]):
        return header, pattern
    # The first stamp is the table's own, unless a second follows it.
    twice = [prefix_pattern(without_prefix(line, in_csv=in_csv), in_csv=in_csv) or "" for line in lines]
    if 2 * sum(":" in each for each in twice) > len(lines):
        return header, pattern
    is_split = header.delimiter is None or bool(in_csv and re.search(",", split_prefix(lines[0], in_csv=True)[0]))
    if is_split and len(header.columns) > 1 and not Sample(header, numbers, lines).lines:
        # The stamp has a space or a comma in it, as the row has between its fields.
        return replace(header, columns=header.columns[1:]), pattern
    return header, None


def _fitted(header: Header, numbers: list[int], lines: list[str]) -> Sample:
    """The rows under the header, without its last headings if most rows have no fields for them."""
    sample = Sample(header, numbers, lines)
    if header.delimiter is None or 2 * len(sample.lines) >= len(lines):
        return sample
    ((width, count),) = Counter(len(split_fields(line, header.delimiter)) for line in lines).most_common(1)
    if 1 < width < len(header.columns) and count > len(sample.lines):
        return Sample(replace(header, columns=header.columns[:width]), numbers, lines)
    return sample


def _check_spare_heading(header: Header, sample: Sample, powers: tuple[PowerColumn, ...], ids: IdColumns) -> None:
    """Refuses a header with too many fields, unless the rows show that the spare ones come after power."""
    sure = {place for _, place in ids} | {each.place for each in powers}
    before = range(max((each.place for each in powers), default=len(sample.columns)))
    doubtful = [at for at in before if at not in sure and not is_clock(sample.columns[at]) and is_figure(sample[at][0])]
    in_watts = bool(powers) and all(sample[each.place][0].endswith("W") for each in powers)
    if (doubtful or not powers) and not in_watts:
        raise LogError(
            f"its header has {len(header.columns)} fields, and line {sample.numbers[0]} has {len(sample.columns)}, "
            f"so which is missing is unknown. It has: {listed(header.columns)}. {_RENAME}"
        )


def _check_not_summaries(sample: Sample, powers: tuple[PowerColumn, ...]) -> None:
    clocks = {at: each for at, each in enumerate(sample.columns) if is_clock(each) and not each.has("start")}
    running = any(not each.has("total|run|elapsed") or runs_on(sample, (at,)) for at, each in clocks.items())
    timed = running or re.search(r"\d:\d\d", sample.lines[0]) is not None
    # A duration that only grows is a clock.
    columns = tuple(
        each
        for at, each in enumerate(sample.columns)
        if not (each.has("duration") and runs_on(sample, (at,))) and not _is_of_the_whole_log(sample, at)
    )
    dated = re.search(r"\d:\d\d|\b1\d{9}", sample.lines[0]) is not None
    swept = swept_columns(sample) if clocks and not dated else []
    if found := summary_columns(columns, timed and len(sample.lines) > 1, powers) or (
        swept and [swept[0], *clocks.values()]
    ):
        raise LogError(
            f"it is a table of summaries, with a row for each run, and no log of readings: it has {listed(found)}. "
            "If its rows are readings, give --power-column."
        )


def _is_of_the_whole_log(sample: Sample, place: int) -> bool:
    """Whether a column of energy or of time is filled in few rows only, such as a last one that sums up the rest."""
    column = sample.columns[place]
    if len(sample.lines) < 5 or not (column.has("energy|duration") or column.unit in ENERGY_UNITS):
        return False
    return 4 * sum(map(bool, sample[place])) < len(sample.lines)


def _beside_gpu_columns(sample: Sample, ids: IdColumns) -> IdColumns:
    """What else tells of the GPUs, in a table with a column for each. Only a host can."""
    varied = [place for kind, place in ids if kind in ("index", "label", "uuid", "bus") and len(set(sample[place])) > 1]
    hosts = [place for kind, place in ids if kind == "host"] + varied
    return (("host", hosts[0]),) if hosts else ()


def _has_decimal_comma(sample: Sample, powers: tuple[PowerColumn, ...]) -> bool:
    """Whether watts have a decimal comma. 1,234 alone does not tell, so another field or the delimiter must."""
    fields = [each for power in powers for each in zip(sample.numbers, sample[power.place], strict=True)]
    marked = [(number, found) for number, field in fields if (found := re.search(r"\d(?:([.,])(\d+))+", field))]
    for _, found in marked:
        if len(found[2]) != 3 or {".", ","} <= set(found[0]) or found.string.startswith("0"):
            return found[1] == ","
    commas = [(number, found.string) for number, found in marked if found[1] == ","]
    in_other_columns = any(re.search(r'(^|["\t])\d+,(\d\d?|\d{4,})["\t]', line) for line in sample.lines)
    if commas and sample.header.delimiter != ";" and not in_other_columns:
        number, field = commas[0]
        raise LogError(f"{field} on line {number} may be watts or thousands of them. Give --decimal comma or point.")
    if marked and not commas and sample.header.delimiter == ";" and powers[0].unit_w < 1:
        number, found = marked[0]
        raise LogError(f"{found.string} on line {number} may group its thousands. Give --decimal comma or point.")
    return bool(commas)
