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


def check_product(product: Product, output: NDArray[Any], rng: np.random.Generator, exact: bool = False) -> float:
    """Raises unless `output` is right, and returns its non-finite share. With `exact`, no rounding is allowed for."""
    with np.errstate(all="ignore"):
        share = _check_places(product, output)
        _check_sample(product, output, rng, exact)
    return share


def _check_places(product: Product, output: NDArray[Any]) -> float:
    """Checks where the output is non-finite: where an input is, and otherwise only where a sum can overflow."""
    form = FORMATS[product.engine.dtype]
    known_finite = product.bits is not None and not (product.bits.a.non_finite_share or product.bits.b.non_finite_share)
    # The usual case, told in a tenth of the time. Both extremes are NaN if any entry is.
    if known_finite and np.isfinite([output.min(), output.max()]).all():
        return 0.0
    found = ~np.isfinite(output)
    spoiled = np.logical_or.outer(form.non_finite(product.a).any(axis=1), form.non_finite(product.b).any(axis=1))
    wrong = found != spoiled
    if (found & wrong).any():
        a_norm, b_norm = (_norms(operand) for operand in (product.a, product.b))
        wrong &= spoiled | (a_norm[:, None] * b_norm < _largest(product.engine) / 2)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise WrongResultError(
            f"GEMM left {np.count_nonzero(wrong)} of {output.size} entries unwritten, or wrongly finite or not: "
            f"[{row}, {column}] is {output[row, column]}"
        )
    return float(found.mean())


def _check_sample(product: Product, output: NDArray[Any], rng: np.random.Generator, exact: bool) -> None:
    """The corners and a random sample must match float64."""
    rows = np.append(rng.integers(len(product.a), size=_CHECKED_ENTRIES), (0, 0, -1, -1)) % len(product.a)
    columns = np.append(rng.integers(len(product.b), size=_CHECKED_ENTRIES), (0, -1, 0, -1)) % len(product.b)
    a, b, found = (part.astype(np.float64) for part in (product.a[rows], product.b[columns], output[rows, columns]))
    products = a * b
    expected, size = products.sum(axis=1), np.abs(products).sum(axis=1)
    allowed = 0.0 if exact else _allowed(product.engine, a, b, size)
    overflowed = ~np.isfinite(found) & (size + allowed >= _largest(product.engine) / 2)
    for at in np.flatnonzero(np.isfinite(size) & ~overflowed & ~(np.abs(found - expected) <= allowed))[:1]:
        raise WrongResultError(
            f"GEMM gave {found[at]:.7g} at [{rows[at]}, {columns[at]}], where the reference is {expected[at]:.7g}"
        )


def _allowed(engine: Engine, a: NDArray[np.float64], b: NDArray[np.float64], size: NDArray[np.float64]) -> Any:
    """The error to allow: the worst case of summing k terms with truncation and of flushing tiny ones to zero."""
    if engine.accumulate == "int32":
        return 0.0
    sums, terms = np.finfo(SUM_TYPES[engine.accumulate]), a.shape[1] + 1
    share = terms * float(sums.eps)
    if engine.dtype == "fp8":
        # Tensor cores sum up to 128 fp8 products in about 14 bits before they move on to fp32.
        share += min(terms, 128) * 2.0**-13
    tiny = float(sums.smallest_normal)
    flushed = np.where(np.minimum(np.abs(a), np.abs(b)) < tiny, np.abs(a * b), 0.0).sum(axis=1)
    return share * size + flushed + terms * tiny


def _largest(engine: Engine) -> float:
    return math.inf if engine.accumulate == "int32" else float(np.finfo(SUM_TYPES[engine.accumulate]).max)


def _norms(operand: NDArray[Any]) -> NDArray[np.float64]:
    """Each row's norm. The product of two bounds every partial sum of those rows."""
    return np.concatenate(
        [np.linalg.norm(part.astype(np.float64), axis=1) for part in np.array_split(operand, -(-len(operand) // 256))]
    )
