"""A reconstruction of true power as steps. Every window is read off one, so windows add up."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from powerbench.core.energy import Energy
from powerbench.core.flags import Flag, in_order
from powerbench.core.response import Response
from powerbench.core.trace import Bools, Floats
from powerbench.energy.allowances import allow_for_aliasing, allow_for_disagreement, allow_for_gap
from powerbench.energy.sensor_model.grid import integral
from powerbench.energy.timeline.burst import BURST_SUFFIX, Burst, fit_burst, longest_burst_s
from powerbench.energy.timeline.burst_readings import CounterPolls, SensedPower
from powerbench.energy.timeline.steps import LEAST_STEP

_FLOOR = 0.0008
"""The share by which sources that agree still differ."""
_NOISE = 0.006
"""The scatter of one reading, as a share of it."""
_LOAD_CHANGE = 0.3
"""The smallest step that shows a change of load, as a share of its higher side. Steady loads ripple by less."""
_INNER, _CROWDED, _RESTLESS = 0.12, 0.15, 0.3
"""The standard errors, in periods, of a step: inside a window, close to another, and one of many around a mark."""
_LEAST_W = 0.001
_UNSEEN = 0.5
"""The standard error of power that was not seen, as a share of the power assumed."""


@dataclass(frozen=True)
class Timeline:
    """Power over time, in level pieces. Piece i runs from `edges_s[i]` to `edges_s[i + 1]`."""

    method: str
    response: Response
    edges_s: Floats
    power_w: Floats
    blur_s: Floats
    """How much less well than usual a step in the piece is placed, because a reading was late or lost."""
    gain: Floats
    """The counter's energy over that of the power readings, or 1 where there are not both."""
    gap: Bools
    """The piece's shape was not seen: `power_w` is its mean at best."""
    blind: Bools
    """Nor was its total: `power_w` is a guess."""
    doubt_w: Floats
    """A standard error that does not average out along the pieces."""
    aliasing_w: Floats
    """The standard error of aliasing that the counter has shown in the samples."""
    seen: SensedPower
    polls: CounterPolls | None = None
    """The counter's readings, beside a sample buffer. Only such a timeline sees enough to fit a burst."""

    def energy(self, start_s: float, end_s: float, ceiling_w: float = 0.0) -> Energy:
        """A window's energy. One that was mostly unseen gets no figure. Unseen power may be up to `ceiling_w`."""
        duration_s, flags = end_s - start_s, set[Flag]()
        low_s, high_s = max(start_s, self.edges_s[0]), min(end_s, self.edges_s[-1])
        pieces, seconds = self._overlap(low_s, high_s)
        power_w = self.power_w[pieces]
        outside_s = duration_s - max(high_s - low_s, 0.0)
        has_gap = self.gap[pieces].any() or outside_s > min(self.response.period_s, duration_s / 4)
        if seconds[self.blind[pieces]].sum() + outside_s > duration_s / 2:
            return Energy(duration_s, flags=(Flag.SENSOR_GAP,))
        aliasing_j = _dot(self.aliasing_w[pieces], seconds)

        (start_j, start_variance), (end_j, end_variance) = self._edge(low_s), self._edge(high_s)
        beyond_j = power_w[0] * (low_s - start_s) + power_w[-1] * (end_s - high_s)
        method, joules = self.method, float(_dot(power_w, seconds) + end_j - start_j + beyond_j)
        inner_steps_w, doubt_j = np.diff(power_w)[1:-1], _dot(self.doubt_w[pieces], seconds)
        variance = (
            min(start_variance + end_variance, (_UNSEEN * joules) ** 2)
            + _dot(inner_steps_w, inner_steps_w) * (self.response.edge_error_s / 2) ** 2
            + _dot(power_w**2, seconds) * self.response.period_s * _NOISE**2
            + doubt_j**2
            + (0.0 if has_gap else _UNSEEN * beyond_j) ** 2
            + (_FLOOR * joules) ** 2
        )
        if self.polls is not None:
            variance += self._unevenness_variance(start_s, end_s)
        # A lost sample can hide half of a burst, and so make the sources disagree. The fit is needed most there.
        if not (has_gap or aliasing_j) and (burst := self._burst(start_s, end_s)) is not None:
            method, joules, variance = self.method + BURST_SUFFIX, burst.energy_j, burst.sigma_j**2
            if not burst.counted:
                joules, variance = joules * float(self.gain[pieces.start]), variance + doubt_j**2
        elif duration_s < self.response.shortest_s:
            flags.add(Flag.WINDOW_TOO_SHORT)
            around_w, rise_j = self._surroundings(start_s, end_s)
            joules = joules if joules > 0 else around_w * duration_s
            # The work may have caused all of the rise around it, or none.
            variance += (min(rise_j, 8 * around_w * duration_s) / 2) ** 2 + (_UNSEEN * joules / 2) ** 2
        if joules <= 0:
            frozen = Energy(duration_s, flags=in_order({*flags, Flag.FROZEN_SENSOR}))
            return frozen.flagged(Flag.SENSOR_GAP) if has_gap else frozen
        inside = slice(*self.seen.t_s.searchsorted((start_s, end_s)))
        peak_w = float(self.seen.power_w[inside].max(initial=joules / duration_s))
        energy = Energy(duration_s, joules, math.sqrt(variance), method, in_order(flags), peak_w)
        if has_gap:
            energy = allow_for_gap(energy, self._unseen_s(pieces, seconds) + outside_s, ceiling_w)
        if aliasing_j:
            energy = allow_for_aliasing(energy, aliasing_j, confirmed=True)
        gain = self.gain[pieces]
        # Relative to the pieces' own sum, since a fitted burst or a short window has other joules than that.
        pieces_j = _dot(power_w, seconds)
        readings_j = joules * _dot(power_w / gain, seconds) / pieces_j if pieces_j else joules
        return allow_for_disagreement(energy, readings_j, float(np.abs(gain - 1).max()))

    def _unseen_s(self, pieces: slice, seconds: Floats) -> float:
        """Return the seconds of a window whose energy is unknown, given its seconds in each piece.

        Where the counter gives a gap's total, only its division at an end of the window is unknown.
        """
        widths_s = np.diff(self.edges_s[pieces.start : pieces.stop + 1])
        divided_s = np.minimum(seconds, widths_s - seconds)
        return float(np.where(self.blind[pieces], seconds, divided_s)[self.gap[pieces]].sum())

    def cumulative_j(self, t_s: Floats) -> Floats:
        """The joules from the first of some rising times to each. Beyond its ends, power stays as it was."""
        pieces = self._pieces(t_s[0], t_s[-1])
        edges_s = self.edges_s[pieces.start : pieces.stop + 1].copy()
        edges_s[0], edges_s[-1] = min(edges_s[0], t_s[0]), max(edges_s[-1], t_s[-1])
        joules = integral(edges_s, np.maximum(self.power_w[pieces], _LEAST_W))(t_s)
        return np.asarray(joules - joules[0])

    def swing_w(self, mark_s: float, reach_s: float) -> float:
        """How far power moves within `reach_s` of a mark."""
        return float(np.ptp(self.power_w[self._pieces(mark_s - reach_s, mark_s + reach_s)]))

    def _burst(self, start_s: float, end_s: float) -> Burst | None:
        """The fit of a short window, if it holds a burst between idle neighbours."""
        if self.polls is None or not self.response.shortest_s <= end_s - start_s <= longest_burst_s(self.response):
            return None
        usual_gain = float(np.median(self.gain[self._pieces(start_s - 10.0, end_s + 10.0)]))
        return fit_burst(self.seen, self.polls, usual_gain, self.response, start_s, end_s)

    def _unevenness_variance(self, start_s: float, end_s: float) -> float:
        """What a changing load adds to a window's variance. Samples miss some of what it does between them."""
        period_s, reach_s = self.response.period_s, 4.5 * self.response.period_s
        near = self._pieces(start_s - reach_s, end_s + reach_s)
        levels_w = self.power_w[near]
        steps_w, higher_w = np.abs(np.diff(levels_w)), np.maximum(levels_w[:-1], levels_w[1:])
        stepped = np.flatnonzero(steps_w > LEAST_STEP * higher_w)
        if not len(stepped):
            return 0.0
        at_s, steps_w = self.edges_s[near.start + 1 + stepped], steps_w[stepped]
        outside = np.maximum(start_s - at_s, at_s - end_s) / period_s
        # A window of many periods shows by itself that its load was steady, whatever came before and after it.
        # One change just beyond a mark is only where that load began or ended.
        changes = outside[(steps_w > _LOAD_CHANGE * higher_w[stepped]) & (outside < 0.5)]
        if end_s - start_s > reach_s and len(changes) <= 1 and np.all(changes > 0):
            return 0.0
        blur = np.maximum(self.blur_s[near][stepped], self.blur_s[near][stepped + 1]) / period_s
        inner_w = (steps_w * np.hypot(_INNER, blur))[outside < -0.5]
        crowded = (np.diff(at_s) < 3 * period_s) & (outside[:-1] < 2) & (outside[1:] < 2)
        crowded_w = np.minimum(steps_w[:-1], steps_w[1:])[crowded]
        variance = _dot(inner_w, inner_w) + _CROWDED**2 * _dot(crowded_w, crowded_w)
        # Two steps near a mark may be one clean pulse. A third shows a load that keeps changing.
        for mark_s in (start_s, end_s):
            around_w = steps_w[np.abs(at_s - mark_s) < reach_s]
            variance += (_RESTLESS * sorted([0.0, 0.0, 0.0, *around_w.tolist()])[-3]) ** 2
        return float(variance) * period_s**2

    def _surroundings(self, start_s: float, end_s: float) -> tuple[float, float]:
        """The mean power of the readings that a window touches, and their energy above the quietest nearby."""
        reach_s = max(self.response.period_s, self.response.window_s)
        near, seconds = self._overlap(start_s - reach_s, end_s + reach_s)
        power_w = self.power_w[near]
        return float(power_w @ seconds / seconds.sum()), float((power_w - power_w.min()) @ seconds)

    def _overlap(self, start_s: float, end_s: float) -> tuple[slice, Floats]:
        """The pieces that a window touches, and its seconds in each."""
        pieces = self._pieces(start_s, end_s)
        edges_s = self.edges_s[pieces.start : pieces.stop + 1].clip(start_s, end_s)
        return pieces, edges_s[1:] - edges_s[:-1]

    def _pieces(self, start_s: float, end_s: float) -> slice:
        edges_s, count = self.edges_s.data, len(self.power_w)
        first = min(max(bisect_right(edges_s, start_s) - 1, 0), count - 1)
        return slice(first, min(max(bisect_left(edges_s, end_s), first + 1), count))

    def _edge(self, mark_s: float) -> tuple[float, float]:
        """Joules to move from after a mark to before it, and the variance that the mark adds.

        Work starts and ends at marks, so a step that lies within the timing error of a mark is taken to be
        at it, and the quieter neighbour keeps only its own level. The shift fades to nothing further out.
        It depends on the mark alone, so adjacent windows still add up. For so few pieces, lists are faster than arrays.
        """
        response = self.response
        reach_s = response.period_s / 5
        near = self._pieces(mark_s - 0.75 * response.period_s, mark_s + 0.75 * response.period_s)
        levels_w, moved_j = self.power_w[near].tolist(), 0.0
        for at, (before_w, after_w) in enumerate(pairwise(levels_w), near.start + 1):
            into_high_s = math.copysign(1, after_w - before_w) * (mark_s - self.edges_s[at])
            moved_j -= (after_w - before_w) * max(reach_s - abs(into_high_s - reach_s), 0.0)
        piece = self._pieces(mark_s, mark_s).start
        # A long average hides any load that repeats with its own length, so flat power proves little.
        hidden_w = _UNSEEN * self.power_w[piece] if response.is_averaged else 0.0
        error_s = response.edge_error_s
        variance = (max(max(levels_w) - min(levels_w), hidden_w) * error_s) ** 2 + (moved_j / 2) ** 2
        if not self.gap[piece]:
            wide = self._pieces(mark_s - 1.5 * response.period_s, mark_s + 1.5 * response.period_s)
            wide_w = self.power_w[wide].tolist()
            variance += ((max(wide_w) - min(wide_w)) * max(self.blur_s[near].tolist())) ** 2
            variance += (_crowding_w(wide_w) * response.period_s / 4) ** 2
        return moved_j, float(variance)


def _crowding_w(levels_w: list[float]) -> float:
    """The size of a second step near a mark, which blurs the first, unless the two make one clean pulse."""
    if len(levels_w) < 3:
        return 0.0
    second_w, first_w = sorted((after_w - before_w for before_w, after_w in pairwise(levels_w)), key=abs)[-2:]
    return min(abs(second_w), abs(first_w + second_w))


def _dot(first: Floats, second: Floats) -> float:
    """The dot product, without BLAS, whose threads would wake on a long window and spin on the other cores."""
    return float(np.einsum("i,i", first, second))
