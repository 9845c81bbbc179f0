"""The cells of the two memory workloads: `hold`, which runs no kernel, and `flip`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from powerbench.core.cell import UNKNOWN_SIZE, Axes, AxisValue, Cell, Stage, Traits
from powerbench.core.formats import in_bytes
from powerbench.core.setting import Setting

Hold = Literal["16-ones", "17-zeros", "idle"]
FLIPS = "18-bit-flips"
"""The name of the experiment that every flip cell belongs to."""


class HoldCell(Cell, frozen=True, tag="hold"):
    """A cell that holds device memory with no kernel running. The experiment `idle` holds none."""

    experiment: Hold
    size_bytes: int
    hold_s: float
    rounds: int

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            stage=Stage.HELD,
            family="all",
            is_baseline=self.experiment == "idle",
            rounds=self.rounds,
            count_s=self.hold_s,
            device_bytes=self.size_bytes,
        )

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        return Axes(workload="memory", experiment=self.experiment, inputs=_size_axis(self.size_bytes))

    def label(self, numbered: bool = False) -> str:
        if self.size_bytes == UNKNOWN_SIZE:
            return self.experiment
        return f"{self.experiment}, {in_bytes(self.size_bytes) if self.size_bytes else 'nothing'} held"


class FlipCell(Cell, frozen=True, tag="flip"):
    """A cell whose op is one pass over memory that flips the lowest `bits` of each word."""

    bits: int
    size_bytes: int
    iterations: int | None = None

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            family=self.size_bytes,
            is_baseline=self.bits == 0,
            counted_ops=self.iterations,
            device_bytes=self.size_bytes,
            stays_loaded=True,
        )

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        return Axes(workload="memory", experiment=FLIPS, parameter=float(self.bits), op=_size_axis(self.size_bytes))

    def op_label(self) -> str:
        return "" if self.size_bytes == UNKNOWN_SIZE else in_bytes(self.size_bytes)


def _size_axis(size_bytes: int) -> dict[str, AxisValue]:
    """Return the axis of a cell's size. An imported cell has none."""
    return {} if size_bytes == UNKNOWN_SIZE else {"size_bytes": size_bytes}
