"""Takes the spectrum of evenly spaced values, and finds the frequency that stands out in it, if one does."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from powerbench.core.trace import Floats

FEWEST_CYCLES = 8
"""A frequency must repeat this often, which leaves bins below it to tell its peak from a spectrum that only falls."""
_BAND_SHARE, _LEAST_BAND_BINS = 0.1, 2
"""A peak takes the bins within this share of its frequency, since a loop's period varies. Hann's window fills two."""
_FLANK_SHARE, _LEAST_FLANK_BINS = 0.35, 3
"""The background is judged over this much more on each side, which stops short of half the frequency."""
_HIGHEST_DOWN_TO = 0.25
"""A peak must top all frequencies above this share of its own, so that a harmonic is not taken for its fundamental."""
_LEAST_PROMINENCE, _CHANCE = 4.0, 1e-3
"""A peak must be this many times its background, and so high that noise gets there with no more than this chance."""
_HANN_BANDWIDTH_BINS = 1.5
"""Hann's window spreads the variance of a sine over this many bins' worth of its peak."""


class SpectralPeak(NamedTuple):
    """A peak of a spectrum. Frequencies are in bins, which is cycles in the time that the spectrum was taken over."""

    cycles: float
    band: slice
    amplitude: float
    """That of a sine with the same variance as the peak has above its background."""


def variance_spectrum(values: Floats) -> Floats:
    """Return the variance of some values at each whole number of cycles in them, under Hann's window."""
    # scipy.signal.periodogram gives the same, but importing it would add a second to every `show`.
    from scipy import fft

    window = _hann_window(len(values))
    transform = fft.rfft(window * (values - np.average(values, weights=window)))
    return np.asarray(2 * np.abs(transform) ** 2 / (len(values) * np.sum(window**2)))


def quick_length(least: int) -> int:
    """Return a number of values, at most a few percent above `least`, whose spectrum is quick to take."""
    from scipy import fft

    return int(fft.next_fast_len(least))


@lru_cache(maxsize=1)
def _hann_window(length: int) -> Floats:
    """Return Hann's window. All the segments of a long recording use the same one."""
    return np.asarray(np.hanning(length + 1)[:-1], np.float64)


def amplitudes(variances: Floats) -> Floats:
    """Return, for each bin of a spectrum, the amplitude of a sine whose peak is that high."""
    return np.sqrt(2 * _HANN_BANDWIDTH_BINS * variances)


def band_passed(values: Floats, band: slice) -> Floats:
    """Return the part of some values that lies in a band of their spectrum."""
    from scipy import fft

    transform = fft.rfft(values)
    kept = np.zeros_like(transform)
    kept[band] = transform[band]
    return np.asarray(fft.irfft(kept, len(values)))


def dominant_peak(variances: Floats) -> SpectralPeak | None:
    """Return the highest peak that stands out from the frequencies on both sides of it, or None if none does.

    Much slower changes, such as the step from idle to load, may be higher than the peak.
    """
    # A sine between two bins is lower in each, but not in the sum of three.
    heights = np.convolve(variances, np.ones(3), "same")
    highest_onward = np.maximum.accumulate(heights[::-1])[::-1]
    bins = np.arange(FEWEST_CYCLES, len(variances))
    candidates = bins[(heights[bins] >= highest_onward[(_HIGHEST_DOWN_TO * bins).astype(int)]) & (heights[bins] > 0)]
    return next(filter(None, (_peak_if_prominent(variances, int(centre)) for centre in candidates)), None)


def _peak_if_prominent(variances: Floats, centre: int) -> SpectralPeak | None:
    """Return the peak around a bin, or None if noise could have raised it so far above the higher of its flanks."""
    from scipy.special import fdtri

    reach = max(round(_BAND_SHARE * centre), _LEAST_BAND_BINS)
    flank_bins = max(round(_FLANK_SHARE * centre), _LEAST_FLANK_BINS)
    band = slice(centre - reach, min(centre + reach + 1, len(variances)))
    inside, below, above = variances[band], variances[: band.start][-flank_bins:], variances[band.stop :][:flank_bins]
    background = max(flank.mean() for flank in (below, above) if len(flank))
    # A bin of noise has two degrees of freedom, and the window ties neighbours together.
    peak_freedom, flank_freedom = (2 * len(bins) / _HANN_BANDWIDTH_BINS for bins in (inside, below))
    if inside.mean() < background * max(_LEAST_PROMINENCE, fdtri(peak_freedom, flank_freedom, 1 - _CHANCE)):
        return None
    cycles = np.average(np.arange(band.start, band.stop), weights=(inside / inside.max()) ** 2)
    return SpectralPeak(float(cycles), band, amplitude=math.sqrt(2 * np.sum(inside - background)))
