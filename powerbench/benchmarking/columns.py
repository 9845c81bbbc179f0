"""The results of the user's cells: their axes, their effects, which of them no other beats, and which win a sweep."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from powerbench.benchmarking import paired
from powerbench.benchmarking.cell import BenchCell
from powerbench.benchmarking.contests import Contest, contests
from powerbench.core.bits import METRICS
from powerbench.core.counts import chosen_unit, rate_column
from powerbench.report.columns import AXIS_COLUMNS, PI_COLUMNS
from powerbench.results.cells import by_cell
from powerbench.results.records import CELL_FIGURES, CellResult, TrialResult
from powerbench.stats.stopping import falls_short, trials_needed

_OWN = ("name", "against", "per", "time_effect", "time_effect_ci", "pareto", "cheapest", "fastest", "timing")
_OF_CHECK = ("checked", "unchecked")
_SHARED = {"dtype": str, "m": int, "n": int, "k": int, "size": int}
"""Common columns that an axis of the same name and type fills."""


@dataclass(frozen=True)
class _ByRound:
    """A cell's energy and time for one op, in each round."""

    cell: BenchCell
    energy_j: paired.ByRound
    time_s: paired.ByRound

    def per(self, unit: str | None) -> "_ByRound":
        """Return the same for one unit of the cell's work. None stands for one op."""
        count = dict(self.cell.counts)[unit] if unit else 1.0
        energy_j = {round_: joules / count for round_, joules in self.energy_j.items()}
        return _ByRound(self.cell, energy_j, {round_: seconds / count for round_, seconds in self.time_s.items()})


def _by_label(trials: Sequence[TrialResult]) -> dict[str, _ByRound]:
    return {
        cell.label(): _ByRound(cell, paired.energies_j(of_cell), paired.times_s(of_cell))
        for of_cell in by_cell(trials).values()
        if isinstance(cell := of_cell[0].cell, BenchCell)
    }


def rounds_needed(trials: Sequence[TrialResult]) -> int:
    """Return the rounds that the least steady comparison needs to reach its precision."""
    return max((trials_needed(ratios, cell.options.precision) for cell, ratios in _judged(trials)), default=0)


def short_of_precision(trials: Sequence[TrialResult]) -> set[BenchCell]:
    """Return the cells whose run ended before their interval was as tight as was asked."""
    return {cell for cell, ratios in _judged(trials) if falls_short(ratios, cell.options.precision)}


def _judged(trials: Sequence[TrialResult]) -> Iterator[tuple[BenchCell, list[float]]]:
    """Yield the log ratios that `precision` applies to: a cell's energy against its baseline's, or its own.

    With no sensor they are of time.
    """
    by_label = _by_label(trials)
    baselines = {rounds.cell.against for rounds in by_label.values()}
    for label, rounds in by_label.items():
        baseline = by_label.get(rounds.cell.against or "")
        if baseline is None and label in baselines:
            continue
        if rounds.energy_j:
            yield rounds.cell, paired.log_ratios(rounds.energy_j, baseline.energy_j if baseline else None)
        else:
            yield rounds.cell, paired.log_ratios(rounds.time_s, baseline.time_s if baseline else None)


def compared(results: Sequence[CellResult], trials: Sequence[TrialResult], per: str | None) -> list[CellResult]:
    """Add each cell's own columns. Cells that all count a unit are compared for the same amount of it."""
    by_label = _by_label(trials)
    cells = [rounds.cell for rounds in by_label.values()]
    variants: dict[str, list[BenchCell]] = {}
    for cell in cells:
        variants.setdefault(cell.first, []).append(cell)
    contest_of = {entry.cell: contest for contest in contests(results, per) for entry in contest.entries}
    axes, finished = _axis_columns(cells), []
    for result in results:
        cell = by_label[result.cell.label()].cell
        contest, baseline = contest_of.get(cell), by_label.get(cell.against or "")
        # An op with no variants has the other cells of its sweep as rivals.
        rivals = variants[cell.first] if len(variants[cell.first]) > 1 or not contest else contest.cells
        unit = _shared_unit([*rivals, *([baseline.cell] if baseline else [])], per)
        own = by_label[cell.label()].per(unit)
        energy = paired.change(own.energy_j, baseline.per(unit).energy_j if baseline else {})
        time = paired.change(own.time_s, baseline.per(unit).time_s if baseline else {})
        others = [by_label[rival.label()].per(unit) for rival in rivals if rival != cell]
        columns: dict[str, Any] = {
            "name": cell.name,
            "against": cell.against if baseline else None,
            "per": unit,
            "time_effect": time.share,
            "time_effect_ci": time.interval,
            "pareto": not any(_beats(other, own) for other in others) if others and own.energy_j else None,
            **_places(result, contest),
            "timing": cell.timing,
            "checked": cell.checked and not cell.unchecked,
            "unchecked": "; ".join(cell.unchecked) or None,
        }
        finished.append(
            replace(result, effect=energy.share, effect_ci=energy.interval, own=columns, user_axes=axes[cell])
        )
    return finished


def _shared_unit(cells: Sequence[BenchCell], wanted: str | None) -> str | None:
    counted = [dict(cell.counts) for cell in cells]
    return chosen_unit([unit for unit in counted[0] if all(unit in counts for counts in counted)], wanted)


def _places(result: CellResult, contest: Contest | None) -> dict[str, bool | None]:
    winners = {"cheapest": contest and contest.cheapest, "fastest": contest and contest.fastest}
    return {place: winner is result if winner else None for place, winner in winners.items()}


def _beats(one: _ByRound, other: _ByRound) -> bool:
    """Whether `one` is clearly lower than `other` in both time and energy."""
    changes = paired.change(one.time_s, other.time_s), paired.change(one.energy_j, other.energy_j)
    return all(change.interval is not None and change.interval[1] < 0 for change in changes)


def _axis_columns(cells: Sequence[BenchCell]) -> dict[BenchCell, dict[str, Any]]:
    """Return each cell's axes as columns of one type each. An axis whose name is taken goes by `axis_NAME`."""
    taken = {"simulated", *_OWN, *_OF_CHECK, *METRICS, *AXIS_COLUMNS, *CELL_FIGURES, *PI_COLUMNS}
    taken |= {rate_column(unit) for cell in cells for unit, _ in cell.counts}
    types: dict[str, set[type]] = {}
    for cell in cells:
        for axis, value in cell.values:
            types.setdefault(axis, set()).add(type(value))

    def column(axis: str) -> str:
        is_free = axis not in taken and not axis.startswith(("count_", "j_per_", "axis_"))
        return axis if is_free or types[axis] == {_SHARED.get(axis)} else f"axis_{axis}"

    mixed = {axis for axis, of_axis in types.items() if len(of_axis) > 1 and of_axis != {int, float}}
    return {
        cell: {column(axis): str(value) if axis in mixed else value for axis, value in cell.values} for cell in cells
    }
