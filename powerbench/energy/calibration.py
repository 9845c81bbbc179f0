"""Measures the timings of each of a sensor's sources, from its readings of a known pattern of load."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.clock import Span
from powerbench.core.device import Source
from powerbench.core.errors import SensorError
from powerbench.core.response import Response, SensorModel
from powerbench.core.trace import POWER_CHANNELS, Channel, Trace
from powerbench.energy.estimator import Estimator
from powerbench.energy.sensor_model.fitting import ResponseFit, SquareWave, fit_source
from powerbench.energy.timeline.burst import BURST_SUFFIX

_FEWEST_BURSTS = 6
"""With fewer bursts than this, their scatter is not used, and an edge is taken to be off by half a period."""
_SHORT_BURST_PERIODS = 4
"""Bursts of up to this many periods always count as short."""
_LEAST_EDGE_ERROR_PERIODS = 0.04
"""Scatter shows no bias, and an H100's buffer and counter differ at an edge by about this much."""


def fit_responses(trace: Trace, bursts: Sequence[Span]) -> dict[Source, Response]:
    """Return each source's response to `bursts` of one steady load, with idle time between them.

    A source that does not follow the load is left out. Raises SensorError if none does.
    """
    load = SquareWave(bursts)
    responses: dict[Source, Response] = {}
    for source, channel in POWER_CHANNELS.items():
        # The smoothing is the chip's, so that of the buffer, which comes first, serves all.
        smoothing_s = responses[Source.BUFFER].smoothing_s if Source.BUFFER in responses else None
        fit = fit_source(source, trace, load, smoothing_s)
        if fit is not None:
            source_alone = Trace({kept: trace[kept] for kept in (channel, Channel.COUNTER_CALL_S)})
            estimator = Estimator(source_alone, SensorModel({source: fit.response}))
            responses[source] = replace(fit.response, edge_error_s=_edge_error_s(estimator, bursts, fit))
    if not responses:
        raise SensorError("no power source followed the load. Is another process using this GPU?")
    return responses


def _edge_error_s(estimator: Estimator, bursts: Sequence[Span], fit: ResponseFit) -> float:
    """Return the standard error with which a source times a step, from the scatter of the bursts' energies."""
    response = fit.response
    resolved = [burst for burst in bursts if burst.seconds >= response.period_s]
    energies = [estimator.energy(burst.start_ns, burst.end_ns) for burst in resolved]
    # The fit of a short burst leans on its marks, so it says nothing of how well the sensor alone places an edge.
    energies = [energy for energy in energies if energy.energy_j and not energy.method.endswith(BURST_SUFFIX)]
    if len(energies) < _FEWEST_BURSTS:
        return response.period_s / 2
    duration_s = np.array([energy.duration_s for energy in energies])
    energy_j = np.array([energy.energy_j for energy in energies], float)
    columns = np.column_stack((duration_s, duration_s**2))
    residuals_j = energy_j - columns @ np.linalg.lstsq(columns, energy_j, rcond=None)[0]

    # Long bursts vary with temperature, which is no error of the sensor's, so the shorter ones decide.
    longest_s = max(np.median(duration_s), _SHORT_BURST_PERIODS * response.period_s, response.window_s)
    residuals_j = residuals_j[duration_s <= longest_s]
    variance_of_two_edges = residuals_j @ residuals_j / max(len(residuals_j) - 1, 1)
    scatter_s = math.sqrt(variance_of_two_edges / 2) / fit.load_w
    return max(scatter_s, _LEAST_EDGE_ERROR_PERIODS * response.period_s)
