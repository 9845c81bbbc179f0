"""Cuts time into pieces at every mark, and tells which pieces are the same phase of a program."""

from typing import NamedTuple, Self

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.trace import Floats, Ints

_OUTER_NS = NS
"""The time before the first mark and after the last gets a piece of this length."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)
"""An odd multiplier that spreads small numbers over all 64 bits: 2⁶⁴ over the golden ratio."""


class Pieces(NamedTuple):
    """The spans between consecutive marks. Piece i runs from `edges_ns[i]` to `edges_ns[i + 1]`."""

    edges_ns: Ints
    phase: Ints
    """A number that is equal for pieces in which the same names are open, and that follow the same mark."""

    @property
    def seconds(self) -> Floats:
        """The length of each piece."""
        return np.diff(self.edges_ns) / NS

    def part(self, first: int, end: int) -> Self:
        """Return the pieces from index `first` up to `end`."""
        return self._replace(edges_ns=self.edges_ns[first : end + 1], phase=self.phase[first:end])


def cut_into_pieces(name: Ints, start_ns: Ints, end_ns: Ints, long_s: float) -> Pieces:
    """Return the pieces between the marks of some windows, whose names are given as numbers.

    The mark that a piece follows counts too, so that the unmarked work after `forward` is not taken for that after
    `backward`. Pieces longer than `long_s` are never the same phase as shorter ones.
    """
    code = _scrambled(name.astype(np.uint64) + np.uint64(1))
    marks_ns = np.concatenate((end_ns, start_ns))
    order = np.argsort(marks_ns, kind="stable")
    marks_ns = marks_ns[order]
    # The codes of the open windows add up to a number that stands for all of them. Sums wrap around at 2⁶⁴.
    changes = np.concatenate((-code, code))[order]
    phase = np.cumsum(changes) + _scrambled(changes)
    is_last_at_its_time = np.append(marks_ns[1:] > marks_ns[:-1], True)
    marks_ns = marks_ns[is_last_at_its_time]
    edges_ns = np.concatenate(([marks_ns[0] - _OUTER_NS], marks_ns, [marks_ns[-1] + _OUTER_NS]))
    phase = np.append(np.uint64(0), phase[is_last_at_its_time]) + (np.diff(edges_ns) > long_s * NS)
    return Pieces(edges_ns, phase.view(np.int64))


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """Return numbers that look random, so that no two sums of a few of them are equal by chance."""
    mixed = numbers * _MIXER
    return np.asarray((mixed ^ (mixed >> np.uint64(29))) * _MIXER)
