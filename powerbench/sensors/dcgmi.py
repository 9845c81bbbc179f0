"""Reads NVIDIA cards through `dcgmi dmon`."""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from powerbench.core.clock import NS, Clock
from powerbench.core.dcgmi import STATUS_TAGS
from powerbench.core.device import NVML_FACTS, Device, SensorInfo, Source
from powerbench.core.errors import SensorError, SensorLostError
from powerbench.core.response import Response, SensorModel
from powerbench.core.trace import FIRST_COLUMN, Channel, Reading
from powerbench.sensors.base import Sensor
from powerbench.sensors.cards import nvml_cards, select_visible
from powerbench.sensors.dcgmi_stream import DmonStream, dcgm_gpus
from powerbench.sensors.nvml import MODULE_NOTE, NvmlSensor, is_superchip
from powerbench.sensors.sampler import STALL_S

STUDY_FIELDS = (
    *(100, 101, 112, 140, 150, 155, 156, 190, 191, 203, 204, 206, 207, 210, 211),
    *(*range(240, 248), 252, *range(1001, 1013)),
)
"""These are the fields that Gregersen, Patel and Choukse logged."""
_POWER, _INSTANT_POWER = 155, 157
_MOST_FIELDS = 127
_PROFILING = range(1001, 1100)
_VIOLATIONS_NS = {"pviol", "tviol", "sbvio", "blvio", "luvio", "rviol", "tapcv", "tapbc"}
_LARGEST_VALUE = 9e15
"""Larger values are left out, since a run stores thousandths in 64 bits."""
_FIRST_VALUES_S = 3.0
"""DCGM is given this long to tell a GPU's power for the first time."""


class DcgmiSensor(Sensor):
    """Reads one GPU's rows from a shared `dcgmi dmon`. NVML, where it answers, adds the limit and the processes."""

    name = "dcgmi"
    on_request = True
    model = SensorModel(
        {
            # DCGM samples NVML's sources and dcgmi prints them, each every 100 ms or slower and at its own phase.
            Source.COUNTER: Response(period_s=1.0, window_s=1.0, smoothing_s=0.013, delay_s=0.1, edge_error_s=0.1),
            Source.AVERAGE: Response(period_s=0.1, window_s=1.0, smoothing_s=0.013, delay_s=0.105, edge_error_s=0.08),
            Source.INSTANT: Response(period_s=0.1, window_s=0.0, smoothing_s=0.013, delay_s=0.108, edge_error_s=0.08),
        },
        timing="relayed",
    )

    def __init__(self, device: Device, gpu_id: str, stream: DmonStream, clock: Clock, granted: SensorInfo) -> None:
        self._gpu_id = gpu_id
        self._stream = stream
        self._clock = clock
        self._last_ns: int | None = None
        # POWER is NVML's GetPowerUsage, which is an average of a second on Ampere (except GA100) and later.
        averaged = (device.capability or 90) > 80
        self._channels: dict[str, tuple[int, float]] = {
            **{tag: (channel, 1.0) for tag, channel in STATUS_TAGS.items()},
            "mmclk": (Channel.MEMORY_MHZ, 1.0),
            "mmtmp": (Channel.MEMORY_TEMP_C, 1.0),
            "totec": (Channel.COUNTER_J, 1e-3),
            "powinst": (Channel.INSTANT_W, 1.0),
        }
        own = device.sensor if device.sensor and device.has_nvml_power else SensorInfo("", ())
        tags = granted.columns
        note = granted.note
        if is_superchip(device) or own.note == MODULE_NOTE or own.scope == "module":
            # TOTEC is NVML's counter, and is stored as a plain column.
            del self._channels["totec"]
            note = f"{MODULE_NOTE} {note or ''}".strip()
        if averaged or "powinst" not in tags:
            self._channels["power"] = (Channel.AVERAGE_W if averaged else Channel.INSTANT_W, 1.0)
        others = [tag for tag in tags if tag not in self._channels][: 256 - FIRST_COLUMN]
        for number, tag in enumerate(others, FIRST_COLUMN):
            self._channels[tag] = number, 1e-9 if tag in _VIOLATIONS_NS else 1.0
        self._nvml = NvmlSensor(device, clock) if Source.PROCESSES in own.sources else None
        best = Source.AVERAGE if averaged and "power" in tags else Source.INSTANT
        sources = (best, Source.PROCESSES) if self._nvml else (best,)
        columns = tuple(f"{tag}_s" if tag in _VIOLATIONS_NS else tag for tag in others)
        self.info = replace(
            own,
            name=self.name,
            sources=sources,
            scope="board",
            note=note,
            fields=granted.fields,
            columns=columns,
            facts=NVML_FACTS,
        )

    def read(self, source: Source) -> list[Reading]:
        """Return every field of the rows that have arrived, or for the source of processes, their count from NVML."""
        if source is Source.PROCESSES and self._nvml is not None:
            return self._nvml.read(source)
        rows = self._stream.take(self._gpu_id)
        readings: list[Reading] = []
        for t_ns in [t_ns for t_ns, _ in rows] or [self._clock.now_ns()]:
            silent_s = (t_ns - (self._last_ns or t_ns)) / NS
            if silent_s > STALL_S:
                readings.append((t_ns, Channel.DCGMI_SILENT_S, silent_s))
            if rows:
                self._last_ns = t_ns
        for t_ns, values in rows:
            known = ((*self._channels[tag], value) for tag, value in values.items() if tag in self._channels)
            readings += [
                (t_ns, number, value * scale) for number, scale, value in known if abs(value * scale) < _LARGEST_VALUE
            ]
        return readings

    def close(self) -> None:
        """Release this GPU from the stream. dcgmi is killed once no GPU uses it."""
        self._last_ns = None
        self._stream.release(self._gpu_id)

    @classmethod
    def can_read(cls, device: Device) -> bool:
        """Return whether the device is a real NVIDIA card."""
        return device.is_nvidia and not device.simulated

    @classmethod
    def devices(cls, environment: Mapping[str, str]) -> list[Device]:
        """Return DCGM's GPUs if NVML lists none, as in a container that reaches the host engine and no driver."""
        return [] if nvml_cards()[0] else select_visible(list(dcgm_gpus().values()), environment)

    @classmethod
    def open_all(cls, devices: Sequence[Device], clock: Clock, options: str | None) -> list[Sensor]:
        """Open sensors that share one dcgmi. A short one runs first, to learn which fields DCGM grants."""
        fields = STUDY_FIELDS if options is None else _parse_fields(options)
        known = {gpu.uuid: gpu_id for gpu_id, gpu in dcgm_gpus().items()}
        for device in devices:
            if device.uuid not in known:
                raise SensorError(f"DCGM does not list {device.name} ({device.uuid}). See `dcgmi discovery -l`.")
        ids = [known[device.uuid] for device in devices]
        note = None
        try:
            tags = _probe_tags(ids, fields, clock)
        except SensorLostError as refusal:
            plain = tuple(field for field in fields if field not in _PROFILING)
            if plain == fields or "error" not in str(refusal).lower():
                raise
            fields = plain
            tags = _probe_tags(ids, fields, clock)
            note = f"DCGM refused its profiling fields, so they are not recorded: {refusal}"
        granted = SensorInfo(cls.name, (), note=note, fields=fields, columns=tags)
        stream = DmonStream(ids, fields, clock)
        return [cls(device, known[device.uuid], stream, clock, granted) for device in devices]

    @classmethod
    def service_status(cls) -> str | None:
        """Return how many GPUs DCGM's host engine lists, or None without dcgmi. Raises SensorError if it is down."""
        try:
            return shutil.which("dcgmi") and f"its host engine lists {len(dcgm_gpus())} GPUs, for `--sensor dcgmi`"
        except SensorError as error:
            raise SensorError(str(error), "Only `--sensor dcgmi` needs it.", "no-host-engine") from error


def _parse_fields(text: str) -> tuple[int, ...]:
    """Return the DCGM field ids in a user's list, with power added if it is not there."""
    ids = text.replace(",", " ").split()
    if not 0 < len(ids) <= _MOST_FIELDS or not all(field_id.isdecimal() and len(field_id) < 6 for field_id in ids):
        raise SensorError(f"give up to {_MOST_FIELDS} field ids from `dcgmi dmon -l`, as in --sensor dcgmi:155,156")
    fields = tuple(dict.fromkeys(map(int, ids)))
    return fields if {_POWER, _INSTANT_POWER}.intersection(fields) else (*fields, _POWER)


def _probe_tags(ids: list[str], fields: tuple[int, ...], clock: Clock) -> tuple[str, ...]:
    """Run dcgmi until every GPU has told its power, and return the tags of the fields. First rows are often empty."""
    stream = DmonStream(ids, fields, clock)
    try:
        for gpu_id in ids:
            rows = stream.take(gpu_id)
            deadline_ns = clock.now_ns() + _FIRST_VALUES_S * NS
            while not any(values.keys() & {"power", "powinst"} for _, values in rows):
                if clock.now_ns() > deadline_ns:
                    raise SensorError(f"DCGM gives no power for its GPU {gpu_id}. See `dcgmi dmon -e 155`.")
                time.sleep(0.02)
                rows = stream.take(gpu_id)
    finally:
        for gpu_id in ids:
            stream.release(gpu_id)
    assert stream.header is not None
    return stream.header.tags
