"""Operations on Arrow arrays of ASCII strings, which Arrow itself lacks."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from powerbench.core.trace import Bools, Floats, Ints

Strings = Any
_NUMBERS = {
    comma: re.compile(
        rf"([+-]?(?:[1-9]\d{{0,2}}({group}\d{{3}})+|\d+|(?={point}\d))(?:{point}\d*)?(?:[eE][+-]?\d+)?) ?(.*)"
    )
    for comma, group, point in ((False, ",", r"\."), (True, r"\.", "[.,]"))
}
_SUFFIXES = ("W", "MHz", "Mhz", "C", "%")
_FEW = 200
"""Most columns have few different fields, and so many are read faster one by one."""
_ABSENT = re.compile(r"|-|#?N/?A|NaN|None|null|ERR!|\[.*\]|.*\.\.\.|Not \w+|Unknown Error", re.I)


def as_numpy(array: Any) -> Any:
    """Arrow's own conversion imports pandas, which takes longer than most logs do."""
    return np.from_dlpack(array.cast(pa.uint8())).view(bool) if array.type == pa.bool_() else np.from_dlpack(array)


def take(strings: Strings, at: Ints) -> Strings:
    if len(at) == len(strings) and (at == np.arange(len(at))).all():
        return strings
    at = np.ascontiguousarray(at, np.int64)
    return strings.take(pa.Array.from_buffers(pa.int64(), len(at), [None, pa.py_buffer(at)]))


def of(texts: list[str]) -> Strings:
    data = [text.encode("ascii", errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, data)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(data), pa.py_buffer(offsets), pa.py_buffer(b"".join(data)))


def joined(columns: list[Strings], between: str) -> Strings:
    return columns[0] if len(columns) == 1 else pc.binary_join_element_wise(*columns, of([between])[0])


def bounds(strings: Strings) -> tuple[Ints, Ints]:
    """Where each string starts and ends in `letters`."""
    offsets = np.frombuffer(strings.buffers()[1], np.int32)[strings.offset : strings.offset + len(strings) + 1]
    return offsets[:-1].astype(np.int64), offsets[1:].astype(np.int64)


def letters(strings: Strings) -> Any:
    return np.frombuffer(strings.buffers()[2] or b"", np.uint8)


def lengths(strings: Strings) -> Ints:
    starts, ends = bounds(strings)
    return ends - starts


def cut(strings: Strings, first: Ints | int, last: Ints | int | None = None) -> Strings:
    """Each string from its own `first` to its own `last`."""
    if isinstance(first, int) and not isinstance(last, np.ndarray):
        return pc.binary_slice(strings.view(pa.binary()), first, last or 2**30).view(pa.string())
    starts, ends = bounds(strings)
    offsets = np.empty(2 * len(starts) + 1, np.int32)
    offsets[:-1:2], offsets[-1] = np.minimum(starts + first, ends), ends[-1] if len(ends) else 0
    offsets[1::2] = ends if last is None else np.minimum(starts + last, ends)
    both = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), strings.buffers()[2])
    return take(both, np.arange(0, len(both), 2))


def distinct(strings: Strings) -> tuple[list[str], Ints]:
    """The different strings, and which of them each one is."""
    coded = pc.dictionary_encode(strings)
    return coded.dictionary.to_pylist(), as_numpy(coded.indices)


def matches(strings: Strings, pattern: str) -> Bools:
    return np.asarray(as_numpy(pc.match_substring_regex(strings, pattern)))


def numbers(fields: Strings, decimal_comma: bool = False, unit: str | None = None) -> tuple[Floats, Bools]:
    """The fields as numbers or NaN, and which of them are garbled: neither a number nor a word such as N/A.

    A number may end in `unit`, or without that in any of the usual ones.
    """
    values, rest = np.empty(len(fields)), np.arange(len(fields))
    varied = len(fields) > _FEW and len(pc.unique(take(fields, rest[:: len(rest) // _FEW]))) > _FEW // 2
    # Beside decimal commas, a point may group thousands.
    if varied and not (decimal_comma and matches(fields, "[.]").any()):
        bare = pc.ascii_trim(fields, ' \t"W' if unit in (None, "W") else ' \t"')
        bare = pc.replace_substring(bare, ",", ".") if decimal_comma else bare
        try:
            values, rest = np.array(as_numpy(bare.cast(pa.float64()))), rest[:0]
        except pa.ArrowInvalid:
            plain = matches(bare, r"^\d{1,19}(\.\d*)?$")
            values[plain] = as_numpy(take(bare, np.flatnonzero(plain)).cast(pa.float64()))
            rest = np.flatnonzero(~plain)
    texts, which = distinct(take(fields, rest))
    values[rest] = np.array([_number(text, decimal_comma, unit) for text in texts])[which]
    garbled = np.isinf(values)
    values[garbled] = np.nan
    return values, garbled


@lru_cache(4096)
def _number(field: str, decimal_comma: bool, unit: str | None) -> float:
    """NaN for an absent value, and infinity for a garbled one."""
    text = field[:200].strip(' \t"')
    found = _NUMBERS[decimal_comma].fullmatch(text)
    if found and found[3] in ("", *([unit] if unit else _SUFFIXES)):
        digits = found[1].replace("." if decimal_comma else ",", "") if found[2] else found[1]
        return float(digits.replace(",", "."))
    if re.fullmatch(r"0x[0-9A-Fa-f]{1,16}", text):
        return int(text, 16)
    return np.nan if _ABSENT.fullmatch(text) else np.inf
