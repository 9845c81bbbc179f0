"""Takes what an op returned apart into arrays, and names the parts that cannot be compared."""

import dataclasses
from collections.abc import Iterator, Mapping
from enum import Enum
from numbers import Number
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened
from powerbench.usercode.arrays import COPY_ERRORS, library_of, on_host

_DEEPEST = 20
"""Deeper nesting is taken for an object that holds itself."""
_LONGEST_RECORD = 16
"""A list of up to so many numbers may be of unlike things, as a loss and a count are, so each is a part of its own."""


class Output(NamedTuple):
    """A copy of what one call of an op returned."""

    values: dict[str, NDArray[Any]]
    """Each part that can be compared, by its place, such as `output[1].logits`."""
    unreadable: list[str]
    """The places and types of the other parts."""


def leaves_of(output: object) -> list[Any]:
    """Return the innermost parts of what an op returned, of whatever type."""
    return [part for _, part in _leaves("output", output)]


def parts_of(output: object) -> list[Any]:
    """Return the arrays in what an op returned, as their libraries hold them."""
    return list(filter(library_of, leaves_of(output)))


def copy_output(output: object) -> Output:
    """Copy every part of an op's output to the host. Raise PowerbenchError if no part can be compared."""
    copied = Output({}, [])
    for place, part in _leaves("output", output):
        values = _as_array(part)
        if values is None:
            copied.unreadable.append(f"{place} (a {type(part).__name__})")
        else:
            copied.values[place] = values
    if not copied.values:
        returned = "nothing" if output is None else f"a {type(output).__name__}"
        raise PowerbenchError(f"it returns {returned}, so its output cannot be checked. Have the op return its result.")
    return copied


def _leaves(place: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the innermost parts of a nested value, each with its place, such as `output[1].logits`. None is skipped."""
    inner: list[tuple[str, Any]]
    if value is None:
        return
    if depth > _DEEPEST or library_of(value) or _is_list_of_numbers(value):
        yield place, value
        return
    if isinstance(value, Mapping):
        inner = [(f"[{printable(shortened(repr(key)))}]", value[key]) for key in sorted(value, key=str)]
    elif isinstance(value, tuple | list):
        inner = [(f"[{index}]", item) for index, item in enumerate(value)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        inner = [(f".{field.name}", getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    elif isinstance(value, SimpleNamespace):
        inner = [(f".{name}", item) for name, item in sorted(vars(value).items())]
    else:
        yield place, value
        return
    for accessor, item in inner:
        yield from _leaves(place + accessor, item, depth + 1)


def _is_list_of_numbers(value: object) -> bool:
    """Return whether a value is a list or tuple of numbers that is long enough to be compared as one vector."""
    if not isinstance(value, tuple | list):
        return False
    return len(value) > _LONGEST_RECORD and all(isinstance(item, Number) for item in value)


def _as_array(part: Any) -> NDArray[Any] | None:
    """Return a part as an array of numbers or of text, or None if it is neither."""
    if isinstance(part, str | bytes | Enum):
        return np.array(repr(part))
    if not (library_of(part) or isinstance(part, Number | list | tuple) or hasattr(part, "__array__")):
        return None
    try:
        values = on_host(part)
    except COPY_ERRORS:
        # Its library cannot hand it to NumPy, as with a nested tensor or a type that NumPy lacks.
        return None
    return None if values.dtype.kind == "O" else values
