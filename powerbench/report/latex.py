"""Writes a page's tables and its paragraph on the method as LaTeX, in which every text stays text."""

import re
import unicodedata
from collections.abc import Iterator

from powerbench.core.formats import printable
from powerbench.report import text
from powerbench.report.method_text import method_paragraph
from powerbench.report.run_tables import tables_by_caption
from powerbench.results.records import LoadedRun

PREAMBLE = r"% These need \usepackage[T1]{fontenc} and \usepackage{booktabs,graphicx}."
_ROWS_IN_FLOAT, _MOST_ROWS = 40, 200
"""A float must fit on a page, and LaTeX holds only so many at once."""
_COMMANDS = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\textquotedbl{}", "'": r"\textquotesingle{}"},
    # After `\\` or a rule, these would begin an option of that command.
    **{"[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}"},
    **{"±": r"$\pm$", "×": r"$\times$", "≤": r"$\leq$", "≥": r"$\geq$", "Δ": r"$\Delta$", "π": r"$\pi$"},
    **{"µ": r"\textmu{}", "°": r"\textdegree{}", "…": r"\dots{}", "“": "``{}", "”": "''{}", "’": "'{}"},  # noqa: RUF001
    **{"–": "--{}", "—": "---{}", "−": "$-$", "⁻": r"\textsuperscript{-}"},
    **{digit: rf"\textsuperscript{{{number}}}" for number, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{digit: rf"\textsubscript{{{number}}}" for number, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}
_LETTERS_WITHOUT_GLYPH = "ĦħĸĿŀŉŦŧſ"
"""These are the only Latin letters below U+0180 that the T1 encoding lacks."""


def escaped(content: str) -> str:
    """Return a text as LaTeX that prints it. A character that pdfLaTeX has no glyph for is given by its code point."""
    latex = "".join(map(_escaped_character, printable(unicodedata.normalize("NFC", content))))
    # A parenthesis can begin a rule's option only at the start of a row.
    latex = re.sub(r"^\(", "{(}", latex)
    # Two hyphens or two commas would be joined into a dash or a quotation mark. Those of a dash end in braces.
    return re.sub(r"(?<=,)(?=,)|(?<=-)(?=-(?!-?\{\}))", "{}", latex)


def _escaped_character(character: str) -> str:
    """Return the LaTeX that prints one character."""
    if character in _COMMANDS:
        return _COMMANDS[character]
    is_latin = "À" <= character < "\u0180" and character.isalpha() and character not in _LETTERS_WITHOUT_GLYPH
    return character if character.isascii() or is_latin else f"{{[}}U+{ord(character):04X}{{]}}"


def files(run: LoadedRun) -> Iterator[tuple[str, str]]:
    """Yield the name and the LaTeX of the paragraph on a run's method, and of each table of its page."""
    yield "method", escaped(method_paragraph(run.result)) + "\n"
    notes = [text.SIMULATED] if run.simulated else []
    notes += [] if run.result.complete else ["The run is incomplete."]
    for number, (caption, table) in enumerate(tables_by_caption(run.result).items(), 1):
        name = "-".join(re.findall("[a-z0-9]+", caption.lower()))[:40]
        yield f"{number}-{name}", _table(table, f"{caption}, of {run.label}.", notes)


def _table(table: text.Table, caption: str, notes: list[str]) -> str:
    """Write a table as one float, or as several if it is long. Each is shrunk if it is wider than the text."""
    shown = table.shown()
    alignment = "".join("l" if column in table.left else "r" for column in shown)
    header, *rows = (
        " & ".join(escaped(row[column]) for column in shown) + r" \\"
        for row in (table.header, *table.rows[:_MOST_ROWS])
    )
    if any("±" in entry for row in table.rows[:_MOST_ROWS] for entry in row):
        notes = ["± is a 95% interval.", *notes]
    lines = [PREAMBLE]
    for first in range(0, len(rows), _ROWS_IN_FLOAT):
        part = rows[first : first + _ROWS_IN_FLOAT]
        which = [f"Rows {first + 1} to {first + len(part)} of {len(table.rows):,}."] * (len(part) < len(table.rows))
        lines += [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{escaped(' '.join([caption, *which, *notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", header, r"\midrule", *part, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join([*lines, ""])
