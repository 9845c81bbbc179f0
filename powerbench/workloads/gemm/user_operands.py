"""A user's tensor as an operand of C = A·B."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.workloads.gemm.cell import UserOperand
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype, numpy_type
from powerbench.workloads.gemm.tensor_files import open_tensor, type_name

Side = Literal["A", "B"]


@dataclass(frozen=True)
class Tensor:
    """A matrix from a user's file, opened as operand A or B of a GEMM."""

    source: str
    transposed: bool
    side: Side
    rows: NDArray[Any]
    """The matrix as M or N by K, in the file's own type."""

    @property
    def name(self) -> str:
        """The operand's name in a message, such as "A (x.npy)"."""
        return printable(f"{self.side} ({self.source})")

    @property
    def dtype(self) -> Dtype | None:
        """The GEMM type that the file's values have, or None if no GEMM has their type."""
        return next((name for name, form in FORMATS.items() if form.name == type_name(self.rows)), None)

    @property
    def type_name(self) -> str:
        """The name of the file's type in a message: a GEMM's name for it, or else NumPy's."""
        return self.dtype or type_name(self.rows)

    def bits(self, dtype: Dtype) -> tuple[NDArray[Any], str | None]:
        """Return the matrix's bits in `dtype`, with a sentence on any conversion. With none, they stay mapped."""
        form = FORMATS[dtype]
        if (self.dtype == dtype and self.rows.dtype.isnative) or self._holds_bare_bytes(dtype):
            return self.rows.view(form.word), None
        stored, record = self.operand(dtype)
        return form.bits_of(stored), record.conversion

    def operand(self, dtype: Dtype) -> tuple[NDArray[Any], UserOperand]:
        """Return the matrix in `dtype` as the device stores it, with the record that a run keeps of it.

        A conversion may round, but never makes other numbers.
        """
        form = FORMATS[dtype]
        rows = self.rows
        conversion = None
        if self._holds_bare_bytes(dtype):
            rows = rows.view(form.storage)
        elif type_name(rows).startswith("void"):
            raise PowerbenchError(f"{self.name} holds bare bytes, which are read only as bf16 or fp8. Give that dtype.")
        elif rows.dtype.metadata:
            rows = rows.view(numpy_type(type_name(rows)))
        if rows.dtype.name == form.storage.name and not form.unused_bits:
            stored = np.array(rows, form.storage, order="C")
        else:
            source_type = np.float64 if dtype == "fp64" else np.float32
            values: NDArray[Any] = np.array(rows, np.float64 if rows.itemsize > 4 else source_type, order="C")
            with np.errstate(all="ignore"):
                stored = form.from_bits(form.to_bits(values.astype(source_type, copy=False)))
            conversion = self._describe_conversion(values, stored.astype(values.dtype), dtype)
        checksum = zlib.crc32(stored.view(np.uint8).data)
        return stored, UserOperand(self.source, self.transposed, checksum, conversion)

    def _holds_bare_bytes(self, dtype: Dtype) -> bool:
        """Whether the file holds this type as bare bytes, which is how NumPy saves bf16 and fp8."""
        return dtype in ("bf16", "fp8") and type_name(self.rows) == f"void{FORMATS[dtype].width}"

    def _describe_conversion(self, before: NDArray[Any], after: NDArray[Any], dtype: Dtype) -> str:
        """Return a sentence on how much a conversion rounded. Raise if `dtype` cannot hold the values."""
        form = FORMATS[dtype]
        finite = np.isfinite(before)
        changed = (before != after) & ~(np.isnan(before) & np.isnan(after))
        if not form.exponent_bits and changed.any():
            raise PowerbenchError(
                f"{self.name} has values that are no whole numbers from -128 to 127. Quantize it first."
            )
        # A float type that saturates clips a value that any other would turn into an infinity.
        too_large = np.abs(before) > form.saturates[1] if form.saturates and form.exponent_bits else ~np.isfinite(after)
        if (finite & too_large).any():
            raise PowerbenchError(
                f"{self.name} reaches {np.abs(before[finite]).max():g}, which {dtype} cannot hold. Scale it first."
            )
        sentence = f"{self.name} was converted from {self.type_name} to {dtype}"
        if not changed.any():
            return f"{sentence}, exactly."
        lost = changed & (after == 0)
        return f"{sentence}: {changed.mean():.1%} of its values were rounded, and {lost.mean():.1%} to zero."


def read_tensor(source: str, transposed: bool, side: Side) -> Tensor:
    """Open a user's file as operand A or B of a GEMM.

    A is M by K, with any leading axes as rows, and B is K by N. A vector is a row of A, or a column of B.
    """
    array = open_tensor(source)
    if array.ndim == 0 or (array.ndim > 2 and (side == "B" or transposed)):
        raise PowerbenchError(printable(f"{side} ({source}) has the shape {array.shape}, and must be a matrix"))
    k_comes_first = array.ndim == 2 and (side == "B") != transposed
    rows = array.T if k_comes_first else array.reshape(-1, array.shape[-1])
    return Tensor(source, transposed, side, rows)


def load_operand(planned: UserOperand, side: Side, dtype: Dtype) -> NDArray[Any]:
    """Read a planned operand from its file again, as the device stores it. Raise if its checksum has changed."""
    stored, current = read_tensor(planned.source, planned.transposed, side).operand(dtype)
    if current.crc32 != planned.crc32:
        raise PowerbenchError(printable(f"{planned.source} has changed since the run began. Start a new run."))
    return stored


def check_shapes(a: Tensor, b: Tensor) -> None:
    """Raise PowerbenchError unless the two matrices have the same K, and so can be multiplied."""
    m, a_k = a.rows.shape
    n, b_k = b.rows.shape
    if a_k != b_k:
        message = f"{a.name} is {m}×{a_k} and {b.name} is {b_k}×{n}, which do not multiply."
        if n == a_k:
            message += " B is N by K, as a linear layer's weights are: add --transpose-b, or `transpose_b = true`."
        raise PowerbenchError(message)


def common_dtype(tensors: Sequence[Tensor]) -> Dtype:
    """Return the GEMM type that these tensors share, and raise if they share none.

    No GEMM multiplies float8_e5m2, so that counts as fp16, which holds it exactly.
    """
    dtypes: set[Dtype | None] = {"fp16" if tensor.type_name == "float8_e5m2" else tensor.dtype for tensor in tensors}
    dtype, *others = dtypes
    if others or dtype is None:
        types = " and ".join(f"{tensor.name} is {tensor.type_name}" for tensor in tensors)
        raise PowerbenchError(f"{types}. Give the dtype to multiply in.")
    return dtype
