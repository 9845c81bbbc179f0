"""Gathers the segments of one GPU's power, or of a sum, into its swing."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.trace import Floats
from powerbench.energy.windows import FastReadings
from powerbench.results.swings import aliases, segments
from powerbench.results.swings.segments import GridPower, Ramp, SegmentGrid
from powerbench.results.swings.values import Spectrum, Swing
from powerbench.stats.spectra import FEWEST_CYCLES, SpectralPeak, amplitudes, dominant_peak

_LEAST_SHARE_OF_MEAN, _LEAST_SHARE_OF_SWING = 0.01, 0.025
"""A wave is dominant only if its amplitude is this share of the mean power, and this share of the swing."""
_TOO_SHORT = "the readings are too few, or have too many gaps, for a spectrum"
NONE_DOMINANT = "no single frequency is dominant"
_NO_COUNTER = "there is no energy counter to check it against"
_NOT_CONFIRMED = "the energy counter does not confirm it"


class SwingPool:
    """Takes the segments of one series of power, in any order, and keeps only what its swing needs."""

    def __init__(self, grid: SegmentGrid) -> None:
        self._grid = grid
        self._period_s = 0.0
        self._seen_points = 0
        self._sum_w = 0.0
        self._peak_w, self._trough_w = -math.inf, math.inf
        self._ramps: list[Ramp] = []
        self._short_swings_w: list[float] = []
        self._variance_sums: Floats | None = None
        self._spectra = 0
        self._has_counter = False
        self._checks: list[aliases.CounterCheck] = []

    def add(self, segment: int, power: GridPower, sources: Sequence[FastReadings] = ()) -> None:
        """Take one segment's power. `sources` are the readings that it is drawn from, unless it is a sum."""
        grid = self._grid
        own_w = power.power_w[: grid.points]
        own_w = own_w[~np.isnan(own_w)]
        if not len(own_w):
            return
        self._period_s = max(self._period_s, power.period_s)
        self._seen_points += len(own_w)
        self._sum_w += float(own_w.sum())
        # The grid passes between readings, and so misses their extremes by a little.
        span_ns = grid.span_ns(segment)
        read_w = [readings.power_w[slice(*np.searchsorted(readings.t_ns, span_ns))] for readings in sources]
        all_w = np.concatenate([own_w, *read_w])
        self._peak_w, self._trough_w = max(self._peak_w, float(all_w.max())), min(self._trough_w, float(all_w.min()))
        self._ramps += filter(None, [segments.steepest_ramp(power, grid)])
        self._short_swings_w += segments.short_swings_w(power, grid)
        if (whole_w := segments.without_gaps(power, grid)) is not None:
            self._add_spectrum(segment, whole_w, power.period_s, sources)

    def _add_spectrum(self, segment: int, power_w: Floats, period_s: float, sources: Sequence[FastReadings]) -> None:
        """Add a segment's spectrum to the sum of all, and check its own dominant frequency against the counter."""
        variances = segments.resolved_spectrum(power_w, period_s, self._grid)
        sums = np.zeros_like(variances) if self._variance_sums is None else self._variance_sums
        self._variance_sums = sums[: len(variances)] + variances[: len(sums)]
        self._spectra += 1
        counters = [readings.counted for readings in sources if readings.counted is not None]
        self._has_counter |= bool(counters)
        if counters and (peak := dominant_peak(variances)):
            t_ns = self._grid.times_ns(segment)[: len(power_w)]
            self._checks += filter(None, (aliases.check_segment(t_ns, power_w, counted, peak) for counted in counters))

    def swing(self, parts: Sequence[Swing] = ()) -> Swing | None:
        """Return the swing of all segments, or None if there were none. For a sum, `parts` are its GPUs' swings."""
        if not self._seen_points:
            return None
        # Ramps over different times cannot be compared, so those of the most segments are kept.
        durations_s = [ramp.duration_s for ramp in self._ramps]
        ramp_s = max(sorted(set(durations_s)), key=durations_s.count, default=None)
        ramps = [ramp for ramp in self._ramps if ramp.duration_s == ramp_s]
        swing = Swing(
            covered_s=self._seen_points * self._grid.step_s,
            period_s=self._period_s,
            peak_w=self._peak_w,
            trough_w=self._trough_w,
            swing_w=self._peak_w - self._trough_w,
            typical_swing_w=float(np.median(self._short_swings_w)) if self._short_swings_w else None,
            ramp_s=ramp_s,
            rise_w_per_s=max((ramp.rise_w_per_s for ramp in ramps), default=None),
            fall_w_per_s=max((ramp.fall_w_per_s for ramp in ramps), default=None),
        )
        if self._variance_sums is None:
            return replace(swing, reason=_TOO_SHORT)
        return self._with_frequency(swing, self._variance_sums / self._spectra, parts)

    def _with_frequency(self, swing: Swing, variances: Floats, parts: Sequence[Swing]) -> Swing:
        """Return a swing with its spectrum, and with the dominant frequency or the reason why it has none."""
        segment_s = self._grid.segment_s
        frequency_hz = np.arange(len(variances)) / segment_s
        swing = replace(
            swing,
            lowest_hz=FEWEST_CYCLES / segment_s,
            highest_hz=float(frequency_hz[-1]),
            spectrum=Spectrum(frequency_hz[1:], amplitudes(variances[1:])),
        )
        peak = dominant_peak(variances)
        mean_w = self._sum_w / self._seen_points
        least_w = max(_LEAST_SHARE_OF_MEAN * mean_w, _LEAST_SHARE_OF_SWING * (self._peak_w - self._trough_w))
        if peak is None or peak.amplitude < least_w:
            return replace(swing, reason=NONE_DOMINANT)
        peak_hz = peak.cycles / segment_s
        reason = self._doubt_about_sum(peak, parts) if parts else self._doubt_about_gpu(peak)
        return replace(
            swing,
            apparent_frequency_hz=peak_hz,
            frequency_hz=None if reason else peak_hz,
            amplitude_w=peak.amplitude,
            reason=reason,
        )

    def _doubt_about_gpu(self, peak: SpectralPeak) -> str | None:
        """Say why a peak of one GPU's spectrum may be an alias, or return None if its counter rules that out."""
        if not self._has_counter:
            return _NO_COUNTER
        can_tell = peak.cycles / self._grid.segment_s * self._period_s <= aliases.HIGHEST_CHECKED_SHARE
        checks = [check for check in self._checks if _is_in_band(check.cycles, peak)]
        return None if can_tell and aliases.is_confirmed(checks) else _NOT_CONFIRMED

    def _doubt_about_sum(self, peak: SpectralPeak, parts: Sequence[Swing]) -> str | None:
        """Say why a peak of a sum may be an alias, or return None if it is confirmed on every GPU that shows it."""
        segment_s = self._grid.segment_s
        showing = [part for part in parts if _is_in_band((part.apparent_frequency_hz or 0.0) * segment_s, peak)]
        if not showing:
            return "it is dominant on no single GPU, where an energy counter could check it"
        return next((part.reason for part in showing if part.reason), None)


def _is_in_band(cycles: float, peak: SpectralPeak) -> bool:
    """Return whether a frequency, in cycles a segment, belongs to a peak."""
    return bool(peak.band.start <= cycles <= peak.band.stop - 1)
