"""Whether a matrix is the product of two others, allowing for what their types can lose."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.errors import WrongResultError
from powerbench.workloads.gemm.engines import SUM_TYPES, Engine
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.product import Product

_CHECKED_ENTRIES = 256
_FP8_NARROW_TERMS = 128
_FP8_NARROW_EPSILON = 2.0**-13
"""Tensor cores sum up to 128 fp8 products in about 14 bits before they move on to fp32."""
_ROWS_PER_CHUNK = 256
"""So many rows are widened to float64 at a time, so that no wide copy of a whole operand is made."""


def check_product(product: Product, output: NDArray[Any], rng: np.random.Generator, exact: bool = False) -> float:
    """Raise WrongResultError unless `output` is the product, and return the share of it that is not finite.

    With `exact`, no rounding is allowed for.
    """
    with np.errstate(all="ignore"):
        non_finite_share = _check_non_finite_entries(product, output)
        _check_sampled_entries(product, output, rng, exact)
    return non_finite_share


def _check_non_finite_entries(product: Product, output: NDArray[Any]) -> float:
    """Raise if the output has infinities or NaNs in the wrong places, and return the share of entries that are such.

    An entry must be non-finite where one of its inputs is, and otherwise may be only where its sum can overflow.
    """
    form = FORMATS[product.engine.dtype]
    known_finite = product.bits is not None and not (product.bits.a.non_finite_share or product.bits.b.non_finite_share)
    # The usual case, told in a tenth of the time. Both extremes are NaN if any entry is.
    if known_finite and np.isfinite([output.min(), output.max()]).all():
        return 0.0
    non_finite = ~np.isfinite(output)
    expected = np.logical_or.outer(form.non_finite(product.a).any(axis=1), form.non_finite(product.b).any(axis=1))
    wrong = non_finite != expected
    if (non_finite & wrong).any():
        # The product of two rows' norms bounds every partial sum of those rows.
        sum_bounds = _row_norms(product.a)[:, None] * _row_norms(product.b)
        wrong &= expected | (sum_bounds < _largest_finite_sum(product.engine) / 2)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise WrongResultError(
            f"GEMM left {np.count_nonzero(wrong)} of {output.size} entries unwritten, or wrongly finite or not: "
            f"[{row}, {column}] is {output[row, column]}"
        )
    return float(non_finite.mean())


def _check_sampled_entries(product: Product, output: NDArray[Any], rng: np.random.Generator, exact: bool) -> None:
    """Raise unless the output's corners and a random sample of its entries match the same sums in float64."""
    rows = np.append(rng.integers(len(product.a), size=_CHECKED_ENTRIES), (0, 0, -1, -1)) % len(product.a)
    columns = np.append(rng.integers(len(product.b), size=_CHECKED_ENTRIES), (0, -1, 0, -1)) % len(product.b)
    a = product.a[rows].astype(np.float64)
    b = product.b[columns].astype(np.float64)
    actual = output[rows, columns].astype(np.float64)
    products = a * b
    expected = products.sum(axis=1)
    absolute_sums = np.abs(products).sum(axis=1)
    tolerance = 0.0 if exact else _rounding_tolerance(product.engine, a, b, absolute_sums)
    overflowed = ~np.isfinite(actual) & (absolute_sums + tolerance >= _largest_finite_sum(product.engine) / 2)
    matches = np.abs(actual - expected) <= tolerance
    wrong = np.flatnonzero(np.isfinite(absolute_sums) & ~overflowed & ~matches)
    if len(wrong):
        first = wrong[0]
        raise WrongResultError(
            f"GEMM gave {actual[first]:.7g} at [{rows[first]}, {columns[first]}], "
            f"where the reference is {expected[first]:.7g}"
        )


def _rounding_tolerance(
    engine: Engine, a: NDArray[np.float64], b: NDArray[np.float64], absolute_sums: NDArray[np.float64]
) -> Any:
    """Return the largest error that a correct kernel can make in the dot product of each pair of rows.

    It is the worst case of summing k terms with truncation, and of flushing tiny ones to zero.
    """
    if engine.accumulate == "int32":
        return 0.0
    sum_type = np.finfo(SUM_TYPES[engine.accumulate])
    terms = a.shape[1] + 1
    relative_error = terms * float(sum_type.eps)
    if engine.dtype == "fp8":
        relative_error += min(terms, _FP8_NARROW_TERMS) * _FP8_NARROW_EPSILON
    tiny = float(sum_type.smallest_normal)
    flushed = np.where(np.minimum(np.abs(a), np.abs(b)) < tiny, np.abs(a * b), 0.0).sum(axis=1)
    return relative_error * absolute_sums + flushed + terms * tiny


def _largest_finite_sum(engine: Engine) -> float:
    """Return the largest number that an engine's sums can hold. Integers never become infinite, so theirs is inf."""
    return math.inf if engine.accumulate == "int32" else float(np.finfo(SUM_TYPES[engine.accumulate]).max)


def _row_norms(operand: NDArray[Any]) -> NDArray[np.float64]:
    """Return the Euclidean norm of each row, computed in float64."""
    chunks = np.array_split(operand, math.ceil(len(operand) / _ROWS_PER_CHUNK))
    return np.concatenate([np.linalg.norm(chunk.astype(np.float64), axis=1) for chunk in chunks])
