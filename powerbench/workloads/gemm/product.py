"""The two matrices of one GEMM, and how they are multiplied."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from powerbench.core.bits import Bits
from powerbench.workloads.gemm.engines import Engine


@dataclass(frozen=True)
class Product:
    """The two input matrices of one GEMM, and the engine that multiplies them.

    `a` is M by K and `b` is N by K, both contiguous in k. The output is a·bᵀ.
    """

    a: NDArray[Any]
    b: NDArray[Any]
    engine: Engine
    sms: int | None = None
    """How many multiprocessors to use. None is the whole chip."""
    seed: int = 0
    bits: Bits | None = None

    @property
    def padded_shape(self) -> list[int]:
        """The sides M, N and K, each rounded up to the multiple that the engine needs on the device."""
        return [side + -side % self.engine.side_multiple for side in (len(self.a), *self.b.shape)]
