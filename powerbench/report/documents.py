"""What --json prints. Keys may be added, and none may be removed or renamed."""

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
from powerbench.report import job_text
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
    named = {"name": device.name, "kind": device.kind, "uuid": device.uuid, "simulated": device.simulated}
    return named | {"scope": device.sensor and device.sensor.scope}


def sensor(device: Device) -> Document | None:
    return None if device.sensor is None else asdict(device.sensor)


def listed_device(index: int, listed: Device) -> Document:
    return {"index": index, **device(listed), "pci": listed.pci, "backends": listed.backends, "sensor": sensor(listed)}


def energy(energy: Energy) -> Document:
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
        "method": energy.method,
        "timings": energy.timings,
        "flags": energy.flags,
    }


def run(result: RunResult, rates: Rates = NO_RATES) -> Document:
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
        **{key: _plain(value) for key, value in result.details.items()},
    }
    if manifest.plan is not None:
        document["notes"] = plan_notes(manifest.plan)
    else:
        totals = zip(manifest.ids, manifest.devices, result.totals, strict=True)
        document["devices"] = [{"id": identity, **device(each), **energy(total)} for identity, each, total in totals]
        document["windows"] = [
            {"name": name, "id": identity, **energy(each)} for name, identity, each in result.marked()
        ]
        document["window_totals"] = list(map(window_total, result.window_totals))
        document["nodes"] = [{"name": name, **energy(each)} for name, each in result.nodes.items()]
        document["missing"] = {"nodes": result.missing.nodes, "tasks": result.missing.tasks}
        document["notes"] = job_text.notes(result)
        document["cost"] = rates.document(in_parallel(result.totals).energy_j)
        document["work"] = _work(whole_run_costs(result))
        document["failed"] = bool(manifest.failures)
    if (executed := command_of(result)) is not None:
        document |= command(executed, rates)
    if (imported := manifest.imported) is not None:
        logs = [{key: value for key, value in vars(part).items() if not key.endswith("_ns")} for part in imported.parts]
        document |= {"skipped_lines": imported.skipped_lines, "notes": imported.notes, "logs": logs}
    return document


def failures(result: RunResult) -> list[Document]:
    """List the ways in which the user's code failed in a run."""
    return [{"name": failure.label, "message": failure.message} for failure in result.manifest.failures]


def experiment(sweep: ExperimentResult) -> Document:
    """Describe a sweep: what it ran, its largest effect and its trend."""
    return with_standard_axes(sweep, {name: getattr(sweep, name) for name in figure_names(ExperimentResult)})


def _reference(reference: ReferenceResult) -> Document:
    figures = {name: getattr(reference, name) for name in figure_names(ReferenceResult)}
    return {**dict.fromkeys(OP_COLUMNS), **reference.op, **figures}


def _plain(detail: Any) -> Any:
    """Turn the dataclasses in a workload's own list of results into dicts."""
    if not isinstance(detail, list | tuple):
        return detail
    return [asdict(item) if is_dataclass(item) and not isinstance(item, type) else item for item in detail]


def window_total(total: WindowTotal) -> Document:
    return {
        "name": total.path[-1],
        "path": total.path,
        "count": len(total.rows),
        **_of_many(total.energy),
        "share_j": total.share_j,
        "run_share": total.run_share,
        "mean_j": total.mean_j,
        "mean_ci_j": total.mean_ci_j,
        "mean_s": total.mean_s,
        **_work(total.costs),
        "devices": [{"id": identity, **_of_many(each)} for identity, each in total.devices.items()],
    }


def _work(costs: Mapping[str, UnitCost]) -> Document:
    """Give counted work both by unit, and under the names of a table's columns."""
    return {
        **unit_columns(costs.values()),
        "counts": {unit: cost.count for unit, cost in costs.items()},
        "joules_per": {unit: cost.energy_j for unit, cost in costs.items()},
        "joules_per_ci": {unit: cost.energy_ci_j for unit, cost in costs.items()},
        "per_joule": {unit: 1 / cost.energy_j if cost.energy_j else None for unit, cost in costs.items()},
        "per_second": {unit: cost.per_s for unit, cost in costs.items()},
    }


def _of_many(total: Energy) -> Document:
    return {key: value for key, value in energy(total).items() if key not in (*CONDITIONS, "peak_power_w")}


def calibration(calibrated: Device, model: SensorModel) -> Document:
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
    """The figures at the top are means over the runs, of all devices together."""
    counted = result.counted
    mean = _over_runs([in_parallel(run.energies) for run in counted], in_parallel(result.idle))
    return {
        "command": result.command,
        "exit_status": result.runs[-1].status,
        "failed": bool(result.failures),
        "simulated": any(each.simulated for each in result.devices.values()),
        "run": result.path and str(result.path),
        "sensor": sensor(next(iter(result.devices.values()))),
        **mean,
        "cost": rates.document(mean["energy_j"]),
        "devices": [
            {"id": identity, **device(each), **_over_runs([run.energies[at] for run in counted], result.idle[at])}
            for at, (identity, each) in enumerate(result.devices.items())
        ],
        "runs": [
            {"exit_status": run.status, "counted": at < len(counted), **energy(in_parallel(run.energies))}
            for at, run in enumerate(result.runs)
        ],
    }


def _over_runs(runs: Sequence[Energy], idle: Energy) -> Document:
    whole, duration_s = in_series(runs), fmean(run.duration_s for run in runs)
    joules = [run.energy_j for run in runs if run.energy_j is not None]
    known = len(joules) == len(runs)
    mean_j = fmean(joules) if known else None
    interval_j = mean_energy_interval(joules, runs) if known else None
    return {
        **energy(whole),
        "duration_s": duration_s,
        "energy_j": mean_j,
        "energy_ci_j": interval_j and (max(interval_j[0], 0.0), interval_j[1]),
        "peak_power_w": whole.peak_power_w or None,
        "energy_sd_j": stdev(joules) if known and len(runs) > 1 else None,
        "energy_range_j": (min(joules), max(joules)) if known and len(runs) > 1 else None,
        "idle_power_w": idle.power_w,
        "dynamic_energy_j": None if mean_j is None or idle.power_w is None else mean_j - idle.power_w * duration_s,
    }
