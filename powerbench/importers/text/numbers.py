"""Reads a column's fields as numbers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from powerbench.core.trace import Bools, Floats
from powerbench.importers.text.arrays import Strings, factorize, matches
from powerbench.importers.text.fields import PADDING

_WITH_POINT = r"(([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)"
_GROUPED_BY_POINTS = r"[1-9]\d{0,2}(\.\d{3})+"
_WITH_COMMA = rf"({_GROUPED_BY_POINTS}(,\d*)?|\d+([.,]\d*)?|[.,]\d+)"
_USUAL_UNITS = ("W", "MHz", "Mhz", "C", "%")
_HEXADECIMAL = re.compile(r"0x[0-9A-Fa-f]{1,16}")
_ABSENT = re.compile(r"(?i)|-|#?N/?A|NaN|None|null|ERR!|\[.*\]|.*\.\.\.|Not \w+|Unknown Error")


class ParsedNumbers(NamedTuple):
    """The numbers in a column."""

    values: Floats
    """NaN where a field is absent or garbled."""
    is_garbled: Bools
    """Which fields are neither a number nor a tool's word for an absent one, such as N/A."""


def parse_numbers(
    fields: Strings, *, decimal_comma: bool = False, units: Sequence[str] = _USUAL_UNITS
) -> ParsedNumbers:
    """Read fields as decimal or hexadecimal numbers. They may group their thousands, and end in one of `units`."""
    texts, indices = factorize(fields)
    texts = pc.ascii_trim(texts, PADDING)
    digits = _WITH_COMMA if decimal_comma else _WITH_POINT
    is_decimal = matches(texts, rf"^[+-]?{digits}([eE][+-]?\d+)? ?({'|'.join(units)})?$")
    decimals = pc.ascii_rtrim(texts.filter(is_decimal), " " + "".join(units))

    values = np.empty(len(texts))
    values[is_decimal] = _in_plain_notation(decimals, decimal_comma).cast(pa.float64())
    values[~is_decimal] = [_non_decimal_value(text) for text in texts.filter(~is_decimal).to_pylist()]
    is_garbled = np.isinf(values)
    values[is_garbled] = np.nan
    return ParsedNumbers(values[indices], is_garbled[indices])


def _in_plain_notation(decimals: Strings, decimal_comma: bool) -> Strings:
    """Rewrite numbers with a decimal point, no separator of thousands and no plus sign."""
    decimals = pc.ascii_ltrim(decimals, "+")
    if not decimal_comma:
        return pc.replace_substring(decimals, ",", "")
    is_grouped = matches(decimals, rf"^-?{_GROUPED_BY_POINTS}(\D|$)")
    ungrouped = pc.if_else(is_grouped, pc.replace_substring(decimals, ".", ""), decimals)
    return pc.replace_substring(ungrouped, ",", ".")


def _non_decimal_value(text: str) -> float:
    """Return the value of a hexadecimal field, NaN for an absent one, and infinity for a garbled one."""
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    return np.nan if _ABSENT.fullmatch(text) else np.inf
