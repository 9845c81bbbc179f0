"""A comparison, for the terminal, as JSON and as Markdown."""

import math
from collections import Counter
from dataclasses import asdict

from powerbench.core.formats import listing, printable, quantity, ratio_change, shortened
from powerbench.report import documents, text
from powerbench.report.comparison import FIGURES, Compared, Comparison
from powerbench.report.gate import Gate
from powerbench.report.summaries import failure_notes
from powerbench.results.records import LoadedRun
from powerbench.stats.changes import Change

CONFIDENCE = 0.95
_MARKDOWN_ROWS = 20
_MOST_UNLIKE = 3


def document(a: LoadedRun, b: LoadedRun, found: Comparison, gate: Gate | None = None) -> documents.Document:
    runs = {
        name: {
            "run": str(run.stored.path),
            "damage": run.result.damage,
            "failures": documents.failures(run.result),
            "device": documents.device(run.stored.manifest.devices[0]),
        }
        for name, run in (("a", a), ("b", b))
    }
    return {**runs, "confidence": CONFIDENCE, **asdict(found), "gate": gate and asdict(gate)}


def render(a: LoadedRun, b: LoadedRun, found: Comparison, gate: Gate | None = None) -> str:
    differences = [(each.what, each.a or "not told", each.b or "not told") for each in found.differences]
    cells = _shown(found)
    rows = [
        (
            cell.title,
            cell.per or "",
            *(part for name in FIGURES for part in _change(getattr(cell, name))),
            text.flag_names(cell.flags),
        )
        for cell in cells
    ]
    unlike = [cell for cell in cells if cell.unlike and not gate]
    changes = [each for cell in cells for name in FIGURES if (each := getattr(cell, name))]
    counts = Counter(each.verdict for each in changes)
    words = {
        "higher": "higher",
        "lower": "lower",
        "same": f"the same within ±{100 * found.margin:g}%",
        "unresolved": "unresolved",
    }
    legend = (
        f"B against A: {', '.join(f'{counts[verdict]} {said}' for verdict, said in words.items() if counts[verdict])}."
    )
    if found.comparisons:
        legend += (
            f" Intervals are {CONFIDENCE:.0%} for all {found.comparisons} comparisons at once, and allow for what "
            "moves between runs."
        )
    legend += " Time and energy are those of one op, window or run"
    legend += ", or of one unit of the work that a row goes by." if any(cell.per for cell in cells) else "."
    if any(each.change_ci is None for each in changes):
        legend += " A figure from a single trial or window has no interval: repeat the work to resolve it."
    return text.blocks(
        [
            printable(f"A: {a.stored.path}"),
            *text.damage_notes(a.result.damage),
            *text.paragraphs(text.first_few(failure_notes(a.result)), "  "),
            printable(f"B: {b.stored.path}"),
            *text.damage_notes(b.result.damage),
            *text.paragraphs(text.first_few(failure_notes(b.result)), "  "),
            *text.simulated_notice(a.stored.manifest.devices + b.stored.manifest.devices),
        ],
        text.table(("what differs", "A", "B"), differences, left=(0, 1, 2))
        if differences
        else ["The device, driver, limit, regime and method are the same."],
        text.table(("", "by", "power", "", "time", "", "energy", "", "flags"), rows, left=(0, 1, 3, 5, 7, 8)),
        text.paragraph(legend),
        [line for side, names in (("A", found.only_in_a), ("B", found.only_in_b)) for line in _only(side, names)],
        text.paragraphs(dict.fromkeys(f"In {cell.title}, {cell.unlike}." for cell in unlike[:_MOST_UNLIKE])),
        text.advice(text.caveats(flag for cell in cells for flag in cell.flags)),
        text.paragraph(f"{gate.verdict.upper()}: {gate.reason}") if gate else [],
    )


def markdown(a: LoadedRun, b: LoadedRun, found: Comparison, gate: Gate | None) -> str:
    """A table of the largest rises in energy."""
    cells = sorted(_shown(found), key=lambda cell: -cell.energy.change if cell.energy else math.inf)
    rows = [
        (
            shortened(cell.title, 80) + (f", by {shortened(cell.per)}" if cell.per else ""),
            *(quantity(getattr(cell.energy, side, None), "J") for side in "ab"),
            *(" ".join(_change(getattr(cell, name))).strip() for name in reversed(FIGURES)),
            text.flag_names(cell.flags),
        )
        for cell in cells[:_MARKDOWN_ROWS]
    ]
    header = ("", "energy, A", "energy, B", *reversed(FIGURES), "flags")
    lines = [f"| {' | '.join(map(text.in_markdown, row))} |" for row in (header, *rows)]
    notes = [
        f"A is {a.stored.path}, and B is {b.stored.path}. Intervals are {CONFIDENCE:.0%} for all comparisons at once.",
        *([f"These are the largest {len(rows)} rises of {len(cells):,}."] if len(rows) < len(cells) else []),
        *([f"The runs differ in {listing(x.what for x in found.differences)}."] if found.differences else []),
        *(f"{side} is damaged." for side, run in (("A", a), ("B", b)) if run.result.damage),
        *_only("A", found.only_in_a),
        *_only("B", found.only_in_b),
    ]
    table = text.blocks(
        [f"**{gate.verdict.capitalize()}.** {text.in_markdown(gate.reason)}"] if gate else [],
        text.simulated_notice(a.stored.manifest.devices + b.stored.manifest.devices),
        [lines[0], "| --- | --: | --: | --: | --: | --: | --- |", *lines[1:]],
        [text.in_markdown(" ".join(map(str.strip, notes)))],
    )
    return table + "\n"


def _shown(found: Comparison) -> list[Compared]:
    return [cell for cell in found.cells if not cell.aside] or list(found.cells)


def _change(found: Change | None) -> tuple[str, str]:
    if found is None:
        return "-", ""
    return ratio_change(found.change, found.change_ci), found.verdict


def _only(side: str, names: tuple[str, ...]) -> list[str]:
    return text.paragraph(f"Only in {side}: {listing(names, 6, '; ', 50)}.", "  ") if names else []
