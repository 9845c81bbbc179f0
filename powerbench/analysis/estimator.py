"""From a trace and a window to joules. docs/method.md explains each step."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from powerbench.analysis import conditions
from powerbench.analysis.faults import FROZEN_S, Counter, frozen, usable_counter
from powerbench.analysis.reconstruct import from_counter, from_polls, from_samples
from powerbench.analysis.timeline import Caveat, Timeline
from powerbench.records.clock import NS
from powerbench.records.device import Device, Source
from powerbench.records.energy import Energy
from powerbench.records.flags import Flag, in_order
from powerbench.records.response import DEFAULT_MODEL, SensorModel
from powerbench.records.trace import Channel, Floats, Trace


def estimate(trace: Trace, start_ns: int, end_ns: int, model: SensorModel = DEFAULT_MODEL) -> Energy:
    """The energy of one window. For many windows of one trace, an Estimator gives the same, faster."""
    return Estimator(trace, model).energy(start_ns, end_ns)


class Estimator:
    """Reads windows off the best source that saw them. `device` adds the flags that depend on the card."""

    def __init__(self, trace: Trace, model: SensorModel = DEFAULT_MODEL, device: Device | None = None) -> None:
        self.trace = trace
        self._responses = DEFAULT_MODEL.responses | model.responses
        self._device = device
        # Seconds since a nearby origin keep their nanoseconds in a float64.
        self._origin_ns = min((int(s.t_ns[0]) for s in trace.series.values() if len(s)), default=0)
        self._built: dict[Source, Timeline | None] = {}

    def energy(self, start_ns: int, end_ns: int, own_processes: int | None = None) -> Energy:
        """With `own_processes`, any more than that on the GPU are flagged as foreign."""
        end_ns = max(end_ns, start_ns + 1)
        start_s, end_s = (start_ns - self._origin_ns) / NS, (end_ns - self._origin_ns) / NS
        device, trace = self._device, self.trace
        result = Energy((end_ns - start_ns) / NS)
        if device is not None and device.sensor is None:
            return replace(result, flags=(Flag.NO_SENSOR,))

        flags = conditions.sampler_flags(trace, start_ns, end_ns) | self._fault_flags(start_s, end_s)
        for timeline in self._timelines():
            found = timeline.energy(start_s, end_s)
            flags.update(found.flags)
            if found.energy_j is not None:
                result = replace(found, duration_s=result.duration_s)
                break
        if result.energy_j is None:
            flags.add(Flag.SENSOR_GAP)

        limit_w = device.sensor.power_limit_w if device and device.sensor else None
        flags |= conditions.throttle_flags(trace, start_ns, end_ns, result.peak_power_w, limit_w)
        if own_processes is not None and conditions.most_processes(trace, start_ns, end_ns) > own_processes:
            flags.add(Flag.FOREIGN_PROCESS)
        if device is not None and device.mig_uuid:
            flags.add(Flag.SHARED_CARD)
        return replace(
            result,
            flags=in_order(flags),
            sm_mhz=conditions.mean(trace, Channel.SM_MHZ, start_ns, end_ns),
            temp_c=conditions.mean(trace, Channel.TEMP_C, start_ns, end_ns),
        )

    def _timelines(self) -> Iterator[Timeline]:
        for source in (Source.BUFFER, Source.COUNTER, Source.AVERAGE, Source.INSTANT):
            if source not in self._built:
                self._built[source] = self._build(source)
            if (timeline := self._built[source]) is not None:
                yield timeline

    def _build(self, source: Source) -> Timeline | None:
        response = self._responses[source]
        if source is Source.BUFFER:
            samples = self._seconds(Channel.SAMPLE_W)
            return from_samples(*samples, response, self._counter, self._responses[Source.COUNTER])
        if source is Source.COUNTER:
            return from_counter(self._counter, response, self._seconds(Channel.AVERAGE_W))
        if source is Source.AVERAGE:
            return from_polls("average-power", *self._seconds(Channel.AVERAGE_W), response)
        return from_polls("instant-power", *self._seconds(Channel.INSTANT_W), response)

    def _fault_flags(self, start_s: float, end_s: float) -> set[Flag]:
        return {caveat.flag for caveat in self._faults if caveat.touches(start_s, end_s)}

    @cached_property
    def _faults(self) -> list[Caveat]:
        channels = (Channel.SAMPLE_W, Channel.AVERAGE_W, Channel.INSTANT_W)
        best = next((channel for channel in channels if len(self.trace[channel])), channels[0])
        return [frozen(*self._seconds(best), FROZEN_S)[1], *self._counter.caveats]

    @cached_property
    def _counter(self) -> Counter:
        answered_s, energy_j = self._seconds(Channel.COUNTER_J)
        call_s = self.trace[Channel.COUNTER_CALL_S].values
        if len(call_s) != len(energy_j):
            call_s = np.zeros(len(energy_j))
        return usable_counter(answered_s, call_s, energy_j, self._responses[Source.COUNTER].period_s)

    def _seconds(self, channel: Channel) -> tuple[Floats, Floats]:
        series = self.trace[channel]
        return (series.t_ns - self._origin_ns) / NS, series.values
