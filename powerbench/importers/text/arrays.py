"""Calls on Arrow arrays of strings that return what NumPy can index with."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from powerbench.core.trace import Bools, Ints

Strings = Any
"""An Arrow array of strings. pyarrow has no type annotations."""


def string_array(texts: list[str]) -> Strings:
    """Return a list of strings as an Arrow array."""
    return pa.array(texts, pa.string())


def matches(strings: Strings, pattern: str) -> Bools:
    """Return which strings contain a match of a regular expression, in RE2's syntax."""
    return np.asarray(pc.match_substring_regex(strings, pattern))


def factorize(strings: Strings) -> tuple[Strings, Ints]:
    """Return the distinct strings, and for every string its index among those."""
    encoded = pc.dictionary_encode(strings)
    return encoded.dictionary, np.asarray(encoded.indices)


def join_columns(columns: list[Strings], separator: str) -> Strings:
    """Join the strings of several columns, row by row."""
    return pc.binary_join_element_wise(*columns, separator)
