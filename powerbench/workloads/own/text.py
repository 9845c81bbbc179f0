"""What a run of the user's ops showed, as a table and in sentences."""

from collections.abc import Sequence

from powerbench.core.formats import half_width, listing, quantity, shortened, wide_change
from powerbench.report import text
from powerbench.results.records import CellResult
from powerbench.stats.intervals import Interval
from powerbench.workloads.own.cell import OwnCell
from powerbench.workloads.protocol import Section, Summary

_MOST_SENTENCES, _MOST_UNITS = 6, 3
_TIMINGS = {"events": "CUDA events", "graph": "CUDA events, in a CUDA graph", "host": "the host's clock"}


def summary(cells: Sequence[CellResult]) -> Summary:
    own = [each.cell for each in cells if isinstance(each.cell, OwnCell)]
    compared = [each for each in cells if each.own["against"]]
    # Within a sweep, the table of experiments says it.
    told = [each for each in compared if each.parameter is None]
    findings = [_sentence(each) for each in told] if len(told) <= _MOST_SENTENCES else []
    timings = listing(dict.fromkeys(_TIMINGS[cell.timing] for cell in own), between="; ")
    facts = {"timed by": timings, "inputs": "rotated" if any(cell.copies > 1 for cell in own) else "reused"}
    section = Section("Benchmarks", "", table(cells))
    return Summary(findings, sections=[section], listed=list(cells), controls=_controls(own, cells), facts=facts)


def table(cells: Sequence[CellResult]) -> text.Table:
    units = list(dict.fromkeys(name for each in cells for name in each.own if name.startswith("j_per_")))[:_MOST_UNITS]
    per_unit = (f"energy/{unit.removeprefix('j_per_')}" for unit in units)
    header = ("", "time/op", "energy/op", *per_unit, "Δ time", "Δ energy", "power", "MHz", "flags")
    rows = [
        (
            shortened(each.cell.label(), 100) + (" *" if each.own["pareto"] else ""),
            quantity(each.time_per_op_s, "s"),
            quantity(each.energy_per_op_j, "J", half_width(each.energy_per_op_ci_j)),
            *(quantity(each.own.get(unit), "J") for unit in units),
            change(each.own["time_effect"], each.own["time_effect_ci"]),
            change(each.effect, each.effect_ci),
            quantity(each.power_w, "W"),
            text.whole(each.sm_mhz),
            text.flag_names(each.flags),
        )
        for each in cells
    ]
    return text.Table(header, rows, (0, len(header) - 1))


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
    return f"{cell.cell.label()}, against {cell.own['against']}: {', and '.join(said)}."


def _controls(own: Sequence[OwnCell], cells: Sequence[CellResult]) -> list[str]:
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
        said.append("* marks the variants that no other clearly beats in both time and energy.")
    if options.check is not False:
        if unchecked := [cell.label() for cell in own if not cell.checked and cell.first != cell.label()]:
            said.append(f"NOT CHECKED, since their baseline failed: {listing(unchecked, 3, '; ')}.")
        elif any(cell.checked for cell in own):
            said.append("Each variant's output agrees with its baseline's.")
        else:
            said.append("No output was checked: no op here has a variant to be compared with.")
    if options.graph and (eager := [cell.label() for cell in own if cell.timing != "graph"]):
        said.append(f"Not in a CUDA graph, since CUDA does not run them: {listing(eager, 3, '; ')}.")
    if options.rotate and (most := max(cell.copies for cell in own)) > 1:
        said.append(f"Each op took up to {most} sets of inputs in turn.")
    return [" ".join(said)] if said else []
