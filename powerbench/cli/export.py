"""`powerbench export`."""

import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from powerbench.cli.common import JsonOption, PerOption, note, rendered
from powerbench.core.errors import PowerbenchError

if TYPE_CHECKING:
    from powerbench.results.loading import LoadedRun


class Format(StrEnum):
    CSV = "csv"
    PARQUET = "parquet"
    MARKDOWN = "markdown"
    PERFETTO = "perfetto"


class Content(StrEnum):
    """The tables that can be exported."""

    CELLS = "cells"
    TRIALS = "trials"
    EXPERIMENTS = "experiments"
    WINDOWS = "windows"
    WINDOW_TOTALS = "window_totals"
    TRACES = "traces"
    OPERATORS = "operators"
    SHAPES = "shapes"
    MODULES = "modules"


_SUFFIXES = {Format.CSV: ".csv", Format.PARQUET: ".parquet", Format.MARKDOWN: ".md", Format.PERFETTO: ".json"}


def export(
    run: Annotated[Path, Argument(help="A run directory.")],
    out: Annotated[
        Path | None, Option(help="A folder for all tables; or a file, or -, for one. Default: export/ in the run.")
    ] = None,
    format_: Annotated[Format | None, Option("--format", help="Default: by the suffix of --out, or else csv.")] = None,
    table: Annotated[
        Content | None, Option(help="Default for one file: cells, a recording's windows, or a profile's operators.")
    ] = None,
    as_json: JsonOption = False,
    per: PerOption = None,
) -> None:
    """Write a run as CSV, Parquet, Markdown or a Perfetto timeline."""
    from powerbench.results.loading import load_run
    from powerbench.store.files import write_output

    to_stdout = str(out) == "-"
    named = next(
        (each for each, suffix in _SUFFIXES.items() if out and out.suffix.lower() == suffix and not out.is_dir()), None
    )
    if named and format_ not in (None, named):
        raise PowerbenchError(f"{out} is named as {named}, and --format is {format_}")
    if out and not named and out.suffix.lower() in (".xlsx", ".xls", ".tsv", ".txt", ".html") and not out.is_dir():
        raise PowerbenchError(f"a file for --out ends in {', '.join(_SUFFIXES.values())}. Any other name is a folder.")
    loaded, written = load_run(run, per), []
    for name, content in _contents(loaded, format_ or named or Format.CSV, table, one=to_stdout or named is not None):
        if to_stdout:
            sys.stdout.buffer.write(content)
            return
        written.append(out if out and named else (out or loaded.stored.path / "export") / name)
        write_output(written[-1], content)
    print(rendered(as_json, lambda: {"files": list(map(str, written))}, lambda: "\n".join(map(str, written))))


def _contents(run: "LoadedRun", format_: Format, wanted: Content | None, one: bool) -> Iterator[tuple[str, bytes]]:
    if format_ is Format.PERFETTO:
        from powerbench.report.perfetto import trace_events

        if wanted is not None:
            raise PowerbenchError("a timeline holds the whole run. Leave out --table.")
        yield "timeline.json", trace_events(run)
        return
    from powerbench.report import exports

    encode = {Format.CSV: exports.csv, Format.PARQUET: exports.parquet, Format.MARKDOWN: exports.markdown}[format_]
    if one and wanted is None:
        planned = Content.OPERATORS if run.result.cells_of("profile") else Content.CELLS
        wanted = planned if run.stored.manifest.plan else Content.WINDOWS
    for name in [wanted] if wanted else Content:
        try:
            if len(found := exports.TABLES[name](run)):
                yield name + _SUFFIXES[format_], encode(exports.flat(found, run.result))
            elif wanted:
                raise PowerbenchError(f"{run.stored.path} has no {name}")
        except exports.TooLongError as error:
            if wanted:
                raise
            note(f"The {name} are left out: {error}")
