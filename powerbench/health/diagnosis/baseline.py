"""Fits a baseline to a GPU's nights: each metric's level, its slope with temperature, and its noise.

Many GPUs are fitted at once. Arrays are by GPU, metric and night, and values are logarithms, so a difference is a
share. NaN stands for a night that a GPU does not have. docs/nightly.md explains the method.

A constant that is called tuned was chosen on the simulated histories of bench_nightly.py.
"""

from dataclasses import dataclass, fields

import numpy as np

from powerbench.core.trace import Bools, Floats, Ints
from powerbench.health.diagnosis.robust import absolute_deviations, robust_sd
from powerbench.health.verdicts import LEAST_NIGHTS, METRICS, Diagnosis

MOST_NIGHTS = 60
"""A baseline stops growing here, or it would follow a slow drift."""
DRIFT_NIGHTS = 7
"""How many of the latest nights have their median tested for a drift."""
IS_ENERGY = np.array([metric.up is Diagnosis.MORE_ENERGY for metric in METRICS])
LEAST_NOISE = np.array([metric.least_noise for metric in METRICS])
CLEAR_CHANGE = np.array([metric.clear_change for metric in METRICS])

_OUTLIER_SDS = 5
"""A night that is this many robust standard deviations from the baseline's median is left out of the fit. Tuned."""
_SLOPE_PRIOR_SHARE = 0.6
"""The standard deviation of a GPU's slope around the expected one, as a share of that. Tuned."""
_LEAST_SLOPE_PRIOR_PER_C = 2e-4
"""The least such standard deviation, so that a metric that heat should not affect can still show a slope. Tuned."""
_OWN_HEAT_EFFECT_ERRORS = 3.0
"""The standard errors from which a baseline's nights overrule the expected effect of heat. Tuned."""
_AUTOCORRELATION_ERRORS = 1.5
"""The standard errors from which a night's error is taken to last into the next. Tuned."""


@dataclass(frozen=True)
class Baseline:
    """The fit of each GPU's baseline. Every field is by GPU and metric."""

    count: Floats
    """How many nights were fitted."""
    level: Floats
    """Their mean, which holds at `temp_c`."""
    temp_c: Floats
    slope: Floats
    """What a degree adds."""
    slope_variance: Floats
    noise: Floats
    """The standard deviation of one night."""
    degrees_of_freedom: Floats
    autocorrelation: Floats
    """The correlation of a night's energies with the next night's, where it is clearly above 0."""
    early_count: Floats
    early_level: Floats
    """The level without the last DRIFT_NIGHTS, which may be drifting already. It is from `early_count` nights."""

    def stacked(self) -> Floats:
        """Return the fields as one array by field, GPU and metric, of which `Baseline(*array)` is a view."""
        return np.array([getattr(self, field.name) for field in fields(self)])

    def warmer_c(self, temps_c: Floats) -> Floats:
        """Return how much warmer than the baseline each night was, or 0 where a temperature is not known."""
        return np.nan_to_num(temps_c - self.temp_c[..., None])

    def changes(self, values: Floats, temps_c: Floats) -> Floats:
        """Return each night's change against the baseline, without the effect of its temperature."""
        return values - self.level[..., None] - self.slope[..., None] * self.warmer_c(temps_c)


def fit_baseline(
    values: Floats, temps_c: Floats, *, night_numbers: Ints, expected_slopes: Floats, tonight: int
) -> Baseline:
    """Fit each GPU's and metric's baseline to the nights that belong to it.

    `night_numbers` gives each night's place in its GPU's history, and `tonight` that of the night to be judged.
    """
    roughly_corrected = _without_expected_heat(values, temps_c, expected_slopes)
    rough_noise = np.fmax(robust_sd(roughly_corrected), LEAST_NOISE)
    kept = _inliers(roughly_corrected, rough_noise)
    count = kept.sum(axis=-1).astype(float)
    level, value_offsets = _centre(values, kept)
    temp_c, temp_offsets_c = _centre(temps_c, kept)
    _, night_offsets = _centre(np.broadcast_to(night_numbers, values.shape).astype(float), kept)

    # The nights tell the slope as far as their temperatures differ. For the rest it is the expected one.
    weighted_slope = (temp_offsets_c * value_offsets).sum(axis=-1) / rough_noise**2
    observed_precision = (temp_offsets_c * temp_offsets_c).sum(axis=-1) / rough_noise**2
    heat_ratio = _heat_effect_ratio(weighted_slope, observed_precision, expected_slopes)
    prior_precision = np.maximum(_SLOPE_PRIOR_SHARE * np.abs(expected_slopes), _LEAST_SLOPE_PRIOR_PER_C) ** -2
    precision = observed_precision + prior_precision
    slope = (weighted_slope + prior_precision * expected_slopes * heat_ratio) / precision
    residuals = value_offsets - slope[..., None] * temp_offsets_c

    # Noise is taken around a line in time, so that a drift does not hide in the noise that it makes.
    trend = (residuals * night_offsets).sum(axis=-1) / (night_offsets * night_offsets).sum(axis=-1).clip(1)
    scatter = residuals - night_offsets * trend[..., None]
    # The level, the trend and the slope each take a degree of freedom, but the slope only as far as it was observed.
    own_degrees = (count - 3 + prior_precision / precision).clip(1)
    noise, degrees_of_freedom = _pooled_noise(scatter, own_degrees, count)
    autocorrelation = _autocorrelation(scatter[:, IS_ENERGY], count[:, IS_ENERGY])

    early = kept & (night_numbers <= tonight - DRIFT_NIGHTS)
    early_residual, _ = _centre(residuals, early)
    return Baseline(
        count=count,
        level=level,
        temp_c=temp_c,
        slope=slope,
        slope_variance=1 / precision,
        noise=noise,
        degrees_of_freedom=degrees_of_freedom,
        autocorrelation=np.broadcast_to(autocorrelation[:, None], count.shape),
        early_count=early.sum(axis=-1).astype(float),
        early_level=level + early_residual,
    )


def fitted_slopes(values: Floats, temps_c: Floats, expected_slopes: Floats) -> Floats:
    """Return what a degree adds to each metric of one GPU, from arrays by metric and night."""
    night_numbers = np.arange(values.shape[-1])[None, None]
    baseline = fit_baseline(
        values[None], temps_c[None], night_numbers=night_numbers, expected_slopes=expected_slopes[None], tonight=0
    )
    return np.asarray(baseline.slope[0])


def _without_expected_heat(values: Floats, temps_c: Floats, expected_slopes: Floats) -> Floats:
    """Return the values as they are expected to be at the nights' mean temperature."""
    _, temp_offsets_c = _centre(temps_c, ~np.isnan(values))
    return values - expected_slopes[..., None] * temp_offsets_c


def _inliers(values: Floats, rough_noise: Floats) -> Bools:
    """Return which nights are near enough to their median to be fitted. The first ones were admitted unjudged."""
    limit = np.maximum(_OUTLIER_SDS * rough_noise, CLEAR_CHANGE / 2)
    return np.asarray(absolute_deviations(values) <= limit[..., None])


def _centre(values: Floats, kept: Bools) -> tuple[Floats, Floats]:
    """Return the mean of the kept nights, and each night's offset from it. A night that is not kept gets 0."""
    kept = kept & ~np.isnan(values)
    mean = np.where(kept, values, 0.0).sum(axis=-1) / np.where(kept.any(axis=-1), kept.sum(axis=-1), np.nan)
    return mean, np.where(kept, values - mean[..., None], 0.0)


def _heat_effect_ratio(weighted_slope: Floats, precision: Floats, expected_slopes: Floats) -> Floats:
    """Return each GPU's effect of heat over the expected one, from all its metrics. It is 1 unless it clearly differs.

    `weighted_slope` is each metric's least-squares slope times its `precision`, the inverse of its variance.
    """
    weight = (precision * expected_slopes**2).sum(axis=1, keepdims=True).clip(1e-9)
    ratio = (weighted_slope * expected_slopes).sum(axis=1, keepdims=True) / weight
    return np.where(np.abs(ratio - 1) * np.sqrt(weight) > _OWN_HEAT_EFFECT_ERRORS, ratio, 1.0)


def _pooled_noise(scatter: Floats, degrees: Floats, count: Floats) -> tuple[Floats, Floats]:
    """Return each metric's noise and its degrees of freedom. An energy's is at least that of all energies pooled."""
    variance = (scatter**2).sum(axis=-1) / degrees
    is_pooled = (count >= LEAST_NIGHTS) & IS_ENERGY
    pooled_degrees = degrees.sum(axis=1, where=is_pooled, keepdims=True)
    pooled_variance = (variance * degrees).sum(axis=1, where=is_pooled, keepdims=True) / pooled_degrees.clip(1)
    variance = np.where(is_pooled, np.maximum(variance, pooled_variance), variance)
    return np.maximum(np.sqrt(variance), LEAST_NOISE), np.where(is_pooled, pooled_degrees, degrees)


def _autocorrelation(scatter: Floats, count: Floats) -> Floats:
    """Return the correlation of each GPU's errors from one night to the next, or 0 unless it is clearly above 0."""
    lagged = (scatter[..., 1:] * scatter[..., :-1]).sum(axis=(1, 2))
    correlation = lagged / (scatter**2).sum(axis=(1, 2)).clip(1e-30)
    # Taking a line out lowers it by 2 / n.
    correlation += 2 / count.max(axis=1).clip(1)
    is_clear = correlation * np.sqrt(count.sum(axis=1)) > _AUTOCORRELATION_ERRORS
    return np.where(is_clear, correlation.clip(0, 1), 0.0)
