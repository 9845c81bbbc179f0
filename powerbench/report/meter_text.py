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
from powerbench.results.records import CommandResult, RunResult


def _title(result: RunResult) -> str:
    manifest = result.manifest
    if manifest.imported is not None:
        return text.import_title(manifest.imported)
    title = "Recording" + (f" of {printable(shlex.join(manifest.command))}" if manifest.command else "")
    return title + (
        "" if result.complete or result.damage else ", incomplete" if result.missing.tasks else ", cut short"
    )


def windows_table(result: RunResult) -> text.Table:
    manifest = result.manifest
    labels = [_label(identity, device) for identity, device in zip(manifest.ids, manifest.devices, strict=True)]
    rows = list(zip(labels, result.totals, strict=True))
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
    energies = [*result.totals, *(energy for *_, energy in result.marked())]
    energies += [each.energy for each in result.window_totals]
    tables = windows_table(result), job_text.nodes_table(result), job_text.totals_table(result, indented=True)
    return text.blocks(
        [_title(result), *text.damage_notes(result.damage), *text.device_notes(result.manifest.devices)],
        text.paragraph(" ".join(job_text.notes(result))),
        *(text.table(*table) for table in tables if table.rows),
        _legend([energy.method for energy in energies if energy.energy_j is not None]),
        text.paragraph(" ".join(rates.sentences(in_parallel(result.totals).energy_j))),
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
    ending = f"exit status {last.status}" if last.status > 0 else f"ended by signal {-last.status}"
    notes = []
    if runs < len(result.runs):
        used = describe_energy(in_parallel(last.energies))
        notes += text.paragraph(f"Run {runs + 1} failed ({ending}), and is left out: {used}.")
    elif last.status:
        title += f", {ending}"
    if document["energy_sd_j"] is not None:
        low, high = (quantity(value, "J") for value in document["energy_range_j"])
        notes.append(
            f"Runs range from {low} to {high}, with a standard deviation of {quantity(document['energy_sd_j'], 'J')}."
        )
    measured = [entry["method"] for _, entry in rows if entry["energy_j"] is not None]
    cost = rates.sentences(document["energy_j"], "For one run" if runs > 1 else "In all")
    header = ("", "energy", "above idle", "mean", "peak", "idle before", "flags")
    return text.blocks(
        [title, *text.device_notes(list(result.devices.values()))],
        text.table(header, lines, left=(0, 6)) if measured else ["Energy was not measured."],
        notes + _legend(measured) + text.advice(document["flags"]),
        text.paragraph(" ".join(cost)),
    )


def _label(identity: str, device: Device) -> str:
    return f"{identity}: {device.name}"


def _legend(methods: list[str]) -> list[str]:
    return (
        [f"± is a 95% interval. Method: {', '.join(dict.fromkeys(', '.join(methods).split(', ')))}."] if methods else []
    )
