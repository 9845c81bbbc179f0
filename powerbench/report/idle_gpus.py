"""Says how many GPUs a total covers and which of them idled, in sentences and for --json."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from powerbench.core.energy import Energy
from powerbench.core.formats import describe_gpus, gpus_among, idle_energy_j
from powerbench.energy.windows import in_series
from powerbench.results.recordings import command_of
from powerbench.results.records import CommandResult, RunResult


def device_totals(result: RunResult | CommandResult) -> dict[str, Energy]:
    """Return each device's part of the total that a report opens with, by its id. A command's is of its mean run."""
    if isinstance(result, RunResult):
        executed = command_of(result)
        return device_totals(executed) if executed else dict(zip(result.manifest.ids, result.totals, strict=True))
    totals = {}
    for index, device_id in enumerate(result.devices):
        runs = [run.energies[index] for run in result.counted]
        total = in_series(runs)
        mean = Energy(total.duration_s / len(runs), idled=total.idled)
        is_known = total.energy_j is not None and all(run.energy_j is not None for run in runs)
        totals[device_id] = replace(mean, energy_j=(total.energy_j or 0.0) / len(runs)) if is_known else mean
    return totals


def sentences(result: RunResult | CommandResult) -> list[str]:
    """Say how many GPUs a recording or a command covers, which idled, and how to leave those out. One GPU gets none."""
    gpus = gpus_among(device_totals(result))
    description = describe_gpus(gpus)
    if not description:
        return []
    executed = command_of(result) if isinstance(result, RunResult) else result
    subject = "The mean run" if executed and len(executed.counted) > 1 else "The total"
    sentence = f"{subject} covers {description}."
    others = [device_id for device_id, energy in gpus.items() if not energy.idled]
    if len(others) in (0, len(gpus)):
        return [sentence]
    # A job's ids name their nodes, which --device does not take, and `import` takes only one GPU.
    is_imported = isinstance(result, RunResult) and result.manifest.imported is not None
    can_list = all(map(str.isdecimal, others)) and not (is_imported and len(others) > 1)
    option = f"--device {','.join(others)}" if can_list else "--device"
    return [f"{sentence} To leave idle GPUs out, name the others with {option}."]


def document(devices: Mapping[str, Energy]) -> dict[str, Any]:
    """Describe the GPUs of a total for --json: their number, the ids of those that idled, and the joules of those."""
    gpus = gpus_among(devices)
    idle_ids = [device_id for device_id, energy in gpus.items() if energy.idled]
    return {"count": len(gpus), "idled": idle_ids, "idled_energy_j": idle_energy_j(gpus) if idle_ids else None}
