"""Finds the timestamp that a user put before a line, as `ts` or a logger does."""

import re

import pyarrow.compute as pc

from powerbench.importers.text.arrays import Strings

_NAMED_DAY = r"[A-Za-z]{3,9}\s+\d{1,2}(?:,?\s+\d{4})?|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}"
DATE = rf"\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{8}}|(?P<weekday>[A-Za-z]{{3}},?\s+)?(?:{_NAMED_DAY})"
_ZONE = r"\s?(?:Z\b|[+-]\d\d:?\d\d\b)|\s(?:UTC|[A-Z]{2,3}T)\b"
_UNIX_TIME = r"(?:\d{19}|\d{16}|\d{13}|\d{10}(?:\.\d+)?)(?![\d.])"
_OPENING = r'[\s\[("]*'
_CLOSING = r'[\])"]*(?:\s*[,;|:]|\s+-(?:\s|$))?\s*'
_LONGEST_PREFIX = 200


def _compile_prefix(decimal_mark: str) -> re.Pattern[str]:
    """Compile the pattern of any prefix whose fraction of a second follows `decimal_mark`."""
    time_of_day = rf"\d{{1,2}}:\d\d(?::\d\d)?(?:{decimal_mark}\d+)?(?:\s?[AP]M\b)?"
    # `date` starts with the weekday, and puts the year last.
    date_and_time = rf"(?:(?:{DATE}),?[\sT_@]+)?{time_of_day}(?:{_ZONE})?(?(weekday)(?:\s\d{{4}}\b)?)"
    return re.compile(rf"{_OPENING}(?P<stamp>{date_and_time}|{_UNIX_TIME}){_CLOSING}", re.ASCII)


_PREFIX = _compile_prefix("[.,]")
_PREFIX_IN_CSV = _compile_prefix(r"(?:\.|,(?=\d{3}(?:\]|\"|\s+[^\sWM%])|\d{9}[+-]\d\d))")
"""A comma after the seconds starts the next field, unless Python's logging or `date -Ins` wrote it."""
_TOKEN = re.compile(r"(?P<fraction>(?<=:\d\d)[.,]\d+)|(?P<digits>\d+)|(?P<letters>[A-Za-z]+)|(?P<spaces>\s+)|.")
_TOKEN_PATTERNS = {"digits": r"\d+", "letters": "[A-Za-z]+", "spaces": r"\s+"}


def split_prefix(line: str, *, in_csv: bool = False) -> tuple[str, str]:
    """Return the timestamp that a line starts with, which may be empty, and the rest of the line."""
    prefix = (_PREFIX_IN_CSV if in_csv else _PREFIX).match(line[:_LONGEST_PREFIX])
    return (prefix["stamp"], line[prefix.end() :]) if prefix else ("", line)


def without_prefix(line: str, *, in_csv: bool = False) -> str:
    """Return a line without the timestamp that it starts with."""
    return split_prefix(line, in_csv=in_csv)[1]


def is_timestamp(text: str, *, in_csv: bool = True) -> bool:
    """Return whether text is a timestamp and nothing else."""
    stamp, rest = split_prefix(text, in_csv=in_csv)
    return bool(stamp) and not rest.strip()


def prefix_pattern(line: str, *, in_csv: bool = False) -> str | None:
    """Return an RE2 pattern for prefixes that are shaped like this line's, or None if it has no prefix."""
    stamp, _ = split_prefix(line, in_csv=in_csv)
    if not stamp:
        return None
    shape = ""
    for token in _TOKEN.finditer(stamp):
        if token.lastgroup == "fraction":
            shape += rf"(?:[{token[0][0]}]\d+)?"
        else:
            shape += _TOKEN_PATTERNS.get(token.lastgroup or "", re.escape(token[0]))
    # Python leaves out a fraction that is zero, so other lines may have one where this has none.
    shape = shape.replace(r":\d+:\d+", r":\d+:\d+(?:\.\d+)?", 1)
    return f"^{_OPENING}(?P<stamp>{shape}){_CLOSING}"


def extract_prefixes(lines: Strings, pattern: str) -> Strings:
    """Return the timestamp that a `prefix_pattern` finds in every line, or an empty string where it finds none."""
    return pc.struct_field(pc.extract_regex(lines, pattern), "stamp").fill_null("")
