"""Reads from an op's arrays what its floor depends on: how their bits toggle, and the type of their numbers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from powerbench.core.costs import Transfer
from powerbench.usercode.arrays import library_of, octets, on_host, sampling_steps, size_bytes

_MOST_SAMPLED = 8
"""So many of the largest arrays are sampled, and stand for all."""
_FLOP_TYPES = {
    "float8": "fp8",
    "int8": "int8",
    "bfloat16": "bf16",
    "float16": "fp16",
    "float32": "fp32",
    "float64": "fp64",
}
"""These are the beginnings of the names of the types that arithmetic is priced in, the narrowest first."""


def transfer_of(
    arrays: Sequence[Any], moved_bytes: float, working_set_bytes: float, size_of: Callable[[Any], int] = size_bytes
) -> Transfer:
    """Describe moving so many bytes of some arrays. Each array's bits count by its size."""
    largest = sorted(filter(size_of, arrays), key=size_of, reverse=True)[:_MOST_SAMPLED]
    shares, sizes = list(map(toggle_share, largest)), list(map(size_of, largest))
    mean_share = float(np.average(shares, weights=sizes)) if largest else 0.0
    return Transfer(size_bytes=moved_bytes, working_set_bytes=working_set_bytes, toggle_share=mean_share)


def operands_toggle_share(inputs: Sequence[Any]) -> float:
    """Return the lower toggle share of the two largest inputs, since one quiet operand makes a product cheap."""
    return min(map(toggle_share, sorted(inputs, key=size_bytes)[-2:]), default=0.0)


def narrowest_type(arrays: Sequence[Any]) -> str | None:
    """Name the narrowest type among some arrays that arithmetic is priced in, or return None if they have none."""
    names = {str(array.dtype).removeprefix("torch.") for array in arrays}
    return next((ours for start, ours in _FLOP_TYPES.items() if any(name.startswith(start) for name in names)), None)


def toggle_share(array: Any) -> float:
    """Return the share of bits that differ between neighbours in memory, from a few thousand pairs all over an array.

    It is 0 for an array that cannot be read, which prices it as zeros, and so keeps a floor from being too high.
    """
    with suppress(Exception):
        if library_of(array) in ("pycuda", "pyopencl"):
            # These copy only contiguous arrays.
            array = on_host(array)
        axis = _innermost_axis(array)
        firsts = [slice(None, None, step) for step in sampling_steps(array.shape)]
        seconds = list(firsts)
        firsts[axis], seconds[axis] = slice(0, -1, firsts[axis].step), slice(1, None, firsts[axis].step)
        first, second = (octets(on_host(array[tuple(slices)])) for slices in (firsts, seconds))
        return float(np.bitwise_count(first ^ second).mean()) / 8 if first.size else 0.0
    return 0.0


def _innermost_axis(array: Any) -> int:
    """Return the axis along which an array's elements lie nearest to one another. Raise ValueError for a scalar."""
    by_rows = range(len(array.shape), 0, -1)
    strides = array.stride() if library_of(array) == "torch" else getattr(array, "strides", by_rows)
    spread_axes = [axis for axis, stride in enumerate(strides) if stride and array.shape[axis] > 1]
    return min(spread_axes, key=lambda axis: abs(strides[axis]))
