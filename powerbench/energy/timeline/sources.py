"""Turns each of a sensor's sources into a timeline, under the timings that suit its readings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from powerbench.core.architectures import UNKNOWN_INSTANT, is_averaging_known
from powerbench.core.device import Device, Source
from powerbench.core.response import NVML_AVERAGE_S, SensorModel
from powerbench.core.trace import POWER_CHANNELS, Channel, Floats
from powerbench.energy.screening.counter import CounterReadings, usable_counter
from powerbench.energy.screening.flagged_spans import FlaggedSpans
from powerbench.energy.screening.frozen import frozen_power
from powerbench.energy.screening.limits import LASTING_OVERSHOOT
from powerbench.energy.screening.screen import ScreenedTrace
from powerbench.energy.sensor_model import periods
from powerbench.energy.sensor_model.averaging import rise_time_s, with_averaging, with_smoothing
from powerbench.energy.sensor_model.timings import Timings, expected_timings
from powerbench.energy.timeline.coarse_scaling import coarsely_scaled
from powerbench.energy.timeline.fast_readings import FastReadings, fast_readings
from powerbench.energy.timeline.from_counter import from_counter
from powerbench.energy.timeline.from_polls import from_polls, power_updates
from powerbench.energy.timeline.from_samples import from_samples
from powerbench.energy.timeline.point_samples import PointSamples, point_samples
from powerbench.energy.timeline.reconstruction import Reconstruction


class _PowerReadings(NamedTuple):
    """The usable readings of one source of power, and where it was faulty."""

    channel: Channel
    t_s: Floats
    power_w: Floats
    faults: list[FlaggedSpans]


class Sources:
    """Reconstructs power from each source in one trace. Each is reconstructed once, when a window first needs it."""

    def __init__(self, screened: ScreenedTrace, model: SensorModel, device: Device | None) -> None:
        self._screened = screened
        self._timing = model.timing
        self._expected = expected_timings(model, device)
        self._card_is_known = device is None or is_averaging_known(device)
        instant = self._expected[Source.INSTANT]
        self._unaveraged = Timings(UNKNOWN_INSTANT, "assumed") if instant.response.is_averaged else instant
        """The timings of power that turns out not to be averaged."""
        self._readings_by_source: dict[Source, _PowerReadings] = {}

    def best_first(self) -> Iterator[tuple[list[FlaggedSpans], Reconstruction | None]]:
        """Yield each source's faults and its reconstruction, or None if it has none, from the most accurate down."""
        yield self._readings(Source.BUFFER).faults, self._from_buffer
        yield self.counter_faults, self._from_counter
        yield self._readings(Source.AVERAGE).faults, self._from_average
        yield self._readings(Source.INSTANT).faults, self._from_instant
        yield self._readings(Source.BUFFER).faults, self._from_slow_buffer

    @property
    def counter_faults(self) -> list[FlaggedSpans]:
        """The spans in which the energy counter froze, was reset or gave false readings."""
        return self._counter.faults

    @cached_property
    def point_samples(self) -> PointSamples | None:
        """The samples of a fast buffer, or None without one that gives a new point of power in each period."""
        if self._from_buffer is None or self._from_buffer.timings.response.window_s:
            return None
        samples, timings = self._readings(Source.BUFFER), self._from_buffer.timings
        if periods.repeats_slower_updates(samples.t_s, samples.power_w, timings.response.period_s):
            return None
        return point_samples(samples.t_s, samples.power_w, timings, self._screened.origin_ns)

    @property
    def fast_readings(self) -> FastReadings | None:
        """The readings that follow quick changes of power best, or None if every source is slow or averaged."""
        counter = self._from_counter
        of_power = (source.timeline for _, source in self.best_first() if source is not None and source is not counter)
        return fast_readings(of_power, counter.timeline if counter else None, self._screened.origin_ns)

    @cached_property
    def _from_buffer(self) -> Reconstruction | None:
        """The reconstruction from a fast sample buffer and the counter, or None without such a buffer."""
        samples = self._readings(Source.BUFFER)
        timings = periods.buffer_timings(self._expected[Source.BUFFER], samples.t_s)
        if timings is None:
            return None
        if periods.repeats_slower_updates(samples.t_s, samples.power_w, timings.response.period_s):
            timings = periods.polled_timings(self._unaveraged.assumed(), samples.t_s, samples.power_w)
            return self._coarsely_scaled(self._from_power(samples, timings))
        counter_response = self._counter_timings.response
        timeline = from_samples(samples.t_s, samples.power_w, timings.response, self._counter, counter_response)
        return None if timeline is None else Reconstruction(timeline, timings, self._screened, samples.channel)

    @cached_property
    def _from_counter(self) -> Reconstruction | None:
        """The reconstruction from the energy counter alone, or None if its updates cannot be dated."""
        if self._timing == "relayed":
            return None
        timings, average = self._counter_timings, self._readings(Source.AVERAGE)
        timeline = from_counter(self._counter, timings, average.t_s, average.power_w)
        return None if timeline is None else Reconstruction(timeline, timings, self._screened, Channel.COUNTER_J)

    @cached_property
    def _from_average(self) -> Reconstruction | None:
        """The reconstruction from polls of averaged power, or None with too few."""
        return self._from_polled_source(Source.AVERAGE)

    @cached_property
    def _from_instant(self) -> Reconstruction | None:
        """The reconstruction from polls of instant power, or None with too few."""
        return self._from_polled_source(Source.INSTANT)

    @cached_property
    def _from_slow_buffer(self) -> Reconstruction | None:
        """The reconstruction from a sample buffer that updates slowly, or None without such a buffer."""
        samples = self._readings(Source.BUFFER)
        timings = periods.slow_buffer_timings(samples.t_s)
        return None if timings is None else self._from_power(samples, timings, method="slow-samples")

    def _from_polled_source(self, source: Source) -> Reconstruction | None:
        """Reconstruct power from the polls of averaged or instant power, at the period that they show."""
        polls, timings = self._readings(source), self._expected[source]
        if not timings.on_demand:
            timings = periods.polled_timings(timings, polls.t_s, polls.power_w)
        reconstruction = self._from_power(polls, timings)
        return self._coarsely_scaled(reconstruction) if self._timing == "relayed" else reconstruction

    def _from_power(self, polls: _PowerReadings, timings: Timings, method: str | None = None) -> Reconstruction | None:
        """Reconstruct power from readings of it, under the averaging and smoothing that their steps show."""
        updates = power_updates(polls.t_s, polls.power_w, timings)
        if updates is None:
            return None
        limit_w = self._screened.limit_w
        if timings.response.is_averaged and timings.basis != "calibrated":
            instant = periods.polled_timings(self._unaveraged, polls.t_s, polls.power_w)
            rise_s = rise_time_s(updates.t_s, updates.power_w, timings.response.period_s, limit_w)
            timings = with_averaging(timings, instant, rise_s, card_is_known=self._card_is_known)
        if not timings.response.is_averaged and self._timing != "on-demand":
            timings = with_smoothing(timings, updates.power_w)

        response = timings.response
        method = method or ("average-power" if response.is_averaged else "instant-power")
        most_w = max(LASTING_OVERSHOOT * limit_w, float(polls.power_w.max()))
        suspect = not self._card_is_known and response.is_averaged and response.window_s < NVML_AVERAGE_S
        timeline = from_polls(method, updates, response, most_w)
        return Reconstruction(timeline, timings, self._screened, polls.channel, updates if suspect else None)

    def _coarsely_scaled(self, reconstruction: Reconstruction | None) -> Reconstruction | None:
        """Return a reconstruction whose timeline is scaled to the counter over long blocks, where they differ."""
        if reconstruction is None:
            return None
        timeline = coarsely_scaled(reconstruction.timeline, self._counter, self._counter_timings.response)
        return replace(reconstruction, timeline=timeline)

    def _readings(self, source: Source) -> _PowerReadings:
        """Return the readings of a source of power without those that are frozen, and all of its faults."""
        if source not in self._readings_by_source:
            channel = POWER_CHANNELS[source]
            t_s, power_w = self._screened.readings(channel)
            faults = self._screened.faults.get(channel, [])
            # Sensors that answer on demand tell power in steps of up to a watt, so it may well hold still.
            if self._timing != "on-demand":
                frozen, freezes = frozen_power(self._screened, channel)
                t_s, power_w = t_s[~frozen], power_w[~frozen]
                faults = [*faults, freezes]
            self._readings_by_source[source] = _PowerReadings(channel, t_s, power_w, faults)
        return self._readings_by_source[source]

    @cached_property
    def _counter_timings(self) -> Timings:
        """The energy counter's timings, with the period that its readings show."""
        expected = self._expected[Source.COUNTER]
        if self._timing != "grid":
            return expected
        return periods.counter_timings(expected, *self._screened.readings(Channel.COUNTER_J))

    @cached_property
    def _counter(self) -> CounterReadings:
        """The energy counter's readings, without frozen ones and split at resets."""
        return usable_counter(self._screened, self._counter_timings.response.period_s)
