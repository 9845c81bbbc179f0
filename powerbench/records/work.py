"""What backends are asked to compute."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

Dtype = Literal["fp16", "fp32"]
Unit = Literal["tensor", "simt"]


@dataclass(frozen=True)
class PiWork:
    """One estimate of π. Its output is each work item's count of points inside the circle, as uint32."""

    samples: int
    groups: int
    group_size: int
    seed: int

    @property
    def items(self) -> int:
        return self.groups * self.group_size


@dataclass(frozen=True)
class GemmWork:
    """One product. `a` is M by K and `b` is N by K, both contiguous in k; the output is a·bᵀ in fp32."""

    a: NDArray[Any]
    b: NDArray[Any]
    sms: int | None = None
    """How many multiprocessors cuBLAS should aim to use. None is the whole chip."""


@dataclass(frozen=True)
class Span:
    start_ns: int
    end_ns: int

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9
