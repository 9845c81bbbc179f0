"""Intervals for the mean of independent trials."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from powerbench.core.energy import Z95, Energy

Interval = tuple[float, float]
_CLEAR_RATIO = 1.01
"""One value is clearly below another if the other is over this many times as large."""


def t_quantile(degrees: float, share: float) -> float:
    """Return the value that `share` of Student's t distribution lies below, for so many degrees of freedom."""
    # SciPy takes long to import, and many commands never need it.
    from scipy.special import stdtrit

    return float(stdtrit(degrees, share))


def t95(degrees: int) -> float:
    """Return Student's t for a two-sided 95% interval with so many degrees of freedom."""
    return t_quantile(degrees, 0.975)


def mean_interval(values: Sequence[float], sigmas: Sequence[float] = ()) -> tuple[float, float] | None:
    """Return the 95% interval of the values' mean, from their scatter, but no tighter than their own errors allow.

    `sigmas` are the values' standard errors. A lone value without one has no interval, and gives None.
    """
    half_width = Z95 * math.hypot(*sigmas) / len(values) if sigmas else None
    if len(values) > 1:
        by_scatter = t95(len(values) - 1) * stdev(values) / math.sqrt(len(values))
        half_width = max(half_width or 0.0, by_scatter)
    if half_width is None:
        return None
    mean = fmean(values)
    return mean - half_width, mean + half_width


def mean_energy_interval(values: Sequence[float | None], energies: Sequence[Energy]) -> Interval | None:
    """Return a 95% interval for the mean of values that are in proportion to their trials' joules, such as watts.

    Values that are None are left out. The error that trials may have in common does not average out.
    """
    known = [(value, energy) for value, energy in zip(values, energies, strict=True) if value is not None]
    scales = [
        (value / energy.energy_j, energy) for value, energy in known if energy.energy_j and energy.sigma_j is not None
    ]
    sigmas = [scale * energy.independent_sigma_j for scale, energy in scales]
    interval = mean_interval([value for value, _ in known], sigmas)
    if interval is None:
        return None
    low, high = interval
    shared_sigma = sum(scale * energy.shared_sigma_j for scale, energy in scales) / len(known)
    half = math.hypot((high - low) / 2, Z95 * shared_sigma)
    return (low + high) / 2 - half, (low + high) / 2 + half


def is_clearly_below(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Return whether every value of `ours` is over 1% below every value of `theirs`."""
    return _CLEAR_RATIO * max(ours) < min(theirs)


def known_mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there are no such values."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
