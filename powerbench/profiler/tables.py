"""Gives a profile as its keys in --json, which are also its data frames."""

from typing import Any

from powerbench.core.counts import unit_columns
from powerbench.core.formats import printable
from powerbench.profiler.breakdown import Amount, Breakdown, ModuleCalls, with_parents

Row = dict[str, Any]
_TOTAL_KEYS = (
    "step_energy_j",
    "step_energy_ci_j",
    "step_time_s",
    "step_calls",
    "step_flags",
    "waiting_j",
    "waiting_s",
    "unexplained_j",
    "unexplained_ci_j",
    "unexplained_share",
)
"""These are None in a profile that was stopped."""


def document(breakdown: Breakdown | None) -> dict[str, Any]:
    """Return a profile's keys of --json: the step's totals and four tables. With no breakdown they are all empty."""
    if breakdown is None:
        return dict.fromkeys(_TOTAL_KEYS) | {"operators": [], "shapes": [], "modules": [], "phases": []}
    return {
        "per": breakdown.unit,
        **unit_columns(breakdown.costs(breakdown.step).values()),
        "step_energy_j": breakdown.step.energy_j,
        "step_energy_ci_j": breakdown.step.energy_ci_j,
        "step_time_s": breakdown.step.time_s,
        "step_calls": breakdown.step_calls,
        "step_flags": breakdown.step.flags,
        "waiting_j": breakdown.waiting.energy_j,
        "waiting_s": breakdown.waiting.time_s,
        "unexplained_j": breakdown.unexplained.energy_j,
        "unexplained_ci_j": breakdown.unexplained.energy_ci_j,
        "unexplained_share": breakdown.row(breakdown.unexplained)["share"],
        "operators": _operator_rows(breakdown),
        "shapes": _shape_rows(breakdown),
        "modules": _module_rows(breakdown),
        "phases": _phase_rows(breakdown),
    }


def _operator_key(piece: ModuleCalls) -> tuple[str, str, str]:
    """Return the name, phase and kind of the operator that some calls are of."""
    return printable(piece.shape.operator), piece.phase, piece.shape.kind


def _operator_rows(breakdown: Breakdown) -> list[Row]:
    """Return the table of a step's time and energy by operator and phase, the costliest first."""
    totals = breakdown.totals_by(lambda piece: [_operator_key(piece)])
    rows = {key: breakdown.row(amount) for key, amount in totals.items()}
    return _finished_table(breakdown, ("name", "phase", "kind"), rows)


def _shape_rows(breakdown: Breakdown) -> list[Row]:
    """Return the table of a step's time and energy by operator, phase and shape, the costliest first."""
    totals = breakdown.totals_by(lambda piece: [(*_operator_key(piece), printable(piece.shape.shape))])
    rows = {key: breakdown.row(amount) for key, amount in totals.items()}
    return _finished_table(breakdown, ("name", "phase", "kind", "shape"), rows)


def _module_rows(breakdown: Breakdown) -> list[Row]:
    """Return the table of a step's time and energy by module and phase, the costliest first.

    A module's values are of its own operators. The `total_` columns have those of the modules inside it too.
    """
    exclusive = breakdown.totals_by(lambda piece: [(piece.module, piece.phase)])
    inclusive = breakdown.totals_by(lambda piece: [(name, piece.phase) for name in with_parents(piece.module)])
    return _nested_table(breakdown, ("name", "phase"), exclusive, inclusive)


def _phase_rows(breakdown: Breakdown) -> list[Row]:
    """Return the table of a step's time and energy by phase. The `total_` columns include the phases inside one."""
    exclusive = breakdown.totals_by(lambda piece: [(piece.phase,)])
    inclusive = breakdown.totals_by(lambda piece: [(name,) for name in piece.phases])
    return _nested_table(breakdown, ("name",), exclusive, inclusive)


def _nested_table(
    breakdown: Breakdown, key_columns: tuple[str, ...], exclusive: dict[Any, Amount], inclusive: dict[Any, Amount]
) -> list[Row]:
    """Return a table of things that hold one another, from their amounts without and with what is inside them."""
    no_operators = Amount(calls=0, time_s=0.0, energy_j=None if breakdown.step.energy_j is None else 0.0)
    rows = {
        key: breakdown.row(exclusive.get(key, no_operators)) | _total_columns(total) for key, total in inclusive.items()
    }
    return _finished_table(breakdown, key_columns, rows, with_totals=True)


def _total_columns(total: Amount) -> Row:
    """Return the columns that hold the time and energy of a module or a phase, with those of all inside it."""
    return {"total_time_s": total.time_s, "total_energy_j": total.energy_j}


def _finished_table(
    breakdown: Breakdown, key_columns: tuple[str, ...], rows: dict[Any, Row], with_totals: bool = False
) -> list[Row]:
    """Put each row's key into its first columns, add the rows for waiting and the power limit, and sort by cost."""
    table = [dict(zip(key_columns, key, strict=True)) | row for key, row in rows.items()]
    for name, amount in breakdown.other_rows.items():
        totals = _total_columns(amount) if with_totals else {}
        table.append(dict.fromkeys(key_columns) | {"name": name} | breakdown.row(amount) | totals)
    return sorted(table, key=lambda row: (-(row["energy_j"] or 0.0), -(row["time_s"] or 0.0)))
