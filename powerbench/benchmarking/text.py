"""What a run of the user's ops showed, as a table and in sentences."""

from collections.abc import Sequence

from powerbench.benchmarking.cell import BenchCell
from powerbench.benchmarking.contests import Contest, contests
from powerbench.core.formats import half_width, listing, quantity, shortened, wide_change
from powerbench.report import text
from powerbench.results.records import CellResult
from powerbench.results.summary import Section, Summary
from powerbench.stats.intervals import Interval

_MOST_SENTENCES, _MOST_UNITS = 6, 3
_TIMINGS = {"events": "CUDA events", "graph": "CUDA events, in a CUDA graph", "host": "the host's clock"}


def summary(cells: Sequence[CellResult], per: str | None) -> Summary:
    """Sum up a run of `bench`. `per` is the unit of work that the reader asked to go by."""
    own = [result.cell for result in cells if isinstance(result.cell, BenchCell)]
    # Within a sweep of patterns, the table of experiments tells the effects.
    compared = [result for result in cells if result.own["against"] and result.parameter is None]
    ranked = [contest for contest in contests(cells, per) if contest.entries[0].parameter is None]
    findings = [_winners(contest) for contest in ranked[:_MOST_SENTENCES]]
    findings += [_sentence(result) for result in compared] if len(compared) <= _MOST_SENTENCES else []
    if not findings:
        counted = [result for result in cells if result.own["per"]][:_MOST_SENTENCES]
        findings = [f"{result.cell.label()} does {result.costs[result.own['per']].describe()}." for result in counted]
    facts = {
        "timed by": listing(dict.fromkeys(_TIMINGS[cell.timing] for cell in own), between="; "),
        "inputs": "rotated" if any(cell.copies > 1 for cell in own) else "reused",
        "CUDA graphs": "used" if any(cell.timing == "graph" for cell in own) else "not used",
    }
    section = Section("Benchmarks", "", table(cells))
    return Summary(findings, sections=[section], listed=list(cells), controls=_controls(own, cells), facts=facts)


def table(cells: Sequence[CellResult]) -> text.Table:
    """Make a row for each cell, with the cost and the rate of each unit that the cells go by."""
    judged_by = dict.fromkeys(result.own["per"] for result in cells)
    units = [unit for unit in judged_by | {unit: None for result in cells for unit in result.costs} if unit]
    units = units[:_MOST_UNITS]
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
            change(result.own["time_effect"], result.own["time_effect_ci"]),
            change(result.effect, result.effect_ci),
            result.own["per"] or "op" if len(changed_by) > 1 and result.own["against"] else "",
            quantity(result.power_w, "W"),
            text.whole(result.sm_mhz),
            text.flag_names(result.flags),
        )
        for result in cells
    ]
    return text.Table(header, rows, (0, len(header) - 1))


def _winners(contest: Contest) -> str:
    """Name the cheapest and the fastest cell of a contest."""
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
    if tied := [entry.cell.label() for entry in contest.as_cheap()]:
        sentence += f" As cheap, within the intervals: {listing(tied, 3, '; ')}."
    return sentence


def change(share: float | None, interval: Interval | None, sign: str = "+") -> str:
    """A percentage, with as many digits as its interval makes meaningful. With no `sign`, its size alone."""
    if share is None:
        return "-"
    if (half := half_width(interval)) is None:
        return f"{share:+.1%}"
    digits = 2 if half < 0.005 else 1
    if wide := wide_change(share, interval, sign):
        return wide
    return f"{100 * (share if sign else abs(share)):{sign}.{digits}f} ± {max(half, 1e-4):.{digits}%}"


def _sentence(cell: CellResult) -> str:
    parts = [("time", cell.own["time_effect"], cell.own["time_effect_ci"])]
    if cell.effect is not None:
        parts.insert(0, ("energy", cell.effect, cell.effect_ci))
    said = [
        f"{change(share, interval, '')} {'less' if share < 0 else 'more'} {what}"
        if interval and not interval[0] <= 0 <= interval[1]
        else f"no clear change in {what} ({change(share, interval)})"
        for what, share, interval in parts
    ]
    work = f", for the same {cell.own['per']}" if cell.own["per"] else ""
    return f"{cell.cell.label()}, against {cell.own['against']}{work}: {', and '.join(said)}."


def _controls(own: Sequence[BenchCell], cells: Sequence[CellResult]) -> list[str]:
    said, rounds, options = [], max(each.trials for each in cells), own[0].options
    if any(each.own["against"] for each in cells):
        said.append(f"The ops took turns in {rounds} shuffled rounds, and each Δ pairs those of one round.")
        if any(cell.pattern for cell in own):
            said.append(
                "A variant is set against the first on the same inputs, and the first against its first pattern."
            )
    elif len({cell.benchmark for cell in own}) > 1:
        said.append("To set these benchmarks against one of them, name it as the baseline.")
    if any(each.own["pareto"] for each in cells):
        units = listing(dict.fromkeys(each.own["per"] or "op" for each in cells if each.own["pareto"]), between=" or ")
        work = "" if units == "op" else f", for the same {units}"
        said.append(f"* marks the variants that no other clearly beats in both time and energy{work}.")
    if options.graph and (eager := [cell.label() for cell in own if cell.timing != "graph"]):
        said.append(f"Not in a CUDA graph, since CUDA does not run them: {listing(eager, 3, '; ')}.")
    if options.rotate and (most := max(cell.copies for cell in own)) > 1:
        said.append(f"Each op took up to {most} sets of inputs in turn.")
    checks = [] if options.check is False else _check_notes(own)
    return [" ".join(said), *checks] if said else checks


def _check_notes(cells: Sequence[BenchCell]) -> list[str]:
    """Say what the check of outputs showed, and name all that it left out."""
    variants = [cell for cell in cells if cell.first != cell.label()]
    notes = []
    if skipped := [cell.label() for cell in variants if not cell.checked]:
        notes.append(f"NOT CHECKED, since their baseline failed: {listing(skipped, 3, '; ')}.")
    partly = [cell for cell in variants if cell.unchecked]
    notes += [
        f"NOT CHECKED in {cell.label()}: {listing(cell.unchecked, 4, '; ')}." for cell in partly[:_MOST_SENTENCES]
    ]
    if len(partly) > _MOST_SENTENCES:
        notes.append(f"{len(partly) - _MOST_SENTENCES} more variants were only partly checked.")
    if not variants:
        return ["No output was checked: no op here is left with a variant to be compared with."]
    return notes or ["Each variant's output agrees with its baseline's."]
