"""Writes what is special to an imported monitoring history: its totals by label, and the time that it leaves out."""

from typing import Any

from powerbench.core.formats import joules, quantity, shortened
from powerbench.core.imported import LoggedEnergy
from powerbench.report import text
from powerbench.report.cost import NO_RATES, Rates, three_digits
from powerbench.results.records import LabelTotal, RunResult

_MOST_ROWS = 200
_HOUR_S = 3600


def label_documents(result: RunResult, rates: Rates = NO_RATES) -> list[dict[str, Any]]:
    """Describe each value of the labels for --json and for tables: its GPUs, its energy and what that costs."""
    all_j = result.total.energy_j if result.label_totals else None
    documents = []
    for total in result.label_totals:
        energy = total.energy
        cost = rates.document(energy.energy_j)
        documents.append(
            {
                "name": total.name,
                "devices": total.devices,
                "gpu_time_s": total.gpu_s,
                "energy_j": energy.energy_j,
                "energy_ci_j": energy.energy_ci_j,
                "run_share": energy.energy_j / all_j if all_j and energy.energy_j is not None else None,
                **{key: cost[key] for key in ("energy_kwh", "money", "co2e_g")},
                "method": energy.method,
                "flags": energy.flags,
            }
        )
    return documents


def labels_table(result: RunResult, rates: Rates = NO_RATES) -> text.Table:
    """Return a table with a row for each value of the labels. It has no rows unless the run was imported with --by."""
    rows = [
        (
            shown_name(result, total),
            f"{len(total.devices):,}",
            three_digits(total.gpu_s / _HOUR_S),
            joules(total.energy),
            *("" if values[key] is None else three_digits(values[key]) for key in ("energy_kwh", "money", "co2e_g")),
            "-" if values["run_share"] is None else f"{values['run_share']:.1%}",
            text.flag_names(total.energy.flags),
        )
        for total, values in zip(result.label_totals[:_MOST_ROWS], label_documents(result, rates), strict=False)
    ]
    header = (_labels(result), "GPUs", "GPU hours", "energy", "kWh", "cost", "g CO₂e", "of all", "flags")
    return text.Table(header, rows, left=(0, 8))


def findings(result: RunResult) -> list[str]:
    """Say which value of the labels used the most energy, if the run has any."""
    named = [total for total in result.label_totals if total.name and total.energy.energy_j]
    if not named:
        return []
    return [f"By {_labels(result)}, “{shown_name(result, named[0])}” used the most: {joules(named[0].energy)}."]


def omission_notes(result: RunResult) -> list[str]:
    """Say how much time a history has no readings for, and how many rows its table of labels cannot hold."""
    imported = result.manifest.imported
    if imported is None or not any(part.scraped for part in imported.parts):
        return []
    notes = []
    totals = zip(result.manifest.ids, result.totals, strict=True)
    lost_s = {gpu: total.left_out_s for gpu, total in totals if isinstance(total, LoggedEnergy) and total.left_out_s}
    if lost_s:
        worst = max(lost_s, key=lost_s.__getitem__)
        others = f", and up to as much of {len(lost_s) - 1} more" if len(lost_s) > 1 else ""
        notes.append(f"Time left out for want of readings: {quantity(lost_s[worst], 's')} of GPU {worst}{others}.")
    if len(result.label_totals) > _MOST_ROWS:
        notes.append(f"The table has {_MOST_ROWS} of {len(result.label_totals):,} rows, and --json has them all.")
    return notes


def _labels(result: RunResult) -> str:
    """Return the names of the labels that a run is totalled by."""
    return "/".join(result.manifest.imported.labels) if result.manifest.imported else ""


def shown_name(result: RunResult, total: LabelTotal) -> str:
    """Return a value of the labels for a reader, or words for the time that had none."""
    return shortened(total.name, 80) if total.name else f"(no {_labels(result)})"
