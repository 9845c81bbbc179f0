"""Estimates how much of a tensor core switches for some operands, from a sample of pairs of their rows.

A step takes 32 bytes of k. A row of one operand is held at the multipliers, while the other's rows stream past.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from powerbench.workloads.gemm.number_formats import NumberFormat

TERMS = {
    "streamed_sign": "toggles of the streamed signs, from row to row",
    "streamed_exponent": "toggles of the streamed exponents",
    "streamed_mantissa": "toggles of the streamed mantissas",
    "held_rows": "toggles of the held operand, from row to row",
    "held_steps": "toggles of the held operand, from step to step of k",
    "streamed_steps": "toggles of the streamed operand, from step to step",
    "products": "products that are not zero",
    "multipliers": "toggles of the multipliers' partial products",
    "adders": "toggles of the aligned products",
    "sums": "toggles of the sums, from row to row",
    "sums_steps": "toggles of the sums, from step to step",
}
"""Each is a share, from 0 to 1. Models store these names, so their meanings never change."""
Words = NDArray[Any]
Streamed = Literal["A", "B"]
_ROW_PAIRS = 96
"""So many rows of each operand are sampled, each with the row after it."""
_HELD_STRIDE = 1
_STREAMED_STRIDE = 37
"""The operands' rows are sampled in different orders, so that a row does not always meet the one at its own place."""
_GOLDEN_RATIO = 0.6180339887
"""Its multiples move each sampled row by a different part of the spacing, so that the sample has no period."""
_SEGMENT_LENGTH = 512
_MOST_SEGMENTS = 8
"""Of a longer k, only so many evenly spaced segments are sampled."""
_STEP_BYTES = 32
_MULTIPLIED_MANTISSA_BITS = 10
"""Of a wider mantissa, only so many of the top bits are multiplied here."""
_ADDER_BITS = 25
"""The adders keep so many bits below the largest term."""
_SUM_BITS = 32
_EXPONENT_OF_ZERO = -9999
"""This is below any real exponent, so that a zero is never the largest term."""


@dataclass(frozen=True)
class _DecodedNumbers:
    """Words split into their fields. A float's magnitude is `significand` times two to the power of `exponent`."""

    significand: Words
    exponent: Words
    values: NDArray[np.float64]


def activity(a: Words, b: Words, form: NumberFormat, streamed: Streamed = "B") -> dict[str, float]:
    """Estimate how much each part of a tensor core switches for these operands, as a share for each of TERMS.

    `a` and `b` are words of bits, M and N by K. `streamed` is the one whose rows stream past the other's.
    """
    if streamed == "A":
        return activity(b, a, form)
    step_length = _STEP_BYTES // form.size_bytes
    a, next_a = _sample_row_pairs(a, _HELD_STRIDE, step_length)
    b, next_b = _sample_row_pairs(b, _STREAMED_STRIDE, step_length)
    toggled = b ^ next_b
    exponent_mask = form.sign_mask - 1 - form.mantissa_mask
    a_numbers, b_numbers, next_b_numbers = (_decode(words, form) for words in (a, b, next_b))
    adders, sums = _multiply_and_add(a_numbers, b_numbers, form)
    next_adders, next_sums = _multiply_and_add(a_numbers, next_b_numbers, form)
    significand_bits = _multiplied_mantissa_bits(form) + 1 if form.exponent_bits else form.width
    # Each set bit of A passes B's changes on.
    toggled_significands = b_numbers.significand ^ next_b_numbers.significand
    partial_product_toggles = np.bitwise_count(a_numbers.significand) * np.bitwise_count(toggled_significands)
    return {
        "streamed_sign": _set_bit_share(toggled & form.sign_mask, 1),
        "streamed_exponent": _set_bit_share(toggled & exponent_mask, form.exponent_bits or 1),
        "streamed_mantissa": _set_bit_share(toggled & form.mantissa_mask, form.mantissa_bits),
        "held_rows": _set_bit_share(a ^ next_a, form.width),
        "held_steps": _set_bit_share(a[:, 1:] ^ a[:, :-1], form.width),
        "streamed_steps": _set_bit_share(b[:, 1:] ^ b[:, :-1], form.width),
        "products": float(np.mean((a_numbers.significand != 0) & (b_numbers.significand != 0))),
        "multipliers": float(np.mean(partial_product_toggles)) / significand_bits**2,
        "adders": _set_bit_share(adders ^ next_adders, _ADDER_BITS if form.exponent_bits else 2 * form.width),
        "sums": _set_bit_share(sums ^ next_sums, _SUM_BITS),
        "sums_steps": _set_bit_share(sums[:, 1:] ^ sums[:, :-1], _SUM_BITS),
    }


def _set_bit_share(words: Words, field_bits: int) -> float:
    """Return the mean number of set bits in a word, as a share of a field of so many bits."""
    return float(np.bitwise_count(words).mean()) / field_bits


def _multiplied_mantissa_bits(form: NumberFormat) -> int:
    """Return how many of a float type's mantissa bits take part in the modelled multiplication."""
    return min(form.mantissa_bits, _MULTIPLIED_MANTISSA_BITS)


def _sample_row_pairs(words: Words, stride: int, step_length: int) -> Words:
    """Return two arrays: rows from all over a matrix, and the row after each.

    Each is indexed by row, by step, and by k within the step. k is padded with zeros, as the hardware does.
    """
    row_count, k = words.shape
    slots = np.arange(_ROW_PAIRS) * stride % _ROW_PAIRS
    jitter = slots * _GOLDEN_RATIO % 1
    first_rows = ((slots + jitter) / _ROW_PAIRS * (row_count - 1)).astype(np.intp)
    next_rows = (first_rows + 1) % row_count
    columns = np.arange(k)
    if k > _SEGMENT_LENGTH * _MOST_SEGMENTS:
        starts = np.linspace(0, k // _SEGMENT_LENGTH - 1, _MOST_SEGMENTS).astype(np.intp) * _SEGMENT_LENGTH
        columns = (starts[:, None] + np.arange(_SEGMENT_LENGTH)).ravel()
    rows = np.asarray(words[np.ix_(np.concatenate((first_rows, next_rows)), columns)])
    # Toggles from step to step need at least two steps.
    padding = max(-len(columns) % step_length, 2 * step_length - len(columns))
    return np.pad(rows, ((0, 0), (0, padding))).reshape(2, _ROW_PAIRS, -1, step_length)


def _decode(words: Words, form: NumberFormat) -> _DecodedNumbers:
    """Split words of bits into significands and exponents, and compute their values. Infinities become NaN."""
    if not form.exponent_bits:
        return _DecodedNumbers(significand=words, exponent=words, values=words.view(np.int8).astype(np.float64))
    kept_bits = _multiplied_mantissa_bits(form)
    exponent_field = ((words >> form.mantissa_bits) & ((1 << form.exponent_bits) - 1)).astype(np.int32)
    mantissa = ((words >> (form.mantissa_bits - kept_bits)) & ((1 << kept_bits) - 1)).astype(np.int32)
    leading_one = np.minimum(exponent_field, 1) << kept_bits
    significand = mantissa | leading_one
    bias = (1 << (form.exponent_bits - 1)) - 1
    exponent = np.maximum(exponent_field, 1) - bias - kept_bits
    is_negative = words >> (form.width - 1)
    with np.errstate(over="ignore"):
        values = np.ldexp(np.where(is_negative, -significand, significand), exponent, dtype=np.float64)
    values[form.non_finite(words << form.unused_bits)] = np.nan
    return _DecodedNumbers(significand, exponent, values)


def _multiply_and_add(a: _DecodedNumbers, b: _DecodedNumbers, form: NumberFormat) -> tuple[Words, Words]:
    """Return the bits of the products as the adders get them, and the bits of the running sums after each step.

    A float product is aligned to the largest term of its step. A sum that overflowed or is no number holds still.
    """
    with np.errstate(all="ignore"):
        products = a.values * b.values
        sums = np.cumsum(products.sum(axis=2), axis=1)
        if not form.exponent_bits:
            return products.astype(np.int16).view(np.uint16), sums.astype(np.int32).view(np.uint32)
        sums = sums.astype(np.float32)
    sums[np.logical_or.accumulate(~np.isfinite(sums), axis=1)] = 0
    significands = a.significand * b.significand
    fraction_bits = 2 * _multiplied_mantissa_bits(form)
    product_exponents = np.where(significands != 0, a.exponent + b.exponent + fraction_bits, _EXPONENT_OF_ZERO)
    sum_exponents = np.where(sums != 0, np.frexp(sums)[1] - 1, _EXPONENT_OF_ZERO)
    earlier_sum_exponents = np.pad(sum_exponents[:, :-1], ((0, 0), (1, 0)), constant_values=_EXPONENT_OF_ZERO)
    largest_exponents = np.maximum(product_exponents.max(axis=2), earlier_sum_exponents)[..., None]
    widened = significands << (_ADDER_BITS - 1 - fraction_bits)
    return widened >> np.minimum(largest_exponents - product_exponents, 31), sums.view(np.uint32)
