"""The types that a GEMM's inputs can have, bit by bit."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Dtype = Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8"]


def numpy_type(name: str) -> np.dtype[Any]:
    """Return the NumPy dtype of this name, taking it from ml_dtypes if NumPy itself has none."""
    # ml_dtypes can take over a second to import, and only bf16 and fp8 need it.
    dtype: np.dtype[Any] = np.dtype(getattr(np, name, None) or getattr(import_module("ml_dtypes"), name))
    return dtype


@dataclass(frozen=True)
class NumberFormat:
    """The layout of one type's bits, with conversions between its values and its bits.

    From the top, it has a sign bit, the exponent, the mantissa, and for tf32 the unused rest of its 32 bits.
    """

    name: str
    """NumPy's name for the type that holds it."""
    size_bytes: int
    exponent_bits: int
    mantissa_bits: int
    sigma: float
    """The standard deviation of the default draw."""
    saturates: tuple[float, float] | None = None
    """The range that values are clipped to, for a type that has no infinity."""

    @property
    def storage(self) -> np.dtype[Any]:
        """The NumPy dtype in which the device stores these values."""
        return numpy_type(self.name)

    @property
    def width(self) -> int:
        """The number of bits that carry a value: its sign, exponent and mantissa."""
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def unused_bits(self) -> int:
        """The number of low bits in a stored value that carry nothing. Only tf32 has any."""
        return 8 * self.size_bytes - self.width

    @property
    def word(self) -> np.dtype[Any]:
        """The unsigned integer dtype of the same size as a stored value."""
        return np.dtype(f"u{self.size_bytes}")

    @property
    def sign_mask(self) -> int:
        """The word in which only the sign bit is set, as `bits_of` places it."""
        return 1 << (self.width - 1)

    @property
    def mantissa_mask(self) -> int:
        """The word in which only the mantissa's bits are set, as `bits_of` places them."""
        return (1 << self.mantissa_bits) - 1

    def to_bits(self, values: NDArray[np.float32]) -> NDArray[Any]:
        """Round float32 values to this type, ties to even, and return their bits at the low end of unsigned words."""
        if self.saturates:
            values = np.clip(values, *self.saturates)
        if not self.exponent_bits:
            values = np.rint(values)
        with np.errstate(over="ignore"):
            bits = values.astype(self.storage).view(self.word)
        if unused := self.unused_bits:
            # Rounding another NaN's payload could carry into the sign, or leave an infinity.
            bits = np.where(np.isnan(values), np.float32("nan").view(self.word), bits)
            just_under_half = (1 << (unused - 1)) - 1
            is_odd = (bits >> unused) & 1
            bits = (bits + just_under_half + is_odd) >> unused
        return bits

    def from_bits(self, bits: NDArray[Any]) -> NDArray[Any]:
        """Return the stored values that these words of bits stand for. It is the inverse of `bits_of`."""
        return (bits << self.unused_bits if self.unused_bits else bits).view(self.storage)

    def bits_of(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Return the bits of values that already have this type, at the low end of unsigned words."""
        return stored.view(self.word) >> self.unused_bits if self.unused_bits else stored.view(self.word)

    def non_finite(self, stored: NDArray[Any]) -> NDArray[np.bool_]:
        """Return a mask of the values that are infinite or NaN.

        It is read from the bits, which is many times faster than NumPy's test of a narrow float.
        """
        if not self.exponent_bits:
            return np.zeros(stored.shape, bool)
        magnitude_mask = self.sign_mask - 1
        # A type that saturates has no infinity, and only one NaN.
        least_non_finite = magnitude_mask if self.saturates else magnitude_mask - self.mantissa_mask
        return np.asarray((self.bits_of(stored) & magnitude_mask) >= least_non_finite)


FORMATS: dict[Dtype, NumberFormat] = {
    "fp64": NumberFormat("float64", size_bytes=8, exponent_bits=11, mantissa_bits=52, sigma=1024),
    "fp32": NumberFormat("float32", size_bytes=4, exponent_bits=8, mantissa_bits=23, sigma=1024),
    "tf32": NumberFormat("float32", size_bytes=4, exponent_bits=8, mantissa_bits=10, sigma=1024),
    "fp16": NumberFormat("float16", size_bytes=2, exponent_bits=5, mantissa_bits=10, sigma=1024),
    "bf16": NumberFormat("bfloat16", size_bytes=2, exponent_bits=8, mantissa_bits=7, sigma=1024),
    "fp8": NumberFormat(
        "float8_e4m3fn", size_bytes=1, exponent_bits=4, mantissa_bits=3, sigma=32, saturates=(-448, 448)
    ),
    "int8": NumberFormat("int8", size_bytes=1, exponent_bits=0, mantissa_bits=7, sigma=32, saturates=(-128, 127)),
}
