"""A program's windows and a job's nodes, for a terminal or a page."""

from powerbench.core.counts import chosen_unit
from powerbench.core.flags import Flag
from powerbench.core.formats import half_width, joules, listing, quantity, shortened
from powerbench.energy.windows import in_parallel
from powerbench.report import text
from powerbench.results.records import RunResult, WindowTotal
from powerbench.results.run_counts import whole_run_costs

_MOST_ROWS, _DEEPEST, _MOST_SENTENCES = 200, 8, 3


def totals_table(result: RunResult, indented: bool) -> text.Table:
    """Nesting is shown by indents, or else by whole paths."""
    rows = [
        (
            _name(each, indented),
            f"{len(each.rows):,}",
            quantity(each.energy.duration_s or None, "s"),
            joules(each.energy),
            quantity(each.share_j, "J") if Flag.OVERLAPPING in each.energy.flags else "",
            quantity(each.mean_j, "J", half_width(each.mean_ci_j)) if len(each.rows) > 1 else "",
            "-" if each.run_share is None else f"{each.run_share:.1%}",
            text.flag_names(each.energy.flags) if len(each.rows) else "never closed",
            _work(each, result.per),
        )
        for each in result.window_totals[:_MOST_ROWS]
    ]
    header = ("window", "count", "time", "energy", "its share", "each", "of the run", "flags", "work")
    return text.Table(header, rows, (0, 7, 8))


def nodes_table(result: RunResult) -> text.Table:
    nodes = [*result.nodes.items(), ("all", in_parallel(result.totals))] if result.nodes else []
    rows = [(name, quantity(each.duration_s, "s"), joules(each), text.flag_names(each.flags)) for name, each in nodes]
    return text.Table(("node", "time", "energy", "flags"), rows, (0, 3))


def notes(result: RunResult) -> list[str]:
    """What the figures leave out."""
    nodes, tasks, _ = result.missing
    found = [f"This run has no part from {listing(nodes)}, so its figures leave that out."] if nodes else []
    if tasks:
        named = f"task{'s' if tasks[1:] else ''} {listing(map(str, tasks))}"
        found.append(f"It lacks the windows of {named} of the job, and any GPU that no other task saw.")
    if len(result.window_totals) > _MOST_ROWS:
        found.append(f"The table has {_MOST_ROWS} of {len(result.window_totals):,} names, and --json has them all.")
    return [*found, *(result.measured.windows.notes if result.measured else ())]


def _name(total: WindowTotal, indented: bool) -> str:
    names = [shortened(name, 60) for name in total.path[-_DEEPEST:]]
    return "  " * (len(names) - 1) + names[-1] if indented else " / ".join(names)


def _work(total: WindowTotal, per: str | None) -> str:
    costs = [total.costs[per]] if per in total.costs else total.costs.values()
    return listing((cost.describe() for cost in costs), 3, "; ")


def unit_findings(result: RunResult) -> list[str]:
    """Say what a unit of work cost: in the costliest windows that count it, and over the whole recording."""
    unit = chosen_unit(result.units, result.per)
    counting = [total for total in result.window_totals if unit in total.costs]
    if unit is None or not counting:
        return []
    counting.sort(key=lambda total: -(total.share_j or 0.0))
    sentences = [
        f"“{shortened(' / '.join(total.path), 80)}” did {total.costs[unit].describe()}."
        for total in counting[:_MOST_SENTENCES]
    ]
    # Windows side by side may have counted the same work, which only the user knows.
    added = ", with its names' counts added," if len(counting) > 1 else ""
    whole = whole_run_costs(result)[unit]
    if whole.count <= max(total.costs[unit].count for total in counting):
        added = ""
    sentences.append(f"The whole run{added} did {whole.describe()}.")
    if others := [other for other in result.units if other != unit]:
        sentences.append(f"It also counts {listing(others)}: --per chooses the unit.")
    return sentences
