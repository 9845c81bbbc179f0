"""A planned run for the terminal."""

import math
from collections import Counter

from powerbench.records.device import Device
from powerbench.records.flags import Flag
from powerbench.records.formats import IDLE_NAMES, cell_name, half_width, printable, quantity
from powerbench.records.plan import Cell, GemmCell, IdleCell, PiCell, Plan
from powerbench.records.results import CellResult, RunResult
from powerbench.records.run import Manifest
from powerbench.report import text

_Row = tuple[Cell, CellResult]


def render_plan(manifest: Manifest, plan: Plan) -> str:
    """What --dry-run prints."""
    trials = Counter(index for _, index in plan.steps())
    rows = [
        (name, _op(cell), str(trials[at])) for at, (name, cell) in enumerate(zip(_names(plan), plan.cells, strict=True))
    ]
    length = f"{trials.total()} trials that settle for {plan.settle_s} s and count for {plan.count_s} s"
    return text.blocks(
        _heading(manifest, plan),
        text.table(("cell", "one op", "trials"), rows, left=(0, 1)),
        [f"{length}: at least {plan.least_s():.0f} s in all."],
    )


def render_run(result: RunResult, plan: Plan) -> str:
    indices = sorted({trial.trial.cell for trial in result.trials})
    names, rows = (_names(plan), [(plan.cells[at], cell) for at, cell in zip(indices, result.cells, strict=True)])
    header = ("", "power", "time/op", "energy/op", "above idle", "MHz", "°C", "flags")
    lines = [
        (
            names[at],
            quantity(cell.power_w, "W", half_width(cell.power_ci_w)),
            quantity(cell.time_per_op_s, "s"),
            quantity(cell.energy_per_op_j, "J"),
            quantity(cell.dynamic_energy_per_op_j, "J"),
            text.whole(cell.sm_mhz),
            text.whole(cell.temp_c),
            ", ".join(flag for flag in cell.flags if flag is not Flag.NO_SENSOR),
        )
        for at, cell in zip(indices, result.cells, strict=True)
    ]
    unfinished = f"INCOMPLETE: {len(result.trials)} of {len(plan.steps())} trials are done. `--resume` runs the rest."
    return text.blocks(
        _heading(result.manifest, plan) + ([] if result.complete else [unfinished]),
        text.table(header, lines, left=(0, 7)) if lines else [],
        [line for finding in _findings(rows) for line in text.paragraph(finding)],
        _legend(result.manifest.devices[0], rows),
        text.advice(flag for cell in result.cells for flag in cell.flags if flag is not Flag.NO_SENSOR),
    )


def _heading(manifest: Manifest, plan: Plan) -> list[str]:
    device = manifest.devices[0]
    lines = [printable(f"{device.name}, {manifest.backend} backend, plan {plan.name}")]
    if device.kind == "cpu" and manifest.device_was_default:
        lines.append("No GPU was found, so this is the CPU.")
    if device.sensor is None:
        lines += text.paragraph(
            "Energy was not measured: this device has no readable power sensor. Try `powerbench doctor`, "
            "or `--device sim` to see a full table."
        )
    return lines + text.simulated_notice([device])


def _names(plan: Plan) -> list[str]:
    """A name says what the op is, too, if the plan has several kinds of op for that workload."""
    ops = {kind: {_op(cell) for cell in plan.cells if isinstance(cell, kind)} for kind in (PiCell, GemmCell, IdleCell)}
    return [cell_name(cell) + (f" ({_op(cell)})" if len(ops[type(cell)]) > 1 else "") for cell in plan.cells]


def _op(cell: Cell) -> str:
    if isinstance(cell, PiCell):
        return f"{cell.samples:,} points on {cell.groups}×{cell.group_size} items"
    if isinstance(cell, GemmCell):
        cores = " on tensor cores" if cell.unit == "tensor" else ""
        return f"{cell.size}³ in {cell.dtype}{cores}" + (f", {cell.sms} SMs" if cell.sms else "")
    return ""


def _findings(rows: list[_Row]) -> list[str]:
    findings = []
    idle_w = [r.power_w for cell, r in rows if isinstance(cell, IdleCell) and r.power_w is not None]
    load_w = [r.power_w for cell, r in rows if not isinstance(cell, IdleCell) and r.power_w is not None]
    if idle_w and load_w:
        findings.append(f"Idle draws {_span(idle_w)}, and load {_span(load_w)}.")
    for _, result in rows:
        if result.pi is not None and result.samples_per_s is not None:
            findings.append(f"Pi came to {result.pi:.5f}, at {result.samples_per_s:.2e} points a second.")
    for cell, random in rows:
        if isinstance(cell, GemmCell) and cell.experiment == "baseline":
            others = [(other, r) for other, r in rows if other != cell and _op(other) == _op(cell)]
            changes = [change for other, r in others if (change := _change(other, r, random))]
            if changes:
                findings.append(f"A GEMM's energy, against random inputs: {'; '.join(changes)}.")
    return findings


def _change(cell: Cell, result: CellResult, random: CellResult) -> str | None:
    ours, theirs = result.energy_per_op_j, random.energy_per_op_j
    if ours is None or theirs is None:
        return None
    name = cell_name(cell).removeprefix("GEMM, ")
    doubt_j = math.hypot(half_width(result.energy_per_op_ci_j) or 0.0, half_width(random.energy_per_op_ci_j) or 0.0)
    if abs(ours - theirs) <= doubt_j:
        return f"{name}, no clear change"
    return f"{name}, {abs(ours / theirs - 1):.0%} {'less' if ours < theirs else 'more'}"


def _span(watts: list[float]) -> str:
    return " to ".join(dict.fromkeys((f"{min(watts):.0f}", f"{max(watts):.0f}"))) + " W"


def _legend(device: Device, rows: list[_Row]) -> list[str]:
    ops = dict.fromkeys(
        f"{'a Pi estimate from' if isinstance(cell, PiCell) else 'a GEMM of'} {_op(cell)}"
        for cell, _ in rows
        if not isinstance(cell, IdleCell)
    )
    notes = [f"An op is {', or '.join(ops)}."] if 0 < len(ops) <= 2 else []
    if device.sensor is not None and rows:
        methods = ", ".join(dict.fromkeys(result.method for _, result in rows))
        notes.append(f"± is a 95% interval. Method: {methods}.")
    if baseline := next((result.baseline for _, result in rows if result.baseline), None):
        notes.append(f"Above idle subtracts the power of '{IDLE_NAMES[baseline]}'.")
    return text.paragraph(" ".join(notes))
