"""A run's tables as files for other programs."""

import io
import re
from collections.abc import Callable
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
    "traces": lambda run: tables.readings(run.stored).assign(simulated=run.simulated),
    "operators": lambda run: tables.own(run.result, "operators"),
    "shapes": lambda run: tables.own(run.result, "shapes"),
    "modules": lambda run: tables.own(run.result, "modules"),
}
MOST_MARKDOWN_ROWS = 200_000


class TooLongError(PowerbenchError):
    """A table does not suit this format."""


def flat(table: pd.DataFrame, result: RunResult) -> pd.DataFrame:
    """Return a run's table with each interval as a `_low` and a `_high` column, and its flags as one text."""
    intervals = tables.interval_columns(table, result)
    columns: dict[str, object] = {}
    for name in table.columns:
        if name not in intervals:
            columns[name] = table[name].map(" ".join).astype("str") if name == "flags" else table[name]
            continue
        before, _, after = name.rpartition("_ci")
        for index, end in enumerate(("low", "high")):
            column = f"{before}_{end}{after}"
            while column in table.columns:
                # The user gave this name to an axis or a unit, whose values keep it.
                column += "_"
            ends = [interval[index] if isinstance(interval, tuple) else None for interval in table[name]]
            columns[column] = pd.Series(ends, index=table.index, dtype="float64")
    return pd.DataFrame(columns)


def csv(table: pd.DataFrame) -> bytes:
    """CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = _with_texts(table, lambda each: f"'{each}" if re.match(r"\s*[=+\-@＝＋－＠]|[\t\r]", each) else each)  # noqa: RUF001
    content = io.BytesIO()
    # Text is quoted, so that a spreadsheet that splits on semicolons cannot start a cell inside it.
    safe.to_csv(content, index=False, lineterminator="\n", quoting=2 if _has_semicolon(safe) else 0)
    return content.getvalue()


def parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False, compression="zstd")


def markdown(table: pd.DataFrame) -> bytes:
    """Markdown for reading: six digits, and no column that is empty."""
    if len(table) > MOST_MARKDOWN_ROWS:
        raise TooLongError(
            f"{len(table):,} rows are over Markdown's limit of {MOST_MARKDOWN_ROWS:,}. Use csv or parquet."
        )
    notice = [text.SIMULATED, ""] if table["simulated"].any() else []
    cells = {name: [_formatted(value, name) for value in table[name]] for name in table.columns if name != "simulated"}
    cells = {name: column for name, column in cells.items() if any(column)}
    rules = ["--:" if pd.api.types.is_numeric_dtype(table[name]) else "---" for name in cells]
    rows = (f"| {' | '.join(row)} |" for row in (map(_in_header, cells), rules, *zip(*cells.values(), strict=True)))
    return "\n".join([*notice, *rows, ""]).encode()


def _formatted(value: object, column: str) -> str:
    if isinstance(value, float):
        exact = value.is_integer() or column in ("t_s", "value", "pi", "start_s", "end_s")
        return "" if value != value else f"{value:.{15 if exact else 6}g}"
    return "" if value is None else text.in_markdown(str(value))


def _in_header(name: str) -> str:
    """Escape a column's name. Underscores between letters are no markup, so powerbench's own names stay as they are."""
    return name if re.fullmatch(r"[^\W_]+(_[^\W_]+)*", name) else text.in_markdown(name)


def _texts(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if not pd.api.types.is_numeric_dtype(table[name])]


def _has_semicolon(table: pd.DataFrame) -> bool:
    values = (value for name in _texts(table) for value in table[name].unique())
    return any(";" in str(value) for value in chain(table.columns, values))


def _with_texts(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """Apply `change` to every text of a table. Its headers are among them, since users name axes and units."""

    def changed(value: object) -> object:
        return change(value) if isinstance(value, str) else value

    texts = _texts(table)
    columns = {change(name): table[name].map(changed) if name in texts else table[name] for name in table.columns}
    return pd.DataFrame(columns)
