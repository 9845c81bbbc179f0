"""The simulated GPU's sensor, with an H100's update periods, averaging and lag."""

import math
import random
from dataclasses import replace
from functools import cached_property

from powerbench.core.device import NVML_FACTS, POWER_SOURCES, Device, SensorInfo, Source
from powerbench.core.errors import SensorError
from powerbench.core.response import SLOW_BUFFER_S
from powerbench.core.trace import Channel, Reading
from powerbench.sensors.base import Sensor
from powerbench.sim.gpu import SimGpu
from powerbench.sim.spec import SimSpec

# These are as on an H100.
_BUFFER_SAMPLES = 119
_COUNTER_CALL_S = 0.003
_IDLE_REASON, _POWER_CAP_REASON, _THERMAL_REASON = 0x1, 0x4, 0x20
_LOST_SHARE = 0.003
"""This share of the samples is lost."""
_VERY_LATE_SHARE, _VERY_LATE_PERIODS = 0.08, 0.47
_LATE_SHARE, _LATE_PERIODS = 0.25, 0.14
"""A quarter of the samples are stamped late, and about a third of those very late."""
_NOISE_WINDOW_S = 0.02
"""A mean over more time than this is less noisy than one sample."""
_COUNTER_START_J = 5000.0
_MEMORY_WINDOW_S = 1.0
"""The memory's power is told only as a mean over so long."""
_L2_BYTES = 256 << 10
"""Simulated work is computed on the host, so it is small, and so is the cache that it must outgrow."""


def sim_device(spec: SimSpec) -> Device:
    """Return the description of a simulated GPU. It has no sensor if its spec has no source of power."""
    sensor = _sensor_info(spec) if set(POWER_SOURCES) & set(spec.sources) else None
    return Device(
        "Simulated GPU",
        "gpu",
        uuid=spec.uuid,
        backends=("sim",),
        sensor=sensor,
        simulated=True,
        group_limit=1024,
        l2_bytes=_L2_BYTES,
    )


def _sensor_info(spec: SimSpec) -> SensorInfo:
    """Return the description of a simulated GPU's sensor."""
    info = SensorInfo(
        "sim", spec.sources, power_limit_w=spec.limit_w, driver=spec.driver, vbios=spec.vbios, facts=NVML_FACTS
    )
    period_s = spec.responses[Source.BUFFER].period_s
    return replace(info, slow_buffer_s=period_s) if Source.BUFFER in spec.sources and period_s > SLOW_BUFFER_S else info


def _lateness_periods(chance: float) -> float:
    """Return how late a sample is stamped, given a random number from 0 to 1."""
    if chance < _VERY_LATE_SHARE:
        return _VERY_LATE_PERIODS
    return _LATE_PERIODS if chance < _LATE_SHARE else chance / 200


class SimSensor(Sensor):
    """Reads a simulated GPU as NVML reads an H100, with the faults that its spec switches on."""

    name = "sim"

    def __init__(self, gpu: SimGpu) -> None:
        self._gpu = gpu
        self._spec = gpu.spec
        self._random = random.Random(gpu.spec.seed)
        self._phase = {source: self._random.random() for source in POWER_SOURCES}
        self._next_sample: float = -math.inf
        self._held: dict[Source, tuple[int, float]] = {}
        self.info = _sensor_info(gpu.spec)

    def read(self, source: Source) -> list[Reading]:
        """Return one source's readings at the simulated time. Raises SensorError once the sensor is lost."""
        spec, now_s = self._spec, self._gpu.now_s()
        if spec.sensor_lost_s is not None and now_s >= spec.sensor_lost_s:
            raise SensorError("the simulated GPU is lost")
        if source is Source.BUFFER:
            return self._samples(now_s)
        if source is Source.ACTIVITY:
            return []
        now_ns = self._gpu.to_ns(now_s)
        if source is Source.PROCESSES:
            return [(now_ns, Channel.PROCESSES, self._gpu.contexts + spec.foreign_processes)]
        if source is Source.STATUS:
            state = self._gpu.piece(now_s)
            reasons = 0 if self._gpu.contexts else _IDLE_REASON
            if state.capped:
                reasons = _POWER_CAP_REASON
            if spec.slowdown_c is not None and state.temp_c >= spec.slowdown_c:
                reasons |= _THERMAL_REASON
            return [
                (now_ns, Channel.SM_MHZ, round(state.mhz)),
                (now_ns, Channel.TEMP_C, round(state.temp_c)),
                (now_ns, Channel.EVENT_REASONS, reasons),
                *self._memory_power(now_s),
            ]
        if source is Source.COUNTER:
            value = self._value(source, self._latest_update(source, now_s - self._random.random() * _COUNTER_CALL_S))
            return [(now_ns, Channel.COUNTER_J, value), (now_ns, Channel.COUNTER_CALL_S, _COUNTER_CALL_S)]
        channel = Channel.AVERAGE_W if source is Source.AVERAGE else Channel.INSTANT_W
        return [(now_ns, channel, self._value(source, self._latest_update(source, now_s)))]

    def _memory_power(self, now_s: float) -> list[Reading]:
        """Return a reading of the memory's mean power over the last second, or none if the sensor does not tell it."""
        gpu, idle_w = self._gpu, self._spec.memory_idle_w
        if idle_w is None:
            return []
        added_j = gpu.memory_energy_j(now_s) - gpu.memory_energy_j(now_s - _MEMORY_WINDOW_S)
        return [(gpu.to_ns(now_s), Channel.MEMORY_W, round(idle_w + added_j / _MEMORY_WINDOW_S, 3))]

    def _samples(self, now_s: float) -> list[Reading]:
        """Return the samples that have entered the buffer since the last read, and are still in it."""
        period_s, lost = self._spec.responses[Source.BUFFER].period_s, self._spec.buffer_lost
        newest = self._latest_update(Source.BUFFER, now_s - period_s / 2)
        readings: list[Reading] = []
        for update in range(int(max(self._next_sample, newest - _BUFFER_SAMPLES + 1)), newest + 1):
            t_s = (update + self._phase[Source.BUFFER]) * period_s
            chance = self._random.random()
            if chance < _LOST_SHARE or (lost and lost[0] <= t_s < lost[1]):
                continue
            late_s = period_s * _lateness_periods(chance)
            value = self._value(Source.BUFFER, update, late_s * self._spec.responses[Source.BUFFER].exact_stamps)
            readings.append((self._gpu.to_ns(t_s + late_s), Channel.SAMPLE_W, value))
        self._next_sample = max(self._next_sample, newest + 1)
        return readings

    def _latest_update(self, source: Source, t_s: float) -> int:
        """Return the number of a source's last update at or before a time."""
        return math.floor(t_s / self._spec.responses[source].period_s - self._phase[source])

    def _value(self, source: Source, update: int, late_s: float = 0.0) -> float:
        """Return the value that a source shows at an update, which is the one before it while the source is frozen."""
        spec, response = self._spec, self._spec.responses[source]
        t_s = (update + self._phase[source]) * response.period_s + late_s
        frozen = spec.frozen and source in spec.frozen_sources and spec.frozen[0] <= t_s < spec.frozen[1]
        if source not in self._held or (self._held[source][0] < update and not frozen):
            self._held[source] = update, round(self._sense(source, t_s - response.delay_s), 3)
        return self._held[source][1]

    def _sense(self, source: Source, t_s: float) -> float:
        """Return what a source measures at a time: the counter's joules, or noisy smoothed or averaged watts."""
        spec, gpu, window_s = self._spec, self._gpu, self._spec.responses[source].window_s
        if source is Source.COUNTER:
            reset = spec.counter_reset_s is not None and t_s >= spec.counter_reset_s
            zero_j = self._reset_at_j if reset else -_COUNTER_START_J
            return spec.counter_gain * max(gpu.smoothed_energy_j(t_s) - zero_j, 0.0)
        if window_s == 0:
            return gpu.smoothed_w(t_s) * self._random.gauss(1, spec.noise)
        mean_w = (gpu.smoothed_energy_j(t_s) - gpu.smoothed_energy_j(t_s - window_s)) / window_s
        return mean_w * self._random.gauss(1, spec.noise * math.sqrt(min(_NOISE_WINDOW_S / window_s, 1)))

    @cached_property
    def _reset_at_j(self) -> float:
        """The energy that the counter had reached when it was reset."""
        return self._gpu.smoothed_energy_j(self._spec.counter_reset_s or 0.0)
