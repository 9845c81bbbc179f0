"""What a run found, in plain sentences."""

from collections import Counter

from powerbench.core.energy import Energy
from powerbench.core.flags import Flag, in_order
from powerbench.core.formats import half_width, joules, quantity, shortened
from powerbench.core.plan import Plan
from powerbench.energy.windows import in_parallel
from powerbench.report import job_text
from powerbench.results.analysis import analyses_of, analysis_of
from powerbench.results.recordings import command_of
from powerbench.results.records import CellResult, RunResult
from powerbench.results.summary import Summary
from powerbench.stats.intervals import known_mean, mean_energy_interval


def plan_notes(plan: Plan) -> list[str]:
    """What a reader of a plan's figures must know first."""
    return list(dict.fromkeys(note for cell in plan.cells for note in cell.notes()))


def failure_notes(result: RunResult) -> list[str]:
    """Say how the user's code failed, in a sentence for each failure."""
    failures = result.manifest.failures
    if result.manifest.plan is None:
        return [f"FAILED, in {failure.label}: {failure.reason}." for failure in failures]
    return [f"FAILED: {failure.label} has no figure. {failure.reason}" for failure in failures]


def summary_of(result: RunResult) -> Summary:
    """What all of a run's workloads have to say of it."""
    total = Summary()
    for analysis in analyses_of(each.cell for each in result.cells.values()):
        own = analysis.summary(result, [each for each in result.cells.values() if analysis_of(each.cell) is analysis])
        total.findings += own.findings
        total.highlights += own.highlights
        total.sections += own.sections
        total.listed += own.listed
        total.controls += own.controls
        total.facts |= own.facts
    return total


def common_cells(result: RunResult) -> list[CellResult]:
    """The cells that no workload lists in a table of its own."""
    listed = {each.cell for each in summary_of(result).listed}
    return [each for each in result.cells.values() if each.cell not in listed]


def findings(result: RunResult) -> list[str]:
    """The sentences that open a page."""
    if result.manifest.plan is None:
        return job_text.unit_findings(result) + _recording(result)
    found = (summary := summary_of(result)).findings
    if result.manifest.devices[0].sensor is None:
        found.append("Energy was not measured, since this device has no readable power sensor.")
    found += summary.highlights
    if not found or len(result.cells) == 1:
        found += [f"{each.cell.label()} {_cost(each)}." for each in list(result.cells.values())[:3]]
    return found or ["No trial has finished yet."]


def flag_counts(result: RunResult) -> list[tuple[Flag, str]]:
    """Each flag, and how much of the run has it."""
    energies = [each.energy for each in result.trials] or [*result.totals, *(each for *_, each in result.marked())]
    energies += [each.energy for each in result.window_totals]
    counts = Counter(flag for each in energies for flag in each.flags)
    return [
        (flag, f"{counts[flag]} of {len(energies)} {'trials' if result.trials else 'figures'}")
        for flag in in_order(counts)
    ]


def _cost(cell: CellResult) -> str:
    said = [] if cell.power_w is None else [f"draws {quantity(cell.power_w, 'W', half_width(cell.power_ci_w))}"]
    if cell.time_per_op_s:
        energy = quantity(cell.energy_per_op_j, "J", half_width(cell.energy_per_op_ci_j))
        said.append(
            f"takes {quantity(cell.time_per_op_s, 's')}{f' and {energy}' if cell.energy_per_op_j else ''} an op"
        )
    return ", and ".join(said) or "has no figure"


def _recording(result: RunResult) -> list[str]:
    manifest = result.manifest
    named = zip(manifest.ids, manifest.devices, result.totals, strict=True)
    found = [
        f"{device.name}{f' {identity}' if len(manifest.ids) > 1 else ''} {_used(total)}."
        for identity, device, total in named
    ][:8]
    if (executed := command_of(result)) is not None and len(executed.runs) > 1:
        runs = [in_parallel(run.energies) for run in executed.counted]
        joules_j = [run.energy_j for run in runs if run.energy_j is not None]
        interval_j = mean_energy_interval([run.energy_j for run in runs], runs)
        mean = quantity(known_mean(joules_j), "J", half_width(interval_j))
        found = [f"A run used {mean}, as the mean of {len(runs)}." if joules_j else "Energy was not measured."]
    if result.nodes:
        found.insert(0, f"The job's {len(manifest.ids)} devices used {joules(in_parallel(result.totals))} in all.")
    inner = {each.path[:-1] for each in result.window_totals}
    if leaves := [each for each in result.window_totals if each.share_j and each.path not in inner]:
        most = max(leaves, key=lambda each: each.share_j or 0.0)
        part = "" if most.run_share is None else f", {most.run_share:.0%} of the run"
        name = shortened(" / ".join(most.path), 80)
        found.append(f"Of the innermost windows, “{name}” cost the most: {quantity(most.share_j, 'J')}{part}.")
    elif known := [each for each in result.marked() if each[2].energy_j is not None and not result.is_aside(each[0])]:
        name, _, energy = max(known, key=lambda each: each[2].energy_j or 0.0)
        found.append(f"The costliest window, “{name}”, {_used(energy)}.")
    return found


def _used(energy: Energy) -> str:
    if energy.power_w is None:
        return "has no figure" if energy.energy_j is None else f"used {joules(energy)}"
    power = f"{quantity(energy.power_w, 'W')} on average, and {quantity(energy.peak_power_w, 'W')} at its peak"
    if energy.energy_j is None:
        return f"drew {power}"
    during = f" in {quantity(energy.duration_s, 's')}" if energy.duration_s else ""
    return f"used {joules(energy)}{during}: {power}"
