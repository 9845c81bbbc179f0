"""A run's tables as files for other programs."""

import io
import re
from collections.abc import Callable

import pandas as pd

from powerbench.core.errors import PowerbenchError
from powerbench.report import tables, text
from powerbench.results.loading import LoadedRun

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


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """The table with each interval as two columns, and its flags as one text."""
    columns: dict[str, object] = {}
    for name in table.columns:
        if re.search("_ci(_|$)", name):
            for at, end in enumerate(("low", "high")):
                ends = [each[at] if isinstance(each, tuple) else None for each in table[name]]
                columns[name.replace("_ci", f"_{end}")] = pd.Series(ends, dtype="float64")
        else:
            columns[name] = table[name].map(" ".join).astype("str") if name == "flags" else table[name]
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
    table = _with_texts(table, text.in_markdown)
    cells = {name: [_formatted(value, name) for value in table[name]] for name in table.columns if name != "simulated"}
    cells = {name: column for name, column in cells.items() if any(column)}
    rules = ["--:" if pd.api.types.is_numeric_dtype(table[name]) else "---" for name in cells]
    rows = (f"| {' | '.join(row)} |" for row in (cells, rules, *zip(*cells.values(), strict=True)))
    return "\n".join([*notice, *rows, ""]).encode()


def _formatted(value: object, column: str) -> str:
    if isinstance(value, float):
        exact = value.is_integer() or column in ("t_s", "value", "pi", "start_s", "end_s")
        return "" if value != value else f"{value:.{15 if exact else 6}g}"
    return "" if value is None else str(value)


def _texts(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if not pd.api.types.is_numeric_dtype(table[name])]


def _has_semicolon(table: pd.DataFrame) -> bool:
    return any(";" in str(each) for name in _texts(table) for each in table[name].unique())


def _with_texts(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    def changed(value: object) -> object:
        return change(value) if isinstance(value, str) else value

    return table.assign(**{name: table[name].map(changed) for name in _texts(table)})
