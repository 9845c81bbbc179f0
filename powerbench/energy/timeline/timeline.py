"""True power over time, reconstructed as steps. Every window is read off one timeline, so adjacent windows add up."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Bools, Floats
from powerbench.energy.arrays import running_integral

GAP_PERIODS = 4.5
"""A source that is silent for more periods than this has a gap. A few lost updates only coarsen the shape."""
_LEAST_W = 0.001
"""A running total rises by at least this, so that any part of it can be divided by."""


@dataclass(frozen=True)
class SensedPower:
    """Power as a source gave it, at the times that its readings stand for."""

    t_s: Floats
    power_w: Floats
    time_sigma_s: Floats
    """The standard error of each time, beyond the sensor's usual one."""
    edges_s: Floats | None = None
    """The edges of the periods that the values are means of, or None if they are samples."""


@dataclass(frozen=True)
class CounterPolls:
    """The energy counter's values, and when the call for each returned."""

    t_s: Floats
    energy_j: Floats
    period_s: float


@dataclass(frozen=True)
class CounterRises:
    """The joules by which the energy counter rose in each of some intervals of time."""

    start_s: Floats
    end_s: Floats
    energy_j: Floats


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """Power over time, in pieces of constant power. Piece i runs from `edges_s[i]` to `edges_s[i + 1]`."""

    method: str
    response: Response
    edges_s: Floats
    power_w: Floats
    time_sigma_s: Floats
    """The extra standard error in the time of a step in the piece, because a reading was late or lost."""
    gain: Floats
    """The counter's energy over that of the power readings, or 1 where there are not both."""
    gap: Bools
    """Whether the piece's shape was not seen, so that `power_w` is its mean at best."""
    guessed: Bools
    """Whether its total was not seen either, so that `power_w` is a guess."""
    level_sigma_w: Floats
    """A standard error of `power_w` that does not average out along the pieces."""
    aliasing_sigma_w: Floats
    """The standard error of aliasing that the counter has shown in the samples."""
    sensed: SensedPower
    follows_counter: bool = False
    """Whether it follows the counter's every few updates. The counter sees all of the time, so it cannot alias."""
    counter_polls: CounterPolls | None = None
    """The counter's readings, in a sample buffer's timeline. Only such a timeline sees enough to fit a burst."""
    counter_rises: CounterRises | None = None
    """The counter's rises that a sample buffer's timeline was scaled to, on the clock of its samples."""

    def pieces(self, start_s: float, end_s: float) -> slice:
        """Return the pieces that a window touches, or the nearest piece if it lies outside the timeline."""
        edges_s, count = self.edges_s.data, len(self.power_w)
        first = min(max(bisect_right(edges_s, start_s) - 1, 0), count - 1)
        return slice(first, min(max(bisect_left(edges_s, end_s), first + 1), count))

    def overlap(self, start_s: float, end_s: float) -> tuple[slice, Floats]:
        """Return the pieces that a window touches, and how many of its seconds lie in each."""
        pieces = self.pieces(start_s, end_s)
        edges_s = self.edges_s[pieces.start : pieces.stop + 1].clip(start_s, end_s)
        return pieces, edges_s[1:] - edges_s[:-1]

    def power_range_w(self, t_s: float, reach_s: float) -> float:
        """Return the highest power less the lowest, within `reach_s` of a time."""
        return float(np.ptp(self.power_w[self.pieces(t_s - reach_s, t_s + reach_s)]))

    def cumulative_j(self, t_s: Floats) -> Floats:
        """Return the joules from the first of some sorted times up to each. Beyond its ends, power stays as it was."""
        pieces = self.pieces(t_s[0], t_s[-1])
        edges_s = self.edges_s[pieces.start : pieces.stop + 1].copy()
        edges_s[0] = min(edges_s[0], t_s[0])
        edges_s[-1] = max(edges_s[-1], t_s[-1])
        total_j = running_integral(edges_s, np.maximum(self.power_w[pieces], _LEAST_W))(t_s)
        return np.asarray(total_j - total_j[0])
