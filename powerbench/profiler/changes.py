"""Tells where the difference between two profiles lies: in which kinds of operator, and in which modules."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from powerbench.core.flags import Flag, in_order
from powerbench.core.formats import half_width, quantity, shortened
from powerbench.profiler.analysis import breakdown_of_run
from powerbench.profiler.breakdown import UNEXPLAINED, Amount, Breakdown, with_parents
from powerbench.profiler.cell import NO_MODULE, OPTIMIZER
from powerbench.profiler.folding import folded_names
from powerbench.profiler.kinds import COMPILED, FUSED
from powerbench.report import text
from powerbench.results.records import RunResult
from powerbench.stats.intervals import Interval

_STEP = "the step"
_MOST_MODULES = 15


@dataclass(frozen=True, kw_only=True)
class PartChange:
    """One part of the step in both profiles. The field names are keys of --json. What is not known is None."""

    name: str
    a_j: float | None
    b_j: float | None
    change_j: float | None
    change_ci_j: Interval | None
    a_s: float | None
    b_s: float | None
    change_s: float | None
    flags: tuple[Flag, ...]


@dataclass(frozen=True, kw_only=True)
class StepChanges:
    """The change from profile A to profile B, split in two ways. Each list has its largest sure change first."""

    per: str | None
    """The unit of work that the values are for. None is one step."""
    step: PartChange
    kinds: list[PartChange]
    """With the rows that belong to no operator, these sum to the step's change."""
    modules: list[PartChange]
    """Each includes the modules inside it."""


class _Side(NamedTuple):
    """One of the two profiles, with the amount of work that its values are divided by."""

    breakdown: Breakdown
    work: float

    def values(self, amount: Amount | None) -> tuple[float | None, float, float | None]:
        """Return an amount's joules, their half-width and its seconds. A part that a step lacks costs nothing."""
        if amount is None:
            return None if self.breakdown.step.energy_j is None else 0.0, 0.0, 0.0
        if amount is not self.breakdown.step and Flag.NOT_REPLAYED in amount.flags:
            return None, 0.0, None
        return (
            None if amount.energy_j is None else amount.energy_j / self.work,
            (half_width(amount.energy_ci_j) or 0.0) / self.work,
            None if amount.time_s is None else amount.time_s / self.work,
        )


def step_changes(a: RunResult, b: RunResult, per: str | None) -> StepChanges | None:
    """Split the change from run A to run B by kind and by module, or return None unless both are whole profiles."""
    in_a, in_b = breakdown_of_run(a), breakdown_of_run(b)
    if in_a is None or in_b is None:
        return None
    shared_units = [unit for unit, count in in_a.counts.items() if count and in_b.counts.get(unit)]
    unit = per if per in shared_units else next(iter(shared_units), None)
    sides = [_Side(breakdown, breakdown.counts[unit] if unit else 1.0) for breakdown in (in_a, in_b)]

    def changes(
        of_a: Mapping[str, Amount], of_b: Mapping[str, Amount], moved_j: Mapping[str, float]
    ) -> list[PartChange]:
        """Return the change in each part that either profile has, the largest first."""
        rows = [
            _change(name, sides, of_a.get(name), of_b.get(name), moved_j.get(name, 0.0)) for name in {**of_a, **of_b}
        ]
        return sorted(rows, key=_size_of_change, reverse=True)

    shown_names = _comparable_modules(in_a, in_b)
    by_module = [
        breakdown.totals_by(
            lambda piece: [shown_names[name] for name in with_parents(piece.module) if name in shown_names]
        )
        for breakdown in (in_a, in_b)
    ]
    (step,) = changes({_STEP: in_a.step}, {_STEP: in_b.step}, {})
    kinds = changes(_by_kind(in_a), _by_kind(in_b), {})
    modules = changes(by_module[0], by_module[1], _moved_to_parents_j(sides, shown_names))
    return StepChanges(per=unit, step=step, kinds=kinds, modules=modules)


def _size_of_change(row: PartChange) -> tuple[float, float, float]:
    """Return the key that orders parts by the change that their intervals prove, and then by the change itself."""
    size_j = abs(row.change_j or 0.0)
    return max(size_j - (half_width(row.change_ci_j) or 0.0), 0.0), size_j, abs(row.change_s or 0.0)


def _by_kind(breakdown: Breakdown) -> dict[str, Amount]:
    """Return all of a step's parts: each kind of operator, and the rows that belong to none."""
    by_kind = breakdown.totals_by(lambda piece: [piece.shape.kind])
    return by_kind | breakdown.other_rows | {UNEXPLAINED: breakdown.unexplained}


def _comparable_modules(a: Breakdown, b: Breakdown) -> dict[str, str]:
    """Return the modules whose totals can be compared, each with the name to show. Like layers share a name.

    A module that one profile lacks was not saved: the compiler may have fused it into its neighbors. So it is left
    out, and so are the innermost modules beside it, which would seem to have grown. Their parent has the net change.
    """
    in_a, in_b = folded_names(a.pieces), folded_names(b.pieces)
    children = defaultdict(set)
    for name in in_a | in_b:
        children[name.rpartition(".")[0]].add(name)
    shared = in_a.keys() & in_b.keys()
    # Fusion makes the first and the last layer differ from the others, so the finer profile says which are alike.
    shown_names = max(in_a, in_b, key=len)
    return {
        name: shown_names[name]
        for name in shared
        if "." not in name or children.get(name) or children[name.rpartition(".")[0]] <= shared
    }


def _moved_to_parents_j(sides: list[_Side], shown_names: Mapping[str, str]) -> dict[str, float]:
    """Return, for each shown module, how much of its energy a compiled profile may have put in the modules around it.

    A kernel that spans modules, or whose module is not known, counts in one that holds them. So whatever those have
    gained of any kind of operator, outside their inner modules, may be such a kernel's.
    """
    own_j = []
    for side in sides:
        totals = side.breakdown.totals_by(lambda piece: [(piece.module, piece.shape.kind)])
        own_j.append({key: (amount.energy_j or 0.0) / side.work for key, amount in totals.items()})
    gained_j: dict[str, float] = defaultdict(float)
    for of_side, of_other in (own_j, reversed(own_j)):
        if any(kind in (FUSED, COMPILED) for _, kind in of_side):
            for (module, kind), energy_j in of_side.items():
                gained_j[module] += max(energy_j - of_other.get((module, kind), 0.0), 0.0)
    parents: dict[str, set[str]] = defaultdict(set)
    for name, shown_name in shown_names.items():
        parents[shown_name].update({NO_MODULE, *with_parents(name)} - {name} if name != OPTIMIZER else ())
    return {shown_name: sum(gained_j[parent] for parent in names) for shown_name, names in parents.items()}


def _change(name: str, sides: list[_Side], in_a: Amount | None, in_b: Amount | None, moved_j: float) -> PartChange:
    """Work out the change in one part, from its amounts in the two profiles. `moved_j` widens its interval."""
    a_j, a_half_width_j, a_s = sides[0].values(in_a)
    b_j, b_half_width_j, b_s = sides[1].values(in_b)
    change_j = None if a_j is None or b_j is None else b_j - a_j
    half_width_j = math.hypot(a_half_width_j, b_half_width_j) + moved_j
    return PartChange(
        name=name,
        a_j=a_j,
        b_j=b_j,
        change_j=change_j,
        change_ci_j=None if change_j is None else (change_j - half_width_j, change_j + half_width_j),
        a_s=a_s,
        b_s=b_s,
        change_s=None if a_s is None or b_s is None else b_s - a_s,
        flags=in_order(flag for amount in (in_a, in_b) if amount for flag in amount.flags),
    )


def render(changes: StepChanges) -> str:
    """Write the change by kind and by module as two tables, in joules, or in seconds if either profile has none."""
    has_energy = changes.step.change_j is not None

    def text_row(row: PartChange) -> tuple[str, ...]:
        """Write a part's values in A and in B, and its change."""
        a, b, change = (row.a_j, row.b_j, row.change_j) if has_energy else (row.a_s, row.b_s, row.change_s)
        unit = "J" if has_energy else "s"
        error = half_width(row.change_ci_j) or 0.0
        # A change within its error may need a smaller prefix than the error does.
        is_resolved = change is None or abs(change) >= error
        written = (
            quantity(change, unit, error) if is_resolved else f"{quantity(change, unit)} ± {quantity(error, unit)}"
        )
        signed = f"+{written}" if (change or 0.0) > 0 else written
        return shortened(row.name, 60), quantity(a, unit), quantity(b, unit), signed, text.flag_names(row.flags)

    columns = "A", "B", "change", "flags"
    notes = [
        "These values are for one step." if changes.per is None else f"These values are per unit of {changes.per}.",
        "Their intervals are those of the profiles' rows, and leave out what moves between runs.",
    ]
    if any(row.name == FUSED for row in changes.kinds):
        notes.append(
            "Fused kernels do the work of element-wise operators, copies, reductions and normalizations, so read "
            "those kinds together. Each counts whole in one module. A module's interval allows for work that moved to "
            "its parents, and not for a neighbor's work that was fused with its own."
        )
    module_rows = list(map(text_row, changes.modules[:_MOST_MODULES]))
    return text.blocks(
        text.table(("change by kind", *columns), map(text_row, [*changes.kinds, changes.step]), left=(0, 4)),
        text.table(("change by module, with those inside", *columns), module_rows, left=(0, 4)) if module_rows else [],
        text.paragraph(" ".join(notes)),
    )
