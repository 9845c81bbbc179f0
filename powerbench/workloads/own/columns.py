"""The results of the user's cells: their axes, their effects, and which of them no other beats."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

from powerbench.core.bits import METRICS
from powerbench.results.cells import by_cell
from powerbench.results.records import CellResult, TrialResult
from powerbench.workloads.own import paired
from powerbench.workloads.own.cell import OwnCell
from powerbench.workloads.table import WORKLOADS, workload

_OWN = ("name", "against", "time_effect", "time_effect_ci", "pareto", "timing")
_SHARED = {"dtype": str, "m": int, "n": int, "k": int, "size": int}
"""Common columns that an axis of the same name and type fills."""


class Figures(NamedTuple):
    """A cell's figures in each round."""

    cell: OwnCell
    energy_j: paired.Rounds
    time_s: paired.Rounds


def _figures_by_label(trials: Sequence[TrialResult]) -> dict[str, Figures]:
    return {
        cell.label(): Figures(cell, paired.energies_j(own), paired.times_s(own))
        for own in by_cell(trials).values()
        if isinstance(cell := own[0].cell, OwnCell)
    }


def rounds_needed(trials: Sequence[TrialResult]) -> int:
    return max((paired.rounds_needed(ratios, cell.options.precision) for cell, ratios in _judged(trials)), default=0)


def short_of_precision(trials: Sequence[TrialResult]) -> set[OwnCell]:
    return {cell for cell, ratios in _judged(trials) if paired.falls_short(ratios, cell.options.precision)}


def _judged(trials: Sequence[TrialResult]) -> Iterator[tuple[OwnCell, list[float]]]:
    """What `precision` is of: each cell's energy against its baseline's, or alone. With no sensor, its time."""
    every = _figures_by_label(trials)
    baselines = {each.cell.against for each in every.values()}
    for label, (cell, energy_j, time_s) in every.items():
        if (baseline := every.get(cell.against or "")) or label not in baselines:
            pair = (energy_j, baseline and baseline.energy_j) if energy_j else (time_s, baseline and baseline.time_s)
            yield cell, paired.log_ratios(*pair)


def compared(results: Sequence[CellResult], trials: Sequence[TrialResult]) -> list[CellResult]:
    every, rivals = _figures_by_label(trials), dict[str, list[Figures]]()
    for each in every.values():
        rivals.setdefault(each.cell.first, []).append(each)
    axes, found = _axis_columns([each.cell for each in every.values()]), []
    for result in results:
        cell, energy_j, time_s = own = every[result.cell.label()]
        baseline = every.get(cell.against or "")
        energy = paired.change(energy_j, baseline.energy_j if baseline else {})
        time = paired.change(time_s, baseline.time_s if baseline else {})
        others = [each for each in rivals[cell.first] if each is not own]
        columns: dict[str, Any] = {
            "name": cell.name,
            **axes[cell],
            "against": cell.against if baseline else None,
            "time_effect": time.share,
            "time_effect_ci": time.interval,
            "pareto": not any(_beats(each, own) for each in others) if others and energy_j else None,
            "timing": cell.timing,
        }
        for unit, count in cell.counts:
            joules = result.energy_per_op_j
            columns |= {f"count_{unit}": count, f"j_per_{unit}": None if joules is None else joules / count}
        found.append(replace(result, effect=energy.share, effect_ci=energy.interval, own=columns))
    return found


def _beats(one: Figures, other: Figures) -> bool:
    """Whether one is clearly lower in both time and energy."""
    changes = (paired.change(*pair) for pair in ((one.time_s, other.time_s), (one.energy_j, other.energy_j)))
    return all(each.interval is not None and each.interval[1] < 0 for each in changes)


def _axis_columns(cells: Sequence[OwnCell]) -> dict[OwnCell, dict[str, Any]]:
    """A column holds one type. An axis whose name another column has goes by `axis_NAME`."""
    taken = {"simulated", *_OWN, *METRICS, *(each.name for each in fields(CellResult))}
    taken |= {name for tag in WORKLOADS for name in workload(tag).columns}
    kinds: dict[str, set[type]] = {}
    for axis, value in (pair for cell in cells for pair in cell.values):
        kinds.setdefault(axis, set()).add(type(value))
    is_free = {x: x not in taken and not x.startswith(("count_", "j_per_", "axis_")) for x in kinds}
    names = {x: x if is_free[x] or kinds[x] == {_SHARED.get(x)} else f"axis_{x}" for x in kinds}
    mixed = {axis for axis, each in kinds.items() if len(each) > 1 and each != {int, float}}
    return {cell: {names[x]: str(value) if x in mixed else value for x, value in cell.values} for cell in cells}
