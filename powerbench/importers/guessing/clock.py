"""Guesses which of a script's columns is the clock, and the unit of a count that states none."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.trace import Floats
from powerbench.importers.columns.clock import (
    GIVE_TIME_UNIT,
    LONGEST_COUNT_S,
    ClockColumns,
    describe_clock,
    sampled_counts,
    usual_step,
)
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.options import ImportOptions
from powerbench.importers.text.arrays import string_array
from powerbench.importers.text.headings import Heading
from powerbench.importers.text.units import SECONDS_PER_UNIT
from powerbench.importers.times.prefixes import DATE
from powerbench.importers.times.stamps import PACKED_TIME_OF_DAY, TimeFormat, detect_time_format, parse_times

_Columns = tuple[int, ...]
"""One column that may tell the time, or a date's column and that of a time of day."""
_CLOCK_WORDS = "time|date|ts|t|elapsed|unix|monotonic|mono|clock|zeit|tiempo|tempo|tijd|czas"
_QUALIFIERS = (
    "stamps?|epoch|utc|local|iso|posix|wall|rel|relative|abs|absolute|offset|since|from|start|run|up|of|day|the|"
    "sample|log|current|total|cumulative|process|system|host|real|passed|measurement|reading|perf|counter|1970|8601"
)
_CLOCK = re.compile(rf"(?:(?:{_QUALIFIERS}) )*(?:{_CLOCK_WORDS})(?: (?:{_CLOCK_WORDS}|{_QUALIFIERS}))*")
_UNNAMED_COLUMNS_SEARCHED = 8
"""A time under an unknown heading stands near the start of a row."""
_RISES_PER_FALL = 4
"""A clock falls only where a log starts again. A duration falls about as often as it rises."""
_SAME_CLOCK_S = 1.1
"""A clock in whole seconds and a finer one drift apart by just over a second at most."""
_SAME_SPAN = 1.05
"""Two counts whose spans are within this ratio keep the same time."""
_LONGEST_STEP_S, _ROUND_STEPS_S = 16, (30, 60)
"""Larger steps than these are as likely to be milliseconds as seconds."""
_SHORTEST_STEP_S = 0.005
"""Smaller steps than this, in a number of the size of a spreadsheet's date, may be days."""


def looks_like_clock(heading: Heading) -> bool:
    """Return whether a heading stands for the time of a row, and not for a duration or a count."""
    if not heading.words:
        # A lone h, d or min is more often a height, a depth or a minimum.
        return heading.unit in SECONDS_PER_UNIT and heading.unit not in ("h", "d", "day", "min")
    return heading.words != "clock" and _CLOCK.fullmatch(heading.words) is not None


def guess_clock(sample: TableSample, columns: Collection[int], options: ImportOptions) -> ClockColumns | None:
    """Return the clock among some columns, or None if they have none. A date is preferred to a count."""
    dates = []
    counts = []
    unnamed = []
    for candidate in _candidates(sample, columns):
        heading = sample.headings[candidate[-1]]
        time_format = detect_time_format(sample.joined_fields(candidate))
        if time_format is None:
            continue
        if not looks_like_clock(heading):
            if _fields_show_a_clock(sample, candidate, time_format):
                unnamed.append(candidate)
        elif time_format.unit_s is None or time_format.kind == "utc":
            dates.append(candidate)
        elif heading.words in ("time", "time stamp") or runs_like_a_clock(sample, candidate):
            counts.append(candidate)
    # A date under any heading is better than a count, whose unit may be in doubt. But it must move.
    dates += unnamed
    moving = [candidate for candidate in dates if len(set(sample.joined_fields(candidate))) > 1]
    if moving or (dates and not counts):
        return _finest_clock(sample, (moving or dates) + counts, options)
    return _only_count(sample, counts, options)


def guess_time_unit(sample: TableSample, clock: ClockColumns) -> ClockColumns:
    """Take a count of unknown unit as seconds, or as a time of day without colons. Refuse steps that suit neither."""
    if clock.is_unit_known:
        return clock
    counts = sampled_counts(sample, clock.columns)
    if _is_packed_time_of_day(counts):
        return ClockColumns(clock.columns, TimeFormat("day", rewrite=PACKED_TIME_OF_DAY))
    step = usual_step(counts)
    suits_seconds = step < _LONGEST_STEP_S or np.isclose(step, _ROUND_STEPS_S, rtol=0.05).any()
    suits_days = clock.format.kind == "local" and step < _SHORTEST_STEP_S
    if not suits_seconds or suits_days or np.abs(counts).max(initial=0) > LONGEST_COUNT_S:
        heading = sample.headings[clock.columns[-1]]
        raise LogError(f"its column {heading.text} moves by {step:g} a row, in no stated unit. {GIVE_TIME_UNIT}.")
    return ClockColumns(clock.columns, TimeFormat("elapsed", unit_s=1.0), is_unit_known=False)


def check_not_milliseconds(heading: Heading, t_s: Floats, power_w: Floats) -> None:
    """Refuse a count that was taken as seconds if power repeats its decimals, as it does when polled every few ms."""
    if len(t_s) <= 20:
        return
    step = float(np.median(np.diff(t_s)))
    # A sensor updates ten times a second, so rows that are seconds apart seldom repeat a value.
    mostly_repeats = 0.7 < np.mean(np.diff(power_w) == 0) < 1
    if step > 1.5 and mostly_repeats and np.any(power_w % 1 > 0):
        raise LogError(f"its column {heading.text} moves by {step:g} a row, which may be s or ms. Give --time-unit.")


def runs_like_a_clock(sample: TableSample, columns: _Columns) -> bool:
    """Return whether a column's numbers mostly rise, or only fall, as in a table that is sorted by time."""
    time_format = detect_time_format(sample.joined_fields(columns))
    if time_format and time_format.unit_s and time_format.rewrite:
        # Each number has a unit of its own.
        steps = np.diff(_sampled_times_s(sample, ClockColumns(columns, time_format)))
    else:
        steps = np.diff(sampled_counts(sample, columns))
    rises = np.count_nonzero(steps > 0)
    falls = np.count_nonzero(steps < 0)
    return bool(rises > _RISES_PER_FALL * falls or (falls > _RISES_PER_FALL and not rises))


def _candidates(sample: TableSample, columns: Collection[int]) -> list[_Columns]:
    """Return the columns that may tell a time, best first. A time of day comes with the column of its date."""
    headings = sample.headings
    middle = len(sample.lines) // 2
    named = [
        column for column in columns if looks_like_clock(headings[column]) or headings[column].has_word("time|epoch")
    ]
    unnamed = [column for column in columns if column not in named and sample.header.delimiter]
    if not re.search(r"\d:\d", sample.lines[middle].text):
        # A plain number under an unknown heading is a time only in the first column.
        unnamed = [column for column in unnamed if column == 0]
    columns = named + unnamed[:_UNNAMED_COLUMNS_SEARCHED]
    dates = [column for column in columns if re.fullmatch(DATE, sample.fields(column)[middle])]
    times_of_day = [column for column in columns if _is_time_of_day(sample.fields(column))]
    if not (dates and times_of_day):
        return [(column,) for column in columns]
    return [(dates[0], column) if column in times_of_day else (column,) for column in columns if column not in dates]


def _is_time_of_day(fields: list[str]) -> bool:
    """Return whether a column's fields are times with no date."""
    time_format = detect_time_format(fields)
    return time_format is not None and time_format.kind == "day"


def _fields_show_a_clock(sample: TableSample, columns: _Columns, time_format: TimeFormat) -> bool:
    """Return whether a column that is not headed like a clock shows by its fields that it is one."""
    is_hinted = columns == (0,) or sample.headings[columns[-1]].has_word("time|epoch|clock")
    if time_format.unit_s is None:
        return is_hinted or time_format.kind in ("utc", "local")
    if not is_hinted or time_format.kind != "utc" or any(map(looks_like_clock, sample.headings)):
        return False
    return len(sample.lines) < 3 or runs_like_a_clock(sample, columns)


def _finest_clock(sample: TableSample, candidates: list[_Columns], options: ImportOptions) -> ClockColumns | None:
    """Return the first candidate's clock, unless its stamps repeat and another keeps the same time more finely."""
    first = _describe(sample, candidates[0], options)
    if first is None or len(candidates) == 1:
        return first
    first_s = _sampled_times_s(sample, first)
    for candidate in candidates[1:]:
        with suppress(LogError):
            other = _describe(sample, candidate, options)
            if other is not None and _refines(_sampled_times_s(sample, other), first_s):
                return other
    return first


def _refines(fine_s: Floats, coarse_s: Floats) -> bool:
    """Return whether one clock keeps the same time as another, and tells clearly more of the rows apart."""
    if len(fine_s) != len(coarse_s) or len(set(coarse_s)) >= 0.9 * len(set(fine_s)):
        return False
    return bool(np.ptp(fine_s - coarse_s) < _SAME_CLOCK_S)


def _only_count(sample: TableSample, candidates: list[_Columns], options: ImportOptions) -> ClockColumns | None:
    """Return the one column that counts time, preferring those with a unit. Refuse several that disagree."""
    running = [candidate for candidate in candidates if runs_like_a_clock(sample, candidate)] or candidates[:1]
    preferred = [candidate for candidate in running if sample.headings[candidate[0]].unit] or running
    clocks = list(filter(None, (_describe(sample, candidate, options) for candidate in preferred)))
    times_s = (_sampled_times_s(sample, clock) for clock in clocks)
    spans_s = [float(np.ptp(t_s)) for t_s in times_s if len(t_s)]
    if spans_s and max(spans_s) > _SAME_SPAN * min(spans_s):
        headings = sample.list_headings([candidate[0] for candidate in preferred])
        raise LogError(f"several columns may be the time: {headings}. Give --time-column with one of them.")
    return clocks[0] if clocks else None


def _describe(sample: TableSample, columns: _Columns, options: ImportOptions) -> ClockColumns | None:
    """Return how some columns write the time, with a guessed unit if they state none."""
    clock = describe_clock(sample, columns, options)
    return guess_time_unit(sample, clock) if clock else None


def _sampled_times_s(sample: TableSample, clock: ClockColumns) -> Floats:
    """Return the times that a clock shows in a table's first rows."""
    t_s = np.fmax(*parse_times(string_array(sample.joined_fields(clock.columns)), clock.format))
    return np.asarray(t_s[~np.isnan(t_s)])


def _is_packed_time_of_day(counts: Floats) -> bool:
    """Return whether counts are times such as 120059, which leap by over 40 at every new minute."""
    steps = np.abs(np.diff(counts))
    is_new_minute = np.diff(counts // 100) > 0
    leaps = is_new_minute.any() and np.all(steps[is_new_minute] > 40) and np.any(steps[~is_new_minute])
    return bool(leaps) and all(re.match(PACKED_TIME_OF_DAY, f"{count:g}") for count in counts)
