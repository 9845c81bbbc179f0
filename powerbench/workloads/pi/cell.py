"""A cell of Pi, the launches that make up one estimate, and how far an estimate may be off."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from powerbench.core.cell import Axes, Cell, Traits
from powerbench.core.setting import Setting
from powerbench.workloads.pi.generators import DISTINCT_POINTS, GeneratorName

PiDtype = Literal["fp32", "fp64", "int32", "int64"]
Style = Literal["blocks", "threads", "hybrid"]
INT32_GRID_BIAS = 1.7e-7
"""Counting all of the 2³² squares of int32's grid misses π by this. The other types' grids miss it by under 10⁻⁹."""
_BYTES_PER_ITEM = 40
"""An item needs room for its count, and for the largest generator's state twice."""


@dataclass(frozen=True)
class PointRange:
    """The points that each item draws in one launch. Only an estimate's last may have odd `points`, or any `extra`."""

    first: int
    """The points that each item has drawn before."""
    points: int
    extra: int = 0
    """So many items draw one point more."""


class PiCell(Cell, frozen=True, tag="pi"):
    """A cell whose op is one estimate of π from `samples` points, shared among a grid of work items."""

    samples: int
    groups: int
    group_size: int
    generator: GeneratorName = "mwc64"
    dtype: PiDtype = "fp32"
    style: Style | None = None
    """None outside a sweep of jobs."""

    @property
    def jobs(self) -> int:
        """The number of work items in the grid, which Bench4GPU calls jobs."""
        return self.groups * self.group_size

    @property
    def draws_per_item(self) -> int:
        """The most draws, of two points each, that one item makes. The items' streams start so far apart."""
        return -(-self.samples // (2 * self.jobs))

    @property
    def all_points(self) -> PointRange:
        """The range with which a single launch draws all of the estimate's points."""
        return PointRange(0, *divmod(self.samples, self.jobs))

    @cached_property
    def traits(self) -> Traits:
        size_bytes = _BYTES_PER_ITEM * self.jobs
        return Traits(code=(self.generator, self.dtype), device_bytes=size_bytes, host_bytes=3 * size_bytes)

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        jobs = float(self.jobs) if self.style else None
        op = {name: getattr(self, name) for name in ("dtype", "samples", "generator", "groups", "group_size")}
        return Axes(workload="pi", experiment=self.style, parameter=jobs, op=op | {"unit": "simt"})

    def label(self, numbered: bool = False) -> str:
        return f"Pi, {self.style} {self.jobs}" if self.style else "Pi"

    def op_label(self) -> str:
        return f"{self.samples:,} points on {self.groups}×{self.group_size} items, by {self.generator} in {self.dtype}"

    def standard_error(self, estimates: int = 1) -> float:
        """Return the standard error of the mean of so many estimates of π.

        It stops falling as the generator repeats itself, or as the grid of points is too coarse.
        """
        variance = math.pi * (4 - math.pi) * (1 / (estimates * self.samples) + 1 / DISTINCT_POINTS[self.generator])
        return math.sqrt(variance + (INT32_GRID_BIAS**2 if self.dtype == "int32" else 0.0))
