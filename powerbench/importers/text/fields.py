"""Splits a single line into its fields."""

import csv
import re

DELIMITERS = (";", "\t", ",", "|")
"""The delimiters of tables. Where a line has as many of one as of another, the earlier is taken."""
PADDING = ' \t"'
"""The characters that may stand around a field."""
_LONGEST_ROW = 100_000
"""The csv module refuses a field that is much longer."""


def split_fields(line: str, delimiter: str | None) -> list[str]:
    """Return a line's fields without their padding and quotes. With no delimiter, spaces separate them."""
    if delimiter is None:
        return line.split()
    (row,) = csv.reader([line[:_LONGEST_ROW] or " "], delimiter=delimiter, skipinitialspace=True)
    return [field.strip() for field in row]


def is_numeric(field: str) -> bool:
    """Return whether a field is a number, with or without a unit, or a date or time in digits."""
    return re.fullmatch(r"[-+]?\d[\d\s.,:/_TZeE+-]*[A-Za-z%]{0,3}", field[:60]) is not None
