"""Describes the hardware, the method and the command that made a run."""

import shlex
from collections.abc import Iterable
from datetime import UTC, datetime

from powerbench.core.clock import NS
from powerbench.core.device import Device
from powerbench.core.energy import NOT_MEASURED
from powerbench.core.formats import listing, printable
from powerbench.core.run import Manifest
from powerbench.report.summaries import summary_of
from powerbench.results.records import RunResult

PROVENANCE = ("started", "command", "plan", "imported from")
"""These say which run it is, and not how it was measured."""
HARDWARE = ("device", "UUID", "power limit", "sensor")
"""Runs that differ in these differ by more than their intervals allow for."""
HOW_OPS_RUN = ("inputs", "CUDA graphs", "set-ups", "measured part")
"""The same holds for these options of `bench`."""


def hardware_facts(result: RunResult) -> dict[str, list[str | None]]:
    """Return the name, UUID, power limit and sensor of a run's devices, each as a list with a value for every one."""
    devices = result.manifest.devices
    return {
        "device": [f"{device.name} (simulated)" if device.simulated else device.name for device in devices],
        "UUID": [device.uuid for device in devices],
        "power limit": [f"{device.power_limit_w:g} W" if device.power_limit_w else None for device in devices],
        "sensor": [_sensor_name(device) for device in devices],
    }


def run_facts(result: RunResult) -> dict[str, str]:
    """Return what a run tells of its hardware, method and command, as texts by name. Unknown facts are left out."""
    manifest = result.manifest
    sensors = [device.sensor for device in manifest.devices if device.sensor]
    energies = [trial.energy for trial in result.trials] or result.totals
    methods = [method for energy in energies for method in energy.method.split(", ") if method != NOT_MEASURED]
    hardware = hardware_facts(result)
    facts: dict[str, object] = {
        "device": _join_distinct(hardware["device"]),
        "UUID": _join_distinct(hardware["UUID"]),
        "driver": _join_distinct(sensor.driver for sensor in sensors),
        "VBIOS": _join_distinct(sensor.vbios for sensor in sensors),
        "power limit": _join_distinct(hardware["power limit"]),
        "sensor": _join_distinct(hardware["sensor"]),
        "method": _join_distinct(methods),
        "backend": manifest.backend,
        **summary_of(result).facts,
    }
    if manifest.imported is not None:
        facts |= {"started": manifest.imported.parts[0].started, "imported from": manifest.imported.source}
    else:
        facts |= _session_facts(manifest)
    commands = [shlex.join(("powerbench", *stretch.arguments)) for stretch in manifest.stretches if stretch.arguments]
    facts["command"] = _join_distinct(commands, between="; ")
    return {name: printable(str(value)) for name, value in facts.items() if value}


def _session_facts(manifest: Manifest) -> dict[str, object]:
    """Return the facts that an imported run lacks: calibration, plan, host, software versions and start time."""
    plan = manifest.plan
    first = manifest.stretches[0]
    has_sensor = any(device.sensor for device in manifest.devices)
    calibrations = [model.calibrated_at or "defaults" for model in manifest.models]
    versions = {
        name: _join_distinct(stretch.versions.get(name) for stretch in manifest.stretches) for name in first.versions
    }
    started = datetime.fromtimestamp((first.start_ns + first.wall_offset_ns) / NS, UTC)
    return {
        "calibration": _join_distinct(calibrations) if has_sensor else None,
        "plan": plan and f"{plan.name}, seed {plan.seed}",
        "trials": plan and f"{plan.rounds} of each, which settle for {plan.settle_s} s and count for {plan.count_s} s",
        "host": _join_distinct(stretch.host for stretch in manifest.stretches),
        **versions,
        "started": f"{started:%Y-%m-%d %H:%M} UTC",
    }


def _sensor_name(device: Device) -> str | None:
    """Name a device's sensor, with its scope where that is known. Return None if it has no sensor."""
    if device.sensor is None:
        return None
    return device.sensor.name if device.sensor.scope == "unknown" else f"{device.sensor.name}, {device.sensor.scope}"


def _join_distinct(values: Iterable[object], between: str = ", ") -> str:
    """Join values into one text of bounded length, leaving out repeats and empty ones."""
    distinct = dict.fromkeys(str(value) for value in values if value)
    return listing(distinct, most=16, between=between, longest=2000)
