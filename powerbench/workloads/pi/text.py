"""Pi's results and scaling laws, in sentences and tables."""

import math
from collections.abc import Sequence
from typing import cast

from powerbench.core.formats import half_width, listing, quantity
from powerbench.report import text
from powerbench.results.records import CellResult, RunResult
from powerbench.results.summary import Section, Summary
from powerbench.stats.intervals import Interval
from powerbench.workloads.pi.cell import PiCell
from powerbench.workloads.pi.laws import LawFit
from powerbench.workloads.pi.scaling import Scaling

_LAWS_LEGEND = (
    "Laws: amdahl is C₁(1 − p + p/N), mylq adds c₁N, and mylq2 adds c₂N² too. They are fitted to medians, and ranked "
    "by AICc. Error is the root mean square of the misfit: where it is large, no law describes the device."
)


def summary(result: RunResult, cells: Sequence[CellResult]) -> Summary:
    """Return what a run's Pi cells showed: a sentence for one or a table for several, and the laws of each sweep."""
    if len(cells) == 1:
        report = Summary(findings=[_cell_sentence(cells[0])])
    else:
        report = Summary(sections=[_cells_section(cells)], listed=[*cells])
    scalings: Sequence[Scaling] = result.details["scalings"]
    axes = ("generator", "dtype", "samples")
    varied = [axis for axis in axes if len({getattr(scaling, axis) for scaling in scalings}) > 1]
    for scaling in scalings:
        name = ", ".join([scaling.style.capitalize(), *(str(getattr(scaling, axis)) for axis in varied)])
        winners = _best_jobs_phrase(scaling.fastest_jobs, "fastest", scaling.as_fast)
        if scaling.cheapest_jobs:
            winners += f", and {_best_jobs_phrase(scaling.cheapest_jobs, 'cheapest', scaling.as_cheap)}"
        sentence = f"{name}: {winners}. {scaling.note or ''}".strip()
        report.highlights.append(f"Pi's sweep of {sentence}")
        report.sections.append(Section(f"Laws: {name}", sentence, _fits_table(scaling)))
    if any(scaling.time_fits for scaling in scalings):
        report.sections.append(Section("Laws", _LAWS_LEGEND))
    if scalings and result.manifest.backend == "cpu":
        advice = "NumPy uses one core whatever N is. For the CPU's scaling, use --backend opencl."
        report.sections.append(Section("NumPy", advice))
    return report


def _format_estimate(cell: CellResult) -> str:
    """Format a cell's estimate of π ± its standard error, with enough decimals for two digits of the error."""
    decimals = max(1 - math.floor(math.log10(cell.own["pi_se"])), 1)
    return f"{cell.own['pi']:.{decimals}f} ± {cell.own['pi_se']:.{decimals}f}"


def _cell_sentence(cell: CellResult) -> str:
    """Return a sentence with one cell's estimate of π, its rate of points and its energy per point."""
    points_per_s = cell.own["samples_per_s"]
    per_point_j = cell.own["energy_per_sample_j"]
    rate = f"{points_per_s:.2e} points a second" if points_per_s else "an unknown rate"
    cost = f" and {quantity(per_point_j, 'J')} a point" if per_point_j else ""
    sentence = f"Pi came to {_format_estimate(cell)} (one standard error), at {rate}{cost}."
    if cell.host_time_per_op_s:
        sentence += f" Launching one estimate and waiting for it takes {quantity(cell.host_time_per_op_s, 's')}."
    return sentence


def _cells_section(results: Sequence[CellResult]) -> Section:
    """Return a table with a row for each Pi cell. What all the cells share is said once, above it."""
    cells = [cast(PiCell, result.cell) for result in results]
    choices: dict[str, list[str]] = {
        "generator": [cell.generator for cell in cells],
        "type": [cell.dtype for cell in cells],
        "points": [f"{cell.samples:,}" for cell in cells],
        "style": [cell.style or "" for cell in cells],
    }
    varied = {name: column for name, column in choices.items() if len(set(column)) > 1}
    shared = ", ".join(f"{name} {column[0]}" for name, column in choices.items() if name not in varied and column[0])
    header = (*varied, "N", "grid", "device", "host", "points/s", "power", "per point", "π ± its error", "flags")
    rows = [
        (
            *(column[index] for column in varied.values()),
            str(cell.jobs),
            f"{cell.groups}×{cell.group_size}",
            quantity(result.time_per_op_s, "s"),
            quantity(result.host_time_per_op_s, "s"),
            f"{result.own['samples_per_s']:.2e}" if result.own["samples_per_s"] else "-",
            quantity(result.power_w, "W", half_width(result.power_ci_w)),
            quantity(
                result.own["energy_per_sample_j"], "J", (half_width(result.energy_per_op_ci_j) or 0) / cell.samples
            ),
            _format_estimate(result),
            text.flag_names(result.flags),
        )
        for index, (result, cell) in enumerate(zip(results, cells, strict=True))
    ]
    text_columns = ("generator", "type", "style", "π ± its error", "flags")
    left_aligned = [index for index, name in enumerate(header) if name in text_columns]
    title = f"Pi: {shared}." if shared else "Pi."
    legend = (
        "N is the number of work items. Times are of one estimate: on the device, and on the host from its launch to "
        "its end. π's error is one standard error."
    )
    return Section("Pi", f"{title} {legend}", text.Table(header, rows, left_aligned))


def _fits_table(scaling: Scaling) -> text.Table:
    """Return a table with a row for each law that was fitted to a sweep's time, and then to its energy."""
    rows = [
        (cost, *_fit_row(fit, fits[0], unit))
        for cost, unit, fits in (("time", "s", scaling.time_fits), ("energy", "J", scaling.energy_fits))
        for fit in fits
    ]
    header = ("", "law", "C₁", "p", "c₁", "c₂", "ΔAICc", "error")
    return text.Table(header, rows, left=(0, 1))


def _best_jobs_phrase(jobs: int, adjective: str, tied: Sequence[int]) -> str:
    """Return a phrase such as "N = 64 is fastest (tied with 128)"."""
    return f"N = {jobs} is {adjective}" + (f" (tied with {listing(map(str, tied), 4)})" if tied else "")


def _fit_row(fit: LawFit, best: LawFit, unit: str) -> tuple[str, ...]:
    """Format one fitted law as a row of a table: its parameters, its AICc above that of `best`, and its error."""
    p_half_width = half_width(fit.p_ci) or 1e-9
    decimals = min(max(-math.floor(math.log10(p_half_width / 3)), 1), 9)
    return (
        fit.law,
        quantity(fit.one_job, unit, half_width(fit.one_job_ci)),
        f"{fit.p:.{decimals}f} ± {p_half_width:.{decimals}f}",
        _format_scientific(fit.c1, fit.c1_ci, unit),
        _format_scientific(fit.c2, fit.c2_ci, unit),
        f"{fit.aicc - best.aicc:.1f}",
        f"{fit.error:.1%}",
    )


def _format_scientific(value: float | None, interval: Interval | None, unit: str) -> str:
    """Format a value and its interval with one power of ten, as in "(1.2 ± 0.3)e-9 s", or as "-" if it is missing."""
    half = half_width(interval)
    if value is None or half is None:
        return "-"
    exponent = math.floor(math.log10(max(abs(value), half, 1e-99)))
    return f"({value / 10**exponent:.1f} ± {half / 10**exponent:.1f})e{exponent} {unit}"
