"""Reads NVIDIA cards through NVML, which opens no CUDA context."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from powerbench.core.clock import NS, Clock, wall_offset_ns
from powerbench.core.device import NVML_FACTS, POWER_SOURCES, Device, SensorInfo, Source
from powerbench.core.errors import SensorError, UnsupportedSensorError
from powerbench.core.response import slow_period_s
from powerbench.core.trace import Channel, Reading
from powerbench.sensors import nvml_calls
from powerbench.sensors.base import Sensor
from powerbench.sensors.gpm import PerformanceMonitor
from powerbench.sensors.nvml_calls import alone_in, ask, optional, pynvml

# These are NVML's field ids, and the scopes of a field.
_MEMORY_TEMP, _AVERAGE_POWER, _INSTANT_POWER, _MAX_LIMIT = 82, 185, 186, 188
_BOARD, _MODULE, _MEMORY = 0, 1, 2
# These are NVML's numbers for a kind of sample, two clocks and a temperature sensor.
_POWER_SAMPLES = 0
_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_DIE = 0
_WALL_CLOCK_STEP_NS = 2_000_000
"""The wall clock has been stepped if its offset from ours changes by more than this between two reads."""
_LEAST_CPU_W = 10.0
"""A module holds a CPU if it draws this much more than its GPU."""
MODULE_NOTE = (
    "The figures cover the GPU alone, and not the CPU on its module. The energy counter covers both, so it is not used."
)
_WHOLE_MODULE_NOTE = "The figures cover the GPU's whole module, its CPU included."
_UNKNOWN_CARD_NOTE = "Neither NVML nor CUDA tells this card's generation, so its readings must show any averaging."
_UNSUPPORTED_CURE = (
    "Use a card that reports power: `nvidia-smi -q -d POWER` shows N/A on this one. Under WSL or a vGPU, "
    "try the host. Timings still work."
)


def is_superchip(device: Device) -> bool:
    """Return whether a card's name is that of a GPU on one module with a Grace CPU, such as a GH200 or a GB200."""
    return re.search(r"\bG[HB][23]00\b", device.name) is not None


class NvmlSensor(Sensor):
    """An NVIDIA card's sensor. It offers each source that answers when it is opened."""

    name = "nvml"

    def __init__(self, device: Device, clock: Clock) -> None:
        self._uuid = str(device.uuid)
        self._handle = nvml_calls.handle_of(self._uuid)
        self._clock = clock
        self._last_sample_us = 0
        self._offset_ns = wall_offset_ns(clock)
        self._gpm = PerformanceMonitor(self._handle, clock)
        self._polls = self._working_polls(device.capability)
        self.info = self._describe(device)

    @classmethod
    def can_read(cls, device: Device) -> bool:
        """Return whether the device is an NVIDIA card."""
        return device.is_nvidia

    @classmethod
    def service_status(cls) -> str | None:
        """Raise SensorError if the `pynvml` module is not nvidia-ml-py's. NVML has no service to report on."""
        nvml_calls.check_package()
        return None

    def read(self, source: Source) -> list[Reading]:
        """Return one source's readings from NVML. Raises SensorError if the call fails in any way."""
        try:
            return self._read(source)
        except Exception as error:
            raise SensorError(f"NVML could not read the {source} source: {error}") from error

    def close(self) -> None:
        """Restart the performance monitor, so that its next mean does not span the time until the next read."""
        self._gpm.restart()

    def _read(self, source: Source) -> list[Reading]:
        """Return one source's readings, and let any of NVML's exceptions through."""
        if source is Source.ACTIVITY:
            return self._gpm.read()
        if source is Source.BUFFER:
            return self._new_samples()
        if source is Source.COUNTER:
            start_ns = self._clock.now_ns()
            energy_j = pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle) / 1000
            end_ns = self._clock.now_ns()
            return [(end_ns, Channel.COUNTER_J, energy_j), (end_ns, Channel.COUNTER_CALL_S, (end_ns - start_ns) / NS)]
        now_ns = self._clock.now_ns()
        if source is Source.STATUS:
            values = [(channel, optional(poll)) for channel, poll in self._polls[source]]
            readings = [(now_ns, channel, value) for channel, value in values if value is not None]
            if readings:
                return list(readings)
        return [(now_ns, channel, poll()) for channel, poll in self._polls[source]]

    def _new_samples(self) -> list[Reading]:
        """Return the power samples that have entered the driver's buffer since the last call, on our clock."""
        offset_ns = wall_offset_ns(self._clock)
        stepped = abs(offset_ns - self._offset_ns) > _WALL_CLOCK_STEP_NS
        self._offset_ns = offset_ns
        if stepped:
            # The driver stamps in wall time, so samples from around a step of that clock have no known time.
            self._last_sample_us = (self._clock.now_ns() + offset_ns) // 1000
            return []
        try:
            with alone_in(f"the samples of {self._uuid}"):
                _, samples = pynvml.nvmlDeviceGetSamples(self._handle, _POWER_SAMPLES, self._last_sample_us)
        except Exception as error:
            if nvml_calls.error_code(error) == nvml_calls.NOT_FOUND:
                return []
            raise
        now_us = (self._clock.now_ns() + offset_ns + _WALL_CLOCK_STEP_NS) // 1000
        readings: list[Reading] = []
        for sample in samples:
            stamp_us = sample.timeStamp
            if self._last_sample_us < stamp_us <= now_us:
                self._last_sample_us = stamp_us
                readings.append((stamp_us * 1000 - offset_ns, Channel.SAMPLE_W, sample.sampleValue.uiVal / 1000))
        return readings

    def _read_field(self, field: int, scope: int, per_unit: int) -> float:
        """Return one of NVML's field values for a scope, divided by `per_unit`."""
        with alone_in("fields"):
            (answer,) = pynvml.nvmlDeviceGetFieldValues(self._handle, [(field, scope)])
        if answer.nvmlReturn != pynvml.NVML_SUCCESS:
            raise pynvml.NVMLError(answer.nvmlReturn)
        return float(answer.value.uiVal / per_unit)

    def _poll_of(self, name: str, *arguments: int) -> Callable[[], Any]:
        """Return a function that calls `nvmlDeviceGet<name>` on this card. That call need not exist."""
        return lambda: getattr(pynvml, f"nvmlDeviceGet{name}")(self._handle, *arguments)

    def _usage_w(self) -> float:
        """Return the power from NVML's plain call, which nvidia-smi shows as `power.draw`."""
        return float(pynvml.nvmlDeviceGetPowerUsage(self._handle) / 1000)

    def _process_count(self, version: str) -> float:
        """Return the number of processes with a compute context, from one version of NVML's call."""
        return len(self._poll_of(f"ComputeRunningProcesses{version}")())

    def _working_polls(self, capability: int | None) -> dict[Source, list[tuple[Channel, Callable[[], float]]]]:
        """Return each polled source's channels, each with the first way to read it that answers."""
        average_w: list[Callable[[], float]] = [partial(self._read_field, _AVERAGE_POWER, _BOARD, 1000)]
        instant_w: list[Callable[[], float]] = [partial(self._read_field, _INSTANT_POWER, _BOARD, 1000)]
        # GetPowerUsage is a one-second average on Ampere (except GA100) and later, and instant before.
        if capability is None:
            average_w.append(self._usage_w)
        elif capability > 80:
            average_w.insert(0, self._usage_w)
        else:
            instant_w.append(self._usage_w)
        call = self._poll_of
        reasons = [call("CurrentClocksEventReasons"), call("CurrentClocksThrottleReasons")]
        candidates_by_channel: list[tuple[Source, Channel, list[Callable[[], float]]]] = [
            (Source.AVERAGE, Channel.AVERAGE_W, average_w),
            (Source.INSTANT, Channel.INSTANT_W, instant_w),
            (Source.STATUS, Channel.SM_MHZ, [call("ClockInfo", _SM_CLOCK)]),
            (Source.STATUS, Channel.MEMORY_MHZ, [call("ClockInfo", _MEMORY_CLOCK)]),
            (Source.STATUS, Channel.TEMP_C, [call("Temperature", _DIE), call("TemperatureV", _DIE)]),
            (Source.STATUS, Channel.EVENT_REASONS, reasons),
            (Source.STATUS, Channel.POWER_LIMIT_W, [lambda: call("EnforcedPowerLimit")() / 1000]),
            (Source.STATUS, Channel.MEMORY_W, [partial(self._read_field, _AVERAGE_POWER, _MEMORY, 1000)]),
            (Source.STATUS, Channel.MEMORY_TEMP_C, [partial(self._read_field, _MEMORY_TEMP, _BOARD, 1)]),
            (Source.PROCESSES, Channel.PROCESSES, [partial(self._process_count, version) for version in ("", "_v2")]),
        ]
        polls: dict[Source, list[tuple[Channel, Callable[[], float]]]] = {}
        for source, channel, candidates in candidates_by_channel:
            poll = next((poll for poll in candidates if optional(poll) is not None), None)
            if poll is not None:
                polls.setdefault(source, []).append((channel, poll))
        return polls

    def _describe(self, device: Device) -> SensorInfo:
        """Probe the card's sources, and return the sensor's description. Raises SensorError if none tells power."""
        handle = self._handle
        sources = set(self._polls)
        samples = optional(self._new_samples)
        if samples:
            sources.add(Source.BUFFER)
        self._last_sample_us = 0
        if optional(self._gpm.is_supported):
            sources.add(Source.ACTIVITY)
        # On a module the counter alone includes the CPU. The GPU's own power wins, as two GPUs may share a module.
        on_module = is_superchip(device) or self._module_draws_more()
        has_power = not sources.isdisjoint(POWER_SOURCES)
        if not (on_module and has_power) and optional(partial(self._read, Source.COUNTER)):
            sources.add(Source.COUNTER)
        elif not has_power:
            raise self._why_no_power()
        note = None
        if on_module:
            note = MODULE_NOTE if has_power else _WHOLE_MODULE_NOTE
        elif device.capability is None and sources.intersection(POWER_SOURCES) == {Source.AVERAGE}:
            note = _UNKNOWN_CARD_NOTE
        whole_module = on_module and not has_power
        limit_mw = None if whole_module else ask("DeviceGetEnforcedPowerLimit", handle)
        return SensorInfo(
            name=self.name,
            sources=tuple(source for source in Source if source in sources),
            scope="module" if whole_module else "board",
            power_limit_w=limit_mw / 1000 if limit_mw else None,
            driver=ask("SystemGetDriverVersion"),
            vbios=ask("DeviceGetVbiosVersion", handle),
            note=note,
            slow_buffer_s=slow_period_s([t_ns for t_ns, _, _ in samples or ()]),
            facts=NVML_FACTS,
            peak_limit_w=optional(partial(self._read_field, _MAX_LIMIT, _MODULE, 1000)) if whole_module else None,
        )

    def _module_draws_more(self) -> bool:
        """Return whether NVML reports a module that draws clearly more than the GPU, and so holds a CPU too."""
        for field in (_INSTANT_POWER, _AVERAGE_POWER):
            module_w = optional(partial(self._read_field, field, _MODULE, 1000))
            if module_w:
                return bool(module_w > (optional(partial(self._read_field, field, _BOARD, 1000)) or 0) + _LEAST_CPU_W)
        return False

    def _why_no_power(self) -> SensorError:
        """Return the error for a card that gave no power: it is either unreadable or not supported."""
        try:
            self._usage_w()
        except Exception as error:
            if nvml_calls.error_code(error) != nvml_calls.NOT_SUPPORTED:
                return SensorError(f"the power sensor is unreadable: {error}", nvml_calls.UNREADABLE_CURE)
        return UnsupportedSensorError("this card does not report its power", _UNSUPPORTED_CURE, "sensor-unsupported")
