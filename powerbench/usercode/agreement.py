"""Decides whether two outputs agree within a tolerance. docs/bench.md has the rule."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.errors import WrongResultError
from powerbench.core.formats import listing, shortened
from powerbench.core.trace import Bools, Floats, Ints
from powerbench.usercode.outputs import Output

_TOLERANCES = {52: 1e-7, 23: 2e-3, 10: 1e-2, 4: 8e-2, 3: 0.15, 1: 0.3}
"""For a type with at least so many bits of mantissa. fp32's allows for a product in tf32, and those of fp16 and bf16
are ten roundings, since fused attention is up to eight off. The narrower types get a little over one rounding."""
_CHUNK = 1 << 20
"""Numbers are compared so many at a time, so that their wider copies stay small."""
_BINS_PER_OCTAVE = 8
"""Magnitudes are counted in a histogram whose bins are 9% wide."""
_LOWEST_OCTAVE = -1075
"""The histogram starts at the magnitude of the smallest float64."""
_LEAST_GAP = 8.0
"""A gap between magnitudes must be at least this factor wide to have numbers of another kind beyond it."""
_GAP_CHANCE = 1e-5
"""Such a gap must also be less likely than this. Among numbers of one kind, a gap of a factor g above the k smallest
has a chance of about g to the power of -k."""
_MOST_MEDIANS = 4.0
"""A typical size is at most so many medians. The RMS of normal numbers is 1.5, and of causal attention's output 3."""
_ROUNDING_NOISE = 4e-6
"""What fp32 leaves where numbers near 1 should cancel to 0."""


def require_agreement(expected: Output, actual: Output, tolerance: float | None, baseline: str) -> None:
    """Raise WrongResultError unless every part of `actual` agrees with that of the baseline's output.

    Parts are paired by their place, or else in order. `tolerance` is by default that of each part's type.
    """
    places = list(expected.values if expected.values.keys() == actual.values.keys() else actual.values)
    actual_shapes = [actual.values[place].shape for place in places]
    expected_shapes = [values.shape for values in expected.values.values()]
    if actual_shapes != expected_shapes:
        ours = listing(map(str, actual_shapes), most=4, between=" and ")
        theirs = listing(map(str, expected_shapes), most=4, between=" and ")
        raise WrongResultError(f"its output has the shape {ours}, and that of {baseline} has {theirs}")
    for place, expected_part in zip(places, expected.values.values(), strict=True):
        actual_part = actual.values[place]
        share = tolerance
        if share is None:
            share = max(_default_tolerance(expected_part.dtype), _default_tolerance(actual_part.dtype))
        wrong = np.flatnonzero(~_agrees(expected_part.reshape(-1), actual_part.reshape(-1), share))
        if len(wrong):
            index = tuple(map(int, np.unravel_index(wrong[0], expected_part.shape)))
            raise WrongResultError(
                f"its {place} differs from that of {baseline} in {len(wrong):,} of {expected_part.size:,} numbers, "
                f"at a tolerance of {share:g}. The first is at {index}: {shortened(str(actual_part[index]))}, "
                f"and not {shortened(str(expected_part[index]))}."
            )


def is_all_non_finite(values: NDArray[Any]) -> bool:
    """Return whether an array is all infinities and NaNs, which wrong code gives as readily as right code."""
    is_floating = _default_tolerance(values.dtype) > 0
    return is_floating and values.size > 0 and not np.isfinite(values).any()


def _default_tolerance(dtype: np.dtype[Any]) -> float:
    """Return the default tolerance of a type: 0, unless it is a floating-point type with a mantissa."""
    import ml_dtypes

    try:
        mantissa_bits = ml_dtypes.finfo(dtype).nmant  # type: ignore[no-untyped-call]
    except (ValueError, TypeError):
        return 0.0
    return next((share for bits, share in _TOLERANCES.items() if mantissa_bits >= bits), 0.0)


def _agrees(expected: NDArray[Any], actual: NDArray[Any], share: float) -> Bools:
    """Return for each element of two flat arrays whether they agree within the relative tolerance `share`.

    Texts, times and records must be equal, as must numbers if `share` is 0. Two NaNs agree.
    """
    if any(values.dtype.kind in "SUMm" or values.dtype.names for values in (expected, actual)):
        if expected.dtype.kind != actual.dtype.kind:
            return np.zeros(expected.size, bool)
        return np.asarray(expected == actual)
    if not share:
        both_nan = (expected != expected) & (actual != actual)
        return np.asarray((expected == actual) | both_nan)
    return _is_close(expected, actual, share)


def _is_close(expected: NDArray[Any], actual: NDArray[Any], share: float) -> Bools:
    """Return for each number whether it is off by at most `share` of its own size plus the size typical of its kind."""
    # Most numbers are close by their own size, and that takes no histogram to tell.
    wide_type = _common_type(expected, actual)
    is_close = np.ones(expected.size, bool)
    allowances = None
    with np.errstate(all="ignore"):
        for start in range(0, expected.size, _CHUNK):
            expected_wide = expected[start : start + _CHUNK].astype(wide_type)
            actual_wide = actual[start : start + _CHUNK].astype(wide_type)
            doubtful = np.flatnonzero(~(np.abs(actual_wide - expected_wide) < share * np.abs(expected_wide)))
            doubtful = doubtful[actual_wide[doubtful] != expected_wide[doubtful]]
            if not len(doubtful):
                continue
            if allowances is None:
                allowances = _allowances(_magnitude_counts(expected, wide_type), share)
            allowed = allowances[_magnitude_bins(expected_wide[doubtful])]
            is_close[start + doubtful] = np.isclose(
                actual_wide[doubtful], expected_wide[doubtful], rtol=share, atol=allowed, equal_nan=True
            )
    return is_close


def _common_type(*arrays: NDArray[Any]) -> np.dtype[Any]:
    """Return a type that holds the numbers of all these arrays: float32 where that does, since it is faster."""
    if any(values.dtype.kind == "c" for values in arrays):
        return np.dtype(complex)
    is_narrow = all(values.itemsize <= 2 or values.dtype == np.float32 for values in arrays)
    return np.dtype(np.float32 if is_narrow else float)


def _magnitude_counts(values: NDArray[Any], wide_type: np.dtype[Any]) -> Ints:
    """Return how many of an array's finite numbers lie in each bin of magnitude."""
    (highest_bin,) = _magnitude_bins(np.array([np.finfo(float).max]))
    counts = np.zeros(highest_bin + 1, np.int64)
    for start in range(0, values.size, _CHUNK):
        chunk = values[start : start + _CHUNK].astype(wide_type)
        counts += np.bincount(_magnitude_bins(chunk[np.isfinite(chunk)]), minlength=len(counts))
    return counts


def _magnitude_bins(values: NDArray[Any]) -> Ints:
    """Return each number's bin in a logarithmic histogram of magnitudes. Zeros, infinities and NaNs are in bin 0."""
    bins = np.floor(np.log2(np.abs(values)) * _BINS_PER_OCTAVE) - _LOWEST_OCTAVE * _BINS_PER_OCTAVE
    return np.asarray(np.nan_to_num(bins, copy=False, posinf=0, neginf=0), np.int64)


def _allowances(counts: Ints, share: float) -> Floats:
    """Return the absolute error that is allowed in each bin of magnitude, given how many numbers each bin holds.

    An output may mix kinds of number, such as scores and a mask's -1e9. Each kind is judged by its own typical size.
    """
    allowances = np.zeros(len(counts))
    used = np.flatnonzero(counts[1:]) + 1
    if not len(used):
        return allowances
    sizes = np.exp2(used / _BINS_PER_OCTAVE + _LOWEST_OCTAVE)
    nonzero_share = counts[used].sum() / counts.sum()
    rms = _rms(sizes, counts[used]) * math.sqrt(nonzero_share)
    noise = min(share**2, _ROUNDING_NOISE) * min(sizes[-1], 1.0)
    for kind in _split_at_gaps(sizes, counts[used]):
        of_kind = counts[used[kind]]
        median = sizes[kind][np.searchsorted(np.cumsum(of_kind), of_kind.sum() / 2)]
        typical = min(rms, _rms(sizes[kind], of_kind), _MOST_MEDIANS * median)
        allowances[used[kind]] = max(share * typical, noise)
    # Zeros go with the smallest numbers.
    allowances[0] = allowances[used[0]]
    return allowances


def _split_at_gaps(sizes: Floats, counts: Ints) -> list[slice]:
    """Split rising magnitudes, which occur `counts` times each, into slices at every gap too wide to be chance."""
    starts = [0]
    count_below = 0
    for index in range(1, len(sizes)):
        count_below += int(counts[index - 1])
        log_gap = math.log(sizes[index]) - math.log(sizes[index - 1])
        if log_gap >= math.log(_LEAST_GAP) and -count_below * log_gap < math.log(_GAP_CHANCE):
            starts.append(index)
            count_below = 0
    return [slice(start, end) for start, end in pairwise([*starts, len(sizes)])]


def _rms(sizes: Floats, counts: Ints) -> float:
    """Return the root mean square of rising magnitudes that occur so often, without overflow."""
    return float(sizes[-1] * np.sqrt(np.average((sizes / sizes[-1]) ** 2, weights=counts)))
