"""A plan's cells as a table, and their names."""

from collections.abc import Collection, Sequence

from powerbench.core.cell import Cell, Stage
from powerbench.core.formats import change, half_width, quantity
from powerbench.report import text
from powerbench.results.records import CellResult, RunResult


def has_sweeps(result: RunResult) -> bool:
    """Whether a run is a study, whose cells go by experiment and parameter, and are set against a baseline."""
    held = any(each.cell.traits.stage is Stage.HELD for each in result.cells.values())
    return bool(result.experiments or result.manifest.imported or held)


def cells_table(cells: Sequence[CellResult], swept: bool) -> text.Table:
    """Where cells ran on different parts of the chip, a column says which."""
    parts = [str(cell.sms or "all") if cell.regime else "" for cell in cells]
    mixed = len(set(parts) - {""}) > 1
    names = [each.cell.label(swept) for each in cells]
    ops = {(each.workload, each.op_name) for each in cells if each.regime}
    others = {(each.cell.tag, each.cell.op_label()) for each in cells if not each.regime}
    is_told_by_part = mixed and len(ops) == 1 and len(others) == len({tag for tag, _ in others})
    if not is_told_by_part or len(set(zip(names, parts, strict=True))) < len(cells):
        names = cell_names([each.cell for each in cells], swept)
    figures = ("power", "time/op", "ops/s", "energy/op", "adjusted", "effect", "above idle")
    header = ("", "SMs", *figures, "MHz", "°C", "flags")
    rows = [
        (
            name,
            part if mixed else "",
            quantity(cell.power_w, "W", half_width(cell.power_ci_w)),
            quantity(cell.time_per_op_s, "s"),
            text.whole(cell.ops_per_s if swept and cell.regime == "full" else None),
            quantity(cell.energy_per_op_j, "J", half_width(cell.energy_per_op_ci_j)),
            quantity(cell.adjusted_energy_per_op_j, "J"),
            change(cell.effect if swept else None, cell.effect_ci),
            quantity(None if swept else cell.dynamic_energy_per_op_j, "J"),
            text.whole(cell.sm_mhz),
            text.whole(cell.temp_c),
            text.flag_names(cell.flags),
        )
        for name, part, cell in zip(names, parts, cells, strict=True)
    ]
    return text.Table(header, rows, (0, 11))


def cell_names(cells: Collection[Cell], numbered: bool = False, short: bool = False) -> list[str]:
    """Each cell's label. Where a workload has several ops it names the op too: if `short`, only what differs."""
    ops: dict[str, set[str]] = {}
    for cell in cells:
        ops.setdefault(cell.tag, set()).add(cell.op_label())
    shared = {tag: set.intersection(*(set(op.split()) for op in each)) - {"points"} for tag, each in ops.items()}

    def name(cell: Cell) -> str:
        op = " ".join(word for word in cell.op_label().split() if not short or word not in shared[cell.tag])
        return f"{cell.label(numbered)} ({op.rstrip(',')})" if len(ops[cell.tag]) > 1 else cell.label(numbered)

    return list(map(name, cells))
