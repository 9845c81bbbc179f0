"""The steps of a pattern.

A value step rearranges or replaces a matrix's float32 values, and may change its argument. A bit step changes words
that each hold an element's `width` bits at their low end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Words = NDArray[Any]
_FLIP_MASKS = 1 << 16
"""Shuffling bits for every element would take seconds, so elements pick from this many shuffles."""


@dataclass(frozen=True)
class Context:
    """What a value step may need besides its matrix and its amount."""

    rng: np.random.Generator
    k_axis: int = 0
    """The matrix's axis along which a product is summed."""
    block: int = 16
    """The side of a block."""


@dataclass(frozen=True)
class ValueStep:
    """A step that changes a matrix's values: its function, and the range of amounts that it takes."""

    apply: Callable[[Matrix, float, Context], Matrix]
    least: float = 0
    most: float = 1
    whole: bool = False


def _smallest_first(rows: Matrix, share: float) -> Matrix:
    """Partly sort each row: its smallest `share` comes first, ascending, and the rest keeps its order."""
    count = round(share * rows.shape[1])
    if count == 0:
        return rows
    ascending = np.sort(rows, axis=1)
    if count == rows.shape[1]:
        return ascending
    last = ascending[:, count - 1 : count]
    taken = rows <= last
    for row in np.flatnonzero(np.count_nonzero(taken, axis=1) > count):
        # Of the values equal to the last that is taken, the earliest go.
        tied = np.flatnonzero(rows[row] == last[row])
        surplus = np.count_nonzero(taken[row]) - count
        taken[row, tied[-surplus:]] = False
    ascending[:, count:] = rows[~taken].reshape(len(rows), -1)
    return ascending


def sort_rows(matrix: Matrix, share: float, _: Context) -> Matrix:
    """Sort the smallest `share` of the whole matrix to its start, and lay the result out row by row."""
    return _smallest_first(matrix.reshape(1, -1), share).reshape(matrix.shape)


def sort_columns(matrix: Matrix, share: float, _: Context) -> Matrix:
    """Sort the smallest `share` of the whole matrix to its start, and lay the result out column by column."""
    return _smallest_first(matrix.reshape(1, -1), share).reshape(matrix.shape, order="F")


def sort_within_rows(matrix: Matrix, share: float, _: Context) -> Matrix:
    """Sort the smallest `share` of each row to the start of that row."""
    return _smallest_first(matrix, share)


def sparsity(matrix: Matrix, share: float, context: Context) -> Matrix:
    """Set exactly `share` of the elements to +0, at random places."""
    return np.where(_random_mask(matrix.shape, share, context.rng), np.float32(0), matrix)


def block_sparsity(matrix: Matrix, share: float, context: Context) -> Matrix:
    """Set exactly `share` of the square blocks to +0, at random places. Those at the far edges may be smaller."""
    rows, columns = (np.arange(side) // context.block for side in matrix.shape)
    zeroed = _random_mask((rows[-1] + 1, columns[-1] + 1), share, context.rng)
    return np.where(zeroed[np.ix_(rows, columns)], np.float32(0), matrix)


def keep_of_4(matrix: Matrix, count: float, context: Context) -> Matrix:
    """Keep the `count` largest in magnitude of each four neighbours along k, and set the others to +0."""
    along_k = np.moveaxis(matrix, context.k_axis, 0)
    sizes = np.pad(np.nan_to_num(np.abs(along_k), nan=np.inf), ((0, -len(along_k) % 4), (0, 0)))
    fours = sizes.reshape(-1, 4, sizes.shape[1])
    ranks = []
    for place in range(4):
        # Of equal sizes the earliest stays, so that every machine prunes alike.
        ahead_before = (fours[:, :place] >= fours[:, [place]]).sum(axis=1)
        ahead_after = (fours[:, place:] > fours[:, [place]]).sum(axis=1)
        ranks.append(ahead_before + ahead_after)
    pruned = np.stack(ranks, axis=1).reshape(sizes.shape)[: len(along_k)] >= count
    return np.where(np.moveaxis(pruned, 0, context.k_axis), np.float32(0), matrix)


def quantize(matrix: Matrix, levels: float, _: Context) -> Matrix:
    """Round each finite value to the nearest of so many evenly spaced levels, which span them all and include 0."""
    finite = np.isfinite(matrix)
    low = float(np.min(matrix, where=finite, initial=0))
    high = float(np.max(matrix, where=finite, initial=0))
    step = (high - low) / (levels - 1) or 1.0
    first = round(low / step)
    # Adding 0 turns -0 into +0.
    rounded = np.clip(np.rint(matrix.astype(np.float64) / step), first, first + levels - 1) * step + 0.0
    return np.where(finite, rounded, matrix).astype(matrix.dtype)


def _random_mask(shape: tuple[int, ...], share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return a mask that is true at exactly `share` of its places, chosen at random."""
    chosen = rng.random(np.prod(shape), np.float32) < share
    # Tossing a coin for each is quick and nearly right. A random few then make the count exact.
    surplus = np.count_nonzero(chosen) - round(share * chosen.size)
    if surplus:
        candidates = np.flatnonzero(chosen == (surplus > 0))
        chosen[rng.choice(candidates, abs(surplus), replace=False)] ^= True
    return chosen.reshape(shape)


VALUE_STEPS = {
    "sort-rows": ValueStep(sort_rows),
    "sort-columns": ValueStep(sort_columns),
    "sort-within-rows": ValueStep(sort_within_rows),
    "sparsity": ValueStep(sparsity),
    "block-sparsity": ValueStep(block_sparsity),
    "keep-of-4": ValueStep(keep_of_4, least=0, most=4, whole=True),
    "quantize": ValueStep(quantize, least=2, most=2**24, whole=True),
}


def flip_bits(words: Words, count: int, width: int, rng: np.random.Generator) -> Words:
    """Flip exactly `count` bits of each element, at random places."""
    places = np.tile(np.arange(width, dtype=words.dtype), (min(words.size, _FLIP_MASKS), 1))
    masks = (words.dtype.type(1) << rng.permuted(places, axis=1)[:, :count]).sum(axis=1, dtype=words.dtype)
    picks = rng.integers(_FLIP_MASKS, size=words.size, dtype=np.uint16) if words.size > _FLIP_MASKS else slice(None)
    return np.asarray(words ^ masks[picks].reshape(words.shape))


def random_low_bits(words: Words, count: int, width: int, rng: np.random.Generator) -> Words:
    """Make the lowest `count` bits of each element random."""
    return np.asarray(words ^ rng.integers(1 << count, size=words.shape, dtype=words.dtype))


def random_high_bits(words: Words, count: int, width: int, rng: np.random.Generator) -> Words:
    """Make the highest `count` bits of each element random."""
    noise = rng.integers(1 << count, size=words.shape, dtype=words.dtype)
    return np.asarray(words ^ (noise << (width - max(count, 1))))


def clear_low_bits(words: Words, count: int, width: int, _: np.random.Generator) -> Words:
    """Set the lowest `count` bits of each element to zero."""
    return words & ((1 << width) - (1 << count))


def clear_high_bits(words: Words, count: int, width: int, _: np.random.Generator) -> Words:
    """Set the highest `count` bits of each element to zero."""
    return words & ((1 << (width - count)) - 1)


BIT_STEPS: dict[str, Callable[[Words, int, int, np.random.Generator], Words]] = {
    "flip-bits": flip_bits,
    "random-low-bits": random_low_bits,
    "random-high-bits": random_high_bits,
    "clear-low-bits": clear_low_bits,
    "clear-high-bits": clear_high_bits,
}
"""Each takes a number of bits, up to the type's width."""
