"""Writes a program's windows and a job's nodes and attempts as tables and sentences, for a terminal or a page."""

from powerbench.core.counts import chosen_unit
from powerbench.core.flags import Flag
from powerbench.core.formats import half_width, joules, listing, quantity, shortened
from powerbench.core.window_table import SERVING
from powerbench.report import text
from powerbench.results.records import RunResult, WindowTotal
from powerbench.results.run_counts import whole_run_costs

_MOST_ROWS = 200
_MOST_LEVELS = 8
"""Only so many of the innermost names of a nested window are shown."""
_MOST_SENTENCES = 3
_MOST_ENDINGS = 5


def window_totals_table(result: RunResult, indented: bool, with_work: bool = True) -> text.Table:
    """Return a table with a row for each name of a program's windows, with their time, energy and counted work.

    Nesting is shown by indents if `indented`, or else by whole paths.
    """
    rows = [
        (
            _nested_name(total, indented),
            f"{len(total.rows):,}",
            quantity(total.energy.duration_s or None, "s"),
            joules(total.energy),
            quantity(total.share_j, "J") if Flag.OVERLAPPING in total.energy.flags else "",
            quantity(total.mean_j, "J", half_width(total.mean_ci_j)) if len(total.rows) > 1 else "",
            "-" if total.run_share is None else f"{total.run_share:.1%}",
            text.flag_names(total.energy.flags) if len(total.rows) else "never closed",
            _work_text(total, result.per) if with_work else "",
        )
        for total in result.window_totals[:_MOST_ROWS]
    ]
    header = ("window", "count", "time", "energy", "its share", "each", "of the run", "flags", "work")
    return text.Table(header, rows, left=(0, 7, 8))


def work_table(result: RunResult) -> text.Table:
    """Return a table with a row for each unit that a name's windows counted. The unit to go by comes first."""
    first = chosen_unit(result.units, result.per)
    counted = [(total, cost) for total in result.window_totals for cost in total.costs.values()]
    counted.sort(key=lambda pair: pair[1].unit != first)
    rows = [
        (
            _nested_name(total, indented=False),
            cost.count_text(),
            cost.energy_text(),
            cost.rate_text(),
            text.flag_names(total.energy.flags),
        )
        for total, cost in counted[:_MOST_ROWS]
    ]
    if len(counted) > _MOST_ROWS:
        rows.append((f"{len(counted) - _MOST_ROWS:,} more are in --json", "", "", "", ""))
    return text.Table(("window", "work", "energy of one", "rate", "flags"), rows, left=(0, 4))


def nodes_table(result: RunResult) -> text.Table:
    """Return a table of each node's time and energy, and their sum. It has no rows unless the run is a job's."""
    nodes = [*result.nodes.items(), ("all", result.total)] if result.nodes else []
    rows = [
        (name, quantity(total.duration_s, "s"), joules(total), text.flag_names(total.flags)) for name, total in nodes
    ]
    return text.Table(("node", "time", "energy", "flags"), rows, left=(0, 3))


def attempt_notes(result: RunResult) -> list[str]:
    """Say how many attempts a restarted job had, and why the earlier ones ended. Say nothing of any other run."""
    if not result.earlier_attempts:
        return []
    numbers_by_ending: dict[str, list[str]] = {}
    for number, ending in enumerate(result.earlier_attempts, start=1):
        numbers_by_ending.setdefault(ending, []).append(str(number))
    endings = [
        f"Each of attempts {listing(numbers)} {ending}." if len(numbers) > 1 else f"Attempt {numbers[0]} {ending}."
        for ending, numbers in numbers_by_ending.items()
    ]
    opening = (
        f"The job had {result.attempts:,} attempts. The figures add up what each stored, without the time between."
    )
    return [opening, *text.first_few(endings, _MOST_ENDINGS)]


def omission_notes(result: RunResult) -> list[str]:
    """Say what a recording's results leave out, such as missing nodes and tasks, or rows that the table cannot hold."""
    nodes, tasks, _ = result.missing
    notes = []
    if nodes:
        subject = "The last attempt" if result.earlier_attempts else "This run"
        notes.append(f"{subject} has no part from {listing(nodes)}, so its figures leave that out.")
    if tasks:
        task_names = f"task{'s' if len(tasks) > 1 else ''} {listing(map(str, tasks))}"
        job = "its last attempt" if result.earlier_attempts else "the job"
        notes.append(f"It lacks the windows of {task_names} of {job}, and any GPU that no other task saw.")
    if len(result.window_totals) > _MOST_ROWS:
        notes.append(f"The table has {_MOST_ROWS} of {len(result.window_totals):,} names, and --json has them all.")
    if result.measured:
        notes += result.measured.windows.notes
    return notes


def _nested_name(total: WindowTotal, indented: bool) -> str:
    """Write a nested window's name: indented by its depth, or else after the names of the windows around it."""
    names = [shortened(name, 60) for name in total.path[-_MOST_LEVELS:]]
    return "  " * (len(names) - 1) + names[-1] if indented else " / ".join(names)


def _work_text(total: WindowTotal, per: str | None) -> str:
    """Describe the work that a name's windows counted: in the unit `per` if they count it, or else in each unit."""
    costs = [total.costs[per]] if per in total.costs else total.costs.values()
    return listing((cost.describe() for cost in costs), most=3, between="; ")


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
    whole = whole_run_costs(result)[unit]
    counts_were_added = len(counting) > 1 and whole.count > max(total.costs[unit].count for total in counting)
    added = ", with its names' counts added," if counts_were_added else ""
    # What a server did while it was not counted is unknown, and so is the whole run's work.
    if Flag.WORK_UNSEEN not in result.total.flags or all(total.path != (SERVING,) for total in counting):
        sentences.append(f"The whole run{added} did {whole.describe()}.")
    if others := [other for other in result.units if other != unit]:
        sentences.append(f"It also counts {listing(others)}: --per chooses the unit.")
    return sentences
