"""A planned run for the terminal."""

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


def render_plan(manifest: Manifest, plan: Plan, footprint: Footprint) -> str:
    """What --dry-run prints."""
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
    summary, cells = summary_of(result), common_cells(result)
    sections = (
        lines
        for each in summary.sections
        for lines in (text.paragraph(each.text), text.table(*each.table) if each.table and each.table.rows else [])
    )
    return text.blocks(
        _heading(result.manifest, plan) + text.damage_notes(result.damage) + _unfinished(result, plan),
        text.table(*cells_table(cells, has_sweeps(result))) if cells else [],
        *sections,
        text.paragraphs(text.first_few(failure_notes(result)), "  "),
        study_text.experiments(result),
        text.paragraphs(summary.findings),
        text.paragraphs(summary.controls + study_text.reference_sentences(result)),
        text.paragraph(legend(result)),
        text.import_notes(result.manifest),
        text.advice(text.caveats(flag for each in result.trials for flag in each.energy.flags)),
        text.simulated_notice(result.manifest.devices) if len(result.cells) > 20 else [],
    )


def _unfinished(result: RunResult, plan: Plan) -> list[str]:
    done = sum(Flag.DAMAGED not in each.energy.flags for each in result.trials)
    # Where every trial is flagged, the manifest or all readings are damaged, and there is nothing to resume.
    if result.complete or result.manifest.imported or (result.trials and not done):
        return []
    cure = " `--resume` runs the rest." if analysis_of(plan.cells[0]).cells_are_results else ""
    return [f"INCOMPLETE: {done} of {plan.trials} trials are done.{cure}"]


def legend(result: RunResult) -> str:
    """What the columns of the table of cells mean."""
    cells = common_cells(result)
    timed = (each.cell for each in cells if each.time_per_op_s and each.cell.op_label())
    ops = dict.fromkeys(f"{analysis_of(cell).op_phrase} {cell.op_label()}" for cell in timed)
    notes = [f"An op is {', or '.join(ops)}."] if 0 < len(ops) <= 3 else []
    if result.manifest.devices[0].sensor is not None and result.cells:
        notes.append(f"± is a 95% interval. Method: {listing(dict.fromkeys(c.method for c in result.cells.values()))}.")
    if not has_sweeps(result) and (baseline := next((each.baseline for each in cells if each.baseline), None)):
        idle = next(each.cell for each in cells if each.experiment == baseline)
        notes.append(f"Above idle subtracts the power of '{idle.label()}'.")
    return " ".join(notes)


def _heading(manifest: Manifest, plan: Plan) -> list[str]:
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
