"""What a GEMM costs at any shape and on any share of a chip, with the clock that the power limit leaves it."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from powerbench.workloads.gemm.cell import GemmOp, Shape
from powerbench.workloads.gemm.model.tiling import Load, load_of
from powerbench.workloads.gemm.number_formats import FORMATS

Positive = Annotated[float, Meta(gt=0, le=1e30)]
Size = Annotated[float, Meta(ge=0, le=1e30)]
_Count = Annotated[int, Meta(ge=1, le=1024)]
EXTENTS = {"m": "M", "n": "N", "k": "K", "multiplies": "M·N·K", "sms": "multiprocessors"}
_SLOWEST_CLOCK, _TURNS = 0.1, 16


def extents(shape: Shape, sms: int) -> dict[str, int]:
    m, n, k = shape
    return dict(zip(EXTENTS, (m, n, k, m * n * k, sms), strict=True))


class Prices(Struct, frozen=True):
    """At the top clock. A `busy_` price is what random inputs add to that of zeros."""

    launch_s: Size
    cycle_s: Positive
    multiply_s: Size
    """On one multiprocessor. It stands in for the cycles where a kernel is unlike their sketch."""
    idle_w: Positive
    sm_w: Size
    multiply_j: Size
    load_j: Size
    store_j: Size
    memory_j: Size
    busy_multiply_j: Size
    busy_load_j: Size
    busy_store_j: Size
    busy_memory_j: Size
    voltage: Annotated[float, Meta(ge=0, le=3)]
    """A multiprocessor's energy goes with its clock to this power."""
    droop: Annotated[float, Meta(ge=0, le=1)]
    droop_from: Size
    """Whatever it draws, the clock falls by `droop` for each share of the chip's multipliers in use beyond this."""


class Scales(NamedTuple):
    """How one op differs from what the prices give for it."""

    time: Positive = 1.0
    zeros_energy: Positive = 1.0
    random_energy: Positive = 1.0


class Cost(NamedTuple):
    time_s: Any
    energy_j: Any
    wanted_w: Any
    """The power with no limit."""


def cost(
    prices: Prices, load: Load, level: Any, whole: int, limit_w: float | None, scales: Scales, gap_s: float = 0.0
) -> Cost:
    """`level` is how much the inputs switch: 0 for zeros, and 1 for random ones. `whole` counts multiprocessors."""
    own_j = load.multiplies * (prices.multiply_j + level * prices.busy_multiply_j)
    own_j += load.loads * (prices.load_j + level * prices.busy_load_j)
    shared_j = load.stores * (prices.store_j + level * prices.busy_store_j)
    shared_j += load.memory_bytes * (prices.memory_j + level * prices.busy_memory_j)
    energy_scale = scales.zeros_energy * (scales.random_energy / scales.zeros_energy) ** level

    def at(clock: Any) -> tuple[Any, Any]:
        time_s = prices.cycle_s * load.cycles(clock) + prices.multiply_s * load.multiplies / load.sms / clock
        time_s = scales.time * (max(prices.launch_s - gap_s, 0) + time_s)
        core_j = clock**prices.voltage * (own_j + prices.sm_w * load.sms * clock * time_s)
        return time_s, energy_scale * (prices.idle_w + (core_j + shared_j) / time_s)

    peak_s = load.multiplies / whole * (prices.cycle_s / 2048 + prices.multiply_s)
    clock = top = np.maximum(1 - prices.droop * np.maximum(peak_s / at(1.0)[0] - prices.droop_from, 0), _SLOWEST_CLOCK)
    time_s, wanted_w = time_s, power_w = at(top)
    if limit_w is None:
        return Cost(time_s, power_w * time_s, wanted_w)
    for _ in range(_TURNS):
        clock = np.clip(clock * (limit_w / power_w) ** (1 / (1 + prices.voltage)), _SLOWEST_CLOCK, top)
        time_s, power_w = at(clock)
    return Cost(time_s, np.minimum(power_w, limit_w) * time_s, wanted_w)


class Measured(Struct, frozen=True):
    """An op that the fit has seen, so that cuBLAS's choice of kernel for it is allowed for."""

    shape: Shape
    sms: _Count
    scales: Scales
    levels: Annotated[tuple[Size, ...], Meta(min_length=1)]
    """Those of its inputs."""
    swapped: bool | None = None
    """Whether it streams the other operand than the model's own op does. None if its inputs did not tell."""


class Shares(Struct, frozen=True):
    """Errors on shapes that were left out of the fit."""

    energy: Size
    power: Size
    time: Size
    ratio: Size


class Chip(Struct, frozen=True, kw_only=True):
    multiprocessors: _Count
    limit_w: Positive | None
    zeros_j: Size
    switching_j: Positive
    """The model's own op costs `zeros_j` at level 0, and so much more at level 1."""
    prices: Prices
    seen: dict[str, tuple[int, int]]
    """The least and the most of each of EXTENTS."""
    error: dict[str, Shares]
    """The means in each regime."""
    reach: Shares
    """95% of the errors are within these. The power's is below the limit, and the ratio's is at level 0."""
    measured: tuple[Measured, ...]
    gap_s: Size = 0.0
    """On parts of the chip, the fitted run waited so much longer for each launch than today's do."""

    def level(self, energy_j: float) -> float:
        """Of inputs that cost so much in the model's own op."""
        return max((energy_j - self.zeros_j) / self.switching_j, 0.0)

    def measurement(self, op: GemmOp) -> Measured | None:
        wanted = op.shape, op.sms or self.multiprocessors
        return next((each for each in self.measured if (each.shape, each.sms) == wanted), None)

    def cost(self, op: GemmOp, level: float, with_gap: bool = False) -> Cost:
        load = load_of(op.shape, op.sms or self.multiprocessors, FORMATS[op.engine.dtype].size_bytes)
        scales = known.scales if (known := self.measurement(op)) else Scales()
        gap_s = self.gap_s if op.sms and not with_gap else 0.0
        return Cost(*map(float, cost(self.prices, load, level, self.multiprocessors, self.limit_w, scales, gap_s)))
