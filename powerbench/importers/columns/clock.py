"""Describes the columns that tell a row's time."""

import re
from dataclasses import dataclass, replace

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.trace import Floats
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.options import ImportOptions
from powerbench.importers.text.units import SECONDS_PER_UNIT
from powerbench.importers.times.stamps import TimeFormat, bare_counts, detect_time_format, unit_suffix

GIVE_TIME_UNIT = "Give --time-unit with ns, us, ms, s, min, h or d"
LONGEST_COUNT_S = 5e9
"""A count of over 150 years is neither a date nor an elapsed time."""
_RECENT_DATES_S = (1.3e9, 2e9)
"""A count from 2011 to 2033 looks like the date of a log."""
_FASTEST_STEP_S = 0.002
"""Scripts do not poll a GPU faster than this."""
_MOST_PACE_RATIO = 10
"""A clock's steps may differ so much from the rows' lengths, since several programs' frames can take turns."""
_LONGEST_STEP_DAYS = 0.0009
"""A spreadsheet's days move by less than this a row, which is 78 s. Seconds move by at least a millisecond."""


@dataclass(frozen=True)
class ClockColumns:
    """The columns that together tell the time, and how they write it."""

    columns: tuple[int, ...]
    """Empty where the time stands before each row, or on a line above it."""
    format: TimeFormat
    is_unit_known: bool = True
    """False for a plain count whose unit nothing states."""


def stated_clock(sample: TableSample, options: ImportOptions) -> ClockColumns | None:
    """Return a table's time columns: the first that its format lists and that hold times. None if there are none."""
    names = sample.header.names
    for stated in sample.header.format.time:
        if set(stated.split(",")) <= set(names):
            clock = describe_clock(sample, tuple(map(names.index, stated.split(","))), options)
            if clock is not None:
                return clock
    return None


def chosen_clock(sample: TableSample, time_column: str, options: ImportOptions) -> ClockColumns | None:
    """Return the clock that --time-column names, or None for `none`. Refuse a column that holds no times."""
    columns = tuple(sample.columns_named(time_column))
    clock = describe_clock(sample, columns, options) if columns else None
    if columns and clock is None:
        raise LogError(
            f"its column {sample.list_headings(columns)} holds no times: "
            f"line {sample.lines[0].number} has {sample.joined_fields(columns)[0][:60]}"
        )
    return clock


def describe_clock(sample: TableSample, columns: tuple[int, ...], options: ImportOptions) -> ClockColumns | None:
    """Return how some columns write the time, or None if they hold no times."""
    stamps = sample.joined_fields(columns)
    time_format = detect_time_format(stamps)
    if time_format is None:
        return None
    if time_format.unit_s is not None:
        return _describe_count(sample, columns, time_format, options)
    if not all(re.fullmatch(r"\d\d?:\d\d", stamp) for stamp in stamps):
        return ClockColumns(columns, time_format)
    if options.time_unit not in ("s", "min"):
        raise LogError(
            f"{stamps[-1]} in its column {sample.headings[columns[-1]].text} may end in minutes or seconds. "
            "Give --time-unit min or s."
        )
    return ClockColumns(columns, TimeFormat("hour" if options.time_unit == "s" else "day"))


def sampled_counts(sample: TableSample, columns: tuple[int, ...]) -> Floats:
    """Return the plain numbers in a clock's first rows, whatever their unit."""
    counts = bare_counts(sample.joined_fields(columns))
    return np.asarray(counts[~np.isnan(counts)])


def usual_step(counts: Floats) -> float:
    """Return the median size of a count's steps, without those of zero. A count that never moves gives 0."""
    steps = np.abs(np.diff(counts))
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def _describe_count(
    sample: TableSample, columns: tuple[int, ...], seen: TimeFormat, options: ImportOptions
) -> ClockColumns:
    """Return the format of a clock of plain numbers, in the unit that an option, the log or its format states."""
    heading = sample.headings[columns[-1]]
    log_format = sample.header.format
    stamps = sample.joined_fields(columns)
    counts = sampled_counts(sample, columns)
    unit = options.time_unit or _unit_by_steps(sample, counts) or heading.unit or unit_suffix(stamps)
    if unit is None and log_format.time_unit and log_format.is_time(heading.name):
        # A script may have rewritten the tool's seconds since 1970 as milliseconds.
        is_finer_date = seen.kind == "utc" and (seen.unit_s or 0) < SECONDS_PER_UNIT[log_format.time_unit]
        unit = None if is_finer_date else log_format.time_unit
    if unit in SECONDS_PER_UNIT and len(counts):
        if abs(counts[0]) * SECONDS_PER_UNIT[unit] > LONGEST_COUNT_S:
            raise LogError(f"{stamps[0]} in its column {heading.text} is over 150 years. {GIVE_TIME_UNIT}.")
        if not options.time_unit and _is_date_in_larger_unit(counts, seen, SECONDS_PER_UNIT[unit]):
            raise LogError(f"{stamps[0]} in its column {heading.text} is a date in a larger unit. {GIVE_TIME_UNIT}.")
        time_format = seen.with_unit(unit, float(counts[0]))
        return ClockColumns(columns, replace(time_format, honours_suffixes=not options.time_unit))
    if seen.kind == "utc":
        return ClockColumns(columns, seen)
    if unit is not None:
        raise LogError(
            f"its column {heading.text} is in {unit}, which is no unit of time. "
            f"{GIVE_TIME_UNIT}, or --time-column none."
        )
    is_spreadsheet_date = seen.kind == "local" and usual_step(counts) < _LONGEST_STEP_DAYS
    return ClockColumns(columns, seen, is_unit_known=is_spreadsheet_date)


def _unit_by_steps(sample: TableSample, counts: Floats) -> str | None:
    """Return `s` or `ms`, if the format has a column of each row's length and the clock keeps pace with it in one."""
    names = sample.header.names
    for name in filter(names.__contains__, sample.header.format.step_ms):
        steps_ms = sampled_counts(sample, (names.index(name),))
        pace = usual_step(counts) / np.median(steps_ms) if steps_ms.any() and np.median(steps_ms) > 0 else 0.0
        for unit, counts_per_ms in (("s", 0.001), ("ms", 1.0)):
            if 1 / _MOST_PACE_RATIO < pace / counts_per_ms < _MOST_PACE_RATIO:
                return unit
    return None


def _is_date_in_larger_unit(counts: Floats, seen: TimeFormat, stated_unit_s: float) -> bool:
    """Return whether counts are a recent date in a larger unit than the stated one, in which they move too slowly."""
    if seen.kind != "utc" or seen.unit_s is None or seen.unit_s <= stated_unit_s or len(counts) < 2:
        return False
    earliest_s, latest_s = _RECENT_DATES_S
    step_s = np.median(np.diff(counts)) * stated_unit_s
    return bool(earliest_s < counts[0] * seen.unit_s < latest_s and step_s < _FASTEST_STEP_S)
