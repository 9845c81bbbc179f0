"""Looks at what an op's inputs hold: the statistics of their bits, and whether they change."""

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
"""Only so many of an op's arrays are watched, the largest first."""
_ROUNDING = 1e-2
"""A change within this share is ignored, since an output that is summed in no fixed order differs from call to call."""


class ArrayWatcher:
    """Keeps a sample of each of an op's largest arrays, to tell later which of them have changed.

    It is made after the op's first call, which writes the outputs.
    """

    def __init__(self, arrays: Sequence[Any]) -> None:
        self._samples: list[tuple[Any, NDArray[Any]]] = []
        for array in _largest(arrays, _MOST_WATCHED):
            sample = sampled(array)
            if sample is not None:
                self._samples.append((array, sample))

    def changed_addresses(self) -> set[object]:
        """Return the addresses of the watched arrays whose values have changed since the watcher was made."""
        return {address(array) for array, before in self._samples if _samples_differ(before, sampled(array))}


def bits_of(inputs: Sequence[Any]) -> Bits | None:
    """Return the bit metrics of an op's two largest inputs, or None if they have no type that a GEMM takes.

    If their last axes or their types differ, the largest stands for both, and there is no alignment.
    """
    with suppress(Exception):
        a, *others = (_as_matrix(array) for array in _largest(inputs, 2))
        alike = (other for other in others if other.shape[1] == a.shape[1] and other.dtype == a.dtype)
        b = next(alike, a)
        bits = bit_metrics(a, b, gemm_dtype(a.dtype.name))
        return replace(bits, alignment=None) if b is a else bits
    return None


def toggles(inputs: Sequence[Any]) -> float:
    """Return the share of the largest input's bits that differ between neighbours, or 0 if it cannot be read.

    A simulated GPU's power follows it.
    """
    with suppress(Exception):
        matrix = _as_matrix(_largest(inputs, 1)[0])
        words = matrix.reshape(-1).view(f"u{matrix.itemsize}")
        toggled_bits = np.bitwise_count(words ^ np.roll(words, 1))
        return float(toggled_bits.mean()) / (8 * matrix.itemsize)
    return 0.0


def _largest(arrays: Sequence[Any], count: int) -> list[Any]:
    """Return up to `count` of the arrays that take the most bytes, largest first. Empty ones are left out."""
    return sorted(filter(size_bytes, arrays), key=size_bytes, reverse=True)[:count]


def _as_matrix(array: Any) -> NDArray[Any]:
    """Copy an array to a contiguous NumPy matrix whose rows lie along the array's last axis."""
    return np.ascontiguousarray(on_host(array).reshape(-1, array.shape[-1]))


def _samples_differ(before: NDArray[Any], after: NDArray[Any] | None) -> bool:
    """Return whether two samples of an array differ by more than rounding. One that can no longer be read differs."""
    if after is None or before.shape != after.shape:
        return True
    with np.errstate(all="ignore"):
        finite = before[np.isfinite(before)]
        typical_size = np.abs(finite).mean() if finite.size else 0.0
        return not np.allclose(after, before, rtol=_ROUNDING, atol=_ROUNDING * typical_size, equal_nan=True)
