"""What a GEMM costs at any shape and on any share of a chip, with the clock that the power limit leaves it."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from powerbench.workloads.gemm.cell import GemmOp, Shape
from powerbench.workloads.gemm.model.tiling import Tiling, WorkCounts, count_work
from powerbench.workloads.gemm.number_formats import FORMATS

Positive = Annotated[float, Meta(gt=0, le=1e30)]
Size = Annotated[float, Meta(ge=0, le=1e30)]
_Count = Annotated[int, Meta(ge=1, le=1024)]
EXTENTS = {"m": "M", "n": "N", "k": "K", "multiplies": "M·N·K", "sms": "multiprocessors"}
"""The sizes of a GEMM whose range a fit records, with the name that a message gives each."""
_SLOWEST_CLOCK = 0.1
"""The modelled clock never falls below this share of the top clock."""
_CLOCK_ITERATIONS = 16
"""The clock at which power meets its limit is found by so many fixed-point steps."""
_PEAK_MULTIPLIES_PER_CYCLE = 2048
"""A multiprocessor whose multipliers are all in use does so many."""


def extents(shape: Shape, sms: int) -> dict[str, int]:
    """Return the sizes of a GEMM that are named in EXTENTS: its sides, its multiplies and its multiprocessors."""
    m, n, k = shape
    return dict(zip(EXTENTS, (m, n, k, m * n * k, sms), strict=True))


class Prices(Struct, frozen=True):
    """The fitted seconds, watts and joules of each kind of work in a GEMM, at the top clock.

    A `busy_` price is what random inputs add to that of zeros.
    """

    launch_s: Size
    cycle_s: Positive
    multiply_s: Size
    """A multiply's time on one multiprocessor. It stands in for the cycles where a kernel is unlike their sketch."""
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
    """The factors by which one measured op's time and energy differ from what the prices give for it."""

    time: Positive = 1.0
    zeros_energy: Positive = 1.0
    random_energy: Positive = 1.0


class GemmCost(NamedTuple):
    """The predicted time and energy of one GEMM, or arrays of them for several."""

    time_s: Any
    energy_j: Any
    uncapped_w: Any
    """The power that it would draw with no power limit."""


def gemm_cost(
    prices: Prices, work: WorkCounts, level: Any, chip_sms: int, limit_w: float | None, scales: Scales
) -> GemmCost:
    """Price a GEMM's work in seconds and joules, at the highest clock that the power limit allows.

    `level` is how much the inputs switch: 0 for zeros, and 1 for random ones.
    """
    sm_j = work.multiplies * (prices.multiply_j + level * prices.busy_multiply_j)
    sm_j += work.loads * (prices.load_j + level * prices.busy_load_j)
    shared_j = work.stores * (prices.store_j + level * prices.busy_store_j)
    shared_j += work.memory_bytes * (prices.memory_j + level * prices.busy_memory_j)
    energy_scale = scales.zeros_energy * (scales.random_energy / scales.zeros_energy) ** level

    def time_and_power(clock: Any) -> tuple[Any, Any]:
        """Return the GEMM's seconds and watts at this share of the top clock."""
        kernel_s = prices.cycle_s * work.cycles(clock) + prices.multiply_s * work.multiplies / work.sms / clock
        time_s = scales.time * (prices.launch_s + kernel_s)
        core_j = clock**prices.voltage * (sm_j + prices.sm_w * work.sms * clock * time_s)
        return time_s, energy_scale * (prices.idle_w + (core_j + shared_j) / time_s)

    time_at_peak_rate_s = work.multiplies / chip_sms * (prices.cycle_s / _PEAK_MULTIPLIES_PER_CYCLE + prices.multiply_s)
    time_at_top_clock_s, _ = time_and_power(1.0)
    multipliers_in_use = time_at_peak_rate_s / time_at_top_clock_s
    drooped_clock = np.maximum(1 - prices.droop * np.maximum(multipliers_in_use - prices.droop_from, 0), _SLOWEST_CLOCK)
    time_s, uncapped_w = time_and_power(drooped_clock)
    if limit_w is None:
        return GemmCost(time_s, uncapped_w * time_s, uncapped_w)
    clock = drooped_clock
    power_w = uncapped_w
    for _ in range(_CLOCK_ITERATIONS):
        clock = np.clip(clock * (limit_w / power_w) ** (1 / (1 + prices.voltage)), _SLOWEST_CLOCK, drooped_clock)
        time_s, power_w = time_and_power(clock)
    return GemmCost(time_s, np.minimum(power_w, limit_w) * time_s, uncapped_w)


class MeasuredOp(Struct, frozen=True):
    """An op that the fit has seen, with the corrections for the kernel that cuBLAS chose for it."""

    shape: Shape
    sms: _Count
    scales: Scales
    levels: Annotated[tuple[Size, ...], Meta(min_length=1)]
    """The switching levels of the inputs that it was measured with."""
    swapped: bool | None = None
    """Whether it streams the other operand than the model's own op does. None if its inputs did not tell."""


class ShapeErrors(Struct, frozen=True):
    """The model's relative errors on shapes that were left out of the fit."""

    energy: Size
    power: Size
    time: Size
    ratio: Size


class Chip(Struct, frozen=True, kw_only=True):
    """The part of a model that predicts GEMMs of any shape, on any share of the chip."""

    multiprocessors: _Count
    limit_w: Positive | None
    zeros_j: Size
    switching_j: Positive
    """The model's own op costs `zeros_j` at level 0, and so much more at level 1."""
    tiling: Tiling = Tiling()
    prices: Prices
    seen: dict[str, tuple[int, int]]
    """The least and the most that the fit saw of each of EXTENTS."""
    error: dict[str, ShapeErrors]
    """The mean errors in each regime."""
    reach: ShapeErrors
    """95% of the errors are within these. The power's is below the limit, and the ratio's is at level 0."""
    measured: tuple[MeasuredOp, ...]

    def level(self, energy_j: float) -> float:
        """Return the switching level of inputs that cost `energy_j` in the model's own op: 0 is zeros, 1 random."""
        return max((energy_j - self.zeros_j) / self.switching_j, 0.0)

    def measurement(self, op: GemmOp) -> MeasuredOp | None:
        """Return what the fit found for this op's shape and share of the chip, or None if it did not have them."""
        wanted = op.shape, op.sms or self.multiprocessors
        return next((measured for measured in self.measured if (measured.shape, measured.sms) == wanted), None)

    def cost(self, op: GemmOp, level: float) -> GemmCost:
        """Predict an op's time and energy for inputs at this switching level."""
        work = count_work(op.shape, op.sms or self.multiprocessors, FORMATS[op.engine.dtype].size_bytes, self.tiling)
        measured = self.measurement(op)
        scales = measured.scales if measured else Scales()
        cost = gemm_cost(self.prices, work, level, self.multiprocessors, self.limit_w, scales)
        return GemmCost(*map(float, cost))
