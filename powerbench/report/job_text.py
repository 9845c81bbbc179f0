"""A program's windows and a job's nodes, for a terminal or a page."""

from powerbench.core.flags import Flag
from powerbench.core.formats import half_width, joules, listing, quantity, shortened
from powerbench.energy.windows import in_parallel
from powerbench.report import text
from powerbench.results.records import RunResult, WindowTotal

_MOST_ROWS, _DEEPEST = 200, 8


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
            _work(each),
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


def _work(total: WindowTotal) -> str:
    def said(unit: str, amount: float) -> str:
        count = f"{amount:,.0f}" if amount.is_integer() and amount < 1e12 else f"{amount:.4g}"
        each_j = total.joules_per[unit]
        return f"{count} {shortened(unit, 20)}" + (
            f": {quantity(each_j, 'J')} each, {1 / each_j:.3g}/J" if each_j else ""
        )

    return listing((said(*each) for each in total.counts.items()), 3, "; ")
