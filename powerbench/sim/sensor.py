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

_BUFFER_SAMPLES = 119
_COUNTER_CALL_S = 0.003


def sim_device(spec: SimSpec) -> Device:
    sensor = _info(spec) if set(POWER_SOURCES) & set(spec.sources) else None
    return Device("Simulated GPU", "gpu", spec.uuid, None, ("sim",), sensor, simulated=True, group_limit=1024)


def _info(spec: SimSpec) -> SensorInfo:
    info = SensorInfo(
        "sim", spec.sources, power_limit_w=spec.limit_w, driver=spec.driver, vbios=spec.vbios, facts=NVML_FACTS
    )
    period_s = spec.responses[Source.BUFFER].period_s
    return replace(info, slow_buffer_s=period_s) if Source.BUFFER in spec.sources and period_s > SLOW_BUFFER_S else info


class SimSensor(Sensor):
    name = "sim"

    def __init__(self, gpu: SimGpu) -> None:
        self._gpu = gpu
        self._spec = gpu.spec
        self._random = random.Random(gpu.spec.seed)
        self._phase = {source: self._random.random() for source in POWER_SOURCES}
        self._next_sample: float = -math.inf
        self._held: dict[Source, tuple[int, float]] = {}
        self.info = _info(gpu.spec)

    def read(self, source: Source) -> list[Reading]:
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
            piece = self._gpu.piece(now_s)
            reasons = 0x4 if piece.capped else 0 if self._gpu.contexts else 0x1
            if spec.slowdown_c is not None and piece.temp_c >= spec.slowdown_c:
                reasons |= 0x20
            return [
                (now_ns, Channel.SM_MHZ, round(piece.mhz)),
                (now_ns, Channel.TEMP_C, round(piece.temp_c)),
                (now_ns, Channel.EVENT_REASONS, reasons),
            ]
        if source is Source.COUNTER:
            value = self._value(source, self._update(source, now_s - self._random.random() * _COUNTER_CALL_S))
            return [(now_ns, Channel.COUNTER_J, value), (now_ns, Channel.COUNTER_CALL_S, _COUNTER_CALL_S)]
        channel = Channel.AVERAGE_W if source is Source.AVERAGE else Channel.INSTANT_W
        return [(now_ns, channel, self._value(source, self._update(source, now_s)))]

    def _samples(self, now_s: float) -> list[Reading]:
        period_s, lost = self._spec.responses[Source.BUFFER].period_s, self._spec.buffer_lost
        newest = self._update(Source.BUFFER, now_s - period_s / 2)
        readings: list[Reading] = []
        for update in range(int(max(self._next_sample, newest - _BUFFER_SAMPLES + 1)), newest + 1):
            t_s = (update + self._phase[Source.BUFFER]) * period_s
            # As on the card, a few samples are lost, and a quarter are stamped late.
            luck = self._random.random()
            if luck < 0.003 or (lost and lost[0] <= t_s < lost[1]):
                continue
            late_s = period_s * (0.47 if luck < 0.08 else 0.14 if luck < 0.25 else luck / 200)
            value = self._value(Source.BUFFER, update, late_s * self._spec.responses[Source.BUFFER].exact_stamps)
            readings.append((self._gpu.to_ns(t_s + late_s), Channel.SAMPLE_W, value))
        self._next_sample = max(self._next_sample, newest + 1)
        return readings

    def _update(self, source: Source, t_s: float) -> int:
        return math.floor(t_s / self._spec.responses[source].period_s - self._phase[source])

    def _value(self, source: Source, update: int, late_s: float = 0.0) -> float:
        spec, response = self._spec, self._spec.responses[source]
        t_s = (update + self._phase[source]) * response.period_s + late_s
        frozen = spec.frozen and source in spec.frozen_sources and spec.frozen[0] <= t_s < spec.frozen[1]
        if source not in self._held or (self._held[source][0] < update and not frozen):
            self._held[source] = update, round(self._sense(source, t_s - response.delay_s), 3)
        return self._held[source][1]

    def _sense(self, source: Source, t_s: float) -> float:
        spec, gpu, window_s = self._spec, self._gpu, self._spec.responses[source].window_s
        if source is Source.COUNTER:
            reset = spec.counter_reset_s is not None and t_s >= spec.counter_reset_s
            zero_j = self._reset_at_j if reset else -5000.0
            return spec.counter_gain * max(gpu.smoothed_energy_j(t_s) - zero_j, 0.0)
        if window_s == 0:
            return gpu.smoothed_w(t_s) * self._random.gauss(1, spec.noise)
        mean_w = (gpu.smoothed_energy_j(t_s) - gpu.smoothed_energy_j(t_s - window_s)) / window_s
        return mean_w * self._random.gauss(1, spec.noise * math.sqrt(min(0.02 / window_s, 1)))

    @cached_property
    def _reset_at_j(self) -> float:
        return self._gpu.smoothed_energy_j(self._spec.counter_reset_s or 0.0)
