"""GEMM inputs. A generated row runs across the output, at one value of the reduction index k."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.records.work import Dtype

_Matrix = NDArray[np.float32]
_SIGMA = 1024
_NUMPY_TYPES = {"fp16": np.float16, "fp32": np.float32}


def _as_drawn(drawn: _Matrix, _: float, __: np.random.Generator) -> _Matrix:
    return drawn


def _sort_rows(drawn: _Matrix, fraction: float, _: np.random.Generator) -> _Matrix:
    """The smallest `fraction` of the whole matrix comes first, ascending; the rest keeps its order."""
    flat = drawn.ravel()
    count = round(fraction * flat.size)
    if count == flat.size:
        return np.sort(flat).reshape(drawn.shape)
    smallest = np.argpartition(flat, count)[:count]
    return np.concatenate((np.sort(flat[smallest]), np.delete(flat, smallest))).reshape(drawn.shape)


def _sparsity(drawn: _Matrix, fraction: float, rng: np.random.Generator) -> _Matrix:
    """Exactly `fraction` of the elements, at random places, become +0."""
    count = round(fraction * drawn.size)
    if count == drawn.size:
        return np.zeros_like(drawn)
    drawn.ravel()[rng.choice(drawn.size, count, replace=False, shuffle=False)] = 0
    return drawn


PATTERNS: dict[str, Callable[[_Matrix, float, np.random.Generator], _Matrix]] = {
    "baseline": _as_drawn,
    "8-sort-rows": _sort_rows,
    "11-sparsity": _sparsity,
}


def operand(
    experiment: str, parameter: float | None, dtype: Dtype, rows: int, k: int, rng: np.random.Generator
) -> NDArray[Any]:
    """A `rows` by `k` operand as the device stores it, contiguous in k."""
    drawn = rng.standard_normal((k, rows), dtype=np.float32) * np.float32(_SIGMA)
    generated = PATTERNS[experiment](drawn, parameter or 0.0, rng)
    return np.ascontiguousarray(generated.astype(_NUMPY_TYPES[dtype]).T)
