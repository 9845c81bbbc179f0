"""A profile's keys in --json, which are also its data frames."""

from typing import Any

from powerbench.core.counts import unit_columns
from powerbench.core.formats import printable
from powerbench.profiler.breakdown import Amount, Breakdown, with_parents

Row = dict[str, Any]
_TOTALS = ("step_energy_j", "step_energy_ci_j", "step_time_s", "step_calls", "step_flags")
_TOTALS_LEFT = ("waiting_j", "waiting_s", "unexplained_j", "unexplained_ci_j", "unexplained_share")


def document(found: Breakdown | None) -> dict[str, Any]:
    if found is None:
        return dict.fromkeys(_TOTALS + _TOTALS_LEFT) | {"operators": [], "shapes": [], "modules": []}
    step, waiting, left = found.step, found.waiting, found.unexplained
    totals = (step.energy_j, step.energy_ci_j, step.time_s, found.step_calls, step.flags, waiting.energy_j)
    totals_left = (waiting.time_s, left.energy_j, left.energy_ci_j, found.row(left)["share"])
    tables = {"operators": operators(found), "shapes": shapes(found), "modules": modules(found)}
    work = {"per": found.unit, **unit_columns(found.costs(step).values())}
    return work | dict(zip(_TOTALS + _TOTALS_LEFT, (*totals, *totals_left), strict=True)) | tables


def operators(found: Breakdown) -> list[Row]:
    totals = found.by(lambda x: [(printable(x.shape.operator), x.shape.phase, x.shape.kind)])
    return _with_rest(found, ("name", "phase", "kind"), [(*key, found.row(each)) for key, each in totals.items()])


def shapes(found: Breakdown) -> list[Row]:
    totals = found.by(lambda x: [(printable(x.shape.operator), x.shape.phase, x.shape.kind, printable(x.shape.shape))])
    rows = [(*key, found.row(each)) for key, each in totals.items()]
    return _with_rest(found, ("name", "phase", "kind", "shape"), rows)


def modules(found: Breakdown) -> list[Row]:
    """A module's figures are of its own operators. `total_energy_j` has those of the modules inside it too."""
    own = found.by(lambda x: [(x.module, x.shape.phase)])
    whole = found.by(lambda x: [(name, x.shape.phase) for name in with_parents(x.module)])
    rows = []
    for key, total in whole.items():
        row = found.row(own[key]) if key in own else _empty(found)
        rows.append((*key, row | {"total_time_s": total.time_s, "total_energy_j": total.energy_j}))
    return _with_rest(found, ("name", "phase"), rows, with_totals=True)


def _empty(found: Breakdown) -> Row:
    """The row of a module that only calls others."""
    zero = None if found.step.energy_j is None else 0.0
    return found.row(Amount(calls=0, time_s=0.0, energy_j=zero))


def _with_rest(found: Breakdown, keys: tuple[str, ...], rows: list[Any], with_totals: bool = False) -> list[Row]:
    """The costliest first."""
    named = [dict(zip(keys, names, strict=True)) | row for *names, row in rows]
    for name, each in found.rest.items():
        totals = {"total_time_s": each.time_s, "total_energy_j": each.energy_j} if with_totals else {}
        named.append(dict.fromkeys(keys) | {"name": name} | found.row(each) | totals)
    return sorted(named, key=lambda row: (-(row["energy_j"] or 0.0), -(row["time_s"] or 0.0)))
