"""`powerbench export` writes a run's tables or its timeline to files."""

import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from powerbench.cli.common import JsonOption, PerOption, json_or_text, note
from powerbench.core.errors import PowerbenchError

if TYPE_CHECKING:
    from powerbench.results.records import LoadedRun


class ExportFormat(StrEnum):
    """The kinds of file that a run can be exported to."""

    CSV = "csv"
    PARQUET = "parquet"
    MARKDOWN = "markdown"
    LATEX = "latex"
    PERFETTO = "perfetto"


class ExportTable(StrEnum):
    """The tables that can be exported."""

    CELLS = "cells"
    TRIALS = "trials"
    EXPERIMENTS = "experiments"
    WINDOWS = "windows"
    WINDOW_TOTALS = "window_totals"
    LABEL_TOTALS = "label_totals"
    SWINGS = "swings"
    TRACES = "traces"
    COSTS = "costs"
    OPERATORS = "operators"
    SHAPES = "shapes"
    MODULES = "modules"
    PHASES = "phases"


_SUFFIXES = {
    ExportFormat.CSV: ".csv",
    ExportFormat.PARQUET: ".parquet",
    ExportFormat.MARKDOWN: ".md",
    ExportFormat.LATEX: ".tex",
    ExportFormat.PERFETTO: ".json",
}
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".tsv", ".txt", ".html")
"""An --out that ends in one of these is meant as a file, so it is refused rather than made a folder."""


def export(
    run: Annotated[Path, Argument(help="A run directory.")],
    out: Annotated[
        Path | None, Option(help="A folder for all tables; or a file, or -, for one. Default: export/ in the run.")
    ] = None,
    format_: Annotated[
        ExportFormat | None, Option("--format", help="Default: by the suffix of --out, or else csv.")
    ] = None,
    table: Annotated[
        ExportTable | None, Option(help="Default for one file: cells, a recording's windows, or a profile's operators.")
    ] = None,
    as_json: JsonOption = False,
    per: PerOption = None,
) -> None:
    """Write a run as CSV, Parquet, Markdown, LaTeX or a timeline."""
    from powerbench.results.loading import load_run
    from powerbench.store.files import write_output

    to_stdout = str(out) == "-"
    suffix_format = _format_of_file(out)
    if suffix_format and format_ not in (None, suffix_format):
        raise PowerbenchError(f"{out} is named as {suffix_format}, and --format is {format_}")
    loaded = load_run(run, per)
    file_format = format_ or suffix_format or ExportFormat.CSV
    is_single_file = to_stdout or suffix_format is not None
    folder = out or loaded.stored.path / "export"
    written = []
    for name, content in _exported_files(loaded, file_format, table, is_single_file):
        if to_stdout:
            sys.stdout.buffer.write(content)
            return
        file = out if out and is_single_file else folder / name
        write_output(file, content)
        written.append(str(file))
    print(json_or_text(as_json, lambda: {"files": written}, lambda: "\n".join(written)))


def _format_of_file(out: Path | None) -> ExportFormat | None:
    """Return the format that the suffix of --out names, or None if --out is not the name of a file."""
    if out is None:
        return None
    suffix = out.suffix.lower()
    formats = {known_suffix: file_format for file_format, known_suffix in _SUFFIXES.items()}
    if suffix not in (*formats, *_UNSUPPORTED_SUFFIXES) or out.is_dir():
        return None
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise PowerbenchError(f"a file for --out ends in {', '.join(formats)}. Any other name is a folder.")
    return formats[suffix]


def _exported_files(
    run: "LoadedRun", file_format: ExportFormat, wanted: ExportTable | None, is_single_file: bool
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of each file to export: a timeline, LaTeX, one table, or all that have rows."""
    if file_format is ExportFormat.PERFETTO:
        from powerbench.report.perfetto import trace_events

        if wanted is not None:
            raise PowerbenchError("a timeline holds the whole run. Leave out --table.")
        yield "timeline.json", trace_events(run)
        return
    if file_format is ExportFormat.LATEX:
        from powerbench.report import latex

        if wanted is not None:
            raise PowerbenchError(
                "LaTeX has the tables of the page, and a folder gets a file for each. Leave out --table."
            )
        parts = dict(latex.files(run))
        for stem, content in ({"all": "\n".join(parts.values())} if is_single_file else parts).items():
            yield f"{stem}.tex", content.encode()
        return
    from powerbench.report import exports

    encoders = {
        ExportFormat.CSV: exports.csv,
        ExportFormat.PARQUET: exports.parquet,
        ExportFormat.MARKDOWN: exports.markdown,
    }
    encode = encoders[file_format]
    if is_single_file and wanted is None:
        wanted = _main_table(run)
    for name in [wanted] if wanted else ExportTable:
        try:
            rows = exports.TABLES[name](run)
            if len(rows):
                yield name + _SUFFIXES[file_format], encode(exports.flat(rows, run.result))
            elif wanted:
                raise PowerbenchError(f"{run.stored.path} has no {name}")
        except exports.TooLongError as error:
            if wanted:
                raise
            note(f"The {name} are left out: {error}")


def _main_table(run: "LoadedRun") -> ExportTable:
    """Return the table to export when there is room for one: totals by label, windows, operators, or cells."""
    if not run.stored.manifest.plan:
        return ExportTable.LABEL_TOTALS if run.result.label_totals else ExportTable.WINDOWS
    return ExportTable.OPERATORS if run.result.cells_of("profile") else ExportTable.CELLS
