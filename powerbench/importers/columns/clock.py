"""Finds the columns that tell a row's time, and how they write it."""

import re
from dataclasses import dataclass, replace

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.trace import Floats
from powerbench.importers.columns.sample import Sample
from powerbench.importers.hints import Hints
from powerbench.importers.text import strings
from powerbench.importers.text.headings import SECONDS, Column, listed
from powerbench.importers.text.numbers import parse_numbers
from powerbench.importers.times.prefixes import DATE
from powerbench.importers.times.stamps import (
    PACKED_TIME_OF_DAY,
    TimeFormat,
    detect_time_format,
    parse_times,
    unit_suffix,
)

_CLOCK_WORDS = "time|date|ts|t|elapsed|unix|monotonic|mono|clock|zeit|tiempo|tempo|tijd|czas"
_FILLER_WORDS = (
    "stamps?|epoch|utc|local|iso|posix|wall|rel|relative|abs|absolute|offset|since|from|start|run|up|of|day|the|"
    "sample|log|current|total|cumulative|process|system|host|real|passed|measurement|reading|perf|counter|1970|8601"
)
_CLOCK = re.compile(rf"(?:(?:{_FILLER_WORDS}) )*(?:{_CLOCK_WORDS})(?: (?:{_CLOCK_WORDS}|{_FILLER_WORDS}))*")
_OPTIONS = "--time-unit with ns, us, ms, s, min, h or d"


@dataclass(frozen=True)
class TimeColumns:
    """The columns that together tell the time."""

    places: tuple[int, ...]
    format: TimeFormat
    assumed: str | None = None
    """The heading of a column that is taken as seconds, though it does not say so."""


def is_clock(column: Column) -> bool:
    """Whether a heading stands for the time of a row, and not for a duration or a count."""
    if not column.words:
        return column.unit in SECONDS and column.unit not in ("h", "d", "day", "min")
    return column.words != "clock" and _CLOCK.fullmatch(column.words) is not None


def find_times(sample: Sample, taken: set[int], hints: Hints) -> TimeColumns | None:
    """The table's clock, among the columns that are not `taken`. A date is preferred to a count."""
    if hints.time_column:
        if not (places := tuple(sample.places_of(hints.time_column))):
            return None
        if (found := _times(sample, places, hints)) is None:
            headings = listed(sample.columns[place] for place in places)
            raise LogError(
                f"its column {headings} holds no times: line {sample.numbers[0]} has {_texts(sample, places)[0][:60]}"
            )
        return found
    dated, counted, unnamed = [], [], []
    for places in _candidates(sample, taken):
        column = sample.columns[places[-1]]
        if (time_format := detect_time_format(_texts(sample, places))) is None:
            continue
        is_number = time_format.unit_s is not None
        if is_clock(column) and (not is_number or time_format.kind == "utc"):
            dated.append(places)
        elif is_clock(column) and (column.words in ("time", "time stamp") or runs_on(sample, places)):
            counted.append(places)
        elif not is_clock(column) and _shows_time(sample, places, time_format):
            unnamed.append(places)
    moving = [places for places in dated + unnamed if len(set(_texts(sample, places))) > 1]
    # A date under any heading is better than a count, whose unit may be in doubt.
    if clocks := moving or ([] if counted else dated + unnamed):
        return _finest(sample, clocks, counted, hints)
    return _only_count(sample, counted, hints)


def _shows_time(sample: Sample, places: tuple[int, ...], time_format: TimeFormat) -> bool:
    """Whether a column whose heading is no clock's shows by its fields that it is one."""
    hinted = places == (0,) or sample.columns[places[-1]].has("time|epoch|clock")
    if time_format.unit_s is None:
        return hinted or time_format.kind in ("utc", "local")
    no_clock = not any(map(is_clock, sample.columns))
    return hinted and no_clock and time_format.kind == "utc" and (runs_on(sample, places) or len(sample.lines) < 3)


def _candidates(sample: Sample, taken: set[int]) -> list[tuple[int, ...]]:
    """Each column that may tell a time, best first. A time of day comes with the column of its date."""
    first = sample.lines[len(sample.lines) // 2]
    places = [
        at
        for at, column in enumerate(sample.columns)
        if at not in taken and (is_clock(column) or column.has("time|epoch"))
    ]
    if sample.header.delimiter is not None:
        rest = [at for at in range(len(sample.columns)) if at not in taken and at not in places]
        places += rest[:8] if re.search(r"\d:\d", first) else [at for at in rest if at == 0]
    dates = [at for at in places if re.fullmatch(DATE, sample[at][len(sample.lines) // 2])]
    of_day = [at for at in places if (found := detect_time_format(sample[at])) and found.kind == "day"]
    return [(dates[0], at) if dates and at in of_day else (at,) for at in places if not (of_day and at in dates)]


def _texts(sample: Sample, places: tuple[int, ...]) -> list[str]:
    return [" ".join(row) for row in zip(*(sample[place] for place in places), strict=True)]


def _numbers(sample: Sample, places: tuple[int, ...], time_format: TimeFormat | None = None) -> Floats:
    """The column's times in a format, or else its bare numbers."""
    texts = _texts(sample, places)
    if time_format is None:
        values = parse_numbers(strings.of([re.sub(r" ?[a-z]+$", "", text).replace(",", ".") for text in texts]))[0]
    else:
        values = np.fmax(*parse_times(strings.of(texts), time_format))
    return np.asarray(values[~np.isnan(values)])


def runs_on(sample: Sample, places: tuple[int, ...]) -> bool:
    """Whether a column's numbers rise or fall as a clock does, which may start again now and then."""
    found = detect_time_format(_texts(sample, places))
    # Each number may have a unit of its own.
    steps = np.diff(_numbers(sample, places, found if found and found.unit_s and found.rewrite else None))
    rises, falls = (np.count_nonzero(sign * steps > 0) for sign in (1, -1))
    return bool(rises > 4 * falls or (falls > 4 and not rises))


def _finest(
    sample: Sample, dated: list[tuple[int, ...]], counted: list[tuple[int, ...]], hints: Hints
) -> TimeColumns | None:
    """The first clock, unless its stamps repeat and another keeps the same time more finely."""
    best = _times(sample, dated[0], hints)
    if best is None or len(dated) + len(counted) == 1:
        return best
    best_s = _numbers(sample, best.places, best.format)
    for places in dated + counted:
        try:
            other = _times(sample, places, hints)
        except LogError:
            continue
        if other is not None and len(other_s := _numbers(sample, places, other.format)) == len(best_s) > 0:
            finer = len(set(best_s)) < 0.9 * len(set(other_s))
            if finer and np.ptp(other_s - best_s) < 1.1:
                return other
    return best


def _only_count(sample: Sample, counted: list[tuple[int, ...]], hints: Hints) -> TimeColumns | None:
    """The one column that counts time. Several must agree."""
    running = [places for places in counted if runs_on(sample, places)] or counted[:1]
    stated = [places for places in running if sample.columns[places[0]].unit] or running
    found = list(filter(None, (_times(sample, places, hints) for places in stated)))
    spans_s = [float(np.ptp(each_s)) for each in found if len(each_s := _numbers(sample, each.places, each.format))]
    if spans_s and max(spans_s) > 1.05 * min(spans_s):
        headings = listed(sample.columns[places[0]] for places in stated)
        raise LogError(f"several columns may be the time: {headings}. Give --time-column with one of them.")
    return found[0] if found else None


def _times(sample: Sample, places: tuple[int, ...], hints: Hints) -> TimeColumns | None:
    """These columns with their format, if they hold times. Raises if their unit is unknown."""
    column, texts = sample.columns[places[-1]], _texts(sample, places)
    if (time_format := detect_time_format(texts)) is None:
        return None
    if time_format.unit_s is None:
        if not all(re.fullmatch(r"\d\d?:\d\d", text) for text in texts):
            return TimeColumns(places, time_format)
        if hints.time_unit not in ("s", "min"):
            raise LogError(
                f"{texts[-1]} in its column {column.heading} may end in minutes or seconds. Give --time-unit min or s."
            )
        return TimeColumns(places, TimeFormat("hour" if hints.time_unit == "s" else "day"))
    unit = hints.time_unit or column.unit or unit_suffix(texts)
    values = _numbers(sample, places)
    if unit in SECONDS and len(values):
        if abs(values[0]) * SECONDS[unit] > 5e9:
            raise LogError(f"{texts[0]} in its column {column.heading} is over 150 years. Give {_OPTIONS}.")
        seen_s, step = time_format.unit_s, float(np.median(np.diff(values))) if len(values) > 1 else np.inf
        is_now = time_format.kind == "utc" and 1.3e9 < values[0] * seen_s < 2e9
        if not hints.time_unit and is_now and seen_s > SECONDS[unit] and step * SECONDS[unit] < 0.002:
            raise LogError(f"{texts[0]} in its column {column.heading} is a date in a larger unit. Give {_OPTIONS}.")
        counted = time_format.with_unit(unit, float(values[0]))
        return TimeColumns(places, replace(counted, honours_suffixes=not hints.time_unit))
    if time_format.kind == "utc":
        return TimeColumns(places, time_format)
    if unit is not None:
        raise LogError(
            f"its column {column.heading} is in {unit}, which is no unit of time. "
            f"Give {_OPTIONS}, or --time-column none."
        )
    if stated := sample.header.format.time_unit:
        return TimeColumns(places, replace(time_format, kind="elapsed", unit_s=SECONDS[stated]))
    return _unitless(places, column, time_format, values)


def _unitless(places: tuple[int, ...], column: Column, time_format: TimeFormat, values: Floats) -> TimeColumns:
    """A count with no unit is seconds, unless its steps suit another unit as well."""
    steps = np.abs(np.diff(values))
    new_minute = np.diff(values // 100) > 0
    leaps = new_minute.any() and np.all(steps[new_minute] > 40) and np.any(steps[~new_minute])
    if leaps and all(re.match(PACKED_TIME_OF_DAY, f"{value:g}") for value in values):
        return TimeColumns(places, TimeFormat("day", rewrite=PACKED_TIME_OF_DAY))
    step = float(np.median(steps[steps > 0])) if steps.any() else 0.0
    if time_format.kind == "local" and step < 0.0009:
        # A spreadsheet's days.
        return TimeColumns(places, time_format)
    usual_in_seconds = step < 16 or any(abs(step - usual) < 0.05 * usual for usual in (30, 60))
    if not usual_in_seconds or (time_format.kind == "local" and step < 0.005) or np.abs(values).max(initial=0) > 5e9:
        raise LogError(f"its column {column.heading} moves by {step:g} a row, in no stated unit. Give {_OPTIONS}.")
    return TimeColumns(places, TimeFormat("elapsed", 1.0), column.heading)
