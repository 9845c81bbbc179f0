"""What an op's inputs hold: their bits, and whether they change."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.bits import Bits
from powerbench.usercode.arrays import address, on_host, sampled, size_bytes
from powerbench.workloads.gemm.arrays import gemm_dtype
from powerbench.workloads.gemm.bit_metrics import bit_metrics

_MOST_WATCHED = 64
_ROUNDING = 1e-2
"""An output that is summed in no fixed order differs by its rounding from call to call."""


class Changes:
    """Watches a sample of an op's largest arrays, from after its first call, which writes its outputs."""

    def __init__(self, held: Sequence[Any]) -> None:
        self._samples = [
            (each, found) for each in _largest(held, _MOST_WATCHED) if (found := sampled(each)) is not None
        ]

    def found(self) -> set[object]:
        """The addresses of those that have changed."""
        return {address(each) for each, before in self._samples if _differ(before, sampled(each))}


def bits_of(inputs: Sequence[Any]) -> Bits | None:
    """Of the largest two, or where their last axes or types differ, of the largest. None if it has no GEMM's type."""
    with suppress(Exception):
        a, *others = (_rows(each) for each in _largest(inputs, 2))
        b = next((each for each in others if (each.shape[1], each.dtype) == (a.shape[1], a.dtype)), a)
        bits = bit_metrics(a, b, gemm_dtype(a.dtype.name))
        return replace(bits, alignment=None) if b is a else bits
    return None


def toggles(inputs: Sequence[Any]) -> float:
    """The share of the largest input's bits that differ between neighbours, which a simulated GPU's power follows."""
    with suppress(Exception):
        rows = _rows(_largest(inputs, 1)[0])
        words = rows.reshape(-1).view(f"u{rows.itemsize}")
        return float(np.bitwise_count(words ^ np.roll(words, 1)).mean()) / (8 * rows.itemsize)
    return 0.0


def _largest(held: Sequence[Any], count: int) -> list[Any]:
    return sorted(filter(size_bytes, held), key=size_bytes, reverse=True)[:count]


def _rows(array: Any) -> NDArray[Any]:
    return np.ascontiguousarray(on_host(array).reshape(-1, array.shape[-1]))


def _differ(before: NDArray[Any], after: NDArray[Any] | None) -> bool:
    if after is None or before.shape != after.shape:
        return True
    with np.errstate(all="ignore"):
        scale = np.abs(before[np.isfinite(before)]).mean() if np.isfinite(before).any() else 0.0
        return not np.allclose(after, before, _ROUNDING, _ROUNDING * scale, equal_nan=True)
