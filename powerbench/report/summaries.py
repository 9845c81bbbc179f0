"""Says what a run found, in plain sentences."""

from collections import Counter

from powerbench.core.energy import Energy
from powerbench.core.flags import Flag, in_order
from powerbench.core.formats import half_width, joules, quantity, shortened
from powerbench.core.plan import Plan
from powerbench.energy.windows import in_parallel
from powerbench.report import history_text, idle_gpus, job_text
from powerbench.results.analysis import analyses_of, analysis_of
from powerbench.results.recordings import command_of
from powerbench.results.records import CellResult, CommandResult, RunResult
from powerbench.results.summary import Summary
from powerbench.stats.intervals import known_mean, mean_energy_interval

_MOST_CELLS_DESCRIBED = 3
_MOST_DEVICES_DESCRIBED = 8


def plan_notes(plan: Plan) -> list[str]:
    """Return the notes that a plan's cells have for a reader of its results, without repeats."""
    return list(dict.fromkeys(note for cell in plan.cells for note in cell.notes()))


def failure_notes(result: RunResult) -> list[str]:
    """Say how the user's code failed, in a sentence for each failure."""
    failures = result.manifest.failures
    if result.manifest.plan is None:
        return [f"FAILED, in {failure.label}: {failure.reason}." for failure in failures]
    return [f"FAILED: {failure.label} has no figure. {failure.reason}" for failure in failures]


def summary_of(result: RunResult) -> Summary:
    """Merge the summaries that a run's workloads each give of their own cells into one."""
    merged = Summary()
    for analysis in analyses_of(cell.cell for cell in result.cells.values()):
        cells = [cell for cell in result.cells.values() if analysis_of(cell.cell) is analysis]
        summary = analysis.summary(result, cells)
        merged.findings += summary.findings
        merged.highlights += summary.highlights
        merged.sections += summary.sections
        merged.listed += summary.listed
        merged.controls += summary.controls
        merged.facts |= summary.facts
    return merged


def common_cells(result: RunResult) -> list[CellResult]:
    """Return the cells for the common table, which are those that no workload lists in a table of its own."""
    listed = {cell.cell for cell in summary_of(result).listed}
    return [cell for cell in result.cells.values() if cell.cell not in listed]


def findings(result: RunResult) -> list[str]:
    """Return the sentences that state a run's main results, with which its page opens."""
    if result.manifest.plan is None:
        totals = _total_findings(result) + idle_gpus.sentences(result)
        answers = history_text.findings(result) + job_text.unit_findings(result)
        return answers + totals + _costliest_window_finding(result)
    summary = summary_of(result)
    sentences = summary.findings
    if result.manifest.devices[0].sensor is None:
        sentences.append("Energy was not measured, since this device has no readable power sensor.")
    sentences += summary.highlights
    if not sentences or len(result.cells) == 1:
        first_cells = list(result.cells.values())[:_MOST_CELLS_DESCRIBED]
        sentences += [f"{cell.cell.label()} {_cell_cost_phrase(cell)}." for cell in first_cells]
    return sentences or ["No trial has finished yet."]


def flag_counts(result: RunResult) -> list[tuple[Flag, str]]:
    """Return each flag that a run has, with a text of how often, such as `3 of 40 trials`."""
    if result.trials:
        energies = [trial.energy for trial in result.trials]
    else:
        energies = [*result.totals, *(energy for *_, energy in result.marked())]
    energies += [total.energy for total in result.window_totals]
    energies += [total.energy for total in result.label_totals]
    counts = Counter(flag for energy in energies for flag in energy.flags)
    noun = "trials" if result.trials else "figures"
    return [(flag, f"{counts[flag]} of {len(energies)} {noun}") for flag in in_order(counts)]


def _cell_cost_phrase(cell: CellResult) -> str:
    """Say what a cell costs, in words that follow its name, such as `draws 90 W, and takes 1 ms and 90 mJ an op`."""
    clauses = []
    if cell.power_w is not None:
        clauses.append(f"draws {quantity(cell.power_w, 'W', half_width(cell.power_ci_w))}")
    if cell.time_per_op_s:
        cost = quantity(cell.time_per_op_s, "s")
        if cell.energy_per_op_j:
            cost += f" and {quantity(cell.energy_per_op_j, 'J', half_width(cell.energy_per_op_ci_j))}"
        clauses.append(f"takes {cost} an op")
    return ", and ".join(clauses) or "has no figure"


def _total_findings(result: RunResult) -> list[str]:
    """Say how much energy a recording used in all: by device, or for a command that was repeated, in its mean run."""
    manifest = result.manifest
    sentences = []
    if result.nodes:
        sentences.append(f"The job's {len(manifest.ids)} devices used {joules(in_parallel(result.totals))} in all.")
    executed = command_of(result)
    if executed is not None and len(executed.runs) > 1:
        return [*sentences, _mean_run_finding(executed)]
    totals = list(zip(manifest.ids, manifest.devices, result.totals, strict=True))
    for device_id, device, total in totals[:_MOST_DEVICES_DESCRIBED]:
        name = f"{device.name} {device_id}" if len(totals) > 1 else device.name
        sentences.append(f"{name} {_energy_used_phrase(total)}.")
    return sentences


def _mean_run_finding(executed: CommandResult) -> str:
    """Say how much energy one run of a command used on average, on all devices together."""
    runs = [in_parallel(run.energies) for run in executed.counted]
    energies_j = [run.energy_j for run in runs if run.energy_j is not None]
    if not energies_j:
        return "Energy was not measured."
    interval_j = mean_energy_interval([run.energy_j for run in runs], runs)
    # As in `exec`'s own report, the interval ends at zero.
    interval_j = interval_j and (max(interval_j[0], 0.0), interval_j[1])
    return f"A run used {quantity(known_mean(energies_j), 'J', half_width(interval_j))}, as the mean of {len(runs)}."


def _costliest_window_finding(result: RunResult) -> list[str]:
    """Return a sentence on the innermost window, or else the mark, that used the most energy, if there is one."""
    parents = {total.path[:-1] for total in result.window_totals}
    innermost = [total for total in result.window_totals if total.share_j and total.path not in parents]
    if innermost:
        costliest = max(innermost, key=lambda total: total.share_j or 0.0)
        share = "" if costliest.run_share is None else f", {costliest.run_share:.0%} of the run"
        name = shortened(" / ".join(costliest.path), 80)
        return [f"Of the innermost windows, “{name}” cost the most: {quantity(costliest.share_j, 'J')}{share}."]
    marks = [
        (name, energy)
        for name, _, energy in result.marked()
        if energy.energy_j is not None and not result.is_aside(name)
    ]
    if not marks:
        return []
    name, energy = max(marks, key=lambda mark: mark[1].energy_j or 0.0)
    return [f"The costliest window, “{name}”, {_energy_used_phrase(energy)}."]


def _energy_used_phrase(energy: Energy) -> str:
    """Say what is known of an energy and its power, in words that follow a name, such as `used 5 J in 1 s: …`."""
    if energy.power_w is None:
        return "has no figure" if energy.energy_j is None else f"used {joules(energy)}"
    power = f"{quantity(energy.power_w, 'W')} on average, and {quantity(energy.peak_power_w, 'W')} at its peak"
    if energy.energy_j is None:
        return f"drew {power}"
    during = f" in {quantity(energy.duration_s, 's')}" if energy.duration_s else ""
    return f"used {joules(energy)}{during}: {power}"
