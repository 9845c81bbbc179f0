"""Writes a comparison of two runs for the terminal, as JSON and as Markdown."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from powerbench.core.formats import listing, printable, quantity, ratio_change, shortened
from powerbench.report import documents, text
from powerbench.report.comparison import FIGURES, Compared, Comparison
from powerbench.report.gate import Gate
from powerbench.report.summaries import failure_notes
from powerbench.results.records import LoadedRun
from powerbench.stats.changes import Change

CONFIDENCE = 0.95
_MOST_MARKDOWN_ROWS = 20
_MOST_NOTES_ON_UNLIKE_WORK = 3


def document(a: LoadedRun, b: LoadedRun, comparison: Comparison, gate: Gate | None = None) -> documents.Document:
    """Return what `compare --json` prints: both runs, their comparison, and the gate's verdict if there is one."""
    runs = {
        name: {
            "run": str(run.stored.path),
            "damage": run.result.damage,
            "failures": documents.failures(run.result),
            "device": documents.device(run.stored.manifest.devices[0]),
        }
        for name, run in (("a", a), ("b", b))
    }
    return {**runs, "confidence": CONFIDENCE, **asdict(comparison), "gate": gate and asdict(gate)}


def render(a: LoadedRun, b: LoadedRun, comparison: Comparison, gate: Gate | None = None) -> str:
    """Write a comparison for the terminal: how the runs differ, a table of changes, and the gate's verdict if any."""
    cells = _shown_cells(comparison)
    rows = [
        (
            cell.title,
            cell.per or "",
            *_change_and_verdict(cell.power),
            *_change_and_verdict(cell.time),
            *_change_and_verdict(cell.energy),
            text.flag_names(cell.flags),
        )
        for cell in cells
    ]
    unlike = [cell for cell in cells if cell.unlike and not gate][:_MOST_NOTES_ON_UNLIKE_WORK]
    return text.blocks(
        [
            *_run_heading("A", a),
            *_run_heading("B", b),
            *text.simulated_notice(a.stored.manifest.devices + b.stored.manifest.devices),
        ],
        _differences_lines(comparison),
        text.table(("", "by", "power", "", "time", "", "energy", "", "flags"), rows, left=(0, 1, 3, 5, 7, 8)),
        text.paragraph(_legend(comparison, cells)),
        _only_in_lines("A", comparison.only_in_a) + _only_in_lines("B", comparison.only_in_b),
        text.paragraphs(dict.fromkeys(f"In {cell.title}, {cell.unlike}." for cell in unlike)),
        text.advice(text.caveats(flag for cell in cells for flag in cell.flags)),
        text.paragraph(f"{gate.verdict.upper()}: {gate.reason}") if gate else [],
    )


def _run_heading(side: str, run: LoadedRun) -> list[str]:
    """Return the lines that introduce run A or B: its path, any damage to it, and any failures in it."""
    return [
        printable(f"{side}: {run.stored.path}"),
        *text.damage_notes(run.result.damage),
        *text.paragraphs(text.first_few(failure_notes(run.result)), "  "),
    ]


def _differences_lines(comparison: Comparison) -> list[str]:
    """Return the lines of a table of how the runs' hardware and method differ, or a sentence that they do not."""
    rows = [(fact.what, fact.a or "not told", fact.b or "not told") for fact in comparison.differences]
    if not rows:
        return ["The device, driver, limit, regime and method are the same."]
    return text.table(("what differs", "A", "B"), rows, left=(0, 1, 2))


def _legend(comparison: Comparison, cells: Sequence[Compared]) -> str:
    """Write the paragraph under the table of changes, which tallies the verdicts and explains the intervals."""
    changes = [change for cell in cells for change in (cell.power, cell.time, cell.energy) if change]
    counts: Counter[str] = Counter(change.verdict for change in changes)
    wordings = {
        "higher": "higher",
        "lower": "lower",
        "same": f"the same within ±{100 * comparison.margin:g}%",
        "unresolved": "unresolved",
    }
    tallies = [f"{counts[verdict]} {wording}" for verdict, wording in wordings.items() if counts[verdict]]
    legend = f"B against A: {', '.join(tallies)}."
    if comparison.comparisons:
        legend += (
            f" Intervals are {CONFIDENCE:.0%} for all {comparison.comparisons} comparisons at once, and allow for what "
            "moves between runs."
        )
    legend += " Time and energy are those of one op, window or run"
    legend += ", or of one unit of the work that a row goes by." if any(cell.per for cell in cells) else "."
    if any(change.change_ci is None for change in changes):
        legend += " A figure from a single trial or window has no interval: repeat the work to resolve it."
    return legend


def markdown(a: LoadedRun, b: LoadedRun, comparison: Comparison, gate: Gate | None) -> str:
    """Write a comparison as Markdown for a pull request: the gate's verdict, and the largest rises in energy."""
    cells = sorted(_shown_cells(comparison), key=lambda cell: -cell.energy.change if cell.energy else math.inf)
    rows = [
        (
            shortened(cell.title, 80) + (f", by {shortened(cell.per)}" if cell.per else ""),
            quantity(cell.energy.a if cell.energy else None, "J"),
            quantity(cell.energy.b if cell.energy else None, "J"),
            *(" ".join(_change_and_verdict(change)).strip() for change in (cell.energy, cell.time, cell.power)),
            text.flag_names(cell.flags),
        )
        for cell in cells[:_MOST_MARKDOWN_ROWS]
    ]
    header = ("", "energy, A", "energy, B", *reversed(FIGURES), "flags")
    lines = [f"| {' | '.join(map(text.in_markdown, row))} |" for row in (header, *rows)]

    notes = [
        f"A is {a.stored.path}, and B is {b.stored.path}. Intervals are {CONFIDENCE:.0%} for all comparisons at once."
    ]
    if len(rows) < len(cells):
        notes.append(f"These are the largest {len(rows)} rises of {len(cells):,}.")
    if comparison.differences:
        notes.append(f"The runs differ in {listing(fact.what for fact in comparison.differences)}.")
    notes += [f"{side} is damaged." for side, run in (("A", a), ("B", b)) if run.result.damage]
    notes += _only_in_lines("A", comparison.only_in_a) + _only_in_lines("B", comparison.only_in_b)
    content = text.blocks(
        [f"**{gate.verdict.capitalize()}.** {text.in_markdown(gate.reason)}"] if gate else [],
        text.simulated_notice(a.stored.manifest.devices + b.stored.manifest.devices),
        [lines[0], "| --- | --: | --: | --: | --: | --: | --- |", *lines[1:]],
        [text.in_markdown(" ".join(map(str.strip, notes)))],
    )
    return content + "\n"


def _shown_cells(comparison: Comparison) -> list[Compared]:
    """Return the rows to show a reader: those that are not set aside, or all of them if every one is."""
    return [cell for cell in comparison.cells if not cell.aside] or list(comparison.cells)


def _change_and_verdict(change: Change | None) -> tuple[str, str]:
    """Return a table's two entries for a change: its percentage with its interval, and its verdict."""
    if change is None:
        return "-", ""
    return ratio_change(change.change, change.change_ci), change.verdict


def _only_in_lines(side: str, names: tuple[str, ...]) -> list[str]:
    """Return the lines that name what only run A or B measured. There are none if `names` is empty."""
    if not names:
        return []
    return text.paragraph(f"Only in {side}: {listing(names, most=6, between='; ', longest=50)}.", "  ")
