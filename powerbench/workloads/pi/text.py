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

_LAWS = (
    "Laws: amdahl is C₁(1 − p + p/N), mylq adds c₁N, and mylq2 adds c₂N² too. They are fitted to medians, and ranked "
    "by AICc. Error is the root mean square of the misfit: where it is large, no law describes the device."
)


def summary(result: RunResult, cells: Sequence[CellResult]) -> Summary:
    """One cell gets a sentence, and several a table of their own."""
    found = Summary([_finding(cells[0])]) if len(cells) == 1 else Summary(sections=[_cells(cells)], listed=[*cells])
    scalings: Sequence[Scaling] = result.details["scalings"]
    varied = [name for name in ("generator", "dtype", "samples") if len({getattr(x, name) for x in scalings}) > 1]
    for each in scalings:
        name = ", ".join([each.style.capitalize(), *(str(getattr(each, name)) for name in varied)])
        cheapest = f", and {_best(each.cheapest_jobs, 'cheapest', each.as_cheap)}" if each.cheapest_jobs else ""
        sentence = f"{name}: {_best(each.fastest_jobs, 'fastest', each.as_fast)}{cheapest}. {each.note or ''}".strip()
        found.highlights.append(f"Pi's sweep of {sentence}")
        found.sections.append(Section(f"Laws: {name}", sentence, _fits_table(each)))
    if any(each.time_fits for each in scalings):
        found.sections.append(Section("Laws", _LAWS))
    if scalings and result.manifest.backend == "cpu":
        advice = "NumPy uses one core whatever N is. For the CPU's scaling, use --backend opencl."
        found.sections.append(Section("NumPy", advice))
    return found


def _estimate(cell: CellResult) -> str:
    """π and its standard error, to two digits of that."""
    decimals = max(1 - math.floor(math.log10(cell.own["pi_se"])), 1)
    return f"{cell.own['pi']:.{decimals}f} ± {cell.own['pi_se']:.{decimals}f}"


def _finding(cell: CellResult) -> str:
    per_s, per_point_j = cell.own["samples_per_s"], cell.own["energy_per_sample_j"]
    rate = f"{per_s:.2e} points a second" if per_s else "an unknown rate"
    cost = f" and {quantity(per_point_j, 'J')} a point" if per_point_j else ""
    said = f"Pi came to {_estimate(cell)} (one standard error), at {rate}{cost}."
    if cell.host_time_per_op_s:
        said += f" Launching one estimate and waiting for it takes {quantity(cell.host_time_per_op_s, 's')}."
    return said


def _cells(cells: Sequence[CellResult]) -> Section:
    """What all cells share is said once, above their table."""
    ops = [cast(PiCell, cell.cell) for cell in cells]
    choices: dict[str, list[str]] = {
        "generator": [op.generator for op in ops],
        "type": [op.dtype for op in ops],
        "points": [f"{op.samples:,}" for op in ops],
        "style": [op.style or "" for op in ops],
    }
    varied = {name: column for name, column in choices.items() if len(set(column)) > 1}
    shared = ", ".join(f"{name} {column[0]}" for name, column in choices.items() if name not in varied and column[0])
    header = (*varied, "N", "grid", "device", "host", "points/s", "power", "per point", "π ± its error", "flags")
    rows = [
        (
            *(column[at] for column in varied.values()),
            str(op.jobs),
            f"{op.groups}×{op.group_size}",
            quantity(cell.time_per_op_s, "s"),
            quantity(cell.host_time_per_op_s, "s"),
            f"{cell.own['samples_per_s']:.2e}" if cell.own["samples_per_s"] else "-",
            quantity(cell.power_w, "W", half_width(cell.power_ci_w)),
            quantity(cell.own["energy_per_sample_j"], "J", (half_width(cell.energy_per_op_ci_j) or 0) / op.samples),
            _estimate(cell),
            text.flag_names(cell.flags),
        )
        for at, (cell, op) in enumerate(zip(cells, ops, strict=True))
    ]
    left = [at for at, name in enumerate(header) if name in ("generator", "type", "style", "π ± its error", "flags")]
    title = f"Pi: {shared}." if shared else "Pi."
    legend = (
        "N is the number of work items. Times are of one estimate: on the device, and on the host from its launch to "
        "its end. π's error is one standard error."
    )
    return Section("Pi", f"{title} {legend}", text.Table(header, rows, left))


def _fits_table(each: Scaling) -> text.Table:
    rows = [
        (cost, *_fit(fit, fits[0], unit))
        for cost, unit, fits in (("time", "s", each.time_fits), ("energy", "J", each.energy_fits))
        for fit in fits
    ]
    header = ("", "law", "C₁", "p", "c₁", "c₂", "ΔAICc", "error")
    return text.Table(header, rows, (0, 1))


def _best(jobs: int, adjective: str, tied: Sequence[int]) -> str:
    return f"N = {jobs} is {adjective}" + (f" (tied with {listing(map(str, tied), 4)})" if tied else "")


def _fit(fit: LawFit, best: LawFit, unit: str) -> tuple[str, ...]:
    half = half_width(fit.p_ci) or 1e-9
    decimals = min(max(-math.floor(math.log10(half / 3)), 1), 9)
    return (
        fit.law,
        quantity(fit.one_job, unit, half_width(fit.one_job_ci)),
        f"{fit.p:.{decimals}f} ± {half:.{decimals}f}",
        _small(fit.c1, fit.c1_ci, unit),
        _small(fit.c2, fit.c2_ci, unit),
        f"{fit.aicc - best.aicc:.1f}",
        f"{fit.error:.1%}",
    )


def _small(value: float | None, interval: Interval | None, unit: str) -> str:
    half = half_width(interval)
    if value is None or half is None:
        return "-"
    power = math.floor(math.log10(max(abs(value), half, 1e-99)))
    return f"({value / 10**power:.1f} ± {half / 10**power:.1f})e{power} {unit}"
