"""Fits each phase's power to all the samples at once, through the sensor's smoothing and its delay.

It is Bayesian linear regression. Every plausible lag, and every degree of unevenness within phases, gives a fit, and
the fits are averaged by how well they explain the samples. What the samples cannot tell apart keeps a wide error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.trace import Bools, Floats
from powerbench.energy.timeline.point_samples import PointSamples
from powerbench.energy.windows.phases.columns import Columns
from powerbench.energy.windows.phases.lags import Lag, LagPrior
from powerbench.energy.windows.phases.pieces import Pieces

FEWEST_SAMPLES = 25
_SPREAD = 0.5
"""Before the samples are seen, a phase's power has this standard error, as a share of the card's ceiling."""
_UNEVENNESS = (0.02, 0.1, 0.3)
"""The slices of one phase may differ by any of these shares of the ceiling. The samples tell which."""
_DIVISIONS, _CELLS_DIVIDED = 3, 3
"""So many times over, so many of the likeliest cells of delay are divided into thirds."""
_OUTLYING_SIGMAS = 2.5
"""A sample that is further than this from the first fit gets less weight (Huber's rule)."""
_LATE_SCATTER = 1.25
"""Samples that were stamped late are used if they scatter at most this much more than the others."""
_LEAST_NOISE = 0.002
"""Samples are taken to scatter by at least this share of their mean."""
_MOST_CORRELATION = 0.9
_NORMAL_MAD = 1.4826


@dataclass(frozen=True, kw_only=True)
class PhasePowers:
    """The fitted power of each phase, and what the fit found of the sensor."""

    columns: Columns
    column_w: Floats
    phase_w: Floats
    """The mean of each phase's columns."""
    covariance: Floats
    """Of `phase_w`."""
    spread_w: float
    """The standard error that a phase's power had before the samples were seen."""
    lag: Lag
    smoothing_error: float
    """The standard error of the lag's smoothing, as a share."""
    noise_w: float
    """How far the samples scatter around the fit."""
    trusts_late_samples: bool
    sample_count: int


class _Fit(NamedTuple):
    """The regression under one lag and one unevenness."""

    lag: Lag
    log_evidence: float
    column_w: Floats
    covariance: Floats


def fit_phases(
    pieces: Pieces, samples: PointSamples, is_used: Bools, *, long_s: float, ceiling_w: float
) -> PhasePowers:
    """Fit the powers of the phases in some pieces to those of the samples that `is_used` picks."""
    columns = Columns.choose(pieces, long_s)
    slices = columns.slices(pieces, int(samples.t_ns[0]))
    t_s = (samples.t_ns - samples.t_ns[0]) / NS
    prior = LagPrior(samples.timings)

    @cache
    def response(smoothing_s: float, delay_s: float) -> Floats:
        return slices.response(t_s - delay_s, smoothing_s)

    def fit_all(regression: _Regression, lags: Sequence[Lag]) -> list[_Fit]:
        return [fit for lag in lags for fit in regression.fits(lag, response(lag.smoothing_s, lag.delay_s))]

    # A rough fit shows the noise, the outliers, and whether late samples belong on the grid.
    on_time = is_used & ~samples.is_late
    rough = _Regression(columns, samples.power_w, on_time.astype(float), 0.0, samples.power_w[on_time].std(), ceiling_w)
    rough_fits = fit_all(rough, prior.cells())
    best = rough_fits[int(_probabilities(rough_fits, prior).argmax())]
    residual_w = samples.power_w - response(best.lag.smoothing_s, best.lag.delay_s) @ best.column_w
    noise_w = max(_scatter(residual_w[on_time]), _LEAST_NOISE * float(samples.power_w.mean()))
    late = is_used & samples.is_late
    trusts_late = bool(late.any()) and _scatter(residual_w[late]) <= _LATE_SCATTER * noise_w
    weights = np.sqrt(np.minimum(_OUTLYING_SIGMAS * noise_w / np.maximum(np.abs(residual_w), 1e-9), 1.0))
    weights *= is_used if trusts_late else on_time

    regression = _Regression(columns, samples.power_w, weights, _correlation(residual_w * weights), noise_w, ceiling_w)
    fits = fit_all(regression, prior.cells())
    for _ in range(_DIVISIONS):
        by_probability = (fits[index].lag for index in np.argsort(-_probabilities(fits, prior)))
        divided = list(dict.fromkeys(by_probability))[:_CELLS_DIVIDED]
        thirds = [third for lag in divided for third in lag.thirds()]
        fits = [fit for fit in fits if fit.lag not in divided] + fit_all(regression, thirds)

    probabilities = _probabilities(fits, prior)
    column_w, covariance = _averaged(fits, probabilities)
    to_phases = np.eye(len(columns.slice_counts))[:, columns.phase_of_column] / columns.slice_counts[:, None]
    return PhasePowers(
        columns=columns,
        column_w=column_w,
        phase_w=to_phases @ column_w,
        covariance=to_phases @ covariance @ to_phases.T,
        spread_w=_SPREAD * ceiling_w,
        lag=fits[int(probabilities.argmax())].lag,
        smoothing_error=prior.smoothing_error,
        noise_w=noise_w,
        trusts_late_samples=trusts_late,
        sample_count=int(is_used.sum()),
    )


class _Regression:
    """Regresses weighted samples on columns. `correlation` is that of the noise of one sample with the next one's."""

    def __init__(
        self, columns: Columns, power_w: Floats, weights: Floats, correlation: float, noise_w: float, ceiling_w: float
    ) -> None:
        self._used = np.flatnonzero(weights)
        self._weights = weights[self._used]
        self._correlation = correlation
        self._mean_w = float(power_w[self._used].mean())
        self._observed_w = self._whitened((power_w - self._mean_w)[:, None])[:, 0]
        # The priors are in units of the noise, whose size is then integrated out.
        scale = ceiling_w / max(noise_w, _LEAST_NOISE * self._mean_w, 1e-6)
        same_phase = np.equal.outer(columns.phase_of_column, columns.phase_of_column)
        priors = [scale**2 * (_SPREAD**2 * same_phase + share**2 * np.eye(len(same_phase))) for share in _UNEVENNESS]
        self._priors = [(np.linalg.inv(prior), np.linalg.slogdet(prior)[1]) for prior in priors]

    def fits(self, lag: Lag, response: Floats) -> list[_Fit]:
        """Return a fit for each unevenness, given how the sensor would show each column under a lag."""
        design = self._whitened(response)
        gram = design.T @ design
        projected = design.T @ self._observed_w
        fits = []
        for precision, prior_log_determinant in self._priors:
            inverse = np.linalg.inv(gram + precision)
            offsets_w = inverse @ projected
            squares = max(float(self._observed_w @ self._observed_w - offsets_w @ projected), 1e-9)
            complexity = prior_log_determinant - np.linalg.slogdet(inverse)[1]
            log_evidence = -(len(design) * math.log(squares) + complexity) / 2
            fits.append(_Fit(lag, log_evidence, self._mean_w + offsets_w, inverse * squares / len(design)))
        return fits

    def _whitened(self, rows: Floats) -> Floats:
        """Return the used rows, weighted, and less what each has in common with the one before."""
        weighted = rows[self._used] * self._weights[:, None]
        first = math.sqrt(1 - self._correlation**2) * weighted[:1]
        return np.concatenate((first, weighted[1:] - self._correlation * weighted[:-1]))


def _probabilities(fits: Sequence[_Fit], prior: LagPrior) -> Floats:
    """Return how likely each fit is to be the right one."""
    logs = np.array([fit.log_evidence + math.log(max(prior.probability(fit.lag), 1e-300)) for fit in fits])
    odds = np.exp(logs - logs.max())
    return np.asarray(odds / odds.sum())


def _averaged(fits: Sequence[_Fit], probabilities: Floats) -> tuple[Floats, Floats]:
    """Return the columns' mean power over all fits, and its covariance, which includes how the fits differ."""
    powers_w = np.array([fit.column_w for fit in fits])
    mean_w = probabilities @ powers_w
    covariance = (powers_w - mean_w).T * probabilities @ (powers_w - mean_w)
    for fit, probability in zip(fits, probabilities, strict=True):
        covariance += probability * fit.covariance
    return mean_w, covariance


def _scatter(residual_w: Floats) -> float:
    """Return the standard deviation of residuals, as far as they are no outliers."""
    return _NORMAL_MAD * float(np.median(np.abs(residual_w)))


def _correlation(residual_w: Floats) -> float:
    """Return the correlation of each residual with the next. Drift and the power cap make it high."""
    used_w = residual_w[residual_w != 0]
    return float(np.clip(used_w[1:] @ used_w[:-1] / max(used_w @ used_w, 1e-9), 0.0, _MOST_CORRELATION))
