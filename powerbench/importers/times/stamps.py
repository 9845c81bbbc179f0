"""Reads timestamps, in a column or as a prefix that a user put before each line."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

import numpy as np
import pyarrow.compute as pc
from dateutil import parser

from powerbench.core.trace import Floats
from powerbench.importers.text import strings
from powerbench.importers.text.headings import SECONDS
from powerbench.importers.text.strings import Strings

ClockKind = Literal["utc", "local", "day", "hour", "elapsed"]
"""Seconds since 1970, with a known zone or without; since midnight; since the hour; or since some start."""
WRAPS_S: dict[ClockKind, int] = {"day": 86_400, "hour": 3_600}
_NO_YEAR = datetime(2000, 1, 1)
_SPREADSHEET_1970 = 25_569

_NAMED_DAY = r"[A-Za-z]{3,9}\s+\d{1,2}(?:,?\s+\d{4})?|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}"
DATE = rf"\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{8}}|(?P<weekday>[A-Za-z]{{3}},?\s+)?(?:{_NAMED_DAY})"
_ZONE = r"\s?(?:Z\b|[+-]\d\d:?\d\d\b)|\s(?:UTC|[A-Z]{2,3}T)\b"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:%s\d+)?(?:\s?[AP]M\b)?"
_TIME = rf"(?:(?:{DATE}),?[\sT_]+)?{_CLOCK}(?:{_ZONE})?(?(weekday)(?:\s\d{{4}}\b)?)"
_SINCE_1970 = r"(?:\d{19}|\d{16}|\d{13}|\d{10}(?:\.\d+)?)(?![\d.])"
_BEFORE, _AFTER = r'[\s\[("]*', r'[\])"]*(?:\s*[,;|:]|\s+-\s)?\s*'
_PREFIXES = {
    # In a CSV file a comma after the seconds may start the next field.
    commas: re.compile(rf"{_BEFORE}(?P<stamp>{_TIME % fraction}|{_SINCE_1970}){_AFTER}")
    for commas, fraction in ((False, "[.,]"), (True, r"(?:\.|,(?=\d{3}(?:\]|\"|\s+[^\sWM%])|\d{9}[+-]\d\d))"))
}
AROUND = ' \t[]()",;|:-'
"""The characters that a prefix may have around its stamp."""


PACKED_CLOCK = r"^([0-2]?\d)([0-5]\d)([0-5]\d)$"
"""120000 for noon. Only a column's steps tell it from a count."""
_WITH_UNIT = rf"^([\d.,]+) ?({'|'.join(SECONDS)})$"
_REWRITES = {
    # 20250304_120000 and 2025-03-04_12-00-00
    r"^(20\d\d)[-_]?([01]\d)[-_]?([0-3]\d)[-_T ]?"
    r"([0-2]\d)[-_.]?([0-5]\d)[-_.]?([0-5]\d)[._-]?(\d*)(Z?)$": r"\1-\2-\3 \4:\5:\6.\7\8",
    # 2025-03-04-12:00:00
    r"^(\d{4}[-/]\d\d[-/]\d\d)[-:](\d\d:)": r"\1 \2",
    # 12:00:00:123
    r"(\d:\d\d:\d\d):(\d{3,9})$": r"\1.\2",
    # pandas's 0 days 00:00:01.5
    r"^0 days (\d\d:)": r"\1",
    PACKED_CLOCK: r"\1:\2:\3",
    # 1.5 s
    _WITH_UNIT: r"\1",
}
_MANY = 1000


@dataclass(frozen=True)
class TimeFormat:
    """How a column writes its times."""

    kind: ClockKind
    unit_s: float | None = None
    """What a stamp counts, if it is a plain number."""
    rewrite: str | None = None
    """The pattern of an unusual form, which is first rewritten as a usual one."""
    own_units: bool = True
    """Whether a unit after a number holds for it, so that 900ms may come before 1.1s."""


def time_format_of(sample: list[str]) -> TimeFormat | None:
    """The format of most of these stamps. None if they tell no time."""
    found = Counter(_rewritten_format(stamp[:100].strip(' \t"')) for stamp in sample[:9]).most_common(1)
    return found[0][0] if found else None


def unit_of(stamps: list[str]) -> str | None:
    """The unit that follows the first count of time, or the second, since a zero needs none."""
    return next((found[1] for stamp in stamps[:2] if (found := re.fullmatch(r"[\d.,]+ ?([a-z]+)", stamp))), None)


def counting(unit_s: float, first: float, seen: TimeFormat) -> TimeFormat:
    """The format of numbers in a stated unit, the first of which tells whether they count from 1970."""
    if seen.unit_s == unit_s == WRAPS_S["day"]:
        return seen
    return replace(seen, kind="utc" if 1e9 <= first * unit_s < 4e9 else "elapsed", unit_s=unit_s)


def month_first_as_iso(text: str) -> str:
    """Text with a leading 12-31-2025 as 2025-12-31, for a tool that always writes dates so."""
    return re.sub(r"^(\s*)(0\d|1[0-2])-(\d\d)-(\d{4})\b", r"\1\4-\2-\3", text)


def seconds(stamps: Strings, time_format: TimeFormat) -> Floats:
    """The stamps as seconds, in two rows: 1/2/2024 month first, and day first. NaN where a stamp is no such time."""
    if len(stamps) > _MANY and time_format.unit_s is None and (found := _in_step(stamps, time_format)) is not None:
        return found
    stamps = written = pc.ascii_trim(stamps, ' \t"')
    if time_format.rewrite:
        stamps = pc.replace_substring_regex(stamps, time_format.rewrite, _REWRITES[time_format.rewrite])
    if time_format.unit_s is not None:
        counts = _decimal(stamps) - (_SPREADSHEET_1970 if time_format.kind == "local" else 0)
        unit_s = np.array(time_format.unit_s)
        if time_format.rewrite == _WITH_UNIT and time_format.own_units:
            units, which = strings.distinct(pc.ascii_ltrim(written, "0123456789., "))
            unit_s = np.array([SECONDS.get(unit, time_format.unit_s) for unit in units])[which]
        counts[np.abs(counts) > 1e10 / unit_s] = np.nan
        return np.tile(counts * unit_s, (2, 1))
    split = pc.split_pattern(stamps, ":", max_splits=2)
    offsets, found = strings.as_numpy(split.offsets), np.full((2, len(stamps)), np.nan)
    for count in (2,) if time_format.kind == "hour" else (2, 3):
        if len(at := np.flatnonzero(np.diff(offsets) == count)) == 0:
            continue
        head, *middle, tail = (strings.take(split.values, offsets[at] + piece) for piece in range(count))
        after = pc.ascii_ltrim(tail, "0123456789.,")
        last = _sixtieths(strings.cut(tail, 0, strings.lengths(tail) - strings.lengths(after)))
        if time_format.kind == "hour":
            found[:, at] = 60 * _sixtieths(head) + last
            continue
        # A log has few different hours, so only those are parsed one by one.
        hours, which = strings.distinct(strings.joined([head, after], ":00:00"))
        starts = [start if kind == time_format.kind else (np.nan, np.nan) for kind, start in map(_hour, hours)]
        found[:, at] = np.array(starts)[which].T + (60 * _sixtieths(middle[0]) + last if middle else 60 * last)
    return found


def _in_step(stamps: Strings, time_format: TimeFormat) -> Floats | None:
    """The quick way, for stamps whose digits all stand in the same places. None if they do not."""
    (starts, ends), first = strings.bounds(stamps), stamps[0].as_py()
    clock = re.search(r"(?<=\d):(\d\d):(\d\d)(?:[.,](\d{1,9}))?(?![\d:])", first)
    if clock is None or time_format.rewrite or (ends - starts != len(first)).any():
        return None
    letters = np.ascontiguousarray(strings.letters(stamps)[starts[0] : ends[-1]].reshape(-1, len(first)).T)
    places = [at for group in (1, 2, 3) for at in range(*clock.span(group))]
    digits, others = letters[places] - np.uint8(ord("0")), np.delete(letters, places, axis=0)
    # Only the first stamp of each hour is parsed.
    hours = np.flatnonzero(np.append(True, (others[:, 1:] != others[:, :-1]).any(axis=0)))
    if len(hours) > _MANY or digits.max() > 9 or digits[[0, 2]].max() > 5:
        return None
    within_s = np.zeros(len(stamps))
    for row, size_s in zip(digits, (600, 60, 10, *(10.0**-power for power in range(10))), strict=False):
        within_s += row * np.float64(size_s)
    hours_s = np.round(seconds(strings.take(stamps, hours), time_format) - within_s[hours])
    return np.asarray(hours_s.repeat(np.diff(hours, append=len(stamps)), axis=1) + within_s)


def _decimal(fields: Strings) -> Floats:
    commas = (strings.letters(fields) == ord(",")).any()
    return strings.numbers(pc.replace_substring(fields, ",", ".") if commas else fields)[0]


def _sixtieths(fields: Strings) -> Floats:
    values = _decimal(fields)
    return np.where((values >= 0) & (values < 61), values, np.nan)


def _rewritten_format(stamp: str) -> TimeFormat | None:
    if (pattern := next((each for each in _REWRITES if each != PACKED_CLOCK and re.search(each, stamp)), None)) is None:
        return _format(stamp)
    found = _format(re.sub(pattern, _REWRITES[pattern], stamp))
    return found and replace(found, rewrite=pattern)


def _format(stamp: str) -> TimeFormat | None:
    if re.fullmatch(r"-?\d{1,19}([.,]\d*)?([eE][+-]?\d\d?)?", stamp):
        number = float(stamp.replace(",", "."))
        if re.fullmatch(r"[45]\d{4}[.,]\d{4,}", stamp):
            return TimeFormat("local", 86_400.0)
        unit_s = next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if 1e9 <= number * unit < 4e9), None)
        return TimeFormat("utc", unit_s) if unit_s else TimeFormat("elapsed", 1.0)
    if re.fullmatch(r"\d\d:\d\d[.,]\d+", stamp):
        # What a spreadsheet makes of a time with milliseconds.
        return TimeFormat("hour")
    if re.match(r"\d{4}:", stamp):
        # A PCI address: 0000:17:00.0.
        return None
    found = re.fullmatch(r"([^:]*\d):\d\d?(?::[\d.,]+)?(.*)", stamp)
    return TimeFormat(kind) if found and (kind := _hour(f"{found[1]}:00:00{found[2]}")[0]) else None


@lru_cache(4096)
def _hour(text: str) -> tuple[ClockKind | None, tuple[float, float]]:
    # A zone's name may mean several, so it counts as none.
    text = re.sub(r"\b(?!GMT)[A-Z]{2,3}T\b", "", text[:100]).replace("_", " ")
    readings = [text, text]
    if date := re.match(r"(\d{1,2})([-/.])(\d{1,2})\2(\d\d|\d{4})\b(.*)", text):
        one, mark, other, year, rest = date.groups()
        year = f"20{year}" if len(year) == 2 else year
        readings = [f"{year}-{month:0>2}-{day:0>2}{rest}" for month, day in ((one, other), (other, one))]
        if mark == ".":
            readings[0] = readings[1]
    times = {each: _parse(each) for each in set(readings)}
    if (any_time := next(filter(None, times.values()), None)) is None:
        return None, (np.nan, np.nan)
    if re.match(r"\d{1,2}:", text):
        return "day", (3600.0 * any_time.hour,) * 2
    first, second = (
        time.replace(tzinfo=time.tzinfo or UTC).timestamp() if (time := times[each]) else np.nan for each in readings
    )
    return "utc" if any_time.tzinfo else "local", (first, second)


def _parse(text: str) -> datetime | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            time = parser.parse(text, default=_NO_YEAR, yearfirst=bool(re.match(r"\d{4}", text)))
        time.utcoffset()
    except (ValueError, OverflowError):
        return None
    iso = re.match(r"\d{4}[-/.](\d{1,2})[-/.]", text)
    # The parser would swap a month of 13 with its day.
    return time if 1970 <= time.year < 2200 and (iso is None or int(iso[1]) == time.month) else None


def split_prefix(line: str, in_csv: bool = False) -> tuple[str, str]:
    """The timestamp that a line starts with, which may be empty, and the rest."""
    found = _PREFIXES[in_csv].match(line[:200])
    return (found["stamp"], line[found.end() :]) if found else ("", line)


def without_prefix(line: str, in_csv: bool = False) -> str:
    """A line without the timestamp that it starts with."""
    return split_prefix(line, in_csv)[1]


def is_stamp(text: str, in_csv: bool = True) -> bool:
    """Whether text is a timestamp and no more."""
    stamp, rest = split_prefix(text, in_csv)
    return bool(stamp) and not rest.strip()


def prefix_pattern(line: str, in_csv: bool) -> str | None:
    """A pattern for the prefixes that are shaped like this line's, plain enough for Arrow to match quickly."""
    if (found := _PREFIXES[in_csv].match(line[:200])) is None:
        return None
    shapes = {"fraction": r"(?:%s\d+)?", "digits": r"\d+", "letters": "[A-Za-z]+", "spaces": r"\s+"}
    parts = re.finditer(
        r"(?P<fraction>(?<=:\d\d)[.,]\d+)|(?P<digits>\d+)|(?P<letters>[A-Za-z]+)|(?P<spaces>\s+)|.", found["stamp"]
    )
    shape = "".join(
        shapes.get(part.lastgroup or "", re.escape(part[0])).replace("%s", f"[{part[0][0]}]") for part in parts
    )
    # Python leaves out a fraction that is zero.
    return f"^{_BEFORE}{shape}{_AFTER}".replace(r":\d+:\d+", r":\d+:\d+(?:\.\d+)?", 1)
