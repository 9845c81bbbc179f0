"""Recordings and measured commands for the terminal."""

import shlex
from collections.abc import Sequence

from powerbench.core.device import Device
from powerbench.core.energy import Energy
from powerbench.core.formats import describe_energy, half_width, joules, printable, quantity
from powerbench.core.imported import LoggedEnergy
from powerbench.energy.windows import in_parallel
from powerbench.report import documents, job_text, text
from powerbench.report.cost import Rates
from powerbench.report.summaries import failure_notes
from powerbench.results.recordings import command_of
from powerbench.results.records import CommandResult, RunResult


def _title(result: RunResult) -> str:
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
    manifest = result.manifest
    labels = [_label(identity, device) for identity, device in zip(manifest.ids, manifest.devices, strict=True)]
    rows = list(zip(labels, result.totals, strict=True))
    if (executed := command_of(result)) is not None and len(executed.runs) > 1:
        rows = [(f"{label}, all runs", total) for label, total in rows]
    for name, identity, energy in sorted(result.marked(), key=lambda each: result.is_aside(each[0])):
        label = name + (f" on {identity}" if len(labels) > 1 else "")
        rows.append((f"{label} (not counted)" if result.is_aside(name) else f"  {label}", energy))
    lines = [
        (
            name,
            f"{energy.samples:,}" if isinstance(energy, LoggedEnergy) else "",
            quantity(energy.duration_s or None, "s"),
            joules(energy),
            quantity(energy.power_w, "W"),
            quantity(energy.peak_power_w, "W"),
            text.whole(energy.temp_c),
            text.percent(energy.sm_active),
            ", ".join(energy.flags),
        )
        for name, energy in rows
    ]
    return text.Table(("", "rows", "time", "energy", "mean", "peak", "°C", "SM busy", "flags"), lines, (0, 8))


def render_recording(result: RunResult, rates: Rates) -> str:
    """Write a recording for the terminal. That of a command opens with what `exec` printed."""
    energies = [*result.totals, *(energy for *_, energy in result.marked())]
    energies += [total.energy for total in result.window_totals]
    tables = windows_table(result), job_text.nodes_table(result), job_text.totals_table(result, indented=True)
    executed = command_of(result)
    if executed is None:
        opening = [[_title(result), *text.device_notes(result.manifest.devices)]]
        cost = rates.sentences(in_parallel(result.totals).energy_j)
    else:
        *opening, cost = _command_blocks(executed, rates)
    return text.blocks(
        opening[0] + text.damage_notes(result.damage) + text.paragraphs(failure_notes(result), "  "),
        *opening[1:],
        text.paragraphs(job_text.unit_findings(result), "  "),
        text.paragraph(" ".join(job_text.notes(result))),
        *(text.table(*table) for table in tables if table.rows),
        _legend([energy.method for energy in energies if energy.energy_j is not None]),
        text.paragraph(" ".join(cost)),
        text.import_notes(result.manifest),
        text.advice(flag for energy in energies for flag in energy.flags),
    )


def render_live(labels: Sequence[tuple[str, Device]], now: Sequence[Energy], totals: Sequence[Energy]) -> str:
    lines = [
        (
            _label(*label),
            quantity(latest.power_w, "W"),
            text.whole(latest.sm_mhz),
            text.whole(latest.temp_c),
            quantity(total.duration_s, "s"),
            quantity(total.energy_j, "J"),
            quantity(total.power_w, "W"),
            quantity(total.peak_power_w, "W"),
            ", ".join(latest.flags),
        )
        for label, latest, total in zip(labels, now, totals, strict=True)
    ]
    header = ("", "now", "MHz", "°C", "time", "energy", "mean", "peak", "flags")
    return "\n".join([*text.simulated_notice(device for _, device in labels), *text.table(header, lines, left=(0, 8))])


def render_command(result: CommandResult, rates: Rates) -> str:
    """Write the report of `exec`."""
    title, table, notes, cost = _command_blocks(result, rates)
    energies = [energy for run in result.counted for energy in run.energies]
    notes += text.paragraph(early_stop(result) or "")
    notes += _legend([energy.method for energy in energies if energy.energy_j is not None])
    notes += text.advice(flag for energy in energies for flag in energy.flags)
    return text.blocks(title, table, notes, text.paragraph(" ".join(cost)))


def early_stop(result: CommandResult) -> str | None:
    """Say why runs that were asked for never began, unless the cause is a run that failed."""
    if not result.failures or result.runs[-1].failure is not None:
        return None
    return f"Stopped before {result.failures[0].label}: {result.failures[0].reason}."


def _command_blocks(result: CommandResult, rates: Rates) -> list[list[str]]:
    """Return the title, the table, the notes and the sentences on cost, for the mean of a command's runs."""
    document = documents.command(result, rates)
    rows = [(_label(*item), entry) for item, entry in zip(result.devices.items(), document["devices"], strict=True)]
    lines = [
        (
            name,
            quantity(entry["energy_j"], "J", half_width(entry["energy_ci_j"])),
            quantity(entry["dynamic_energy_j"], "J"),
            quantity(entry["mean_power_w"], "W"),
            quantity(entry["peak_power_w"], "W"),
            quantity(entry["idle_power_w"], "W"),
            ", ".join(entry["flags"]),
        )
        for name, entry in rows + ([("all", document)] if len(rows) > 1 else [])
    ]
    runs, last = len(result.counted), result.runs[-1]
    title = f"{printable(shlex.join(result.command))}: {quantity(document['duration_s'], 's')}"
    title += f" a run, over {runs} runs" if runs > 1 else ""
    notes = []
    if last.failure is not None and runs < len(result.runs):
        used = describe_energy(in_parallel(last.energies))
        notes += text.paragraph(f"Run {runs + 1} failed ({last.failure.reason}), and is left out: {used}.")
    elif last.failure is not None:
        title += f", {last.failure.reason}"
    if document["energy_sd_j"] is not None:
        low, high = (quantity(value, "J") for value in document["energy_range_j"])
        notes.append(
            f"Runs range from {low} to {high}, with a standard deviation of {quantity(document['energy_sd_j'], 'J')}."
        )
    is_measured = any(entry["energy_j"] is not None for _, entry in rows)
    header = ("", "energy", "above idle", "mean", "peak", "idle before", "flags")
    return [
        [title, *text.device_notes(list(result.devices.values()))],
        text.table(header, lines, left=(0, 6)) if is_measured else ["Energy was not measured."],
        notes,
        rates.sentences(document["energy_j"], "For one run" if runs > 1 else "In all"),
    ]


def _label(identity: str, device: Device) -> str:
    return f"{identity}: {device.name}"


def _legend(methods: list[str]) -> list[str]:
    return (
        [f"± is a 95% interval. Method: {', '.join(dict.fromkeys(', '.join(methods).split(', ')))}."] if methods else []
    )
