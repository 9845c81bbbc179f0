"""Turns each of a sensor's sources into a timeline, under the timings that suit its readings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from powerbench.core.architectures import UNKNOWN_INSTANT, architecture_model, capability, is_measured
from powerbench.core.device import Device, Source
from powerbench.core.response import DEFAULT_MODEL, SensorModel
from powerbench.core.trace import POWER_CHANNELS, Channel, Floats
from powerbench.energy.screening.flagged_spans import Caveat
from powerbench.energy.screening.frozen import CounterReadings, frozen_power, usable_counter
from powerbench.energy.screening.screen import Screened, most_energy_j
from powerbench.energy.sensor_model.timings import (
    Timings,
    buffer_timings,
    counter_timings,
    polled_timings,
    repeats_slower_updates,
    rise_time_s,
    slow_buffer_timings,
    with_averaging,
    with_smoothing,
)
from powerbench.energy.timeline.aliasing import Beating
from powerbench.energy.timeline.from_polls import Updates, checked_by_counter, from_counter, from_polls, power_updates
from powerbench.energy.timeline.from_samples import from_samples
from powerbench.energy.timeline.timeline import Timeline


@dataclass(frozen=True)
class Reconstruction:
    """What one source tells of the true power."""

    timeline: Timeline
    timings: Timings
    doubted: Updates | None = None
    """Updates whose short ramps were taken for averaging, and may be a beat's."""
    channel: Channel | None = None
    """The channel of the power readings behind it. None for the counter."""

    @cached_property
    def beating(self) -> Beating | None:
        """None where the source, or the counter that it was scaled to, sees all of the time."""
        timeline, response = self.timeline, self.timings.response
        if response.is_averaged and self.timings.lag_doubt_s:
            response = replace(response, window_s=response.period_s / 4)
        if response.unseen < 0.2 or timeline.method in ("counter", "samples+counter"):
            return None
        seen = self.doubted or timeline.seen
        return Beating(seen.t_s, seen.power_w, response)


class Sources:
    """One trace's sources. Each is reconstructed once, when a window first needs it."""

    def __init__(self, screened: Screened, model: SensorModel, device: Device | None) -> None:
        self._screened = screened
        self._timing = model.timing
        self._expected = _expected_timings(model, device)
        # NVML's documentation and the survey differ on whether an A100 averages.
        self._knows_card = device is None or capability(device) not in (None, 80)
        instant = self._expected[Source.INSTANT]
        self._instant = Timings(UNKNOWN_INSTANT, "assumed") if instant.response.is_averaged else instant
        """The timings of power that turns out not to be averaged."""
        self._powers: dict[Source, tuple[Floats, Floats, list[Caveat]]] = {}
        self._built: dict[int, Reconstruction | None] = {}

    def best_first(self) -> Iterator[tuple[list[Caveat], Reconstruction | None]]:
        """Each source's faults, and what it tells, if anything."""
        builders: tuple[tuple[Source, Callable[[], Reconstruction | None]], ...] = (
            (Source.BUFFER, self._from_buffer),
            (Source.COUNTER, self._from_counter),
            (Source.AVERAGE, lambda: self._from_polls(Source.AVERAGE)),
            (Source.INSTANT, lambda: self._from_polls(Source.INSTANT)),
            (Source.BUFFER, self._from_slow_buffer),
        )
        for at, (source, build) in enumerate(builders):
            if at not in self._built:
                built = build()
                if built is not None and source is not Source.COUNTER:
                    built = replace(built, channel=POWER_CHANNELS[source])
                self._built[at] = built
            yield self.counter_faults if source is Source.COUNTER else self._power(source)[2], self._built[at]

    @property
    def counter_faults(self) -> list[Caveat]:
        return [*self._counter.caveats, *self._screened.caveats.get(Channel.COUNTER_J, ())]

    def _from_buffer(self) -> Reconstruction | None:
        stamps_s, samples_w, _ = self._power(Source.BUFFER)
        if (timings := buffer_timings(self._expected[Source.BUFFER], stamps_s)) is None:
            return None
        if repeats_slower_updates(stamps_s, samples_w, timings.response.period_s):
            instant = polled_timings(self._instant.corrected(), stamps_s, samples_w)
            return self._checked(self._from_power(stamps_s, samples_w, instant))
        timeline = from_samples(stamps_s, samples_w, timings.response, self._counter, self._counter_timings.response)
        return None if timeline is None else Reconstruction(timeline, timings)

    def _from_slow_buffer(self) -> Reconstruction | None:
        stamps_s, samples_w, _ = self._power(Source.BUFFER)
        timings = slow_buffer_timings(stamps_s)
        return None if timings is None else self._from_power(stamps_s, samples_w, timings, "slow-samples")

    def _from_counter(self) -> Reconstruction | None:
        if self._timing == "relayed":
            return None
        timings, average = self._counter_timings, self._power(Source.AVERAGE)[:2]
        timeline = from_counter(self._counter, timings.response, average, timings.on_demand)
        return None if timeline is None else Reconstruction(timeline, timings)

    def _from_polls(self, source: Source) -> Reconstruction | None:
        (t_s, power_w, _), timings = self._power(source), self._expected[source]
        if not timings.on_demand:
            timings = polled_timings(timings, t_s, power_w)
        found = self._from_power(t_s, power_w, timings)
        return self._checked(found) if self._timing == "relayed" else found

    def _checked(self, found: Reconstruction | None) -> Reconstruction | None:
        if found is None:
            return None
        checked = checked_by_counter(found.timeline, self._counter, self._counter_timings.response)
        return replace(found, timeline=checked)

    def _from_power(
        self, t_s: Floats, power_w: Floats, timings: Timings, method: str | None = None
    ) -> Reconstruction | None:
        if (updates := power_updates(t_s, power_w, timings)) is None:
            return None
        if timings.response.is_averaged and timings.basis != "calibrated":
            instant = polled_timings(self._instant, t_s, power_w)
            rise_s = rise_time_s(updates.t_s, updates.power_w, timings.response.period_s, self._screened.limit_w)
            timings = with_averaging(timings, instant, self._knows_card, rise_s)
        if not timings.response.is_averaged and self._timing != "on-demand":
            timings = with_smoothing(timings, updates.power_w)
        most_w = max(float(most_energy_j(self._screened.limit_w, np.ones(1))[0]), float(power_w.max()))
        doubted = not self._knows_card and timings.response.is_averaged and timings.response.window_s < 1.0
        method = method or ("average-power" if timings.response.is_averaged else "instant-power")
        timeline = from_polls(method, updates, timings.response, most_w)
        return Reconstruction(timeline, timings, updates if doubted else None)

    def _power(self, source: Source) -> tuple[Floats, Floats, list[Caveat]]:
        """The times and watts of a source's usable readings, and its faults."""
        if source not in self._powers:
            channel = POWER_CHANNELS[source]
            (t_s, power_w), faults = self._screened.seconds(channel), self._screened.caveats.get(channel, [])
            # Sensors that answer on demand tell power in steps of up to a watt, so it may well hold still.
            if self._timing != "on-demand":
                stuck, freezes = frozen_power(self._screened, channel)
                t_s, power_w, faults = t_s[~stuck], power_w[~stuck], [*faults, freezes]
            self._powers[source] = t_s, power_w, faults
        return self._powers[source]

    @cached_property
    def _counter_timings(self) -> Timings:
        expected = self._expected[Source.COUNTER]
        if self._timing != "grid":
            return expected
        return counter_timings(expected, *self._screened.seconds(Channel.COUNTER_J))

    @cached_property
    def _counter(self) -> CounterReadings:
        answered_s, energy_j = self._screened.seconds(Channel.COUNTER_J)
        call_s = self._screened.trace[Channel.COUNTER_CALL_S].values
        if len(call_s) != len(energy_j):
            call_s = np.zeros(len(energy_j))
        return usable_counter(
            answered_s, call_s, energy_j, self._counter_timings.response.period_s, self._screened.limit_w
        )


def _expected_timings(model: SensorModel, device: Device | None) -> dict[Source, Timings]:
    """What was calibrated, and else the table's timings, which also replace the defaults that a stored run holds."""
    if model.timing != "grid":
        responses = DEFAULT_MODEL.responses | model.responses
        return {source: Timings(each, "assumed", model.timing == "on-demand") for source, each in responses.items()}
    table = DEFAULT_MODEL if device is None else architecture_model(device)
    known = device is None or is_measured(device)
    found = {source: Timings(each, "known" if known else "assumed") for source, each in table.responses.items()}
    calibrated = device is None or model.calibrated_at is not None
    if calibrated or (device is not None and not device.has_nvml_power):
        for source, response in model.responses.items():
            if response not in (table.responses[source], DEFAULT_MODEL.responses[source]):
                found[source] = Timings(response, "calibrated" if calibrated else "assumed")
    return found
