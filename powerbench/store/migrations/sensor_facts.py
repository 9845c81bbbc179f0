"""Fills in the facts of sensors and logs in runs that were stored before sensors stated them."""

from dataclasses import replace
from typing import Any

from powerbench.core.dcgmi import RELAY_DELAY_S
from powerbench.core.device import NVML_FACTS, Device, Source
from powerbench.core.imported import Part, heading_says_averaged
from powerbench.core.run import Manifest

_NVML_READERS = ("nvml", "dcgmi", "sim", "nvidia-smi")
"""The first word in the name of each sensor and log format of those versions that gave NVML's readings."""


def with_sensor_facts(manifest: Manifest, document: dict[str, Any]) -> Manifest:
    """Return a manifest with the facts that its names implied, unless `document`, its JSON, states them already."""
    if any("facts" in (device.get("sensor") or {}) for device in document["devices"]):
        return manifest
    imported = manifest.imported
    if imported is not None:
        imported = replace(imported, parts=tuple(map(_part_with_facts, imported.parts)))
    return replace(manifest, devices=tuple(map(_device_with_facts, manifest.devices)), imported=imported)


def _device_with_facts(device: Device) -> Device:
    """Return a device whose sensor has NVML's facts, if that is what it read."""
    sensor = device.sensor
    if sensor is None or sensor.name.partition(" ")[0] not in _NVML_READERS:
        return device
    # Format 1 stored a GH200 as its module, with the module's counter beside the power of the GPU alone.
    counter_only = (sensor.name, sensor.scope) == ("nvml", "module") and Source.COUNTER in sensor.sources
    return replace(device, sensor=replace(sensor, facts=replace(NVML_FACTS, counter_only=counter_only)))


def _part_with_facts(part: Part) -> Part:
    """Return a part of a log with its tool's delay, and with what its heading says of averaging."""
    delay_s = RELAY_DELAY_S if part.tool == "dcgmi dmon" else 0.0
    return replace(part, delay_s=delay_s, column_averaged=heading_says_averaged(part.column))
