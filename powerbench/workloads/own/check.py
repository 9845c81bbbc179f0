"""Compares a variant's output with its baseline's."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.errors import PowerbenchError, WrongResultError
from powerbench.workloads.own.arrays import library_of, on_host

_TOLERANCES = {"float64": 1e-7, "complex128": 1e-7, "float32": 2e-3, "complex64": 2e-3, "float16": 1e-2}
"""fp32's allows for a product in tf32. Those of 16 bits are ten roundings: fused attention is up to eight off."""
_TOLERANCES |= {"bfloat16": 8e-2, "float8_e4m3fn": 0.15, "float8_e5m2": 0.3}
_CHUNK = 1 << 20


def parts_of(output: object) -> list[Any]:
    """The arrays and numbers that an op returned."""
    if isinstance(output, Mapping):
        output = [output[key] for key in sorted(output, key=str)]
    if isinstance(output, tuple | list):
        flat = bool(output) and all(isinstance(each, Number) for each in output)
        return [np.array(output)] if flat else [part for each in output for part in parts_of(each)]
    return [output] if library_of(output) or isinstance(output, Number | np.generic) else []


def copied(output: object) -> list[NDArray[Any]]:
    if not (parts := parts_of(output)):
        what = "nothing" if output is None else f"a {type(output).__name__}"
        raise PowerbenchError(f"it returns {what}, so its output cannot be checked. Have the op return its result.")
    return list(map(on_host, parts))


def inverted(values: NDArray[Any]) -> NDArray[Any]:
    """Values that are all wrong: each bit is flipped."""
    flat = values.flatten()
    return (~flat if flat.dtype == bool else (~flat.view(np.uint8)).view(flat.dtype)).reshape(values.shape)


def compare(expected: list[NDArray[Any]], found: list[NDArray[Any]], tolerance: float | None, baseline: str) -> None:
    """Raises WrongResultError unless each number is within `tolerance` of its own size plus the output's RMS."""
    if (shapes := [each.shape for each in found]) != (wanted := [each.shape for each in expected]):
        ours, theirs = (" and ".join(map(str, each[:4])) for each in (shapes, wanted))
        raise WrongResultError(f"its output has the shape {ours}, and that of {baseline} has {theirs}")
    for right, given in zip(expected, found, strict=True):
        share = max(_TOLERANCES.get(x.dtype.name, 0.0) for x in (right, given)) if tolerance is None else tolerance
        right_flat, given_flat = right.reshape(-1), given.reshape(-1)
        if len(wrong := _differing(right_flat, given_flat, share)):
            at = tuple(map(int, np.unravel_index(wrong[0], right.shape)))
            raise WrongResultError(
                f"its output differs from that of {baseline} in {len(wrong):,} of {right.size:,} numbers, at a "
                f"tolerance of {share:g}. The first is at {at}: {given_flat[wrong[0]]}, and not {right_flat[wrong[0]]}."
            )


def _differing(right: NDArray[Any], given: NDArray[Any], share: float) -> NDArray[np.intp]:
    if not share:
        return np.flatnonzero((right != given) & ((right == right) | (given == given)))
    wide = complex if "c" in (right.dtype.kind, given.dtype.kind) else float
    with np.errstate(all="ignore"):
        sizes = np.abs(right[:: right.size // _CHUNK + 1].astype(wide))
        sizes = sizes[np.isfinite(sizes)]
        top = sizes.max(initial=0.0)
        rms = top * np.sqrt(np.mean((sizes / top) ** 2)) if top else 0.0
        close = np.ones(right.size, bool)
        for start in range(0, right.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            close[part] = np.isclose(given[part].astype(wide), right[part].astype(wide), share, share * rms, True)
    return np.flatnonzero(~close)
