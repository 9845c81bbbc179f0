"""Writes what a run of the user's ops showed, as a table and in sentences."""

from collections.abc import Sequence

from powerbench.benchmarking.cell import ISOLATION_CAUSES, BenchCell
from powerbench.benchmarking.contests import Contest, contests
from powerbench.core.flags import WORK_MISSING
from powerbench.core.formats import half_width, listing, quantity, shortened, wide_change
from powerbench.report import text
from powerbench.results.records import CellResult
from powerbench.results.summary import Section, Summary
from powerbench.stats.intervals import Interval

_MOST_SENTENCES = 6
_MOST_UNITS = 3
_TIMINGS = {"events": "CUDA events", "graph": "CUDA events, in a CUDA graph", "host": "the host's clock"}


def summary(cells: Sequence[CellResult], per: str | None) -> Summary:
    """Sum up a run of `bench` as findings, a table and notes on its method. `per` is the unit of work to go by."""
    bench_cells = [result.cell for result in cells if isinstance(result.cell, BenchCell)]
    # Within a sweep of patterns, the table of experiments tells the effects.
    compared = [result for result in cells if result.own["time_effect"] is not None and result.parameter is None]
    ranked = [contest for contest in contests(cells, per) if contest.entries[0].parameter is None]
    findings = [_winners_sentence(contest) for contest in ranked[:_MOST_SENTENCES]]
    if len(compared) <= _MOST_SENTENCES:
        findings += [_change_sentence(result) for result in compared]
    missing_work = [result for result in cells if WORK_MISSING.intersection(result.flags)]
    if not findings:
        counted = [result for result in cells if result.own["per"] and result not in missing_work][:_MOST_SENTENCES]
        findings = [f"{result.cell.label()} does {result.costs[result.own['per']].describe()}." for result in counted]
    if missing_work:
        labels = listing((result.cell.label() for result in missing_work), most=3, between="; ")
        findings.append(f"NOT COMPARED, since their work did not run in the calls that were measured: {labels}.")
    facts = {
        "timed by": listing(dict.fromkeys(_TIMINGS[cell.timing] for cell in bench_cells), between="; "),
        "inputs": "rotated" if any(cell.copies > 1 for cell in bench_cells) else "reused",
        "CUDA graphs": "used" if any(cell.timing == "graph" for cell in bench_cells) else "not used",
        "set-ups": "isolated" if bench_cells[0].isolation else "together",
    }
    section = Section("Benchmarks", text="", table=table(cells))
    return Summary(
        findings, sections=[section], listed=list(cells), controls=_method_notes(bench_cells, cells), facts=facts
    )


def table(cells: Sequence[CellResult]) -> text.Table:
    """Return the table of a run of `bench`: each cell's time and energy, by op and by unit, and its change."""
    judged_by = dict.fromkeys(result.own["per"] for result in cells)
    counted = dict.fromkeys(unit for result in cells for unit in result.costs)
    units = [unit for unit in judged_by | counted if unit][:_MOST_UNITS]
    rated = [unit for unit in units if unit in judged_by]
    changed_by = {result.own["per"] for result in cells if result.own["against"]}
    of_unit = f"/{next(iter(changed_by))}" if len(changed_by) == 1 and None not in changed_by else ""
    header = (
        *("", "time/op", "energy/op"),
        *(f"energy/{unit}" for unit in units),
        *(f"{unit}/s" for unit in rated),
        *(f"Δ time{of_unit}", f"Δ energy{of_unit}", "Δ by", "power", "MHz", "flags"),
    )
    rows = [
        (
            shortened(result.cell.label(), 100) + (" *" if result.own["pareto"] else ""),
            quantity(result.time_per_op_s, "s"),
            quantity(result.energy_per_op_j, "J", half_width(result.energy_per_op_ci_j)),
            *(result.costs[unit].energy_text() if unit in result.costs else "-" for unit in units),
            *(quantity(result.costs[unit].per_s, "").strip() if unit in result.costs else "-" for unit in rated),
            _change_text(result.own["time_effect"], result.own["time_effect_ci"]),
            _change_text(result.effect, result.effect_ci),
            result.own["per"] or "op" if len(changed_by) > 1 and result.own["against"] else "",
            quantity(result.power_w, "W"),
            text.rounded(result.sm_mhz),
            text.flag_names(result.flags),
        )
        for result in cells
    ]
    return text.Table(header, rows, left=(0, len(header) - 1))


def _winners_sentence(contest: Contest) -> str:
    """Write a sentence that names the cheapest and the fastest cell of a contest, and any that tie as cheapest."""
    cheapest, fastest = contest.cheapest, contest.fastest
    speed = contest.cost(fastest).rate_text()
    if cheapest is None:
        return f"By {contest.unit}, the fastest is {fastest.cell.label()}, at {speed}."
    energy = f"{contest.cost(cheapest).energy_text()} each"
    if cheapest is fastest:
        sentence = f"By {contest.unit}, the cheapest and the fastest is {fastest.cell.label()}: {energy}, and {speed}."
    else:
        sentence = (
            f"By {contest.unit}, the cheapest is {cheapest.cell.label()}, at {energy}, "
            f"and the fastest is {fastest.cell.label()}, at {speed}."
        )
    if tied := [entry.cell.label() for entry in contest.tied_with_cheapest()]:
        sentence += f" As cheap, within the intervals: {listing(tied, most=3, between='; ')}."
    return sentence


def _change_text(share: float | None, interval: Interval | None, sign: str = "+") -> str:
    """Write a change as a percentage with its interval. If `sign` is empty, write only its size."""
    if share is None:
        return "-"
    margin = half_width(interval)
    if margin is None:
        return f"{share:+.1%}"
    if with_both_ends := wide_change(share, interval, sign):
        return with_both_ends
    digits = 2 if margin < 0.005 else 1
    return f"{100 * (share if sign else abs(share)):{sign}.{digits}f} ± {max(margin, 1e-4):.{digits}%}"


def _change_sentence(cell: CellResult) -> str:
    """Say how a cell's energy and time differ from its baseline's, or that no difference is clear."""
    changes = [("time", cell.own["time_effect"], cell.own["time_effect_ci"])]
    if cell.effect is not None:
        changes.insert(0, ("energy", cell.effect, cell.effect_ci))
    clauses = []
    for metric, share, interval in changes:
        if interval and not interval[0] <= 0 <= interval[1]:
            clauses.append(f"{_change_text(share, interval, sign='')} {'less' if share < 0 else 'more'} {metric}")
        else:
            clauses.append(f"no clear change in {metric} ({_change_text(share, interval)})")
    work = f", for the same {cell.own['per']}" if cell.own["per"] else ""
    return f"{cell.cell.label()}, against {cell.own['against']}{work}: {', and '.join(clauses)}."


def _method_notes(bench_cells: Sequence[BenchCell], cells: Sequence[CellResult]) -> list[str]:
    """Return paragraphs on how the ops were measured and compared, and on what the check of their outputs showed."""
    sentences = []
    rounds = max(result.trials for result in cells)
    options = bench_cells[0].options
    if any(result.own["against"] for result in cells):
        sentences.append(f"The ops took turns in {rounds} shuffled rounds, and each Δ pairs those of one round.")
        if any(cell.pattern for cell in bench_cells):
            sentences.append(
                "A variant is set against the first on the same inputs, and the first against its first pattern."
            )
    elif len({cell.benchmark for cell in bench_cells}) > 1:
        sentences.append("To set these benchmarks against one of them, name it as the baseline.")
    if isolation := bench_cells[0].isolation:
        sentences.append(f"Each cell was set up alone for each of its trials, since {ISOLATION_CAUSES[isolation]}.")
    if any(result.own["pareto"] for result in cells):
        unbeaten = [result for result in cells if result.own["pareto"]]
        units = listing(dict.fromkeys(result.own["per"] or "op" for result in unbeaten), between=" or ")
        work = "" if units == "op" else f", for the same {units}"
        sentences.append(f"* marks the variants that no other clearly beats in both time and energy{work}.")
    eager = [cell.label() for cell in bench_cells if cell.timing != "graph"]
    if options.graph and eager:
        sentences.append(f"Not in a CUDA graph, since CUDA does not run them: {listing(eager, most=3, between='; ')}.")
    most_copies = max(cell.copies for cell in bench_cells)
    if options.rotate and most_copies > 1:
        sentences.append(f"Each op took up to {most_copies} sets of inputs in turn.")
    checks = [] if options.check is False else _check_notes(bench_cells)
    return [" ".join(sentences), *checks] if sentences else checks


def _check_notes(cells: Sequence[BenchCell]) -> list[str]:
    """Say what the check of outputs showed, and name all that it left out."""
    variants = [cell for cell in cells if cell.first != cell.label()]
    notes = []
    if skipped := [cell.label() for cell in variants if not cell.checked]:
        notes.append(f"NOT CHECKED, since their baseline failed: {listing(skipped, most=3, between='; ')}.")
    partly = [cell for cell in variants if cell.unchecked]
    notes += [
        f"NOT CHECKED in {cell.label()}: {listing(cell.unchecked, most=4, between='; ')}."
        for cell in partly[:_MOST_SENTENCES]
    ]
    if len(partly) > _MOST_SENTENCES:
        notes.append(f"{len(partly) - _MOST_SENTENCES} more variants were only partly checked.")
    if not variants:
        return ["No output was checked: no op here is left with a variant to be compared with."]
    return notes or ["Each variant's output agrees with its baseline's."]
