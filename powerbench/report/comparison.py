"""Sets one run against another, for the same amount of work. docs/reports.md explains the intervals."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from powerbench.core.counts import require_counted
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag, in_order
from powerbench.core.formats import listing
from powerbench.report.facts import PROVENANCE, facts, hardware
from powerbench.report.subjects import WHOLE, Pace, Subject, has_comparable_cells, subjects_of
from powerbench.results.matching import differing_axes, match_cells
from powerbench.results.records import RunResult
from powerbench.stats.changes import Change, Repeats, change_of, error_of, usual_scatter
from powerbench.stats.intervals import known_mean
from powerbench.stats.ratios import per_unit

FIGURES = ("power", "time", "energy")
_BETWEEN_RUNS: dict[Pace, dict[str, float]] = {
    "gpu": {"power": 0.004, "time": 0.002, "energy": 0.004},
    "idle": {"power": 0.015},
    "host": {"power": 0.03, "time": 0.05, "energy": 0.05},
}
"""The standard deviation of one device's figures from run to run, beyond what their trials show."""
_ERROR_PER_C = 0.0015
"""The standard error that each °C between the runs adds to power and energy."""
_NOTABLY_WARMER_C = 3.0
_ALWAYS_LISTED = ("UUID", "driver", "power limit", "sensor", "regime", "method")
"""These facts are listed even if only one run tells them."""


@dataclass(frozen=True, kw_only=True)
class Compared:
    """The change in a cell or a window that both runs have. These records' field names are keys of --json."""

    name: str
    workload: str | None
    experiment: str | None
    parameter: float | None
    dtype: str | None
    unit: str | None
    """The part of the chip that a GEMM ran on."""
    per: str | None
    """The unit of work that time and energy are for. None is one op, one window or one run."""
    power: Change | None
    time: Change | None
    energy: Change | None
    flags: tuple[Flag, ...]
    unlike: str | None
    """Why the two runs may not have done the same work in it."""
    in_whole: bool
    """Whether its energy is also in a whole recording that is compared."""
    aside: bool
    """It only says how long a recording was, or what came before a command. The text and the gate leave it out."""

    @property
    def title(self) -> str:
        """Its name, as a reader is shown it."""
        if self.workload or self.in_whole:
            return self.name
        return re.sub(rf"^{WHOLE}(?=$| on )", "whole recording", self.name)


@dataclass(frozen=True)
class Difference:
    """A fact of the hardware or the method in which the runs differ."""

    what: str
    a: str | None
    b: str | None


@dataclass(frozen=True)
class Comparison:
    """All that two runs have in common, and what they do not."""

    differences: tuple[Difference, ...]
    margin: float
    comparisons: int
    cells: tuple[Compared, ...]
    """A name has a row for each unit of work by which its change differs."""
    only_in_a: tuple[str, ...]
    only_in_b: tuple[str, ...]


class _Row(NamedTuple):
    """One subject of both runs, with the trials of each figure for one unit of work."""

    a: Subject
    b: Subject
    per: str | None
    unlike: str | None
    figures: dict[str, tuple[Repeats, Repeats]]


def compare(a: RunResult, b: RunResult, margin: float, per: str | None = None) -> Comparison:
    """Work out each change from run A to run B. A change that is surely within `margin` is called the same.

    Counted work is compared for each unit: `per`, or else every unit that is counted.
    """
    require_counted(per, dict.fromkeys([*a.units, *b.units]))
    in_a, in_b = subjects_of(a, b), subjects_of(b, a)
    if has_comparable_cells(a) and has_comparable_cells(b):
        matches = match_cells(a.cells, b.cells)
    else:
        index_in_b = {subject.key: index for index, subject in in_b.items()}
        matches = [(index, index_in_b[subject.key]) for index, subject in in_a.items() if subject.key in index_in_b]
    matches = [(i, j) for i, j in matches if _shared_figures(in_a[i], in_b[j])]
    if not matches:
        raise PowerbenchError(f"the runs measured nothing in common. A has: {_names(in_a)}. B has: {_names(in_b)}.")

    rows = [row for i, j in matches for row in _rows(in_a[i], in_b[j], per)]
    usual = {name: usual_scatter([side for row in rows for side in row.figures.get(name, ())]) for name in FIGURES}
    errors = [_errors(row, usual) for row in rows]
    count = sum(error is not None for of_row in errors for error in of_row.values())
    cells = []
    for row, of_row in zip(rows, errors, strict=True):
        changes = {name: change_of(*row.figures[name], error, count, margin) for name, error in of_row.items()}
        cells.append(_compared(row, changes))
    return Comparison(
        differences=_differences(a, b, rows),
        margin=margin,
        comparisons=count,
        cells=tuple(cells),
        only_in_a=_unmatched(in_a, {i for i, _ in matches}),
        only_in_b=_unmatched(in_b, {j for _, j in matches}),
    )


def _shared_figures(a: Subject, b: Subject) -> list[str]:
    return [name for name in FIGURES if all(name in x.trials and name in _BETWEEN_RUNS[x.pace] for x in (a, b))]


def _names(subjects: Mapping[int, Subject]) -> str:
    return listing((subject.name for subject in subjects.values()), 3, "; ", 36) or "no figures"


def _unmatched(subjects: Mapping[int, Subject], matched: set[int]) -> tuple[str, ...]:
    return tuple(subject.name for index, subject in subjects.items() if index not in matched and not subject.aside)


def _rows(a: Subject, b: Subject, wanted: str | None) -> Iterator[_Row]:
    """Yield a row for each unit of work that both sides did, but only one for units that give the same change."""
    counted_a, counted_b = (
        {unit: amounts for unit, amounts in side.work(wanted).items() if np.any(amounts)} for side in (a, b)
    )
    work: dict[str | None, tuple[ArrayLike, ArrayLike]]
    work = {unit: (counted_a[unit], counted_b[unit]) for unit in counted_a if unit in counted_b}
    work = work or {unit: (a.uncounted[unit], b.uncounted[unit]) for unit in a.uncounted if unit in b.uncounted}
    unlike = _why_unlike(a, b, list(counted_a), list(counted_b))
    seen_ratios: list[float] = []
    for unit, (amounts_a, amounts_b) in work.items():
        ratio = float(np.asarray(amounts_b, float).mean() / np.asarray(amounts_a, float).mean())
        if not any(math.isclose(ratio, seen) for seen in seen_ratios):
            seen_ratios.append(ratio)
            names = _shared_figures(a, b)
            figures = {name: (_repeats(a, name, amounts_a), _repeats(b, name, amounts_b)) for name in names}
            yield _Row(a, b, unit, unlike, figures)


def _why_unlike(a: Subject, b: Subject, units_a: Sequence[str], units_b: Sequence[str]) -> str | None:
    if set(units_a) != set(units_b):
        return f"A counts {listing(units_a) or 'no work'}, and B counts {listing(units_b) or 'no work'}"
    if a.cell and b.cell and (axes := differing_axes(a.cell, b.cell)):
        return f"A and B differ in {listing(axes)}"
    return None


def _repeats(subject: Subject, figure: str, amounts: ArrayLike) -> Repeats:
    between_runs = _BETWEEN_RUNS[subject.pace][figure]
    if figure != "time":
        between_runs = math.hypot(between_runs, subject.shared_error)
    values = subject.trials[figure] if figure == "power" else per_unit(subject.trials[figure], amounts)
    first = subject.energies[0]
    sensor = first.sigma_j / first.energy_j if subject.pace == "idle" and first.sigma_j and first.energy_j else None
    return Repeats(values, between_runs, sensor)


def _errors(row: _Row, usual: Mapping[str, float]) -> dict[str, tuple[float, float] | None]:
    """Return the standard error of the change in each of a row's figures, with its degrees of freedom."""
    temp_a_c, temp_b_c = _mean_temp_c([row.a]), _mean_temp_c([row.b])
    heat = 0.0 if temp_a_c is None or temp_b_c is None else _ERROR_PER_C * abs(temp_b_c - temp_a_c)
    return {name: error_of(*sides, usual[name], 0.0 if name == "time" else heat) for name, sides in row.figures.items()}


def _compared(row: _Row, changes: Mapping[str, Change]) -> Compared:
    axes: Mapping[str, Any] = row.a.cell.columns() if row.a.cell else {}
    return Compared(
        name=row.a.name,
        workload=axes.get("workload"),
        experiment=axes.get("experiment"),
        parameter=axes.get("parameter"),
        dtype=axes.get("dtype"),
        unit=axes.get("unit"),
        per=row.per,
        power=changes.get("power"),
        time=changes.get("time"),
        energy=changes.get("energy"),
        flags=in_order(flag for side in (row.a, row.b) for energy in side.energies for flag in energy.flags),
        unlike=row.unlike,
        in_whole=row.a.in_whole and row.b.in_whole,
        aside=row.a.aside and row.b.aside,
    )


def _differences(a: RunResult, b: RunResult, rows: Sequence[_Row]) -> tuple[Difference, ...]:
    facts_a, facts_b = facts(a), facts(b)
    hardware_a, hardware_b = hardware(a), hardware(b)
    differences = []
    for name in facts_a | facts_b:
        if name in hardware_a and len(a.manifest.devices) > 1 and len(b.manifest.devices) > 1:
            differences += _between_devices(name, hardware_a[name], hardware_b[name])
        elif name not in PROVENANCE and facts_a.get(name) != facts_b.get(name):
            is_told_by_both = name in facts_a and name in facts_b
            if is_told_by_both or name in _ALWAYS_LISTED:
                differences.append(Difference(name, facts_a.get(name), facts_b.get(name)))
    temp_a_c, temp_b_c = _mean_temp_c([row.a for row in rows]), _mean_temp_c([row.b for row in rows])
    if temp_a_c is not None and temp_b_c is not None and abs(temp_b_c - temp_a_c) >= _NOTABLY_WARMER_C:
        differences.append(Difference("temperature", f"{temp_a_c:.0f} °C", f"{temp_b_c:.0f} °C"))
    return tuple(differences)


def _between_devices(name: str, in_a: Sequence[str | None], in_b: Sequence[str | None]) -> list[Difference]:
    """Compare one fact of two runs' devices, place by place. Only the values that differ are given, however late."""
    if list(in_a) == list(in_b):
        return []
    only_a, only_b = (
        listing(str(value) for place, value in enumerate(own) if value and other[place : place + 1] != [value])
        for own, other in ((list(in_a), list(in_b)), (list(in_b), list(in_a)))
    )
    return [Difference(name, only_a or None, only_b or None)]


def _mean_temp_c(subjects: Sequence[Subject]) -> float | None:
    return known_mean([energy.temp_c for subject in subjects for energy in subject.energies])
