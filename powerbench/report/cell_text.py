"""Names a plan's cells, and lists their results in a table."""

from collections.abc import Collection, Sequence

from powerbench.core.cell import Cell, Stage
from powerbench.core.formats import change, half_width, quantity
from powerbench.report import text
from powerbench.results.records import CellResult, RunResult


def has_sweeps(result: RunResult) -> bool:
    """Whether a run is a study, whose cells go by experiment and parameter, and are set against a baseline."""
    has_held_stage = any(cell.cell.traits.stage is Stage.HELD for cell in result.cells.values())
    return bool(result.experiments or result.manifest.imported or has_held_stage)


def cells_table(cells: Sequence[CellResult], is_study: bool) -> text.Table:
    """Return a table with a row of power, time and energy for each cell.

    A study shows each cell's effect, and any other run shows its energy above idle. Where cells ran on different parts
    of the chip, a column says which.
    """
    sm_counts = [str(cell.sms or "all") if cell.regime else "" for cell in cells]
    sm_counts_differ = len(set(sm_counts) - {""}) > 1
    if sm_counts_differ and _label_and_sms_suffice(cells, sm_counts, is_study):
        names = [cell.cell.label(is_study) for cell in cells]
    else:
        names = cell_names([cell.cell_as_run for cell in cells], is_study)
    metrics = ("power", "time/op", "ops/s", "energy/op", "adjusted", "effect", "above idle")
    header = ("", "SMs", *metrics, "MHz", "°C", "flags")
    rows = [
        (
            name,
            sm_count if sm_counts_differ else "",
            quantity(cell.power_w, "W", half_width(cell.power_ci_w)),
            quantity(cell.time_per_op_s, "s"),
            text.rounded(cell.ops_per_s if is_study and cell.regime == "full" else None),
            quantity(cell.energy_per_op_j, "J", half_width(cell.energy_per_op_ci_j)),
            quantity(cell.adjusted_energy_per_op_j, "J"),
            change(cell.effect if is_study else None, cell.effect_ci),
            quantity(None if is_study else cell.dynamic_energy_per_op_j, "J"),
            text.rounded(cell.sm_mhz),
            text.rounded(cell.temp_c),
            text.flag_names(cell.flags),
        )
        for name, sm_count, cell in zip(names, sm_counts, cells, strict=True)
    ]
    return text.Table(header, rows, left=(0, 11))


def _label_and_sms_suffice(cells: Sequence[CellResult], sm_counts: Sequence[str], numbered: bool) -> bool:
    """Whether each cell's label and number of SMs identify it, so that its row need not name its op."""
    ops_with_regime = {(cell.workload, cell.op_name) for cell in cells if cell.regime}
    other_ops = {(cell.cell.tag, cell.cell.op_label()) for cell in cells if not cell.regime}
    other_workloads = {tag for tag, _ in other_ops}
    labels = [cell.cell.label(numbered) for cell in cells]
    rows_are_distinct = len(set(zip(labels, sm_counts, strict=True))) == len(cells)
    return len(ops_with_regime) == 1 and len(other_ops) == len(other_workloads) and rows_are_distinct


def cell_names(cells: Collection[Cell], numbered: bool = False, short: bool = False) -> list[str]:
    """Return each cell's label, with its op in brackets where its workload has several ops among these cells.

    If `short`, the words that all of a workload's ops share are left out.
    """
    ops_by_tag: dict[str, set[str]] = {}
    for cell in cells:
        ops_by_tag.setdefault(cell.tag, set()).add(cell.op_label())
    shared_words = {}
    for tag, ops in ops_by_tag.items():
        words_of_ops = [set(op.split()) for op in ops]
        shared_words[tag] = set.intersection(*words_of_ops) - {"points"}

    names = []
    for cell in cells:
        name = cell.label(numbered)
        if len(ops_by_tag[cell.tag]) > 1:
            words = [word for word in cell.op_label().split() if not short or word not in shared_words[cell.tag]]
            name += f" ({' '.join(words).rstrip(',')})"
        names.append(name)
    return names
