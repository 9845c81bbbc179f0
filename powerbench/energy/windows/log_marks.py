"""The marks on a fast log, read by the same estimator as live readings."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from powerbench.core.architectures import power_draw_is_instant
from powerbench.core.clock import NS
from powerbench.core.device import Device, Source
from powerbench.core.energy import Z95, Energy
from powerbench.core.flags import Flag
from powerbench.core.imported import LoggedEnergy, Part
from powerbench.core.response import DEFAULT_MODEL, Response, SensorModel
from powerbench.core.trace import Channel, Series, Trace
from powerbench.energy.allowances import DISAGREEMENT, allow_for_aliasing, allow_for_disagreement, unexplained_ratio
from powerbench.energy.estimator import Estimator
from powerbench.energy.screening.flagged_spans import Caveat
from powerbench.energy.screening.screen import Screened
from powerbench.energy.sensor_model.timings import rise_time_s
from powerbench.energy.windows.log_energy import plain_mean, read_log

_SLOWEST_ROWS_S = 0.3
_SHARPEST_FIRST = (Channel.INSTANT_W, Channel.AVERAGE_W)


class MarkedLog:
    """One GPU's rows in one part of a log. Its timelines are built once, for all of its marks."""

    def __init__(self, screened: Screened, part: Part, device: Device) -> None:
        self._screened, self._part, self._device = screened, part, device

    def energy(self, start_ns: int, end_ns: int) -> LoggedEnergy:
        """A mark's figures. Those that come from power allow for what the counter shows of the whole log."""
        energy = self._from_best_source(start_ns, end_ns)
        if energy.energy_j is None or energy.method == "counter":
            return energy
        return allow_for_disagreement(energy, energy.energy_j * self._gain, abs(self._gain - 1))

    @cached_property
    def _gain(self) -> float:
        return read_log(self._screened, self._part).gain if len(self._rows(Channel.COUNTER_J)) else 1.0

    def _from_best_source(self, start_ns: int, end_ns: int) -> LoggedEnergy:
        """A mark's figures. Where the estimator has none, or the log's counter has one, they are the plain ones."""
        trace, part = self._screened.trace, self._part
        inside = part.start_ns <= start_ns and end_ns <= part.end_ns
        paused = len(trace[Channel.LOG_START].between(start_ns + 1, end_ns))
        found = self._estimate(start_ns, end_ns) if inside and not paused else None
        if found is None or found.energy_j is None or len(trace[Channel.COUNTER_J]):
            plain = read_log(self._screened, part, (start_ns, end_ns)).energy
            if found is None or plain.method == "counter":
                return plain
            if found.energy_j is None:
                return plain.flagged(*{Flag.FROZEN_SENSOR}.intersection(found.flags))
        rows = plain_mean(trace, start_ns, end_ns)
        figures = LoggedEnergy(**vars(found), samples=rows.samples, mean_w=found.power_w, least_w=rows.least_w)
        return figures.flagged(Flag.LINES_SKIPPED) if part.damaged else figures

    def _estimate(self, start_ns: int, end_ns: int) -> Energy | None:
        """From the sharpest column, unless an average, which misses nothing, shows it to be wrong."""
        figures = [estimator.energy(start_ns, end_ns) for estimator in self._estimators]
        known = [each for each in figures if each.energy_j is not None]
        if len(known) < 2:
            return next(iter(known or figures), None)
        sharp, averaged = known
        (sharp_j, sharp_sigma_j), (mean_j, mean_sigma_j) = ((e.energy_j or 0.0, e.sigma_j or 0.0) for e in known)
        apart_j = abs(sharp_j - mean_j)
        if Flag.ALIASING in sharp.flags and mean_sigma_j < sharp_sigma_j:
            return allow_for_aliasing(averaged, sharp_sigma_j / 2, confirmed=True)
        if apart_j > Z95 * np.hypot(sharp_sigma_j, mean_sigma_j) + DISAGREEMENT / 2 * mean_j:
            return allow_for_disagreement(averaged, sharp_j, apart_j / mean_j)
        ratio = unexplained_ratio(sharp, averaged)
        return allow_for_disagreement(sharp, sharp_j / ratio, abs(ratio - 1))

    @cached_property
    def _estimators(self) -> list[Estimator]:
        """One for each column that can be used, sharpest first. None for a slow log, or one without timestamps."""
        rows = self._rows(Channel.LOGGED_W)
        if self._part.timing != "timestamps" or len(rows) < 10:
            return []
        if not 0 < (row_s := float(np.median(np.diff(rows.t_ns))) / NS) <= _SLOWEST_ROWS_S:
            return []
        if columns := self._nvml_columns(rows):
            return [self._estimator(columns[each], each, DEFAULT_MODEL) for each in _SHARPEST_FIRST if each in columns]
        # Nothing tells this sensor's timings, so its rows must show that they are not averages.
        if rise_time_s((rows.t_ns - rows.t_ns[0]) / NS, rows.values, row_s, self._screened.limit_w) != 0:
            return []
        points = {Source.INSTANT: Response(row_s, 0.0, row_s / 100, 0.0, 0.4 * row_s)}
        return [self._estimator(Channel.LOGGED_W, Channel.INSTANT_W, SensorModel(points, timing="on-demand"))]

    def _nvml_columns(self, main: Series) -> dict[Channel, Channel]:
        """For NVML's instant and averaged power, the column that holds it."""
        # The user may have chosen a column of another quantity, such as a module's power.
        beside = _SHARPEST_FIRST if self._part.scope == "board" else ()
        others = {each: self._rows(each).values for each in beside}
        columns = {each: each for each, watts in others.items() if len(watts) > len(main) / 2}
        repeated = any(np.array_equal(others[each], main.values) for each in columns)
        if self._device.has_nvml_power and not repeated:
            averaged = self._part.column_averaged
            instant = power_draw_is_instant(self._device) if averaged is None else not averaged
            columns.setdefault(Channel.INSTANT_W if instant else Channel.AVERAGE_W, Channel.LOGGED_W)
        return columns

    def _estimator(self, column: Channel, read_as: Channel, model: SensorModel) -> Estimator:
        rows, screened = self._rows(column), self._screened
        rows = Series(rows.t_ns - round(self._part.delay_s * NS), rows.values)
        others = set(screened.trace.series) - {Channel.AVERAGE_W, Channel.INSTANT_W, Channel.COUNTER_J}
        trace = Trace({**{channel: self._rows(channel) for channel in others}, read_as: rows})
        caveats: dict[int, list[Caveat]] = {read_as: screened.caveats.get(column, [])}
        return Estimator(replace(screened, trace=trace, caveats=caveats), model, self._device)

    def _rows(self, channel: int) -> Series:
        return self._screened.trace[channel].between(self._part.start_ns, self._part.end_ns)
