"""Encodes a run's tables as files for other programs."""

import io
import math
import re
from collections.abc import Callable
from csv import QUOTE_MINIMAL, QUOTE_NONNUMERIC
from itertools import chain

import pandas as pd

from powerbench.core.errors import PowerbenchError
from powerbench.report import tables, text
from powerbench.results.records import LoadedRun, RunResult

TABLES: dict[str, Callable[[LoadedRun], pd.DataFrame]] = {
    "cells": lambda run: tables.cells(run.result),
    "trials": lambda run: tables.trials(run.result),
    "experiments": lambda run: tables.experiments(run.result),
    "windows": lambda run: tables.windows(run.result),
    "window_totals": lambda run: tables.window_totals(run.result),
    "label_totals": lambda run: tables.label_totals(run.result),
    "swings": lambda run: tables.swings(run.result),
    "traces": lambda run: tables.readings(run.stored).assign(simulated=run.simulated),
    "costs": lambda run: tables.workload_table(run.result, "costs"),
    "operators": lambda run: tables.workload_table(run.result, "operators"),
    "shapes": lambda run: tables.workload_table(run.result, "shapes"),
    "modules": lambda run: tables.workload_table(run.result, "modules"),
    "phases": lambda run: tables.workload_table(run.result, "phases"),
}
MOST_MARKDOWN_ROWS = 200_000
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
"""A spreadsheet may run a text that starts like this as a formula."""
_EXACT_COLUMNS = ("t_s", "value", "pi", "start_s", "end_s")
"""Markdown does not round these to six digits."""


class TooLongError(PowerbenchError):
    """A table has too many rows for the format that was asked for."""


def flat(table: pd.DataFrame, result: RunResult) -> pd.DataFrame:
    """Return a run's table with each interval as a `_low` and a `_high` column, and its flags as one text."""
    intervals = tables.interval_columns(table, result)
    columns: dict[str, object] = {}
    for name in table.columns:
        if name not in intervals:
            columns[name] = table[name].map(" ".join).astype("str") if name == "flags" else table[name]
            continue
        stem, _, unit_suffix = name.rpartition("_ci")
        for index, end in enumerate(("low", "high")):
            column = f"{stem}_{end}{unit_suffix}"
            while column in table.columns:
                # The user gave this name to an axis or a unit, whose values keep it.
                column += "_"
            ends = [interval[index] if isinstance(interval, tuple) else None for interval in table[name]]
            columns[column] = pd.Series(ends, index=table.index, dtype="float64")
    return pd.DataFrame(columns)


def csv(table: pd.DataFrame) -> bytes:
    """Encode a table as CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = _map_texts(table, lambda value: f"'{value}" if _FORMULA_START.match(value) else value)
    content = io.BytesIO()
    # Text is quoted, so that a spreadsheet that splits on semicolons cannot start a cell inside it.
    safe.to_csv(
        content, index=False, lineterminator="\n", quoting=QUOTE_NONNUMERIC if _has_semicolon(safe) else QUOTE_MINIMAL
    )
    return content.getvalue()


def parquet(table: pd.DataFrame) -> bytes:
    """Encode a table as compressed Parquet."""
    return table.to_parquet(index=False, compression="zstd")


def markdown(table: pd.DataFrame) -> bytes:
    """Encode a table as Markdown, with six digits and no empty columns. Raise TooLongError if it has too many rows."""
    if len(table) > MOST_MARKDOWN_ROWS:
        raise TooLongError(
            f"{len(table):,} rows are over Markdown's limit of {MOST_MARKDOWN_ROWS:,}. Use csv or parquet."
        )
    notice = [text.SIMULATED, ""] if table["simulated"].any() else []
    columns = {}
    for name in table.columns:
        entries = [_markdown_value(value, name) for value in table[name]]
        if name != "simulated" and any(entries):
            columns[name] = entries
    header = [_markdown_header(name) for name in columns]
    alignments = ["--:" if pd.api.types.is_numeric_dtype(table[name]) else "---" for name in columns]
    rows = zip(*columns.values(), strict=True)
    lines = [f"| {' | '.join(row)} |" for row in (header, alignments, *rows)]
    return "\n".join([*notice, *lines, ""]).encode()


def _markdown_value(value: object, column: str) -> str:
    """Write one value for a Markdown table: a float is rounded, a text is escaped, and None or NaN is empty."""
    if isinstance(value, float):
        digits = 15 if value.is_integer() or column in _EXACT_COLUMNS else 6
        return "" if math.isnan(value) else f"{value:.{digits}g}"
    return "" if value is None else text.in_markdown(str(value))


def _markdown_header(name: str) -> str:
    """Escape a column's name for Markdown. Underscores between letters are no markup, so they stay as they are."""
    return name if re.fullmatch(r"[^\W_]+(_[^\W_]+)*", name) else text.in_markdown(name)


def _text_columns(table: pd.DataFrame) -> list[str]:
    """Name a table's columns that are not numeric."""
    return [name for name in table.columns if not pd.api.types.is_numeric_dtype(table[name])]


def _has_semicolon(table: pd.DataFrame) -> bool:
    """Whether any header or text in a table has a semicolon."""
    values = (value for name in _text_columns(table) for value in table[name].unique())
    return any(";" in str(value) for value in chain(table.columns, values))


def _map_texts(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """Return a table with `change` applied to every text. Headers are among them, since users name axes and units."""

    def change_if_text(value: object) -> object:
        """Apply `change` to a string, and leave any other value as it is."""
        return change(value) if isinstance(value, str) else value

    text_columns = _text_columns(table)
    columns = {
        change(name): table[name].map(change_if_text) if name in text_columns else table[name] for name in table.columns
    }
    return pd.DataFrame(columns)
