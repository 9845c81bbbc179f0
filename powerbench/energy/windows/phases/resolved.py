"""Puts the fitted phases into a device's curve of energy, and tells how well they resolve any set of windows.

Each piece gets its phase's power, plus what the samples around it show beyond the fit. So slow changes are kept. Long
stretches are then scaled to the estimator's own total, so that the pieces still add up to the run.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.trace import Bools, Floats, Ints
from powerbench.core.window_table import rows_of_numbers
from powerbench.energy.timeline.from_samples import unsmoothed_w
from powerbench.energy.timeline.point_samples import PointSamples
from powerbench.energy.timeline.timeline import GAP_PERIODS
from powerbench.energy.windows.accumulator import EnergyCurve
from powerbench.energy.windows.phases.fit import FEWEST_SAMPLES, PhasePowers, fit_phases
from powerbench.energy.windows.phases.pieces import Pieces, cut_into_pieces

_SHORT_PERIODS = 4.5
"""A piece of up to so many of the sensor's periods is short: the samples inside it are too few to measure it alone."""
_FEWEST_SHORT_PIECES = 6
_NEGLIGIBLE_S = 5e-5
"""Pieces this short, such as the moment between two windows, call for no fit unless they fill a stretch of time."""
UNFITTED_S = 0.5
"""A piece longer than this keeps the estimator's energy."""
_SCALED_S = 1.0
"""A stretch of fitted pieces this long is scaled to the estimator's total. That of a shorter one is the less exact."""
_MOST_SCALING = 0.3
_BLOCK_S = 30.0
"""Phases are fitted anew in each block of up to this length, since a program and its card change."""
_MOST_FITS = 60
"""In a longer run, blocks take the fit of an earlier one, as long as that knows their phases."""
_MOST_PIECES = 100_000
"""A block with more pieces is fitted to the first so many, which bounds the time that it takes."""
_KNOWN_SHARE = 0.98
_MORE_SAMPLES = 1.3
"""A fit that was made earlier is made again once there are this many times its samples."""
_EDGE_ERROR_S = 3e-5
"""Power takes a moment to follow a mark, alike at every repeat. This is the standard error of that moment."""
_TOTAL_ERROR = 0.004
"""The standard error of the estimator's total over a stretch, as a share."""
_SHARED_ERROR = 0.5
"""All fits may have this share of their errors in common."""
_MOST_UNEXPLAINED, _STEADY = 0.7, 0.01
"""Under assumed timings, a fit must explain half of the samples' variance, unless they are steady to this share."""
_LEAST_W = 0.001


class _FittedBlock(NamedTuple):
    """Consecutive pieces that share one fit."""

    first: int
    end: int
    powers: PhasePowers


class ResolvedPhases:
    """The phases of one device's windows, fitted to its samples.

    `name` numbers the windows' names. `earlier` is a fit of fewer of the same samples, which serves if few have come.
    """

    def __init__(
        self,
        samples: PointSamples,
        name: Ints,
        start_ns: Ints,
        end_ns: Ints,
        limit_w: float | None,
        earlier: PhasePowers | None = None,
    ) -> None:
        self._samples = samples
        self._response = samples.timings.response
        self._long_s = _SHORT_PERIODS * self._response.period_s
        self._ceiling_w = max(limit_w or 0.0, float(samples.power_w.max(initial=1.0)))
        self._pieces = cut_into_pieces(name, start_ns, end_ns, self._long_s)
        self._seconds = self._pieces.seconds
        self._can_fit = (self._seconds <= UNFITTED_S) & self._is_sampled()
        self._is_short = self._can_fit & (self._seconds <= self._long_s)
        self.assumes_timings = samples.timings.basis == "assumed"
        self._blocks: list[_FittedBlock] = []
        self._fit_blocks(earlier)
        self._block_of_piece = np.full(len(self._seconds), -1, np.int32)
        for number, block in enumerate(self._blocks):
            self._block_of_piece[block.first : block.end] = number
        self._block_of_piece[~self._can_fit] = -1

    @property
    def latest(self) -> PhasePowers | None:
        """The fit of the last block, or None if no short pieces repeat."""
        return self._blocks[-1].powers if self._blocks else None

    def refine(self, curve: EnergyCurve) -> None:
        """Divide the energy on a curve anew, by the fitted phases. The curve's times include every mark."""
        if not self._blocks:
            return
        edges_ns = self._pieces.edges_ns
        edges_j = np.interp(edges_ns - edges_ns[0], curve.t_ns - edges_ns[0], curve.joules)
        estimated_j = np.diff(edges_j)
        fitted_j = estimated_j.copy()
        for block in self._blocks:
            fitted_j[block.first : block.end] = self._block_energies_j(block)
        pieces_j = _conserved(fitted_j, estimated_j, self._seconds, self._block_of_piece >= 0)
        moved_j = np.append(0.0, np.cumsum(pieces_j - estimated_j))
        curve.joules += np.interp(curve.t_ns - edges_ns[0], edges_ns - edges_ns[0], moved_j)

    def sum_sigma_j(self, start_ns: Ints, end_ns: Ints) -> float | None:
        """Return the standard error of the energy in some spans that lie apart, or None if the fit tells little."""
        if not self._blocks or np.any(rows_of_numbers(self._pieces.edges_ns, np.append(start_ns, end_ns)) < 0):
            return None
        pieces = self._pieces_in(start_ns, end_ns)
        block_of_piece = self._block_of_piece[pieces]
        if self._seconds[pieces][block_of_piece >= 0].sum() <= _KNOWN_SHARE * self._seconds[pieces].sum():
            return None
        sigmas_j = []
        systematic_j = unfitted_j = 0.0
        numbers, firsts = np.unique(block_of_piece[block_of_piece >= 0], return_index=True)
        for number, in_block in zip(numbers, np.split(pieces[block_of_piece >= 0], firsts[1:]), strict=True):
            errors = self._errors_j(self._blocks[number].powers, in_block)
            sigmas_j.append(errors.fit_j)
            systematic_j += errors.systematic_j
            unfitted_j += errors.without_fit_j
        sigma_j = math.hypot(*sigmas_j, _SHARED_ERROR * (sum(sigmas_j) - max(sigmas_j)), systematic_j)
        return sigma_j if sigma_j < unfitted_j / 2 else None

    def single_sigma_j(self, start_ns: int, end_ns: int) -> float | None:
        """Return the standard error of one window's energy, which may differ from that of its repeats."""
        starts_ns, ends_ns = np.array([start_ns]), np.array([end_ns])
        sigma_j = self.sum_sigma_j(starts_ns, ends_ns)
        if sigma_j is None:
            return None
        powers = self._blocks[self._block_of_piece[self._pieces_in(starts_ns, ends_ns)].max()].powers
        seconds = (end_ns - start_ns) / NS
        # A window that used so much more than its repeats would show as noise of this size in the next samples.
        unseen_j = powers.noise_w * math.sqrt(2 * self._response.period_s * (powers.lag.smoothing_s + seconds))
        return math.hypot(sigma_j, min(unseen_j, powers.spread_w * seconds))

    def _is_sampled(self) -> Bools:
        """Return whether each piece lies among the samples, and in no gap of theirs."""
        t_ns = self._samples.t_ns
        is_gap = np.diff(t_ns) > 2 * GAP_PERIODS * self._response.period_s * NS
        # There is a gap before the first sample, and one after the last.
        gaps_so_far = np.cumsum(np.concatenate(([0, 1], is_gap, [1])))
        interval = np.searchsorted(t_ns, self._pieces.edges_ns + round(self._response.delay_s * NS))
        return np.asarray(gaps_so_far[np.minimum(interval[1:] + 1, len(t_ns) + 1)] == gaps_so_far[interval[:-1]])

    def _fit_blocks(self, earlier: PhasePowers | None) -> None:
        """Cut the time in which pieces are short into blocks, and find a fit for each that has enough of them."""
        edges_ns = self._pieces.edges_ns
        short = np.flatnonzero(self._is_short)
        if len(short) < _FEWEST_SHORT_PIECES:
            return
        start_ns, end_ns = int(edges_ns[short[0]]), int(edges_ns[short[-1] + 1])
        count = math.ceil((end_ns - start_ns) / NS / _BLOCK_S)
        bounds = np.searchsorted(edges_ns, start_ns + np.linspace(0, end_ns - start_ns, count + 1).astype(np.int64))
        # The pieces on either side are fitted too, since they take up what the short ones give or lose.
        bounds[0], bounds[-1] = short[0] - 1, short[-1] + 2
        powers = earlier
        for number, (first, end) in enumerate(pairwise(np.unique(bounds).tolist())):
            if not self._calls_for_fit(first, end):
                continue
            pieces, samples = self._around(first, min(end, first + _MOST_PIECES))
            is_used = self._sees_short_piece(samples)
            if np.sum(is_used & ~samples.is_late) < FEWEST_SAMPLES:
                continue
            if powers is earlier and earlier is not None:
                is_due = is_used.sum() > _MORE_SAMPLES * earlier.sample_count
            else:
                is_due = number % math.ceil(count / _MOST_FITS) == 0
            if powers is None or is_due or not self._knows(powers, first, end):
                powers = fit_phases(pieces, samples, is_used, long_s=self._long_s, ceiling_w=self._ceiling_w)
            if not self.assumes_timings or powers.noise_w <= _most_noise_w(samples.power_w[is_used]):
                self._blocks.append(_FittedBlock(first, end, powers))

    def _calls_for_fit(self, first: int, end: int) -> bool:
        """Whether some pieces hold a short phase that repeats."""
        seconds = self._seconds[first:end]
        is_short = self._is_short[first:end]
        if seconds[is_short].sum() < self._long_s:
            is_short = is_short & (seconds > _NEGLIGIBLE_S)
        _, repeats = np.unique(self._pieces.phase[first:end][is_short], return_counts=True)
        return bool(repeats.max(initial=0) >= _FEWEST_SHORT_PIECES)

    def _knows(self, powers: PhasePowers, first: int, end: int) -> bool:
        """Whether a fit has the phases of nearly all the short ones among some pieces."""
        is_known = powers.columns.index_of(self._pieces.phase[first:end]) < len(powers.columns.phases)
        short_s = self._seconds[first:end] * self._is_short[first:end]
        return bool(short_s[is_known].sum() >= _KNOWN_SHARE * short_s.sum())

    def _around(self, first: int, end: int) -> tuple[Pieces, PointSamples]:
        """Return the samples that bear on some pieces, and all the pieces that bear on those samples."""
        edges_ns = self._pieces.edges_ns
        margin_ns = round(self._response.tail_s * NS)
        start_ns = max(int(edges_ns[first]) - margin_ns, int(edges_ns[0]) + margin_ns)
        end_ns = min(int(edges_ns[end]) + margin_ns, int(edges_ns[-1]))
        low, high = np.searchsorted(edges_ns, (start_ns - margin_ns, end_ns))
        return self._pieces.part(max(low - 1, 0), high), self._samples.between(start_ns, end_ns)

    def _sees_short_piece(self, samples: PointSamples) -> Bools:
        """Return whether each sample is just before a short piece, inside one, or in the smoothing that follows it."""
        response = self._response
        t_ns = samples.t_ns - round(response.delay_s * NS)
        reach_ns = np.round(np.array([[-response.settling_s - response.period_s], [2 * response.period_s]]) * NS)
        low, high = np.searchsorted(self._pieces.edges_ns[1:-1], t_ns + reach_ns.astype(np.int64))
        if not len(low):
            return np.zeros(0, bool)
        short_so_far = np.append(0, np.cumsum(self._is_short[low[0] : high[-1] + 1]))
        return np.asarray(short_so_far[high + 1 - low[0]] > short_so_far[low - low[0]])

    def _block_energies_j(self, block: _FittedBlock) -> Floats:
        """Return the energy of each piece of a block: its phase's, and what the samples show beyond the fit."""
        powers = block.powers
        around, samples = self._around(block.first, block.end)
        origin_ns = int(samples.t_ns[0])
        t_s = (samples.t_ns - origin_ns) / NS - powers.lag.delay_s
        response = powers.columns.slices(around, origin_ns).response(t_s, powers.lag.smoothing_s)
        is_trusted = ~samples.is_late | powers.trusts_late_samples
        residual_w = (samples.power_w - response @ powers.column_w)[is_trusted]
        t_s = t_s[is_trusted]
        residual_j = np.append(0.0, np.cumsum(unsmoothed_w(t_s, residual_w, powers.lag.smoothing_s) * np.diff(t_s)))

        pieces = self._pieces.part(block.first, block.end)
        phase_j = powers.phase_w[powers.columns.index_of(pieces.phase)] * pieces.seconds
        beyond_j = np.diff(np.interp((pieces.edges_ns - origin_ns) / NS, t_s, residual_j))
        return np.asarray(np.maximum(phase_j + beyond_j, _LEAST_W * pieces.seconds))

    def _pieces_in(self, start_ns: Ints, end_ns: Ints) -> Ints:
        """Return the indices of the pieces inside some spans, which begin and end at marks and lie apart in order."""
        first, end = (np.searchsorted(self._pieces.edges_ns, t_ns) for t_ns in (start_ns, end_ns))
        counts = np.minimum(end, len(self._seconds)) - first
        return np.asarray(np.arange(counts.sum()) + np.repeat(first - np.cumsum(counts) + counts, counts))

    def _errors_j(self, powers: PhasePowers, pieces: Ints) -> "_Errors":
        """Return the standard errors of the summed energy of some pieces that share a fit."""
        index = powers.columns.index_of(self._pieces.phase[pieces])
        seconds = self._seconds[pieces]
        phase_s = np.bincount(index, seconds, len(powers.phase_w))
        is_lumped = (index == len(powers.columns.phases)) & self._is_short[pieces]

        # Only where one of the pieces borders on another's does it matter how the energy is divided.
        is_first = np.diff(pieces, prepend=-2) > 1
        is_last = np.append(is_first[1:], True)
        inner = np.concatenate((pieces[is_first], pieces[is_last]))
        outer = np.concatenate((pieces[is_first] - 1, pieces[is_last] + 1))
        border_s = np.minimum(self._seconds[outer], _EDGE_ERROR_S)
        inner_w, outer_w = (powers.phase_w[powers.columns.index_of(self._pieces.phase[at])] for at in (inner, outer))
        edges_j = float(np.abs(inner_w - outer_w) @ border_s) / math.sqrt(2)

        energy_j = float(powers.phase_w @ phase_s)
        short_s = seconds * self._is_short[pieces]
        contrast_j = abs(float((powers.phase_w[index] - self._samples_mean_w(pieces)) @ short_s))
        lumped_j = powers.spread_w * float(seconds[is_lumped].sum())
        return _Errors(
            fit_j=math.sqrt(max(float(phase_s @ powers.covariance @ phase_s), 0.0)),
            systematic_j=math.hypot(edges_j, powers.smoothing_error * contrast_j, _TOTAL_ERROR * energy_j, lumped_j),
            without_fit_j=powers.spread_w * float(seconds.sum()),
        )

    def _samples_mean_w(self, pieces: Ints) -> float:
        """Return the mean of the samples from the first of some pieces to the last."""
        margin_ns = round(self._response.tail_s * NS)
        edges_ns = self._pieces.edges_ns
        samples = self._samples.between(edges_ns[pieces[0]] - margin_ns, edges_ns[pieces[-1] + 1] + margin_ns)
        return float(samples.power_w.mean())


class _Errors(NamedTuple):
    """Standard errors of the energy of some pieces."""

    fit_j: float
    """From the samples' noise and the sensor's delay."""
    systematic_j: float
    """From what is the same in every block, and does not average out."""
    without_fit_j: float
    """What the error would be if the samples told nothing."""


def _most_noise_w(power_w: Floats) -> float:
    """Return the scatter around a fit above which a sensor whose timings are assumed may not work as assumed."""
    return max(_MOST_UNEXPLAINED * float(power_w.std()), _STEADY * float(power_w.mean()))


def _conserved(fitted_j: Floats, estimated_j: Floats, seconds: Floats, is_fitted: Bools) -> Floats:
    """Return the pieces' fitted energies, changed as little as is needed for them to keep the estimator's total.

    A long stretch of fitted pieces is scaled. What a short one gains is taken from the pieces on either side of it.
    """
    is_start = np.append(True, is_fitted[1:] != is_fitted[:-1])
    stretch = np.cumsum(is_start) - 1
    fitted_j = np.where(is_fitted, fitted_j, estimated_j)
    stretch_s, stretch_fitted_j, stretch_estimated_j = (
        np.bincount(stretch, x) for x in (seconds, fitted_j, estimated_j)
    )
    is_long = stretch_s >= _SCALED_S
    # Where readings are mostly missing, a curve keeps only the proportions of time, and has no total to go by.
    is_scaled = is_long & (np.abs(stretch_estimated_j - stretch_fitted_j) < _MOST_SCALING * stretch_fitted_j)
    gain = np.divide(stretch_estimated_j, stretch_fitted_j, out=np.ones(len(stretch_s)), where=is_scaled)
    pieces_j = fitted_j * gain[stretch]

    gained_j = np.where(is_long, 0.0, stretch_fitted_j - stretch_estimated_j)
    starts = np.flatnonzero(is_start)
    np.subtract.at(pieces_j, starts[1:] - 1, gained_j[1:] / 2)
    np.subtract.at(pieces_j, starts[1:], gained_j[:-1] / 2)
    pieces_j[1:-1] = np.maximum(pieces_j[1:-1], _LEAST_W * seconds[1:-1])
    return np.asarray(pieces_j)
