"""Recognises how a column writes its timestamps, and reads them as seconds."""

import re
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from powerbench.core.trace import Floats
from powerbench.importers.text.arrays import Strings, factorize, join_columns, matches, string_array
from powerbench.importers.text.fields import PADDING
from powerbench.importers.text.numbers import parse_numbers
from powerbench.importers.text.units import SECONDS_PER_UNIT

ClockKind = Literal["utc", "local", "day", "hour", "elapsed"]
"""What a clock counts from: 1970, in a known zone or an unknown one; midnight; the full hour; or some start."""
DAY_S = 86_400
WRAP_S: dict[ClockKind, int] = {"day": DAY_S, "hour": 3_600}
"""The seconds after which a clock with no date starts again at zero."""
EARLIEST_DATE_S, _LATEST_DATE_S = 1e9, 4e9
"""A time from 2001 to 2096 is a date. A smaller number counts from some start."""
_YEAR_IF_UNSTATED = datetime(2000, 1, 1)
"""A leap year, so that any day exists, and before `EARLIEST_DATE_S`."""
_FIRST_YEAR, _END_YEAR = 1970, 2200
"""A year outside this range is garbled."""
_LONGEST_COUNT_S = 1e10
"""A count of over three centuries is garbled."""
_SPREADSHEET_DAYS_TO_1970 = 25_569
_STAMPS_SAMPLED = 9
"""Enough stamps to outvote a few damaged ones."""

PACKED_TIME_OF_DAY = r"^([0-2]?\d)([0-5]\d)([0-5]\d)$"
"""120000 for noon. Only a column's steps tell it from a count."""
_COUNT_WITH_UNIT = rf"^([\d.,]+) ?({'|'.join(SECONDS_PER_UNIT)})$"
_REWRITES = {
    # 20250304_120000 and 2025-03-04_12-00-00
    r"^(20\d\d)[-_]?([01]\d)[-_]?([0-3]\d)[-_T ]?"
    r"([0-2]\d)[-_.]?([0-5]\d)[-_.]?([0-5]\d)[._-]?(\d*)(Z?)$": r"\1-\2-\3 \4:\5:\6.\7\8",
    # 2025-03-04-12:00:00
    r"^(\d{4}[-/]\d\d[-/]\d\d)[-:](\d\d:)": r"\1 \2",
    # 04-03-2025 @ 12:00:00
    r" @ ": " ",
    # 12:00:00:123
    r"(\d:\d\d:\d\d):(\d{3,9})$": r"\1.\2",
    # pandas's 0 days 00:00:01.5
    r"^0 days (\d\d:)": r"\1",
    PACKED_TIME_OF_DAY: r"\1:\2:\3",
    # 1.5 s
    _COUNT_WITH_UNIT: r"\1",
}
"""The pattern of each unusual spelling, and its replacement in a usual one."""
_SUFFIX = r"(?:[^\d.,:][^:]*)?(?:[+-]\d\d?:\d\d[^:]*)?"
"""What may follow a time: AM or PM, a zone and a year. Only a zone's offset has a colon."""
_TIME_PARTS = rf"^(?P<hour>[^:]*):(?P<minute>[\d.,]+)(?::(?P<second>[\d.,]+))?(?P<suffix>{_SUFFIX})$"
"""`hour` includes any date."""


@dataclass(frozen=True)
class TimeFormat:
    """How a column writes its times."""

    kind: ClockKind
    unit_s: float | None = None
    """The seconds in one unit, if the times are plain numbers."""
    rewrite: str | None = None
    """The pattern of an unusual spelling, which is first rewritten as a usual one."""
    honours_suffixes: bool = True
    """Whether a unit after a number overrides `unit_s`, so that 900ms may come before 1.1s."""

    def with_unit(self, unit: str, first_count: float) -> "TimeFormat":
        """Return the format of counts in a stated unit. The first count tells whether they start at 1970."""
        unit_s = SECONDS_PER_UNIT[unit]
        if self.unit_s == unit_s == DAY_S:
            return self
        return replace(self, kind="utc" if _is_unix_time(first_count * unit_s) else "elapsed", unit_s=unit_s)


def detect_time_format(stamps: list[str]) -> TimeFormat | None:
    """Return the format that most of the first stamps have, or None if they are no times."""
    votes = Counter(_format_of(stamp[:100].strip(PADDING)) for stamp in stamps[:_STAMPS_SAMPLED])
    return votes.most_common(1)[0][0] if votes else None


def unit_suffix(stamps: list[str]) -> str | None:
    """Return the unit that follows the first count of time, or the second, since a zero needs none."""
    counts = (re.fullmatch(r"[\d.,]+ ?([a-z]+)", stamp) for stamp in stamps[:2])
    return next((count[1] for count in counts if count), None)


def bare_counts(stamps: list[str]) -> Floats:
    """Return the numbers in counts of time such as `1,5 ms`, whatever their unit. NaN stands for any other text."""
    return _parse_decimals(string_array([re.sub(r" ?[a-z]+$", "", stamp) for stamp in stamps]))


def month_first_as_iso(text: str) -> str:
    """Rewrite a leading 12-31-2025 as 2025-12-31, for a tool that always puts the month first."""
    return re.sub(r"^(\s*)(0\d|1[0-2])-(\d\d)-(\d{4})\b", r"\1\4-\2-\3", text)


def parse_times(stamps: Strings, time_format: TimeFormat) -> Floats:
    """Read timestamps as seconds, with NaN for those that are not in the format.

    The result has two rows. The first reads 1/2/2024 with the month first, and the second with the day first.
    """
    stamps = pc.ascii_trim(stamps, PADDING)
    if time_format.unit_s is not None:
        return np.tile(_parse_counts(stamps, time_format, time_format.unit_s), (2, 1))
    stamps = _respelled(stamps, time_format)
    if time_format.kind == "local":
        with suppress(pa.ArrowInvalid):
            return np.tile(_parse_iso_8601(stamps), (2, 1))
    return _parse_any_spelling(stamps, time_format.kind)


def _respelled(stamps: Strings, time_format: TimeFormat) -> Strings:
    """Return stamps with their format's unusual spelling, if it has one, replaced by a usual one."""
    pattern = time_format.rewrite
    return pc.replace_substring_regex(stamps, pattern, _REWRITES[pattern]) if pattern else stamps


def _parse_counts(stamps: Strings, time_format: TimeFormat, unit_s: float) -> Floats:
    """Read times that are plain numbers as seconds."""
    counts = _parse_decimals(_respelled(stamps, time_format))
    if time_format.kind == "local":
        counts -= _SPREADSHEET_DAYS_TO_1970
    units_s = np.array(unit_s)
    if time_format.rewrite == _COUNT_WITH_UNIT and time_format.honours_suffixes:
        suffixes, indices = factorize(pc.ascii_ltrim(stamps, "0123456789., "))
        units_s = np.array([SECONDS_PER_UNIT.get(suffix, unit_s) for suffix in suffixes.to_pylist()])[indices]
    counts[np.abs(counts) > _LONGEST_COUNT_S / units_s] = np.nan
    return np.asarray(counts * units_s)


def _parse_iso_8601(stamps: Strings) -> Floats:
    """Read stamps such as 2025-03-04 12:00:00.5, or with slashes, as seconds. Raise ArrowInvalid for any other."""
    times = np.asarray(pc.replace_substring(stamps, "/", "-").cast(pa.timestamp("us")))
    has_minutes = np.asarray(pc.binary_length(stamps)) >= len("2025-03-04 12:00")
    is_plausible = (times >= np.datetime64(str(_FIRST_YEAR))) & (times < np.datetime64(str(_END_YEAR)))
    return np.where(has_minutes & is_plausible, times.astype(np.int64) / 1e6, np.nan)


def _parse_any_spelling(stamps: Strings, kind: ClockKind) -> Floats:
    """Read dates and times of day as seconds, in the two rows that `parse_times` describes."""
    stamps, indices = factorize(stamps)
    hour, minute, second, suffix = (part.fill_null("") for part in pc.extract_regex(stamps, _TIME_PARTS).flatten())
    has_second = matches(second, ".")
    if kind == "hour":
        # These stamps are a minute and a second, which stand where others have the hour and the minute.
        times_s = 60 * _parse_sixtieths(hour) + _parse_sixtieths(minute)
        return np.tile(np.where(has_second, np.nan, times_s)[indices], (2, 1))
    # dateutil reads any spelling, but takes a minute for a million stamps. So it gets each hour once.
    hours, hour_indices = factorize(join_columns([hour, suffix], ":00:00"))
    hours_s = np.full((2, len(hours)), np.nan)
    for index, (hour_kind, hour_s) in enumerate(map(_parse_full_hour, hours.to_pylist())):
        if hour_kind == kind:
            hours_s[:, index] = hour_s
    past_hour_s = 60 * _parse_sixtieths(minute) + np.where(has_second, _parse_sixtieths(second), 0)
    return np.asarray(hours_s[:, hour_indices] + past_hour_s)[:, indices]


def _parse_decimals(fields: Strings) -> Floats:
    """Read numbers in which a comma, like a point, starts the fraction."""
    return parse_numbers(pc.replace_substring(fields, ",", ".")).values


def _parse_sixtieths(fields: Strings) -> Floats:
    """Read the minutes or the seconds of a clock, with NaN for those out of range. A leap second is in range."""
    values = _parse_decimals(fields)
    return np.where((values >= 0) & (values < 61), values, np.nan)


def _is_unix_time(seconds: float) -> bool:
    """Return whether so many seconds after 1970 are a plausible date for a log."""
    return EARLIEST_DATE_S <= seconds < _LATEST_DATE_S


def _format_of(stamp: str) -> TimeFormat | None:
    """Return the format of one timestamp in any spelling, or None if it is no time."""
    for pattern, replacement in _REWRITES.items():
        if pattern != PACKED_TIME_OF_DAY and re.search(pattern, stamp):
            usual = _usual_format_of(re.sub(pattern, replacement, stamp))
            return replace(usual, rewrite=pattern) if usual else None
    return _usual_format_of(stamp)


def _usual_format_of(stamp: str) -> TimeFormat | None:
    """Return the format of a number, or of a time with colons in it. Return None for any other text."""
    if re.fullmatch(r"[45]\d{4}[.,]\d{4,}", stamp):
        # A spreadsheet counts days from 1900.
        return TimeFormat("local", unit_s=DAY_S)
    if re.fullmatch(r"-?\d{1,19}([.,]\d*)?([eE][+-]?\d\d?)?", stamp):
        count = float(stamp.replace(",", "."))
        unit_s = next((unit_s for unit_s in (1.0, 1e-3, 1e-6, 1e-9) if _is_unix_time(count * unit_s)), None)
        return TimeFormat("utc", unit_s=unit_s) if unit_s else TimeFormat("elapsed", unit_s=1.0)
    if re.fullmatch(r"\d\d:\d\d[.,]\d+", stamp):
        # A spreadsheet shows a time with milliseconds without its hour.
        return TimeFormat("hour")
    is_pci_address = re.match(r"\d{4}:", stamp)
    time = re.fullmatch(r"(?P<hour>[^:]*\d):\d\d?(?::[\d.,]+)?(?P<suffix>.*)", stamp)
    if is_pci_address or time is None:
        return None
    kind, _ = _parse_full_hour(f"{time['hour']}:00:00{time['suffix']}")
    return TimeFormat(kind) if kind else None


@lru_cache(4096)
def _parse_full_hour(text: str) -> tuple[ClockKind | None, tuple[float, float]]:
    """Return the kind of a time on the full hour, and its seconds with the month first and with the day first."""
    # A zone's abbreviation may stand for several zones, so it counts as none.
    text = re.sub(r"\b(?!GMT)[A-Z]{2,3}T\b", "", text[:100]).replace("_", " ")
    month_first, day_first = map(_parse_datetime, _in_both_date_orders(text))
    time = month_first or day_first
    if time is None:
        return None, (np.nan, np.nan)
    if re.match(r"\d{1,2}:", text):
        return "day", (3600.0 * time.hour, 3600.0 * time.hour)
    return "utc" if time.tzinfo else "local", (_unix_seconds(month_first), _unix_seconds(day_first))


def _in_both_date_orders(text: str) -> tuple[str, str]:
    """Rewrite a leading 1/2/2024 as 2024-01-02 and as 2024-02-01. With points between, the day is always first."""
    date = re.match(r"(\d{1,2})([-/.])(\d{1,2})\2(\d\d|\d{4})\b(.*)", text)
    if date is None:
        return text, text
    first, separator, second, year, rest = date.groups()
    year = f"20{year}" if len(year) == 2 else year
    month_first = f"{year}-{first:0>2}-{second:0>2}{rest}"
    day_first = f"{year}-{second:0>2}-{first:0>2}{rest}"
    return day_first if separator == "." else month_first, day_first


@lru_cache(4096)
def _parse_datetime(text: str) -> datetime | None:
    """Return the time that dateutil reads in text, or None if it is none or implausible."""
    try:
        with warnings.catch_warnings(action="ignore"):
            time = parser.parse(text, default=_YEAR_IF_UNSTATED, yearfirst=bool(re.match(r"\d{4}", text)))
        # This raises for an offset of a day or more.
        time.utcoffset()
    except (ValueError, OverflowError):
        return None
    # dateutil would swap a month of 13 with its day.
    iso_date = re.match(r"\d{4}[-/.](?P<month>\d{1,2})[-/.]", text)
    is_swapped = iso_date is not None and int(iso_date["month"]) != time.month
    return time if _FIRST_YEAR <= time.year < _END_YEAR and not is_swapped else None


def _unix_seconds(time: datetime | None) -> float:
    """Return a time's seconds since 1970, as if in UTC where it has no zone. None gives NaN."""
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else np.nan
