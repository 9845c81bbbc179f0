"""C = A·B, where only the values of the inputs change from cell to cell."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.protocol import Backend, Job
from powerbench.records.errors import WrongResultError
from powerbench.records.plan import GemmCell
from powerbench.records.work import GemmWork
from powerbench.workloads.patterns import operand

_CHECKED_ENTRIES = 256


class Gemm:
    def __init__(self, cell: GemmCell, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        a, b = (operand(cell.experiment, cell.parameter, cell.dtype, cell.size, cell.size, self._rng) for _ in "ab")
        self.work = GemmWork(a, b, cell.sms)

    def load(self, backend: Backend) -> Job:
        return backend.gemm(self.work)

    def check(self, output: NDArray[Any]) -> None:
        """Every entry must be finite, and the corners and a random sample must match float64."""
        a, b = self.work.a, self.work.b
        if not np.isfinite(output).all():
            bad = np.count_nonzero(~np.isfinite(output))
            raise WrongResultError(f"GEMM left {bad} of {output.size} entries unwritten or not finite")
        rows = np.append(self._rng.integers(len(a), size=_CHECKED_ENTRIES), (0, 0, -1, -1)) % len(a)
        columns = np.append(self._rng.integers(len(b), size=_CHECKED_ENTRIES), (0, -1, 0, -1)) % len(b)
        products = a[rows].astype(np.float64) * b[columns].astype(np.float64)
        expected = products.sum(axis=1)
        # The worst case of summing k terms in fp32 with truncation, as tensor cores do.
        allowed = (a.shape[1] + 1) * 2.0**-23 * np.abs(products).sum(axis=1)
        for at in np.flatnonzero(np.abs(output[rows, columns] - expected) > allowed)[:1]:
            raise WrongResultError(
                f"GEMM gave {output[rows[at], columns[at]]:.7g} at [{rows[at]}, {columns[at]}], "
                f"where the reference is {expected[at]:.7g}"
            )
