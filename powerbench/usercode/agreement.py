"""Decides whether two outputs agree within a tolerance. docs/bench.md has the rule."""

import math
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
"""Numbers are compared so many at a time, so that their copies in float64 stay small."""
_STEPS_PER_OCTAVE, _LOWEST_OCTAVE = 8, -1075
"""Magnitudes are counted in steps of 9%, from that of the smallest float64."""
_LEAST_GAP, _GAP_CHANCE = 8.0, 1e-5
"""Among numbers of one kind, a gap of a factor g above the k smallest has a chance of about g to the power of -k.
A gap that is at least this wide, and less likely than this, has numbers of another kind beyond it."""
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
        ours, theirs = (listing(map(str, shapes), 4, " and ") for shapes in (actual_shapes, expected_shapes))
        raise WrongResultError(f"its output has the shape {ours}, and that of {baseline} has {theirs}")
    for place, right in zip(places, expected.values.values(), strict=True):
        given = actual.values[place]
        share = max(_tolerance(right.dtype), _tolerance(given.dtype)) if tolerance is None else tolerance
        wrong = np.flatnonzero(~_agree(right.reshape(-1), given.reshape(-1), share))
        if len(wrong):
            index = tuple(map(int, np.unravel_index(wrong[0], right.shape)))
            raise WrongResultError(
                f"its {place} differs from that of {baseline} in {len(wrong):,} of {right.size:,} numbers, at a "
                f"tolerance of {share:g}. The first is at {index}: {shortened(str(given[index]))}, "
                f"and not {shortened(str(right[index]))}."
            )


def says_nothing(values: NDArray[Any]) -> bool:
    """Whether an array is all infinities and NaNs, which wrong code gives as readily as right code."""
    return _tolerance(values.dtype) > 0 and values.size > 0 and not np.isfinite(values).any()


def _tolerance(dtype: np.dtype[Any]) -> float:
    """Return the default tolerance of a type: 0, unless it is a floating-point type with a mantissa."""
    import ml_dtypes

    try:
        mantissa_bits = ml_dtypes.finfo(dtype).nmant  # type: ignore[no-untyped-call]
    except (ValueError, TypeError):
        return 0.0
    return next((share for bits, share in _TOLERANCES.items() if mantissa_bits >= bits), 0.0)


def _agree(right: NDArray[Any], given: NDArray[Any], share: float) -> Bools:
    """Tell for each number whether it is within `share` of its own size plus the size that is typical of its kind."""
    if any(values.dtype.kind in "SUMm" or values.dtype.names for values in (right, given)):
        return np.asarray(right == given) if right.dtype.kind == given.dtype.kind else np.zeros(right.size, bool)
    if not share:
        return np.asarray((right == given) | ((right != right) & (given != given)))
    wide = complex if "c" in (right.dtype.kind, given.dtype.kind) else float
    chunks = [slice(start, start + _CHUNK) for start in range(0, right.size, _CHUNK)]
    agree = np.ones(right.size, bool)
    with np.errstate(all="ignore"):
        counts = np.zeros(_steps(np.array([np.finfo(float).max]))[0] + 1, np.int64)
        for chunk in chunks:
            values = right[chunk].astype(wide)
            counts += np.bincount(_steps(values[np.isfinite(values)]), minlength=len(counts))
        allowances = _allowances(counts, share)
        for chunk in chunks:
            right_wide, given_wide = right[chunk].astype(wide), given[chunk].astype(wide)
            allowed = allowances[_steps(right_wide)]
            agree[chunk] = np.isclose(given_wide, right_wide, rtol=share, atol=allowed, equal_nan=True)
    return agree


def _steps(values: NDArray[Any]) -> Ints:
    """Return the step of magnitude that each number is in. Zeros, infinities and NaNs are in step 0."""
    steps = (np.log2(np.abs(values)) - _LOWEST_OCTAVE) * _STEPS_PER_OCTAVE
    return np.where(np.isfinite(steps), steps, 0).astype(np.int64)


def _allowances(counts: Ints, share: float) -> Floats:
    """Return the absolute error that is allowed in each step of magnitude, given how many numbers each step holds.

    An output may mix kinds of number, such as scores and a mask's -1e9. Each kind is judged by its own typical size.
    """
    allowances = np.zeros(len(counts))
    used = np.flatnonzero(counts[1:]) + 1
    if not len(used):
        return allowances
    sizes = np.exp2(used / _STEPS_PER_OCTAVE + _LOWEST_OCTAVE)
    rms = _rms(sizes, counts[used]) * math.sqrt(counts[used].sum() / counts.sum())
    noise = min(share**2, _ROUNDING_NOISE) * min(sizes[-1], 1.0)
    for kind in _kinds(sizes, counts[used]):
        of_kind = counts[used[kind]]
        median = sizes[kind][np.searchsorted(np.cumsum(of_kind), of_kind.sum() / 2)]
        typical = min(rms, _rms(sizes[kind], of_kind), _MOST_MEDIANS * median)
        allowances[used[kind]] = max(share * typical, noise)
    # Zeros go with the smallest numbers.
    allowances[0] = allowances[used[0]]
    return allowances


def _kinds(sizes: Floats, counts: Ints) -> list[slice]:
    """Split rising magnitudes at each gap that is too wide to be chance."""
    starts, below = [0], 0
    for index in range(1, len(sizes)):
        below += int(counts[index - 1])
        gap = math.log(sizes[index]) - math.log(sizes[index - 1])
        if gap >= math.log(_LEAST_GAP) and -below * gap < math.log(_GAP_CHANCE):
            starts.append(index)
            below = 0
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True)]


def _rms(sizes: Floats, counts: Ints) -> float:
    """Return the root mean square of rising magnitudes that occur so often, without overflow."""
    return float(sizes[-1] * np.sqrt(np.average((sizes / sizes[-1]) ** 2, weights=counts)))
