"""Operations on Arrow arrays of ASCII strings, which Arrow itself lacks."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from powerbench.core.trace import Bools, Ints

Strings = Any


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
