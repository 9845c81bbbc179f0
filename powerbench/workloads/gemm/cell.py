"""A cell of GEMM: an op, and the inputs that it multiplies."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Annotated, Any

import msgspec
import numpy as np

from powerbench.core.cell import BASELINE, UNKNOWN_SIZE, Axes, Cell, Regime, Setting, Traits
from powerbench.workloads.gemm.engines import SUM_TYPES, Engine, KernelName, Sum, Unit
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype

Shape = tuple[int, int, int]
"""M, N and K."""
REFERENCE = "reference"
_SEARCH_S = {"uncapped": 7.0, "full": 3.5}
_HOST_BYTES_AN_ELEMENT = 24


@dataclass(frozen=True)
class GemmOp:
    """All that a GEMM cell is besides its inputs. Cells with one op can be compared."""

    engine: Engine
    shape: Shape
    regime: Regime
    sms: int | None
    """None in the uncapped regime leaves it to be found by measuring."""

    @property
    def label(self) -> str:
        if UNKNOWN_SIZE in self.shape:
            return self.engine.label
        shape = f"{self.shape[0]}³" if len(set(self.shape)) == 1 else "×".join(map(str, self.shape))
        part = f"{self.sms} multiprocessors" if self.sms else "part of the chip"
        return f"{shape} in {self.engine.label}, using {'the whole chip' if self.regime == 'full' else part}"

    def stored(self) -> dict[str, Any]:
        """As a Setting holds it."""
        return asdict(self) | {"shape": list(self.shape)}

    def setting(self, settings: Sequence[Setting]) -> Setting | None:
        stored = self.stored()
        return next((each for each in settings if each.op == stored), None)

    def as_run(self, settings: Sequence[Setting]) -> "GemmOp":
        """With the regime and the multiprocessors that the search gave it."""
        found = self.setting(settings) or self
        return GemmOp(self.engine, self.shape, found.regime, found.sms)


@dataclass(frozen=True)
class OwnOperand:
    """A matrix from a user's file."""

    source: str
    """FILE, or FILE:NAME."""
    transposed: bool
    crc32: int
    """Of its bytes on the device."""
    conversion: str | None


class GemmCell(Cell, frozen=True, tag="gemm"):
    experiment: str
    parameter: float | None
    dtype: Dtype
    unit: Unit
    size: int | Shape
    sms: int | None = None
    kernel: KernelName = "cublas"
    accumulate: Sum = "fp32"
    regime: Regime = "full"
    a: str | None = None
    """A's pattern, where it is not the experiment's."""
    b: str | None = None
    iterations: int | None = None
    """The ops to count, in place of a time."""
    repeats: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1
    """Its trials in each round."""
    a_file: OwnOperand | None = None
    b_file: OwnOperand | None = None
    extra: bool = False
    """Whether it stands beside the plan's sweeps, and needs no reference."""

    @cached_property
    def op(self) -> GemmOp:
        shape = (self.size, self.size, self.size) if isinstance(self.size, int) else self.size
        return GemmOp(Engine(self.dtype, self.unit, self.kernel, self.accumulate), shape, self.regime, self.sms)

    @cached_property
    def traits(self) -> Traits:
        (m, n, k), sum_bytes = self.op.shape, np.dtype(SUM_TYPES[self.accumulate]).itemsize
        return Traits(
            code=self.op,
            family=self.op,
            is_baseline=self.experiment == BASELINE,
            is_reference=self.experiment == REFERENCE,
            repeats=self.repeats,
            counted_ops=self.iterations,
            device_bytes=(m + n) * k * FORMATS[self.dtype].size_bytes + m * n * sum_bytes,
            stays_loaded=True,
            host_bytes=_HOST_BYTES_AN_ELEMENT * max(m * k, n * k, m * n),
            search_s=0.0 if self.sms else _SEARCH_S[self.regime],
            at_cap=self.regime == "full",
        )

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        named: dict[str, Any] = {"workload": "gemm", "experiment": self.experiment, "parameter": self.parameter}
        if self.size == UNKNOWN_SIZE:
            return Axes(**named, dtype=self.dtype, unit=self.unit)
        op = self.op.as_run(settings)
        m, n, k = op.shape
        named |= {"a": _inputs(self.a_file, self.a), "b": _inputs(self.b_file, self.b)}
        named["size"] = m if m == n == k else None
        return Axes(**named, **vars(op.engine), m=m, n=n, k=k, regime=op.regime, sms=op.sms)

    def label(self, numbered: bool = False) -> str:
        swept, name, share = super().label(), self.axes().experiment_label, self.parameter or 0.0
        if numbered:
            return swept
        if name == "8-sort-rows":
            return "GEMM, sorted" if share == 1 else f"GEMM, {100 * share:g}% sorted"
        if name == "11-sparsity":
            return "GEMM, all zeros" if share == 1 else f"GEMM, {100 * share:g}% zeros"
        return f"GEMM, {'random' if name == BASELINE else swept}"

    def op_label(self) -> str:
        return self.op.label

    def on_random_inputs(self, experiment: str = BASELINE) -> "GemmCell":
        cleared = dict.fromkeys(("parameter", "a", "b", "a_file", "b_file"))
        return msgspec.structs.replace(self, experiment=experiment, **cleared)


def _inputs(file: OwnOperand | None, steps: str | None) -> str | None:
    """An operand's file, its pattern, or both."""
    if file is None:
        return steps
    return f"{PurePath(file.source).name}, {steps}" if steps else PurePath(file.source).name
