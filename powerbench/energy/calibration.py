"""Fits each source's response to a known pattern of load."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from powerbench.core.clock import NS, Span
from powerbench.core.device import Source
from powerbench.core.errors import SensorError
from powerbench.core.response import DEFAULT_MODEL, Response, SensorModel
from powerbench.core.trace import POWER_CHANNELS, Channel, Floats, Trace
from powerbench.energy.estimator import Estimator
from powerbench.energy.sensor_model.grid import sample_times, update_times
from powerbench.energy.timeline.burst import BURST_SUFFIX

_WINDOWS_S = (0.001, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
_LEAST_EXPLAINED = 0.8
"""The share of a source's variance that the load must explain."""


def fit_responses(trace: Trace, bursts: Sequence[Span]) -> dict[Source, Response]:
    """Each source's response to `bursts` of one steady load with idle between. One that ignores them is left out."""
    load = _SquareWave(bursts)
    responses: dict[Source, Response] = {}
    for source, channel in POWER_CHANNELS.items():
        smoothing_s = responses[Source.BUFFER].smoothing_s if Source.BUFFER in responses else None
        fitted = _fit_source(source, trace, load, smoothing_s) if len(trace[channel]) > 20 else None
        if fitted is not None:
            response, step_w, _ = fitted
            alone = Trace({kept: trace[kept] for kept in (channel, Channel.COUNTER_CALL_S)})
            estimator = Estimator(alone, SensorModel({source: response}))
            responses[source] = replace(response, edge_error_s=_edge_error_s(estimator, bursts, response, step_w))
    if not responses:
        raise SensorError("no power source followed the load. Is another process using this GPU?")
    return responses


class _SquareWave:
    """The bursts as a signal that is 1 during them and 0 otherwise."""

    def __init__(self, bursts: Sequence[Span]) -> None:
        self.origin_ns = bursts[0].start_ns
        self._steps_s = (np.ravel([(burst.start_ns, burst.end_ns) for burst in bursts]) - self.origin_ns) / NS
        self._signs = np.tile((1.0, -1.0), len(bursts))

    def sensed(self, t_s: Floats, response: Response) -> Floats:
        """What a source would read of it at these times."""
        smoothing_s, window_s = response.smoothing_s, response.window_s
        since_s = t_s[:, None] - response.delay_s - self._steps_s
        if window_s == 0:
            return np.asarray(-np.expm1(-np.maximum(since_s, 0) / smoothing_s) @ self._signs)
        ends = np.maximum((since_s, since_s - window_s), 0)
        areas = ends + smoothing_s * np.expm1(-ends / smoothing_s)
        return np.asarray((areas[0] - areas[1]) @ self._signs / window_s)


class _Fit(NamedTuple):
    response: Response
    step_w: float
    """What the load adds."""
    misfit_w: Floats


def _fit_source(source: Source, trace: Trace, load: _SquareWave, smoothing_s: float | None) -> _Fit | None:
    series = trace[POWER_CHANNELS[source]]
    t_s, values = (series.t_ns - load.origin_ns) / NS, series.values
    changed_s = t_s if source is Source.BUFFER else t_s[1:][np.diff(values) != 0]
    if np.count_nonzero(np.diff(values)) < 20:
        return None
    period_s = _period_s(changed_s)
    fit_at = partial(_fit_readings, source, period_s, load, smoothing_s)
    if source is Source.BUFFER:
        on_grid, stamped = fit_at(sample_times(t_s, period_s)[0], values), fit_at(t_s, values)
        if stamped is not None and (on_grid is None or _is_clearly_better(stamped, on_grid)):
            return stamped._replace(response=replace(stamped.response, exact_stamps=True))
        return on_grid
    asked_s = t_s - trace[Channel.COUNTER_CALL_S].values if source is Source.COUNTER else t_s
    new, t_s = update_times(asked_s, t_s, values, period_s)
    values = values[new]
    if source is Source.COUNTER:
        single = np.diff(t_s) < 1.5 * period_s
        t_s, values = t_s[1:][single], np.diff(values)[single] / period_s
    return fit_at(t_s, values)


def _is_clearly_better(one: _Fit, other: _Fit) -> bool:
    """Whether a fit has under half the misfit of another, at the few readings on which they differ."""
    disputed = np.abs(one.misfit_w - other.misfit_w) > 0.05 * one.step_w
    ours_w, theirs_w = (np.abs(each.misfit_w[disputed]).sum() for each in (one, other))
    return bool(disputed.sum() >= 5 and ours_w < theirs_w / 2)


def _fit_readings(
    source: Source, period_s: float, load: _SquareWave, smoothing_s: float | None, t_s: Floats, values: Floats
) -> _Fit | None:
    # Each source has a delay and one width to find. The smoothing is the chip's, so the buffer's serves all.
    def response(guess: Floats) -> Response:
        delay_s, width_s = map(float, guess)
        if source in (Source.AVERAGE, Source.INSTANT):
            return Response(period_s, width_s, smoothing_s or DEFAULT_MODEL.responses[source].smoothing_s, delay_s, 0.0)
        return Response(period_s, 0.0 if source is Source.BUFFER else period_s, smoothing_s or width_s, delay_s, 0.0)

    def explain(guess: Floats) -> tuple[Floats, float]:
        # The third column lets the chip warm up.
        columns = np.column_stack((load.sensed(t_s, response(guess)), np.ones(len(t_s)), t_s))
        weights = np.linalg.lstsq(columns, values, rcond=None)[0]
        return columns @ weights - values, float(weights[0])

    def misfit_w(guess: Floats) -> Floats:
        return explain(guess)[0]

    widths_s = _WINDOWS_S if source in (Source.AVERAGE, Source.INSTANT) else (0.003, 0.013, 0.04)
    starts = np.array([(delay_s, width_s) for delay_s in (0.0, 0.02, 0.06) for width_s in widths_s])
    bounds, outlier_w = ((-0.05, 0.0005), (0.5, 3.0)), 0.02 * float(values.std())
    fits = [
        least_squares(misfit_w, starts[at], bounds=bounds, x_scale=0.01, loss="soft_l1", f_scale=outlier_w)
        for at in np.argsort([np.abs(misfit_w(start)).sum() for start in starts])[:3]
    ]
    best = min(fits, key=lambda fit: fit.cost)
    left_w, step_w = explain(best.x)
    follows = step_w > 0 and left_w.var() < (1 - _LEAST_EXPLAINED) * values.var()
    return _Fit(response(best.x), step_w, left_w) if follows else None


def _period_s(t_s: Floats) -> float:
    """The spacing of the grid that these times fall on, though late and with some missing."""
    gaps_s = np.diff(t_s)
    rough_s = float(np.median(gaps_s))
    rough_s = float(gaps_s.sum() / np.maximum(np.round(gaps_s / rough_s), 0).sum())
    tried_s = np.append(rough_s, np.median(gaps_s))[:, None] * (1 + np.linspace(-0.03, 0.03, 1201))
    for _ in range(2):
        tried_s = tried_s.ravel()
        alignment = np.array([abs(np.exp(2j * np.pi * t_s / period_s).mean()) for period_s in tried_s])
        best_s = float(tried_s[alignment.argmax()])
        tried_s = best_s * (1 + np.linspace(-1e-4, 1e-4, 201))
    best_s = best_s if alignment.max() > 0.5 else rough_s
    # Firmware counts in whole milliseconds, which is more exact than seconds of watching can be.
    whole_s = round(best_s, 3)
    return whole_s if abs(best_s / max(whole_s, 1e-9) - 1) < 1e-4 else best_s


def _edge_error_s(estimator: Estimator, bursts: Sequence[Span], response: Response, step_w: float) -> float:
    """A source's error at an edge, from the scatter of the bursts' energies about a curve in their length."""
    found = [estimator.energy(burst.start_ns, burst.end_ns) for burst in bursts if burst.seconds >= response.period_s]
    # A burst fit leans on its marks, so it says nothing of how well the sensor alone places an edge.
    unfitted = [each for each in found if not each.method.endswith(BURST_SUFFIX)]
    pairs = [(each.duration_s, each.energy_j) for each in unfitted if each.energy_j]
    if len(pairs) < 6:
        return response.period_s / 2
    seconds, joules = np.array(pairs).T
    columns = np.column_stack((seconds, seconds**2))
    errors_j = joules - columns @ np.linalg.lstsq(columns, joules, rcond=None)[0]
    # Long bursts vary with temperature, which is no error of the sensor's, so the shorter ones decide.
    errors_j = errors_j[seconds <= max(np.median(seconds), 4 * response.period_s, response.window_s)]
    scatter_s = math.sqrt(errors_j @ errors_j / max(len(errors_j) - 1, 1) / 2) / step_w
    # Scatter shows no bias, and an H100's buffer and counter differ at an edge by about this much.
    return max(scatter_s, response.period_s / 25)
