"""Fits one source's period, averaging, smoothing and delay to its readings of a known pattern of load."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from powerbench.core.clock import NS, Span
from powerbench.core.device import Source
from powerbench.core.response import DEFAULT_MODEL, Response
from powerbench.core.trace import POWER_CHANNELS, Channel, Floats, Trace
from powerbench.energy.arrays import change_indices
from powerbench.energy.sensor_model.update_times import sample_times, update_times

_FEWEST_CHANGES = 20
"""A source that changes less often than this is not fitted."""
_LEAST_EXPLAINED = 0.8
"""The load must explain this share of a source's variance."""
_SINGLE_UPDATE_PERIODS = 1.5
"""A rise of the counter spans one update if it takes less than this many periods."""

# The fit has local minima, so it starts from the best few of these guesses.
_GUESSED_DELAYS_S = (0.0, 0.02, 0.06)
_GUESSED_WINDOWS_S = (0.001, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
_GUESSED_SMOOTHINGS_S = (0.003, 0.013, 0.04)
_STARTS = 3
_LEAST_DELAY_AND_WIDTH_S, _MOST_DELAY_AND_WIDTH_S = (-0.05, 0.0005), (0.5, 3.0)
_TYPICAL_TIME_S = 0.01
_OUTLIER = 0.02
"""A residual over this share of the readings' standard deviation counts by its size, and not by its square."""

_DISPUTED, _FEWEST_DISPUTED = 0.05, 5
"""Two fits are compared on the readings where they differ by this share of the load, if there are this many."""

_COARSE_SEARCH = 1 + np.linspace(-0.03, 0.03, 1201)
_FINE_SEARCH = 1 + np.linspace(-1e-4, 1e-4, 201)
"""These factors on a rough period are tried first, and then these on the best of those."""
_LEAST_ALIGNMENT = 0.5
"""Times fall on a grid if the mean of their phases, as points on the unit circle, is this far from its centre."""
_WHOLE_MS_WITHIN = 1e-4
"""Firmware counts in whole milliseconds, so a period within this share of one is taken to be that."""


class ResponseFit(NamedTuple):
    """A source's fitted response, which has no edge error yet."""

    response: Response
    load_w: float
    """The power that the load adds to idle."""
    residuals_w: Floats


class SquareWave:
    """Bursts of one steady load, as a signal that is 1 during them and 0 between them."""

    def __init__(self, bursts: Sequence[Span]) -> None:
        self.origin_ns = bursts[0].start_ns
        self._steps_s = (np.ravel([(burst.start_ns, burst.end_ns) for burst in bursts]) - self.origin_ns) / NS
        self._signs = np.tile((1.0, -1.0), len(bursts))

    def sensed(self, t_s: Floats, response: Response) -> Floats:
        """Return what a source with this response would read of the signal, at times since `origin_ns`."""
        smoothing_s, window_s = response.smoothing_s, response.window_s
        since_step_s = t_s[:, None] - response.delay_s - self._steps_s
        if window_s == 0:
            return np.asarray(-np.expm1(-np.maximum(since_step_s, 0) / smoothing_s) @ self._signs)
        window_ends_s = np.maximum((since_step_s, since_step_s - window_s), 0)
        areas_s = window_ends_s + smoothing_s * np.expm1(-window_ends_s / smoothing_s)
        return np.asarray((areas_s[0] - areas_s[1]) @ self._signs / window_s)


def fit_source(source: Source, trace: Trace, load: SquareWave, smoothing_s: float | None) -> ResponseFit | None:
    """Fit one source's response to the load, or return None if its readings do not follow the load.

    `smoothing_s` is the chip's smoothing, if the fit of the sample buffer has already found it.
    """
    series = trace[POWER_CHANNELS[source]]
    t_s, values = (series.t_ns - load.origin_ns) / NS, series.values
    changes = change_indices(values)
    if len(changes) < _FEWEST_CHANGES:
        return None
    period_s = _grid_period_s(t_s if source is Source.BUFFER else t_s[changes])
    fit = partial(_fit_readings, source=source, period_s=period_s, load=load, smoothing_s=smoothing_s)
    if source is Source.BUFFER:
        on_grid = fit(sample_times(t_s, period_s)[0], values)
        as_stamped = fit(t_s, values)
        if as_stamped is not None and (on_grid is None or _is_clearly_better(as_stamped, on_grid)):
            return as_stamped._replace(response=replace(as_stamped.response, exact_stamps=True))
        return on_grid

    asked_s = t_s - trace[Channel.COUNTER_CALL_S].values if source is Source.COUNTER else t_s
    updates, updated_s = update_times(asked_s, t_s, values, period_s)
    if source is not Source.COUNTER:
        return fit(updated_s, values[updates])
    single = np.diff(updated_s) < _SINGLE_UPDATE_PERIODS * period_s
    return fit(updated_s[1:][single], np.diff(values[updates])[single] / period_s)


def _is_clearly_better(fit: ResponseFit, other: ResponseFit) -> bool:
    """Return whether a fit has under half the residuals of another, at the few readings on which they differ."""
    disputed = np.abs(fit.residuals_w - other.residuals_w) > _DISPUTED * fit.load_w
    if disputed.sum() < _FEWEST_DISPUTED:
        return False
    return bool(np.abs(fit.residuals_w[disputed]).sum() < np.abs(other.residuals_w[disputed]).sum() / 2)


def _fit_readings(
    t_s: Floats, power_w: Floats, *, source: Source, period_s: float, load: SquareWave, smoothing_s: float | None
) -> ResponseFit | None:
    """Find the delay and the width under which the load best explains a source's power, or None if it explains little.

    The width is the averaging window of polled power, and the smoothing of the sample buffer or the counter.
    """
    is_polled_power = source in (Source.AVERAGE, Source.INSTANT)

    def fit_with(guess: Floats) -> ResponseFit:
        delay_s, width_s = map(float, guess)
        if is_polled_power:
            window_s, fallback_smoothing_s = width_s, DEFAULT_MODEL.responses[source].smoothing_s
        else:
            window_s, fallback_smoothing_s = 0.0 if source is Source.BUFFER else period_s, width_s
        response = Response(
            period_s=period_s,
            window_s=window_s,
            smoothing_s=smoothing_s or fallback_smoothing_s,
            delay_s=delay_s,
            edge_error_s=0.0,
        )
        # The columns are the load, idle power, and a drift as the chip warms up.
        columns = np.column_stack((load.sensed(t_s, response), np.ones(len(t_s)), t_s))
        weights = np.linalg.lstsq(columns, power_w, rcond=None)[0]
        return ResponseFit(response, load_w=float(weights[0]), residuals_w=columns @ weights - power_w)

    def residuals_w(guess: Floats) -> Floats:
        return fit_with(guess).residuals_w

    widths_s = _GUESSED_WINDOWS_S if is_polled_power else _GUESSED_SMOOTHINGS_S
    guesses = np.array([(delay_s, width_s) for delay_s in _GUESSED_DELAYS_S for width_s in widths_s])
    ranking = np.argsort([np.abs(residuals_w(guess)).sum() for guess in guesses])
    solutions = [
        least_squares(
            residuals_w,
            start,
            bounds=(_LEAST_DELAY_AND_WIDTH_S, _MOST_DELAY_AND_WIDTH_S),
            x_scale=_TYPICAL_TIME_S,
            loss="soft_l1",
            f_scale=_OUTLIER * float(power_w.std()),
        )
        for start in guesses[ranking[:_STARTS]]
    ]
    best = fit_with(min(solutions, key=lambda solution: solution.cost).x)
    follows_load = best.load_w > 0 and best.residuals_w.var() < (1 - _LEAST_EXPLAINED) * power_w.var()
    return best if follows_load else None


def _grid_period_s(t_s: Floats) -> float:
    """Return the spacing of the regular grid that some times fall on, though late and with some missing."""
    gaps_s = np.diff(t_s)
    median_s = float(np.median(gaps_s))
    rough_s = float(gaps_s.sum() / np.maximum(np.round(gaps_s / median_s), 0).sum())
    coarse_s, _ = _best_aligned(t_s, np.outer((rough_s, median_s), _COARSE_SEARCH).ravel())
    fine_s, alignment = _best_aligned(t_s, coarse_s * _FINE_SEARCH)
    period_s = fine_s if alignment > _LEAST_ALIGNMENT else rough_s
    whole_s = round(period_s, 3)
    return whole_s if whole_s and abs(period_s / whole_s - 1) < _WHOLE_MS_WITHIN else period_s


def _best_aligned(t_s: Floats, periods_s: Floats) -> tuple[float, float]:
    """Return the period in which the times' phases agree best, and how well they agree, from 0 to 1."""
    alignments = np.array([abs(np.exp(2j * np.pi * t_s / period_s).mean()) for period_s in periods_s])
    return float(periods_s[alignments.argmax()]), float(alignments.max())
