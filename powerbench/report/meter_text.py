"""Writes recordings and measured commands for the terminal."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from powerbench.core.device import Device
from powerbench.core.energy import Energy
from powerbench.core.formats import describe_energy, half_width, joules, printable, quantity
from powerbench.core.imported import LoggedEnergy
from powerbench.energy.windows import in_parallel
from powerbench.report import documents, history_text, idle_gpus, job_text, swing_text, text
from powerbench.report.cost import Rates
from powerbench.report.summaries import failure_notes
from powerbench.results.recordings import command_of
from powerbench.results.records import CommandResult, RunResult

_MOST_LISTED = 10
"""A log's marks are listed one by one, unless more than this many have one name. Their sum then stands for them."""


class _Overview(NamedTuple):
    """The parts of a report that sum up a recording or a command as a whole."""

    title: list[str]
    table: list[str]
    notes: list[str]
    cost: list[str]
    """Sentences that are not wrapped yet. The other parts are lines."""


def _recording_title(result: RunResult) -> str:
    """Write a recording's heading: its command or its logs, and whether it failed or ended early."""
    manifest = result.manifest
    if manifest.imported is not None:
        return text.import_title(manifest.imported)
    title = "Recording" + (f" of {printable(shlex.join(manifest.command))}" if manifest.command else "")
    if manifest.failures:
        return f"{title}, failed"
    if result.complete or result.damage:
        return title
    return f"{title}, incomplete" if result.missing.tasks else f"{title}, cut short"


def windows_table(result: RunResult) -> text.Table:
    """Return a table of a recording's time, energy and power: each device's total, and then each marked window."""
    manifest = result.manifest
    labels = list(map(_device_label, manifest.ids, manifest.devices))
    executed = command_of(result)
    if executed is not None and len(executed.runs) > 1:
        labels = [f"{label}, all runs" for label in labels]
    energies = list(zip(labels, result.totals, strict=True))
    summed = {total.path[-1] for total in result.window_totals if manifest.imported and len(total.rows) > _MOST_LISTED}
    marks = [mark for mark in result.marked() if mark[0] not in summed]
    for name, device_id, energy in sorted(marks, key=lambda mark: result.is_aside(mark[0])):
        label = f"{name} on {device_id}" if len(labels) > 1 else name
        energies.append((f"{label} (not counted)" if result.is_aside(name) else f"  {label}", energy))
    rows = [
        (
            name,
            f"{energy.samples:,}" if isinstance(energy, LoggedEnergy) else "",
            quantity(energy.duration_s or None, "s"),
            joules(energy),
            quantity(energy.power_w, "W"),
            quantity(energy.peak_power_w, "W"),
            text.rounded(energy.temp_c),
            text.percent(energy.sm_active),
            ", ".join(energy.flags),
        )
        for name, energy in energies
    ]
    return text.Table(("", "rows", "time", "energy", "mean", "peak", "°C", "SM busy", "flags"), rows, left=(0, 8))


def render_recording(result: RunResult, rates: Rates) -> str:
    """Write a recording for the terminal. That of a command opens with what `exec` printed."""
    energies = [*result.totals, *(energy for *_, energy in result.marked())]
    energies += [total.energy for total in result.window_totals]
    energies += [total.energy for total in result.label_totals]
    tables = (
        history_text.labels_table(result, rates),
        windows_table(result),
        job_text.nodes_table(result),
        job_text.window_totals_table(result, indented=True),
    )
    swings = swing_text.swings_table(result)
    executed = command_of(result)
    if executed is None:
        overview = _Overview(
            title=[_recording_title(result), *text.device_notes(result.manifest.devices)],
            table=[],
            notes=text.paragraphs(idle_gpus.sentences(result)),
            cost=rates.sentences(in_parallel(result.totals).energy_j),
        )
    else:
        overview = _command_overview(executed, rates)
    return text.blocks(
        overview.title + text.damage_notes(result.damage) + text.paragraphs(failure_notes(result), "  "),
        text.paragraphs(job_text.attempt_notes(result), "  "),
        overview.table,
        overview.notes,
        text.paragraphs(job_text.unit_findings(result), "  "),
        text.paragraph(" ".join(job_text.omission_notes(result))),
        *(text.table(*table) for table in tables if table.rows),
        _method_legend(energies),
        text.paragraph(" ".join(overview.cost)),
        text.table(*swings) if len(swings.rows) > 1 else [],
        text.paragraph(" ".join(swing_text.sentences(result))),
        text.import_notes(result.manifest) + text.paragraphs(history_text.omission_notes(result), "  "),
        text.advice(flag for energy in energies for flag in energy.flags),
    )


def render_live(labels: Sequence[tuple[str, Device]], now: Sequence[Energy], totals: Sequence[Energy]) -> str:
    """Write the table that `record` keeps refreshing: each device's latest readings, and its totals so far."""
    rows = [
        (
            _device_label(*label),
            quantity(latest.power_w, "W"),
            text.rounded(latest.sm_mhz),
            text.rounded(latest.temp_c),
            quantity(total.duration_s, "s"),
            quantity(total.energy_j, "J"),
            quantity(total.power_w, "W"),
            quantity(total.peak_power_w, "W"),
            ", ".join(latest.flags),
        )
        for label, latest, total in zip(labels, now, totals, strict=True)
    ]
    header = ("", "now", "MHz", "°C", "time", "energy", "mean", "peak", "flags")
    return "\n".join([*text.simulated_notice(device for _, device in labels), *text.table(header, rows, left=(0, 8))])


def render_command(result: CommandResult, rates: Rates) -> str:
    """Write the report that `exec` prints: a command's mean time, energy and power, with notes and cost."""
    title, table, notes, cost = _command_overview(result, rates)
    energies = [energy for run in result.counted for energy in run.energies]
    notes += text.paragraph(early_stop(result) or "")
    notes += _method_legend(energies)
    notes += text.advice(flag for energy in energies for flag in energy.flags)
    return text.blocks(title, table, notes, text.paragraph(" ".join(cost)))


def early_stop(result: CommandResult) -> str | None:
    """Say why some of a command's runs never began. Return None if all did, or if the cause is a run that failed."""
    if not result.failures or result.runs[-1].failure is not None:
        return None
    return f"Stopped before {result.failures[0].label}: {result.failures[0].reason}."


def _command_overview(result: CommandResult, rates: Rates) -> _Overview:
    """Sum up the mean of a command's runs: a title, a table by device, notes on the runs, and sentences on cost."""
    document = documents.command(result, rates)
    labels = [_device_label(device_id, device) for device_id, device in result.devices.items()]
    means = list(zip(labels, document["devices"], strict=True))
    is_measured = any(mean["energy_j"] is not None for _, mean in means)
    if len(means) > 1:
        means.append(("all", document))
    rows = [
        (
            name,
            quantity(mean["energy_j"], "J", half_width(mean["energy_ci_j"])),
            quantity(mean["dynamic_energy_j"], "J"),
            quantity(mean["mean_power_w"], "W"),
            quantity(mean["peak_power_w"], "W"),
            quantity(mean["idle_power_w"], "W"),
            ", ".join(mean["flags"]),
        )
        for name, mean in means
    ]
    run_count = len(result.counted)
    title = f"{printable(shlex.join(result.command))}: {quantity(document['duration_s'], 's')}"
    if run_count > 1:
        title += f" a run, over {run_count} runs"
    notes = text.paragraphs(idle_gpus.sentences(result))
    last = result.runs[-1]
    if last.failure is not None and run_count < len(result.runs):
        used = describe_energy(in_parallel(last.energies))
        notes += text.paragraph(f"Run {run_count + 1} failed ({last.failure.reason}), and is left out: {used}.")
    elif last.failure is not None:
        title += f", {last.failure.reason}"
    if document["energy_sd_j"] is not None:
        low, high = (quantity(energy_j, "J") for energy_j in document["energy_range_j"])
        notes.append(
            f"Runs range from {low} to {high}, with a standard deviation of {quantity(document['energy_sd_j'], 'J')}."
        )
    header = ("", "energy", "above idle", "mean", "peak", "idle before", "flags")
    return _Overview(
        title=[title, *text.device_notes(list(result.devices.values()))],
        table=text.table(header, rows, left=(0, 6)) if is_measured else ["Energy was not measured."],
        notes=notes,
        cost=rates.sentences(document["energy_j"], "For one run" if run_count > 1 else "In all"),
    )


def _device_label(device_id: str, device: Device) -> str:
    """Write a device's id and name, as the start of a table's row."""
    return f"{device_id}: {device.name}"


def _method_legend(energies: Sequence[Energy]) -> list[str]:
    """Return a line that explains ± and names the methods behind these energies, or no line if none was measured."""
    methods = [method for energy in energies if energy.energy_j is not None for method in energy.method.split(", ")]
    return [f"± is a 95% interval. Method: {', '.join(dict.fromkeys(methods))}."] if methods else []
