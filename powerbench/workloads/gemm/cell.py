"""A cell of GEMM: an op, and the inputs that it multiplies."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Annotated, Any

import msgspec

from powerbench.core.cell import BASELINE, UNKNOWN_SIZE, Axes, AxisValue, Cell, Traits
from powerbench.core.setting import Regime, Setting
from powerbench.workloads.gemm.engines import Engine, KernelName, Sum, Unit, compulsory_bytes
from powerbench.workloads.gemm.number_formats import Dtype

Shape = tuple[int, int, int]
"""M, N and K."""
REFERENCE = "reference"
"""The experiment that keeps one draw of random inputs and recurs through a run, to show drift."""
SAME_CLOCK_SHARE = 0.01
"""Clocks that differ by no more than this share count as one."""
_SEARCH_S = {"uncapped": 7.0, "full": 3.5}
"""About how long the probes of one op take, in each regime."""
_HOST_BYTES_PER_ELEMENT = 24
"""The host memory to allow for making and checking a trial, for each element of its largest matrix."""


@dataclass(frozen=True)
class GemmOp:
    """A GEMM apart from its inputs: its engine, shape and share of the chip. Cells with one op can be compared."""

    engine: Engine
    shape: Shape
    regime: Regime
    sms: int | None
    """None in the uncapped regime leaves it to be found by measuring."""

    @property
    def label(self) -> str:
        """The op in words, such as "2048³ in fp16 on tensor cores, using the whole chip"."""
        if UNKNOWN_SIZE in self.shape:
            return self.engine.label
        shape = f"{self.shape[0]}³" if len(set(self.shape)) == 1 else "×".join(map(str, self.shape))
        part = f"{self.sms} multiprocessors" if self.sms else "part of the chip"
        return f"{shape} in {self.engine.label}, using {'the whole chip' if self.regime == 'full' else part}"

    @property
    def short_name(self) -> str:
        """The op's shape and engine in a few words, without its share of the chip."""
        engine = self.engine
        m, n, k = self.shape
        if UNKNOWN_SIZE in self.shape:
            return f"{engine.dtype} {engine.unit}"
        shape = f"{m}³" if m == n == k else f"{m}×{n}×{k}"
        sums = " fp16 sums" if engine.accumulate == "fp16" else ""
        return f"{shape} {engine.dtype} {engine.unit} {engine.kernel}{sums}"

    def columns(self) -> dict[str, AxisValue]:
        """Return its axes, by their columns' names. An imported op tells only its type and its unit."""
        if UNKNOWN_SIZE in self.shape:
            return {"dtype": self.engine.dtype, "unit": self.engine.unit}
        m, n, k = self.shape
        shape = {"size": m if m == n == k else None, "m": m, "n": n, "k": k}
        return {**vars(self.engine), **shape, "regime": self.regime, "sms": self.sms}

    def stored(self) -> dict[str, Any]:
        """Return the op as the plain dict by which a run's stored settings name it."""
        return asdict(self) | {"shape": list(self.shape)}

    def setting(self, settings: Sequence[Setting]) -> Setting | None:
        """Return the one among a run's settings that was found for this op, or None if there is none."""
        stored = self.stored()
        return next((setting for setting in settings if setting.op == stored), None)

    def as_run(self, settings: Sequence[Setting]) -> "GemmOp":
        """Return the op with the regime and the multiprocessors that a run's probes chose for it, if they chose any."""
        setting = self.setting(settings)
        return self if setting is None else GemmOp(self.engine, self.shape, setting.regime, setting.sms)


@dataclass(frozen=True)
class UserOperand:
    """What a run stores of a matrix from a user's file: where it is and its checksum, but not its values."""

    source: str
    """FILE, or FILE:NAME."""
    transposed: bool
    crc32: int
    """The checksum of its bytes on the device."""
    conversion: str | None
    """A sentence on how its values were converted to the GEMM's type, if they were."""


class GemmCell(Cell, frozen=True, tag="gemm"):
    """A cell that multiplies two matrices: its op, and the experiment, patterns or files that give its inputs."""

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
    """The ops to measure, in place of a time."""
    repeats: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1
    """Its trials in each round."""
    a_file: UserOperand | None = None
    b_file: UserOperand | None = None
    extra: bool = False
    """Whether it stands beside the plan's sweeps, and needs no reference."""
    kernel_revision: int = 1
    """The revision of the kernel that it was planned for. A nightly check starts a new baseline with each."""

    @cached_property
    def op(self) -> GemmOp:
        """The cell's engine, shape and share of the chip, without its inputs."""
        shape = (self.size, self.size, self.size) if isinstance(self.size, int) else self.size
        return GemmOp(Engine(self.dtype, self.unit, self.kernel, self.accumulate), shape, self.regime, self.sms)

    @cached_property
    def traits(self) -> Traits:
        m, n, k = self.op.shape
        return Traits(
            code=self.op,
            family=self.op,
            is_baseline=self.experiment == BASELINE,
            is_reference=self.experiment == REFERENCE,
            repeats=self.repeats,
            counted_ops=self.iterations,
            device_bytes=sum(compulsory_bytes(self.op.engine, self.op.shape)),
            stays_loaded=True,
            host_bytes=_HOST_BYTES_PER_ELEMENT * max(m * k, n * k, m * n),
            search_s=0.0 if self.sms else _SEARCH_S[self.regime],
            at_cap=self.regime == "full",
        )

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        op = self.op.as_run(settings)
        a = _operand_name(self.a_file, self.a)
        b = _operand_name(self.b_file, self.b)
        return Axes(
            workload="gemm",
            experiment=self.experiment,
            parameter=self.parameter,
            inputs={"a": a, "b": b},
            inputs_name=_operands_name(a, b),
            op=op.columns(),
            op_name=op.short_name,
        )

    def as_run(self, axes: Axes) -> "GemmCell":
        if self.sms is None:
            return self
        return msgspec.structs.replace(self, sms=axes.sms, regime=self.regime if axes.sms else "full")

    def notes(self) -> list[str]:
        return [file.conversion for file in (self.a_file, self.b_file) if file and file.conversion]

    def label(self, numbered: bool = False) -> str:
        numbered_label = super().label()
        if numbered:
            return numbered_label
        name = self.axes().experiment_label
        share = self.parameter or 0.0
        if name == "8-sort-rows":
            return "GEMM, sorted" if share == 1 else f"GEMM, {100 * share:g}% sorted"
        if name == "11-sparsity":
            return "GEMM, all zeros" if share == 1 else f"GEMM, {100 * share:g}% zeros"
        return f"GEMM, {'random' if name == BASELINE else numbered_label}"

    def op_label(self) -> str:
        return self.op.label

    def on_random_inputs(self, experiment: str = BASELINE) -> "GemmCell":
        """Return a cell of the same op whose inputs are random, under the name `experiment`."""
        cleared = dict.fromkeys(("parameter", "a", "b", "a_file", "b_file"))
        return msgspec.structs.replace(self, experiment=experiment, **cleared)


def _operand_name(file: UserOperand | None, steps: str | None) -> str | None:
    """Name one operand by the user's file, their pattern, or both. It is None if they gave neither."""
    if file is None:
        return steps
    return f"{PurePath(file.source).name}, {steps}" if steps else PurePath(file.source).name


def _operands_name(a: str | None, b: str | None) -> str:
    """Name the user's own files or patterns of A and B, and only once if they are the same."""
    if a == b:
        return a or ""
    return "; ".join(f"{side}: {inputs or 'random'}" for side, inputs in (("A", a), ("B", b)) if inputs is not None)
