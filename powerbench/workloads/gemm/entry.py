"""A plan's [[gemm]] table, and how it is fitted to the user's own matrices."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from powerbench.campaign.plan_schema import Axis, FileName, Iterations, Points
from powerbench.core.errors import PowerbenchError
from powerbench.core.setting import Regime
from powerbench.workloads.gemm.engines import KernelName, Sum, Unit
from powerbench.workloads.gemm.number_formats import Dtype
from powerbench.workloads.gemm.patterns import LONGEST_PATTERN
from powerbench.workloads.gemm.user_operands import Tensor, check_shapes, common_dtype, read_tensor

Experiments = Axis[Annotated[str, Meta(min_length=1, max_length=80)] | int]
Parameters = Axis[Annotated[float, Meta(ge=-1e30, le=1e30)]]
PatternText = Annotated[str, Meta(max_length=LONGEST_PATTERN)]
_Side = Annotated[int, Meta(ge=1, le=16384)]
_Share = Literal["eighth", "quarter", "three-eighths", "three-quarters"]
ChipParts = Axis[Annotated[int, Meta(ge=1, le=1024)] | _Share]
CHIP_SHARES = {"eighth": 1 / 8, "quarter": 1 / 4, "three-eighths": 3 / 8, "three-quarters": 3 / 4}
"""The parts of a chip that `sms` can name."""


class GemmEntry(Struct, forbid_unknown_fields=True):
    """The keys of one [[gemm]] table in a plan. An `Axis` takes one value or a list of them."""

    experiment: Experiments = None
    parameter: Parameters = None
    points: Points | None = None
    pattern: PatternText | None = None
    a: PatternText | None = None
    b: PatternText | None = None
    a_file: FileName | None = None
    b_file: FileName | None = None
    transpose_a: bool = False
    transpose_b: bool = False
    dtype: Axis[Dtype] = None
    unit: Axis[Unit] = None
    kernel: Axis[KernelName] = None
    accumulate: Axis[Sum] = None
    size: Axis[_Side] = None
    m: Axis[_Side] = None
    n: Axis[_Side] = None
    k: Axis[_Side] = None
    regime: Axis[Regime] = None
    sms: ChipParts = None
    iterations: Iterations | None = None
    extra: bool = False


def user_tensors(entry: GemmEntry) -> tuple[Tensor | None, Tensor | None]:
    """Open the files that a [[gemm]] table names for A and for B. An operand with no file gives None."""
    for side, file, transposed in (("a", entry.a_file, entry.transpose_a), ("b", entry.b_file, entry.transpose_b)):
        if file is None and transposed:
            raise PowerbenchError(f"`transpose_{side}` turns a file's matrix, and {side.upper()} has no file")
    return (
        None if entry.a_file is None else read_tensor(entry.a_file, entry.transpose_a, "A"),
        None if entry.b_file is None else read_tensor(entry.b_file, entry.transpose_b, "B"),
    )


def with_shape_of_files(entry: GemmEntry, a: Tensor | None, b: Tensor | None) -> GemmEntry:
    """Return the table with M, N and K from the user's matrices, and with their type unless it names one."""
    tensors = [tensor for tensor in (a, b) if tensor is not None]
    if a and b:
        check_shapes(a, b)
    sides = {"m": a and len(a.rows), "n": b and len(b.rows), "k": tensors[0].rows.shape[1]}
    sides = {name: side for name, side in sides.items() if side}
    for name, side in sides.items():
        if getattr(entry, name) not in (None, side, [side]):
            raise PowerbenchError(f"`{name}` is {side} by the files' shapes. Leave it out.")
    if a and b and entry.size is not None:
        raise PowerbenchError("the files' shapes give the size. Leave it out.")
    return replace(entry, dtype=entry.dtype or common_dtype(tensors), **sides)
