"""Writes a plan, or the results of running one, for the terminal."""

from powerbench.campaign.footprint import Footprint
from powerbench.core.flags import Flag
from powerbench.core.formats import in_bytes, listing, printable
from powerbench.core.plan import Plan
from powerbench.core.run import Manifest
from powerbench.report import study_text, text
from powerbench.report.cell_text import cells_table, has_sweeps
from powerbench.report.summaries import common_cells, failure_notes, plan_notes, summary_of
from powerbench.results.analysis import analysis_of
from powerbench.results.records import RunResult

IMPORTED_STUDY = "Power is the mean of each log's rows after its ramp. Logs tell no op's time, so effects are on power."
_LONG_TABLE_CELLS = 20
"""After a table of more cells than this, the notice that a run is simulated is repeated."""
_MOST_OPS_EXPLAINED = 3


def render_plan(manifest: Manifest, plan: Plan, footprint: Footprint) -> str:
    """Write what --dry-run prints: a plan's cells, and the memory and time that running it would take."""
    rows = [(cell.label(numbered=True), cell.op_label(), str(plan.trials_of(cell))) for cell in plan.cells]
    minutes, seconds = divmod(round(footprint.expected_s), 60)
    duration = f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
    counted = f", plus the time of {footprint.counted_ops:,} counted ops" if footprint.counted_ops else ""
    return text.blocks(
        _heading(manifest, plan),
        text.table(("what is measured", "one op", "trials"), rows, left=(0, 1)),
        [
            f"Cells (things measured): {sum(not cell.traits.is_reference for cell in plan.cells)}, in "
            f"{footprint.trials} trials that settle for {plan.settle_s} s and count for {plan.count_s} s.",
            f"Memory: {in_bytes(footprint.device_bytes)} on the device, "
            f"and about {in_bytes(footprint.host_bytes)} on the host for inputs.",
            f"Time: about {duration}{counted}, or more if one op takes over {plan.count_s} s.",
        ],
    )


def render_run(result: RunResult, plan: Plan) -> str:
    """Write the results of a planned run for the terminal: its tables, findings, legend and advice on flags."""
    summary = summary_of(result)
    cells = common_cells(result)
    section_blocks = []
    for section in summary.sections:
        section_blocks.append(text.paragraph(section.text))
        if section.table and section.table.rows:
            section_blocks.append(text.table(*section.table))
    return text.blocks(
        _heading(result.manifest, plan) + text.damage_notes(result.damage) + _incomplete_notice(result, plan),
        text.table(*cells_table(cells, has_sweeps(result))) if cells else [],
        *section_blocks,
        text.paragraphs(text.first_few(failure_notes(result)), "  "),
        study_text.experiments_lines(result),
        text.paragraphs(summary.findings),
        text.paragraphs(summary.controls + study_text.reference_sentences(result)),
        text.paragraph(_legend(result)),
        text.import_notes(result.manifest),
        text.advice(text.caveats(flag for trial in result.trials for flag in trial.energy.flags)),
        text.simulated_notice(result.manifest.devices) if len(result.cells) > _LONG_TABLE_CELLS else [],
    )


def _incomplete_notice(result: RunResult, plan: Plan) -> list[str]:
    """Return a line that says how many of an unfinished run's trials are done, or no line for a finished run."""
    done = sum(Flag.DAMAGED not in trial.energy.flags for trial in result.trials)
    # Where every trial is flagged, the manifest or all readings are damaged, and there is nothing to resume.
    if result.complete or result.manifest.imported or (result.trials and not done):
        return []
    cure = " `--resume` runs the rest." if analysis_of(plan.cells[0]).cells_are_results else ""
    return [f"INCOMPLETE: {done} of {plan.trials} trials are done.{cure}"]


def _legend(result: RunResult) -> str:
    """Write the paragraph that explains the table of cells: what an op is, what ± means, and what idle is."""
    cells = common_cells(result)
    timed = [cell.cell_as_run for cell in cells if cell.time_per_op_s and cell.cell.op_label()]
    ops = dict.fromkeys(f"{analysis_of(cell).op_phrase} {cell.op_label()}" for cell in timed)
    notes = [f"An op is {', or '.join(ops)}."] if 0 < len(ops) <= _MOST_OPS_EXPLAINED else []
    if result.manifest.devices[0].sensor is not None and result.cells:
        methods = dict.fromkeys(cell.method for cell in result.cells.values())
        notes.append(f"± is a 95% interval. Method: {listing(methods)}.")
    baseline = next((cell.baseline for cell in cells if cell.baseline), None)
    if baseline and not has_sweeps(result):
        idle = next(cell.cell for cell in cells if cell.experiment == baseline)
        notes.append(f"Above idle subtracts the power of '{idle.label()}'.")
    return " ".join(notes)


def _heading(manifest: Manifest, plan: Plan) -> list[str]:
    """Return the lines that open a plan's report: its device, backend and name, and what a reader must know first."""
    device = manifest.devices[0]
    if manifest.imported is not None:
        return [text.import_title(manifest.imported), *text.paragraph(IMPORTED_STUDY)]
    lines = [printable(f"{device.name}, {manifest.backend} backend, plan {plan.name}")]
    if device.kind == "cpu" and manifest.device_was_default:
        lines.append("No GPU was found, so this is the CPU.")
    if device.sensor is None:
        lines += text.paragraph(
            "Energy was not measured: this device has no readable power sensor. Try `powerbench doctor`, "
            "or `--device sim` to see a full table."
        )
    return lines + text.device_notes([device]) + text.paragraphs(text.first_few(plan_notes(plan)))
