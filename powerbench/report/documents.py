"""Builds the documents that --json prints. Keys may be added, and none may be removed or renamed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from statistics import fmean, stdev
from typing import Any

from powerbench.core.counts import UnitCost, unit_columns
from powerbench.core.device import Device
from powerbench.core.energy import CONDITIONS, Energy
from powerbench.core.imported import LoggedEnergy
from powerbench.core.response import SensorModel
from powerbench.energy.windows import in_parallel, in_series
from powerbench.report import history_text, idle_gpus, job_text, swing_text
from powerbench.report.columns import OP_COLUMNS, with_standard_axes
from powerbench.report.cost import NO_RATES, Rates
from powerbench.report.summaries import plan_notes
from powerbench.results.recordings import command_of
from powerbench.results.records import (
    CommandResult,
    ExperimentResult,
    ReferenceResult,
    RunResult,
    WindowTotal,
    figure_names,
)
from powerbench.results.run_counts import whole_run_costs
from powerbench.stats.intervals import mean_energy_interval

Document = dict[str, Any]


def device(device: Device) -> Document:
    """Describe a device for --json: its name, kind and UUID, whether it is simulated, and its sensor's scope."""
    return {
        "name": device.name,
        "kind": device.kind,
        "uuid": device.uuid,
        "simulated": device.simulated,
        "scope": device.sensor and device.sensor.scope,
    }


def sensor(device: Device) -> Document | None:
    """Describe a device's sensor for --json, or return None if it has none."""
    return None if device.sensor is None else asdict(device.sensor)


def listed_device(index: int, listed: Device) -> Document:
    """Describe a device as `devices --json` lists it, with its index, PCI address, backends and sensor."""
    return {"index": index, **device(listed), "pci": listed.pci, "backends": listed.backends, "sensor": sensor(listed)}


def energy(energy: Energy) -> Document:
    """Describe one measurement for --json: its time, energy, power, conditions, method and flags."""
    logged = {}
    if isinstance(energy, LoggedEnergy):
        logged = {"samples": energy.samples, "min_power_w": energy.least_w, "left_out_s": energy.left_out_s}
    return {
        **logged,
        "duration_s": energy.duration_s or None,
        "energy_j": energy.energy_j,
        "energy_ci_j": energy.energy_ci_j,
        "sensor_tolerance": energy.sensor_tolerance,
        "mean_power_w": energy.power_w,
        "peak_power_w": energy.peak_power_w,
        **{name: getattr(energy, name) for name in CONDITIONS},
        "idled": energy.idled,
        "method": energy.method,
        "timings": energy.timings,
        "flags": energy.flags,
    }


def run(result: RunResult, rates: Rates = NO_RATES) -> Document:
    """Describe a whole run of any kind, as `show --json` prints it. `rates` put a price on a recording's total."""
    manifest = result.manifest
    document: Document = {
        "run": str(result.path),
        "wall_s": result.wall_s,
        "complete": result.complete,
        "damage": result.damage,
        "device": device(manifest.devices[0]),
        "sensor": sensor(manifest.devices[0]),
        "backend": manifest.backend,
        "cells": [with_standard_axes(cell, cell.columns()) for cell in result.cells.values()],
        "experiments": list(map(experiment, result.experiments)),
        "references": list(map(_reference, result.references)),
        "scalings": [],
        "failures": failures(result),
        **{key: _dataclasses_as_dicts(detail) for key, detail in result.details.items()},
    }
    if manifest.plan is not None:
        document["notes"] = plan_notes(manifest.plan)
    else:
        document |= _recording_keys(result, rates)
    if (executed := command_of(result)) is not None:
        document |= command(executed, rates)
    if (imported := manifest.imported) is not None:
        logs = [{key: value for key, value in vars(part).items() if not key.endswith("_ns")} for part in imported.parts]
        document |= {"skipped_lines": imported.skipped_lines, "notes": imported.notes, "logs": logs}
        if imported.labels:
            document |= {"labels": imported.labels, "label_totals": history_text.label_documents(result, rates)}
    return document


def _recording_keys(result: RunResult, rates: Rates) -> Document:
    """Return the keys of --json that a recording adds to a run's: devices, windows, nodes, cost, work and swings."""
    manifest = result.manifest
    totals = zip(manifest.ids, manifest.devices, result.totals, strict=True)
    return {
        "devices": [{"id": device_id, **device(recorded), **energy(total)} for device_id, recorded, total in totals],
        "gpus": idle_gpus.document(idle_gpus.device_totals(result)),
        "windows": [{"name": name, "id": device_id, **energy(used)} for name, device_id, used in result.marked()],
        "window_totals": list(map(window_total, result.window_totals)),
        "nodes": [{"name": name, **energy(total)} for name, total in result.nodes.items()],
        "missing": {"nodes": result.missing.nodes, "tasks": result.missing.tasks},
        "attempts": result.attempts,
        "earlier_attempts": [
            {"number": number, "ending": ending} for number, ending in enumerate(result.earlier_attempts, start=1)
        ],
        "notes": job_text.omission_notes(result),
        "cost": rates.document(in_parallel(result.totals).energy_j),
        "work": _counted_work(whole_run_costs(result)),
        "swings": swing_text.document(result),
        "failed": bool(manifest.failures),
    }


def failures(result: RunResult) -> list[Document]:
    """List the ways in which the user's code failed in a run, each as a name and a message, for --json."""
    return [{"name": failure.label, "message": failure.message} for failure in result.manifest.failures]


def experiment(sweep: ExperimentResult) -> Document:
    """Describe a sweep for --json: what it ran, its largest effect and its trend."""
    return with_standard_axes(sweep, {name: getattr(sweep, name) for name in figure_names(ExperimentResult)})


def _reference(reference: ReferenceResult) -> Document:
    """Describe a reference cell for --json: its op, how well it repeated, and the drift that it shows."""
    values = {name: getattr(reference, name) for name in figure_names(ReferenceResult)}
    return {**dict.fromkeys(OP_COLUMNS), **reference.op, **values}


def _dataclasses_as_dicts(detail: Any) -> Any:
    """Turn a dataclass, or those in a list or a tuple, into dicts. Anything else is returned as it is."""
    if isinstance(detail, list | tuple):
        return list(map(_dataclasses_as_dicts, detail))
    return asdict(detail) if is_dataclass(detail) and not isinstance(detail, type) else detail


def window_total(total: WindowTotal) -> Document:
    """Describe all of a program's windows of one name for --json: their number, energy and counted work."""
    return {
        "name": total.path[-1],
        "path": total.path,
        "count": len(total.rows),
        **_summed_energy(total.energy),
        "share_j": total.share_j,
        "run_share": total.run_share,
        "mean_j": total.mean_j,
        "mean_ci_j": total.mean_ci_j,
        "mean_s": total.mean_s,
        **_counted_work(total.costs),
        "devices": [{"id": device_id, **_summed_energy(used)} for device_id, used in total.devices.items()],
        "gpus": idle_gpus.document(total.devices),
    }


def _counted_work(costs: Mapping[str, UnitCost]) -> Document:
    """Describe the amount, cost and rate of counted work for --json, both by unit and under a table's column names."""
    return {
        **unit_columns(costs.values()),
        "counts": {unit: cost.count for unit, cost in costs.items()},
        "joules_per": {unit: cost.energy_j for unit, cost in costs.items()},
        "joules_per_ci": {unit: cost.energy_ci_j for unit, cost in costs.items()},
        "per_joule": {unit: 1 / cost.energy_j if cost.energy_j else None for unit, cost in costs.items()},
        "per_second": {unit: cost.per_s for unit, cost in costs.items()},
    }


def _summed_energy(total: Energy) -> Document:
    """Describe the total of many windows for --json, as `energy` does but without conditions and peak power."""
    return {key: value for key, value in energy(total).items() if key not in (*CONDITIONS, "peak_power_w")}


def calibration(calibrated: Device, model: SensorModel) -> Document:
    """Describe a sensor's calibration for --json: the response of each source, and the shortest window it resolves."""
    sources = {
        source: {**asdict(response), "lag_s": response.lag_s, "shortest_window_s": response.shortest_s}
        for source, response in model.responses.items()
    }
    return {
        "device": device(calibrated),
        "driver": calibrated.sensor and calibrated.sensor.driver,
        "calibrated_at": model.calibrated_at,
        "shortest_window_s": min(response.shortest_s for response in model.responses.values()),
        "sources": sources,
    }


def command(result: CommandResult, rates: Rates) -> Document:
    """Describe a command that `exec` measured, for --json. The top level has the mean run, of all devices together."""
    counted = result.counted
    mean = _mean_of_runs([in_parallel(run.energies) for run in counted], in_parallel(result.idle))
    devices = []
    for index, (device_id, recorded) in enumerate(result.devices.items()):
        device_mean = _mean_of_runs([run.energies[index] for run in counted], result.idle[index])
        devices.append({"id": device_id, **device(recorded), **device_mean})
    return {
        "command": result.command,
        "exit_status": result.runs[-1].status,
        "failed": bool(result.failures),
        "simulated": any(recorded.simulated for recorded in result.devices.values()),
        "run": result.path and str(result.path),
        "sensor": sensor(next(iter(result.devices.values()))),
        **mean,
        "cost": rates.document(mean["energy_j"]),
        "devices": devices,
        "gpus": idle_gpus.document(idle_gpus.device_totals(result)),
        "runs": [
            {"exit_status": run.status, "counted": index < len(counted), **energy(in_parallel(run.energies))}
            for index, run in enumerate(result.runs)
        ],
    }


def _mean_of_runs(runs: Sequence[Energy], idle: Energy) -> Document:
    """Describe the mean of a command's runs for --json: its time and energy, their spread, and energy above idle."""
    total = in_series(runs)
    duration_s = fmean(run.duration_s for run in runs)
    energies_j = [run.energy_j for run in runs if run.energy_j is not None]
    all_known = len(energies_j) == len(runs)
    has_spread = all_known and len(runs) > 1
    mean_j = fmean(energies_j) if all_known else None
    interval_j = mean_energy_interval(energies_j, runs) if all_known else None
    return {
        **energy(total),
        "duration_s": duration_s,
        "energy_j": mean_j,
        "energy_ci_j": interval_j and (max(interval_j[0], 0.0), interval_j[1]),
        "peak_power_w": total.peak_power_w or None,
        "energy_sd_j": stdev(energies_j) if has_spread else None,
        "energy_range_j": (min(energies_j), max(energies_j)) if has_spread else None,
        "idle_power_w": idle.power_w,
        "dynamic_energy_j": None if mean_j is None or idle.power_w is None else mean_j - idle.power_w * duration_s,
    }
