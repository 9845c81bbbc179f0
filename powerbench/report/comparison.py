"""Sets one run against another, for the same amount of work. docs/reports.md explains the intervals."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from powerbench.core.counts import require_counted
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import WORK_MISSING, Flag, in_order
from powerbench.core.formats import listing
from powerbench.report.differences import Difference, differing_facts
from powerbench.report.subjects import WHOLE, Pace, Subject, has_comparable_cells, subjects_of
from powerbench.results.matching import differing_axes, match_cells
from powerbench.results.records import RunResult
from powerbench.stats.changes import Change, Repeats, change_of, error_of, usual_scatter
from powerbench.stats.intervals import known_mean
from powerbench.stats.ratios import per_unit

FIGURES = ("power", "time", "energy")
"""The metrics that are compared."""
_SD_BETWEEN_RUNS: dict[Pace, dict[str, float]] = {
    "gpu": {"power": 0.004, "time": 0.002, "energy": 0.004},
    "idle": {"power": 0.015},
    "host": {"power": 0.03, "time": 0.05, "energy": 0.05},
}
"""The relative standard deviation of one device's values from run to run, beyond what their trials show."""
_ERROR_PER_C = 0.0015
"""The standard error that each °C between the runs adds to power and energy."""
_NOTABLY_WARMER_C = 3.0
"""Runs whose mean temperatures are this far apart have that listed as a difference."""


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
        """The name that a reader is shown, in which the whole recording is spelled out."""
        if self.workload or self.in_whole:
            return self.name
        return re.sub(rf"^{WHOLE}(?=$| on )", "whole recording", self.name)


@dataclass(frozen=True)
class Comparison:
    """The changes in all that two runs both measured, and the ways in which the runs differ otherwise."""

    differences: tuple[Difference, ...]
    margin: float
    comparisons: int
    cells: tuple[Compared, ...]
    """A name has a row for each unit of work by which its change differs."""
    only_in_a: tuple[str, ...]
    only_in_b: tuple[str, ...]


class _SubjectPair(NamedTuple):
    """One subject as both runs measured it, with the trials of each metric for one unit of work."""

    a: Subject
    b: Subject
    per: str | None
    unlike: str | None
    repeats: dict[str, tuple[Repeats, Repeats]]
    """The trials in A and in B, by metric."""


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
    matches = [(index_a, index_b) for index_a, index_b in matches if _shared_metrics(in_a[index_a], in_b[index_b])]
    if not matches:
        raise PowerbenchError(
            f"the runs measured nothing in common. A has: {_first_names(in_a)}. B has: {_first_names(in_b)}."
        )

    pairs = [pair for index_a, index_b in matches for pair in _pairs_by_unit(in_a[index_a], in_b[index_b], per)]
    typical_scatter = {
        metric: usual_scatter([side for pair in pairs for side in pair.repeats.get(metric, ())]) for metric in FIGURES
    }
    errors_of_pairs = [_standard_errors(pair, typical_scatter) for pair in pairs]
    comparisons = sum(error is not None for errors in errors_of_pairs for error in errors.values())
    cells = []
    for pair, errors in zip(pairs, errors_of_pairs, strict=True):
        changes = {
            metric: change_of(*pair.repeats[metric], error, comparisons, margin) for metric, error in errors.items()
        }
        cells.append(_compared_row(pair, changes))
    return Comparison(
        differences=(*differing_facts(a, b), *_temperature_difference(pairs)),
        margin=margin,
        comparisons=comparisons,
        cells=tuple(cells),
        only_in_a=_unmatched_names(in_a, {index_a for index_a, _ in matches}),
        only_in_b=_unmatched_names(in_b, {index_b for _, index_b in matches}),
    )


def _shared_metrics(a: Subject, b: Subject) -> list[str]:
    """Name the metrics, of power, time and energy, that both subjects have and that can be compared."""
    return [
        metric
        for metric in FIGURES
        if all(metric in side.trials and metric in _SD_BETWEEN_RUNS[side.pace] for side in (a, b))
    ]


def _first_names(subjects: Mapping[int, Subject]) -> str:
    """Write the names of the first few subjects, for an error message."""
    return listing((subject.name for subject in subjects.values()), most=3, between="; ", longest=36) or "no figures"


def _unmatched_names(subjects: Mapping[int, Subject], matched: set[int]) -> tuple[str, ...]:
    """Name the subjects that have no counterpart in the other run, apart from those that are set aside."""
    return tuple(subject.name for index, subject in subjects.items() if index not in matched and not subject.aside)


def _pairs_by_unit(a: Subject, b: Subject, wanted_unit: str | None) -> Iterator[_SubjectPair]:
    """Pair two subjects' trials once for each unit of work that both did. Units that give one change share a pair."""
    counted_a, counted_b = _nonzero_work(a, wanted_unit), _nonzero_work(b, wanted_unit)
    work: dict[str | None, tuple[ArrayLike, ArrayLike]]
    work = {unit: (counted_a[unit], counted_b[unit]) for unit in counted_a if unit in counted_b}
    if not work:
        work = {unit: (a.uncounted[unit], b.uncounted[unit]) for unit in a.uncounted if unit in b.uncounted}
    unlike = _why_work_may_differ(a, b, list(counted_a), list(counted_b))
    seen_ratios: list[float] = []
    for unit, (amounts_a, amounts_b) in work.items():
        ratio = float(np.asarray(amounts_b, float).mean() / np.asarray(amounts_a, float).mean())
        if not any(math.isclose(ratio, seen) for seen in seen_ratios):
            seen_ratios.append(ratio)
            repeats = {
                metric: (_repeats_per_unit(a, metric, amounts_a), _repeats_per_unit(b, metric, amounts_b))
                for metric in _shared_metrics(a, b)
            }
            yield _SubjectPair(a, b, unit, unlike, repeats)


def _nonzero_work(subject: Subject, wanted_unit: str | None) -> dict[str, ArrayLike]:
    """Return the amounts of work to judge a subject by, without the units of which it did none."""
    return {unit: amounts for unit, amounts in subject.work(wanted_unit).items() if np.any(amounts)}


def _why_work_may_differ(a: Subject, b: Subject, units_a: Sequence[str], units_b: Sequence[str]) -> str | None:
    """Say why two subjects may not have done the same work, or return None if nothing suggests that."""
    if set(units_a) != set(units_b):
        return f"A counts {listing(units_a) or 'no work'}, and B counts {listing(units_b) or 'no work'}"
    if a.cell and b.cell and (axes := differing_axes(a.cell, b.cell)):
        return f"A and B differ in {listing(axes)}"
    return None


def _repeats_per_unit(subject: Subject, metric: str, amounts: ArrayLike) -> Repeats:
    """Return one metric's value in each of a subject's trials, with the errors that their scatter does not show.

    Time and energy are divided by `amounts`, the work of the trials.
    """
    between_runs = _SD_BETWEEN_RUNS[subject.pace][metric]
    if metric != "time":
        between_runs = math.hypot(between_runs, subject.shared_error)
    values = subject.trials[metric] if metric == "power" else per_unit(subject.trials[metric], amounts)
    first = subject.energies[0]
    sensor_error = None
    if subject.pace == "idle" and first.sigma_j and first.energy_j:
        sensor_error = first.sigma_j / first.energy_j
    return Repeats(values, between_runs, sensor_error)


def _standard_errors(pair: _SubjectPair, typical_scatter: Mapping[str, float]) -> dict[str, tuple[float, float] | None]:
    """Return the standard error of the change in each of a pair's metrics, with its degrees of freedom."""
    temp_a_c, temp_b_c = _mean_temp_c([pair.a]), _mean_temp_c([pair.b])
    heat_error = 0.0 if temp_a_c is None or temp_b_c is None else _ERROR_PER_C * abs(temp_b_c - temp_a_c)
    return {
        metric: error_of(*sides, typical_scatter[metric], 0.0 if metric == "time" else heat_error)
        for metric, sides in pair.repeats.items()
    }


def _compared_row(pair: _SubjectPair, changes: Mapping[str, Change]) -> Compared:
    """Make the comparison's row for a pair of subjects: what ran, the change in each metric, and both sides' flags."""
    axes: Mapping[str, Any] = pair.a.cell.columns() if pair.a.cell else {}
    flags = in_order(flag for energy in (*pair.a.energies, *pair.b.energies) for flag in energy.flags)
    if WORK_MISSING.intersection(flags):
        changes = {metric: replace(change, verdict="unresolved") for metric, change in changes.items()}
    return Compared(
        name=pair.a.name,
        workload=axes.get("workload"),
        experiment=axes.get("experiment"),
        parameter=axes.get("parameter"),
        dtype=axes.get("dtype"),
        unit=axes.get("unit"),
        per=pair.per,
        power=changes.get("power"),
        time=changes.get("time"),
        energy=changes.get("energy"),
        flags=flags,
        unlike=pair.unlike,
        in_whole=pair.a.in_whole and pair.b.in_whole,
        aside=pair.a.aside and pair.b.aside,
    )


def _temperature_difference(pairs: Sequence[_SubjectPair]) -> list[Difference]:
    """Return the two runs' mean temperatures as one difference, or an empty list if they are close or unknown."""
    temp_a_c = _mean_temp_c([pair.a for pair in pairs])
    temp_b_c = _mean_temp_c([pair.b for pair in pairs])
    if temp_a_c is not None and temp_b_c is not None and abs(temp_b_c - temp_a_c) >= _NOTABLY_WARMER_C:
        return [Difference("temperature", f"{temp_a_c:.0f} °C", f"{temp_b_c:.0f} °C")]
    return []


def _mean_temp_c(subjects: Sequence[Subject]) -> float | None:
    """Return the device's mean temperature over the subjects' measurements, or None if none has one."""
    return known_mean([energy.temp_c for subject in subjects for energy in subject.energies])
