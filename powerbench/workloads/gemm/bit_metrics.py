"""Counts the bits of a GEMM's inputs, as the device stores them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.bits import Bits, OperandBits
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype, NumberFormat

_STORED_DIGITS = 6
"""Metrics are rounded to so many digits, since each trial stores them."""


def bit_metrics(a: NDArray[Any], b: NDArray[Any], dtype: Dtype) -> Bits:
    """Return the bit metrics of both operands, and the share of bits in which they agree. They are M and N by K."""
    form = FORMATS[dtype]
    rows = min(len(a), len(b))
    differing = form.bits_of(a[:rows]) ^ form.bits_of(b[:rows])
    alignment = 1 - _count_set_bits(differing) / differing.size / form.width
    return Bits(operand_bits(a, form), operand_bits(b, form), round(alignment, _STORED_DIGITS))


def operand_bits(stored: NDArray[Any], form: NumberFormat) -> OperandBits:
    """Return the Hamming weight, toggle rates, and shares of zeros and non-finite values of a matrix, M or N by K."""
    bits = form.bits_of(stored)

    def per_element(count: int | np.integer[Any]) -> float:
        """Divide a count by the number of elements, and round it for storing."""
        return float(f"{count / bits.size:.{_STORED_DIGITS}g}")

    # A float's zero may have either sign.
    magnitude = bits & (form.sign_mask - 1) if form.exponent_bits else bits
    return OperandBits(
        per_element(_count_set_bits(bits)),
        per_element(bits.size - np.count_nonzero(magnitude)),
        per_element(np.count_nonzero(form.non_finite(stored))),
        *_toggle_rates(bits[:, 1:] ^ bits[:, :-1], form),
        *_toggle_rates(bits[1:] ^ bits[:-1], form),
    )


def _toggle_rates(
    changed: NDArray[Any], form: NumberFormat
) -> tuple[float | None, float | None, float | None, float | None]:
    """Return the share of bits that toggle in the whole word, the sign, the exponent and the mantissa.

    `changed` is the XOR of neighbouring elements.
    """

    def rate(toggles: int, field_bits: int) -> float | None:
        """Return the toggles per bit of a field, or None if there is no such field or no neighbours."""
        return round(toggles / changed.size / field_bits, _STORED_DIGITS) if changed.size and field_bits else None

    total = _count_set_bits(changed)
    sign = _count_set_bits(changed & form.sign_mask)
    mantissa = _count_set_bits(changed & form.mantissa_mask)
    exponent = total - sign - mantissa
    return (
        rate(total, form.width),
        rate(sign, 1),
        rate(exponent, form.exponent_bits),
        rate(mantissa, form.mantissa_bits),
    )


def _count_set_bits(words: NDArray[Any]) -> int:
    """Return the number of set bits in a whole array. It counts eight bytes at a time, for speed."""
    octets = words.reshape(-1).view(np.uint8)
    aligned_bytes = len(octets) // 8 * 8
    parts = octets[:aligned_bytes].view(np.uint64), octets[aligned_bytes:]
    return sum(int(np.bitwise_count(part).sum()) for part in parts)
