"""Works out which GPUs of different logs are the same device."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from powerbench.core.device import Device, SensorInfo
from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.importers.columns.gpu_ids import BLANKED_UUID, MOST_GPUS, GpuId
from powerbench.importers.readings.parts import LogPart


class ImportedDevices(NamedTuple):
    """The devices of a run, in order."""

    ids: tuple[str, ...]
    devices: tuple[Device, ...]
    index_of: dict[GpuId, int]
    """Which of the devices each of the logs' GPUs is."""


def identify_devices(parts: Sequence[LogPart]) -> ImportedDevices:
    """Return the distinct devices in some logs, with numbered ones first. Refuse more than a run can hold."""
    first_part: dict[GpuId, LogPart] = {}
    for part in parts:
        for gpu in part.gpus:
            first_part.setdefault(gpu, part)
    id_of = _device_ids(list(first_part))
    ids = sorted(set(id_of.values()), key=lambda device_id: (not device_id.isdecimal(), device_id.zfill(9)))
    if len(ids) > MOST_GPUS:
        raise LogError(f"the logs have over {MOST_GPUS} GPUs, which is the limit")
    groups = [[gpu for gpu in id_of if id_of[gpu] == device_id] for device_id in ids]
    return ImportedDevices(
        ids=tuple(map(printable, ids)),
        devices=tuple(_describe_device(gpus, first_part[gpus[0]]) for gpus in groups),
        index_of={gpu: ids.index(device_id) for gpu, device_id in id_of.items()},
    )


def _device_ids(gpus: list[GpuId]) -> dict[GpuId, str]:
    """Return each GPU's device id: its label, or its UUID if the label is unclear, with its scope if scopes differ."""
    has_several_hosts = len({gpu.host for gpu in gpus} - {None}) > 1
    ids = {gpu: gpu.label if has_several_hosts else gpu.local_label for gpu in gpus}
    uuids_by_label = defaultdict(set)
    for gpu in gpus:
        if gpu.uuid:
            uuids_by_label[ids[gpu]].add(gpu.uuid)
    label_by_uuid = {gpu.uuid: ids[gpu] for gpu in gpus if gpu.index and uuids_by_label[ids[gpu]] == {gpu.uuid}}
    for gpu in gpus:
        if gpu.uuid and not BLANKED_UUID.fullmatch(gpu.uuid):
            ids[gpu] = label_by_uuid.get(gpu.uuid, gpu.uuid)

    # The power of a chip, of its board and at the wall are never one device's.
    scopes_by_id = defaultdict(set)
    for gpu in gpus:
        if gpu.scope:
            scopes_by_id[ids[gpu]].add(gpu.scope)
    return {
        gpu: f"{name} ({gpu.scope})" if gpu.scope and len(scopes_by_id[name]) > 1 else name for gpu, name in ids.items()
    }


def _describe_device(gpus: list[GpuId], part: LogPart) -> Device:
    """Return the device that several logs' GPUs all are, with each fact from the first that states it."""
    name = _first(gpu.name for gpu in gpus) or part.device_name
    scope = next((gpu.scope for gpu in gpus if gpu.scope), None)
    driver = _first(gpu.driver for gpu in gpus)
    sensor = SensorInfo(part.stored.tool, (), scope or "unknown", driver=driver, facts=part.sensor_facts)
    mig_uuid = printable(gpus[0].label) if gpus[0].is_mig_slice else None
    return Device(name, "gpu", _first(gpu.uuid for gpu in gpus), sensor=sensor, mig_uuid=mig_uuid)


def _first(texts: Iterable[str | None]) -> str | None:
    """Return the first text that is not empty, made safe to print."""
    return next((printable(text) for text in texts if text), None)
