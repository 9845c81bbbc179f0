"""Tells whether a table's watts have a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

from powerbench.core.errors import LogError
from powerbench.importers.columns.power import PowerColumn
from powerbench.importers.columns.sample import TableSample

_MARKED_NUMBER = re.compile(r"\d(?:(?P<mark>[.,])(?P<digits>\d+))+")
"""The groups hold a number's last point or comma, and the digits after it."""
_DECIMAL_COMMA_FIELD = re.compile(r'(^|["\t])\d+,(\d\d?|\d{4,})["\t]')
_CURE = "Give --decimal comma or point."


def has_decimal_comma(sample: TableSample, powers: Sequence[PowerColumn]) -> bool:
    """Return whether power has a decimal comma. Refuse 1,234 unless another field or the delimiter settles it."""
    first_by_mark: dict[str, str] = {}
    for power in powers:
        for line, field in zip(sample.lines, sample.fields(power.column), strict=True):
            number = _MARKED_NUMBER.search(field)
            if number is None:
                continue
            may_group_thousands = len(number["digits"]) == 3 and not field.startswith("0")
            if not may_group_thousands or {".", ","} <= set(number[0]):
                return number["mark"] == ","
            first_by_mark.setdefault(number["mark"], f"{field} on line {line.number}")

    has_semicolons = sample.header.delimiter == ";"
    if "," in first_by_mark:
        if has_semicolons or any(_DECIMAL_COMMA_FIELD.search(line.text) for line in sample.lines):
            return True
        raise LogError(f"{first_by_mark[',']} may be watts or thousands of them. {_CURE}")
    if "." in first_by_mark and has_semicolons and powers[0].unit_w < 1:
        raise LogError(f"{first_by_mark['.']} may group its thousands. {_CURE}")
    return False
