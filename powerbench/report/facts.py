"""The hardware, the method and the command that made a run."""

import shlex
from collections.abc import Iterable
from datetime import UTC, datetime

from powerbench.core.clock import NS
from powerbench.core.device import Device
from powerbench.core.energy import NOT_MEASURED
from powerbench.core.formats import listing, printable
from powerbench.report.summaries import summary_of
from powerbench.results.records import RunResult

PROVENANCE = ("started", "command", "plan", "imported from")
"""These say which run it is, and not how it was measured."""
HARDWARE = ("device", "UUID", "power limit", "sensor")
"""Runs that differ in these differ by more than their intervals allow for."""
HOW_OPS_RUN = ("inputs", "CUDA graphs")
"""The same holds for these options of `bench`."""


def hardware(result: RunResult) -> dict[str, list[str | None]]:
    """Return each of the HARDWARE facts, with a value for every one of the run's devices."""
    devices = result.manifest.devices
    return {
        "device": [f"{device.name} (simulated)" if device.simulated else device.name for device in devices],
        "UUID": [device.uuid for device in devices],
        "power limit": [f"{device.power_limit_w:g} W" if device.power_limit_w else None for device in devices],
        "sensor": [_sensor_name(device) for device in devices],
    }


def facts(result: RunResult) -> dict[str, str]:
    """Each fact that the run tells, by its name."""
    manifest, plan = result.manifest, result.manifest.plan
    sensors = [each.sensor for each in manifest.devices if each.sensor]
    first, imported = manifest.stretches[0], manifest.imported
    energies = [each.energy for each in result.trials] or result.totals
    of_devices = hardware(result)
    found: dict[str, object] = {
        "device": _listed(of_devices["device"]),
        "UUID": _listed(of_devices["UUID"]),
        "driver": _listed(each.driver for each in sensors),
        "VBIOS": _listed(each.vbios for each in sensors),
        "power limit": _listed(of_devices["power limit"]),
        "sensor": _listed(of_devices["sensor"]),
        "method": _listed(name for each in energies for name in each.method.split(", ") if name != NOT_MEASURED),
        "backend": manifest.backend,
        **summary_of(result).facts,
    }
    if imported is not None:
        found |= {"started": imported.parts[0].started, "imported from": imported.source}
    else:
        started = datetime.fromtimestamp((first.start_ns + first.wall_offset_ns) / NS, UTC)
        found |= {
            "calibration": _listed(each.calibrated_at or "defaults" for each in manifest.models) if sensors else None,
            "plan": plan and f"{plan.name}, seed {plan.seed}",
            "trials": plan
            and f"{plan.rounds} of each, which settle for {plan.settle_s} s and count for {plan.count_s} s",
            "host": _listed(each.host for each in manifest.stretches),
            **{name: _listed(each.versions.get(name) for each in manifest.stretches) for name in first.versions},
            "started": f"{started:%Y-%m-%d %H:%M} UTC",
        }
    found["command"] = _listed(
        (each.arguments and shlex.join(("powerbench", *each.arguments)) for each in manifest.stretches), "; "
    )
    return {name: printable(str(value)) for name, value in found.items() if value}


def _sensor_name(device: Device) -> str | None:
    if device.sensor is None:
        return None
    return device.sensor.name if device.sensor.scope == "unknown" else f"{device.sensor.name}, {device.sensor.scope}"


def _listed(values: Iterable[object], between: str = ", ") -> str:
    return listing(dict.fromkeys(str(value) for value in values if value), 16, between, longest=2000)
