"""The energy of marks on a log. In a fast log they go through the same estimator as live readings."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from powerbench.core.architectures import power_draw_is_instant
from powerbench.core.clock import NS
from powerbench.core.device import Device, Source
from powerbench.core.energy import Z95, Energy
from powerbench.core.flags import Flag
from powerbench.core.imported import LoggedEnergy, Part
from powerbench.core.response import DEFAULT_MODEL, NVML_AVERAGE_S, SLOW_BUFFER_S, Response, SensorModel
from powerbench.core.trace import Channel, Floats, Ints, Series, Trace
from powerbench.energy.allowances import DISAGREEMENT, allow_for_aliasing, allow_for_disagreement, unexplained_ratio
from powerbench.energy.arrays import midpoints, running_integral
from powerbench.energy.estimator import Estimator
from powerbench.energy.screening.screen import ScreenedTrace
from powerbench.energy.sensor_model.averaging import rise_time_s
from powerbench.energy.sensor_model.periods import POINT_EDGE_ERROR_PERIODS
from powerbench.energy.sensor_model.timings import Timings
from powerbench.energy.timeline.fast_readings import SLOWEST_FAST_S, FastReadings
from powerbench.energy.timeline.point_samples import PointSamples, point_samples
from powerbench.energy.windows.logs.integrals import COUNTER_METHOD
from powerbench.energy.windows.logs.plain import mean_of_rows, plain_mark_energy, whole_log_energy

_SLOWEST_ROW_S, _FEWEST_ROWS = 0.3, 10
"""A log goes through the estimator only if it has a row this often, and this many rows."""
_SHARPEST_FIRST = (Channel.INSTANT_W, Channel.AVERAGE_W)
_POINT_SMOOTHING_PERIODS = 0.01
"""A response must have some smoothing, so rows that are points are given next to none."""
_FASTEST_FITTED_ROW_S = 0.005
"""A log with closer rows resolves phases of a few milliseconds by itself."""
_MOST_REPEATED_ROWS = 0.3
"""A log in which more of the rows repeat the one before polls a sensor that is slower than its rows."""
_SHORTEST_HOLDS = 0.15
"""This quantile of the times for which rows hold a value is one period of their sensor. Steady power holds longer."""
_PERIOD_DIGITS = 4
"""A sensor's period is a round number to a tenth of a millisecond, and its stamps scatter around that."""


class MarkedLog:
    """Gives the energy of marks in one GPU's rows of one part of a log. Its timelines are built once, for all marks."""

    def __init__(self, screened: ScreenedTrace, part: Part, device: Device) -> None:
        self._screened = screened
        self._part = part
        self._device = device

    def energy(self, start_ns: int, end_ns: int) -> LoggedEnergy:
        """Return a mark's figures. Joules that come from power allow for what the counter shows of the whole log."""
        energy = self._from_best_source(start_ns, end_ns)
        if energy.energy_j is None or energy.method == COUNTER_METHOD:
            return energy
        return allow_for_disagreement(energy, self._log_gain, largest_share=abs(self._log_gain - 1))

    @cached_property
    def response(self) -> Response:
        """How the rows are taken to follow the true power, for judging what they can resolve."""
        rows = self._rows(Channel.LOGGED_W)
        points = _point_response(self._row_s or NVML_AVERAGE_S)
        if not self._estimators:
            return replace(points, window_s=NVML_AVERAGE_S)
        columns = self._nvml_columns(rows)
        if not columns:
            return points
        nvml = DEFAULT_MODEL.responses[Source.INSTANT if Channel.INSTANT_W in columns else Source.AVERAGE]
        return replace(nvml, period_s=max(nvml.period_s, points.period_s))

    @cached_property
    def point_samples(self) -> PointSamples | None:
        """The rows as samples to fit short phases to, or None unless each is a new reading of a fast sensor.

        Nothing tells such a sensor's timings. They are taken to be like those of NVML's buffer, and the fit tests that.
        """
        rows = self._rows(Channel.LOGGED_W)
        is_fast = self._part.timing == "timestamps" and _FASTEST_FITTED_ROW_S <= self._row_s <= SLOW_BUFFER_S
        if not is_fast or self._nvml_columns(rows) or np.mean(np.diff(rows.values) == 0) > _MOST_REPEATED_ROWS:
            return None
        buffer = DEFAULT_MODEL.responses[Source.BUFFER]
        period_s = round(self._row_s, _PERIOD_DIGITS)
        scale = period_s / buffer.period_s
        response = replace(
            buffer, period_s=period_s, smoothing_s=scale * buffer.smoothing_s, delay_s=scale * buffer.delay_s
        )
        origin_ns = int(rows.t_ns[0])
        return point_samples((rows.t_ns - origin_ns) / NS, rows.values, Timings(response, "assumed"), origin_ns)

    @property
    def fast_readings(self) -> FastReadings | None:
        """The rows that follow quick changes of power, or None if they are slow, averaged or not timed exactly."""
        rows = self._rows(Channel.LOGGED_W)
        if self._part.timing != "timestamps" or not 0 < self._row_s <= _SLOWEST_ROW_S:
            return None
        if self._nvml_columns(rows):
            return next(filter(None, (estimator.fast_readings for estimator in self._estimators)), None)
        # Nothing tells this sensor's timings. Its period is the usual shortest time in which its rows change.
        held_s = np.diff(rows.t_ns[1:][np.diff(rows.values) != 0]) / NS
        period_s = max(self._row_s, float(np.quantile(held_s, _SHORTEST_HOLDS)) if len(held_s) else 0.0)
        rise_s = rise_time_s((rows.t_ns - rows.t_ns[0]) / NS, rows.values, self._row_s, self._screened.limit_w)
        is_averaged = self._part.column_averaged or (period_s > SLOW_BUFFER_S if rise_s is None else rise_s > 0)
        if is_averaged or period_s > SLOWEST_FAST_S:
            return None
        return FastReadings(rows.t_ns, rows.values, round(period_s, 6), counted=None)

    def cumulative_j(self, t_ns: Ints) -> Floats:
        """Return the joules from the first of some sorted times in this part up to each, to divide a mark by."""
        if self._estimators:
            return self._estimators[0].cumulative_j(t_ns)
        rows = self._rows(Channel.LOGGED_W)
        t_s = (t_ns - t_ns[0]) / NS
        if len(rows) < 2:
            return np.asarray(t_s)
        joules = running_integral((rows.t_ns - t_ns[0]) / NS, midpoints(rows.values))(t_s)
        return np.asarray(joules - joules[0])

    @cached_property
    def _row_s(self) -> float:
        """The usual time between two rows of power, or 0 if there are too few to tell."""
        rows = self._rows(Channel.LOGGED_W)
        return float(np.median(np.diff(rows.t_ns))) / NS if len(rows) >= _FEWEST_ROWS else 0.0

    def _from_best_source(self, start_ns: int, end_ns: int) -> LoggedEnergy:
        """Return a mark's figures from the log's counter, or else from the estimator, or else from the plain rows."""
        trace, part = self._screened.trace, self._part
        estimate = self._estimate(start_ns, end_ns)
        if estimate is None or estimate.energy_j is None or len(trace[Channel.COUNTER_J]):
            plain = plain_mark_energy(self._screened, part, start_ns, end_ns)
            if estimate is None or plain.method == COUNTER_METHOD:
                return plain
            if estimate.energy_j is None:
                return plain.flagged(Flag.FROZEN_SENSOR) if Flag.FROZEN_SENSOR in estimate.flags else plain
        rows = mean_of_rows(trace, start_ns, end_ns)
        energy = LoggedEnergy(**vars(estimate), samples=rows.samples, mean_w=estimate.power_w, least_w=rows.least_w)
        return energy.flagged(Flag.LINES_SKIPPED) if part.damaged else energy

    def _estimate(self, start_ns: int, end_ns: int) -> Energy | None:
        """Return the estimator's energy for a mark, or None if the log is too slow, or ends or pauses inside it."""
        inside = self._part.start_ns <= start_ns and end_ns <= self._part.end_ns
        if not inside or len(self._screened.trace[Channel.LOG_START].between(start_ns + 1, end_ns)):
            return None
        estimates = [estimator.energy(start_ns, end_ns) for estimator in self._estimators]
        measured = [estimate for estimate in estimates if estimate.energy_j is not None]
        if len(measured) == 2:
            return _better_of(*measured)
        return next(iter(measured or estimates), None)

    @cached_property
    def _log_gain(self) -> float:
        """The counter's energy over the integral of power in the whole part, or 1 unless they clearly differ."""
        return whole_log_energy(self._screened, self._part).gain if len(self._rows(Channel.COUNTER_J)) else 1.0

    @cached_property
    def _estimators(self) -> list[Estimator]:
        """An estimator for each usable column of power, sharpest first. A slow or unstamped log has none."""
        rows = self._rows(Channel.LOGGED_W)
        row_s = self._row_s
        if self._part.timing != "timestamps" or not 0 < row_s <= _SLOWEST_ROW_S:
            return []
        columns = self._nvml_columns(rows)
        if columns:
            present = [channel for channel in _SHARPEST_FIRST if channel in columns]
            return [self._estimator(columns[channel], channel, DEFAULT_MODEL) for channel in present]

        # Nothing tells this sensor's timings, so its rows must show that they are not averages.
        if rise_time_s((rows.t_ns - rows.t_ns[0]) / NS, rows.values, row_s, self._screened.limit_w) != 0:
            return []
        model = SensorModel({Source.INSTANT: _point_response(row_s)}, timing="on-demand")
        return [self._estimator(Channel.LOGGED_W, Channel.INSTANT_W, model)]

    def _nvml_columns(self, main: Series) -> dict[Channel, Channel]:
        """Return the channel of the log that holds NVML's instant power, and that of its average, where it has them."""
        columns = {}
        # The user may have chosen a column of another quantity, such as a module's power.
        if self._part.scope == "board":
            columns = {channel: channel for channel in _SHARPEST_FIRST if len(self._rows(channel)) > len(main) / 2}
        main_is_among_them = any(np.array_equal(self._rows(channel).values, main.values) for channel in columns)
        if self._device.has_nvml_power and not main_is_among_them:
            averaged = self._part.column_averaged
            if averaged is None:
                averaged = not power_draw_is_instant(self._device)
            columns.setdefault(Channel.AVERAGE_W if averaged else Channel.INSTANT_W, Channel.LOGGED_W)
        return columns

    def _estimator(self, column: Channel, read_as: Channel, model: SensorModel) -> Estimator:
        """Return an estimator whose only source is one of the log's columns, read as instant or averaged power."""
        screened, rows = self._screened, self._rows(column)
        others = set(screened.trace.series) - {*_SHARPEST_FIRST, Channel.COUNTER_J}
        series = {channel: self._rows(channel) for channel in others}
        series[read_as] = Series(rows.t_ns - round(self._part.delay_s * NS), rows.values)
        one_source = replace(screened, trace=Trace(series), faults={read_as: screened.faults.get(column, [])})
        return Estimator(one_source, model, self._device)

    def _rows(self, channel: int) -> Series:
        """Return a channel's rows in this part of the log."""
        return self._screened.trace[channel].between(self._part.start_ns, self._part.end_ns)


def _point_response(row_s: float) -> Response:
    """Return the response of rows that are points of the true power."""
    return Response(
        period_s=row_s,
        window_s=0.0,
        smoothing_s=_POINT_SMOOTHING_PERIODS * row_s,
        delay_s=0.0,
        edge_error_s=POINT_EDGE_ERROR_PERIODS * row_s,
    )


def _better_of(instant: Energy, averaged: Energy) -> Energy:
    """Return a mark's energy from instant power, unless its average, which misses nothing, shows that to be misled."""
    instant_j, instant_sigma_j = instant.energy_j or 0.0, instant.sigma_j or 0.0
    averaged_j, averaged_sigma_j = averaged.energy_j or 0.0, averaged.sigma_j or 0.0
    if Flag.ALIASING in instant.flags and averaged_sigma_j < instant_sigma_j:
        return allow_for_aliasing(averaged, instant_sigma_j / 2, confirmed=True)
    ratio = unexplained_ratio(instant, averaged)
    explained_j = Z95 * math.hypot(instant_sigma_j, averaged_sigma_j)
    if abs(instant_j - averaged_j) > explained_j + DISAGREEMENT / 2 * averaged_j:
        return allow_for_disagreement(averaged, ratio, largest_share=abs(ratio - 1))
    return allow_for_disagreement(instant, 1 / ratio, largest_share=abs(ratio - 1))
