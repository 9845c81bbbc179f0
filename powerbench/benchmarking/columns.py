"""Derives the results of the user's cells: their axes, their effects, which no other beats, and which win a sweep."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from powerbench.benchmarking import paired
from powerbench.benchmarking.cell import BenchCell
from powerbench.benchmarking.contests import Contest, contests
from powerbench.core.bits import METRICS
from powerbench.core.counts import chosen_unit, rate_column
from powerbench.report.columns import AXIS_COLUMNS, PI_COLUMNS
from powerbench.results.records import CELL_FIGURES, CellResult, TrialResult

_RESULT_COLUMNS = ("name", "against", "per", "time_effect", "time_effect_ci", "pareto", "cheapest", "fastest", "timing")
_CHECK_COLUMNS = ("checked", "unchecked")
_FLOOR_COLUMNS = ("floor_j", "above_floor_j", "floor_ratio", "floor_bound")
_SHARED_COLUMNS = {"dtype": str, "m": int, "n": int, "k": int, "size": int}
"""Common columns that an axis of the same name and type fills."""


def with_comparisons(results: Sequence[CellResult], trials: Sequence[TrialResult], per: str | None) -> list[CellResult]:
    """Return the cells' results with the columns of `bench`: the change against the baseline, and who wins.

    Cells that all count a unit are compared for the same amount of it.
    """
    by_label = paired.rounds_by_label(trials)
    cells = [rounds.cell for rounds in by_label.values()]
    variants: dict[str, list[BenchCell]] = {}
    for cell in cells:
        variants.setdefault(cell.first, []).append(cell)
    contest_of = {entry.cell: contest for contest in contests(results, per) for entry in contest.entries}
    axes = _axis_columns(cells)
    finished = []
    for result in results:
        cell = by_label[result.cell.label()].cell
        contest = contest_of.get(cell)
        baseline = by_label.get(cell.against or "")
        # An op with no variants has the other cells of its sweep as rivals.
        rivals = variants[cell.first] if len(variants[cell.first]) > 1 or not contest else contest.cells
        unit = _shared_unit([*rivals, *([baseline.cell] if baseline else [])], per)
        rounds = by_label[cell.label()].per(unit)
        energy = paired.change(rounds.energy_j, baseline.per(unit).energy_j if baseline else {})
        time = paired.change(rounds.time_s, baseline.per(unit).time_s if baseline else {})
        others = [by_label[rival.label()].per(unit) for rival in rivals if rival != cell]
        others = [other for other in others if other.time_s]
        is_beaten = any(_beats(other, rounds) for other in others)
        columns: dict[str, Any] = {
            "name": cell.name,
            "against": cell.against if baseline else None,
            "per": unit,
            "time_effect": time.share,
            "time_effect_ci": time.interval,
            "pareto": not is_beaten if others and rounds.energy_j else None,
            **_winner_columns(result, contest),
            "timing": cell.timing,
            "checked": cell.checked and not cell.unchecked,
            "unchecked": "; ".join(cell.unchecked) or None,
        }
        finished.append(
            replace(result, effect=energy.share, effect_ci=energy.interval, own=columns, user_axes=axes[cell])
        )
    return finished


def _shared_unit(cells: Sequence[BenchCell], wanted_unit: str | None) -> str | None:
    """Return a unit of work that all of these cells count, the wanted one if it can be, or None if there is none."""
    counted = [dict(cell.counts) for cell in cells]
    return chosen_unit([unit for unit in counted[0] if all(unit in counts for counts in counted)], wanted_unit)


def _winner_columns(result: CellResult, contest: Contest | None) -> dict[str, bool | None]:
    """Return the columns `cheapest` and `fastest`: whether this cell wins its contest, or None where nothing does."""
    winners = {"cheapest": contest and contest.cheapest, "fastest": contest and contest.fastest}
    return {column: winner is result if winner else None for column, winner in winners.items()}


def _beats(one: paired.CellRounds, other: paired.CellRounds) -> bool:
    """Whether `one` is clearly lower than `other` in both time and energy."""
    changes = paired.change(one.time_s, other.time_s), paired.change(one.energy_j, other.energy_j)
    return all(change.interval is not None and change.interval[1] < 0 for change in changes)


def _axis_columns(cells: Sequence[BenchCell]) -> dict[BenchCell, dict[str, Any]]:
    """Return each cell's axes as columns of one type each. An axis whose name is taken goes by `axis_NAME`."""
    taken = {"simulated", *_RESULT_COLUMNS, *_CHECK_COLUMNS, *METRICS, *AXIS_COLUMNS, *CELL_FIGURES, *PI_COLUMNS}
    taken |= {*_FLOOR_COLUMNS}
    taken |= {rate_column(unit) for cell in cells for unit, _ in cell.counts}
    types: dict[str, set[type]] = {}
    for cell in cells:
        for axis, value in cell.values:
            types.setdefault(axis, set()).add(type(value))

    def column_name(axis: str) -> str:
        """Return an axis's own name if no other column needs it, or else that name after `axis_`."""
        is_free = axis not in taken and not axis.startswith(("count_", "j_per_", "axis_"))
        return axis if is_free or types[axis] == {_SHARED_COLUMNS.get(axis)} else f"axis_{axis}"

    of_mixed_types = {axis for axis, of_axis in types.items() if len(of_axis) > 1 and of_axis != {int, float}}
    columns = {}
    for cell in cells:
        columns[cell] = {
            column_name(axis): str(value) if axis in of_mixed_types else value for axis, value in cell.values
        }
    return columns
