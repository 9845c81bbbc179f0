"""Guesses the columns of rows that have no header, or the format of rows whose columns the user named."""

import re
from collections import Counter
from collections.abc import Sequence

from powerbench.core.errors import LogError
from powerbench.importers.columns.gpu_ids import MOST_GPUS_PER_HOST
from powerbench.importers.formats.log_format import LogHeader, make_header
from powerbench.importers.formats.tools import dcgmi, nvidia_smi_dmon, nvidia_smi_query
from powerbench.importers.guessing.script_table import SCRIPT_TABLE
from powerbench.importers.text.fields import DELIMITERS, is_numeric, split_fields
from powerbench.importers.text.headings import parse_heading
from powerbench.importers.text.lines import LogLine
from powerbench.importers.times.prefixes import is_timestamp, without_prefix

_POWER = "power.draw"
_QUERY_FIELDS = {
    _POWER: r"[\d.,]+ ?[muk]?W",
    "uuid": r"(GPU|MIG)-[\w/-]+",
    "pci.bus_id": r"[0-9A-Fa-f]{4,8}:\w\w:\w\w\.\d",
    "name": r"(NVIDIA|Tesla|GeForce|Quadro) .*",
}
"""The fields of `nvidia-smi --query-gpu` that show by their values."""
_LAST_INDEX_COLUMN = 2
"""People ask for the index first, or after a timestamp and a name."""


def header_from_names(rows: Sequence[LogLine], headings: tuple[str, ...]) -> LogHeader:
    """Return a header with the headings of --columns, in the format and with the delimiter that the rows suggest."""
    texts = [without_prefix(row.text) for row in rows]
    names = tuple(parse_heading(heading).name for heading in headings)
    if _are_dcgmi_rows(texts):
        return dcgmi.header_with_tags(tuple(heading for heading in headings if heading.strip().lower() != "entity"))
    if "pwr" in names:
        return make_header(nvidia_smi_dmon.FORMAT, headings, _usual_delimiter(texts))
    whole_text = "".join(row.text for row in rows)
    delimiter = _usual_delimiter(texts) or max(DELIMITERS, key=whole_text.count)
    is_spaced = len(headings) > 1 and delimiter not in whole_text
    log_format = nvidia_smi_query.FORMAT if any("." in name for name in names) else SCRIPT_TABLE
    return make_header(log_format, headings, None if is_spaced else delimiter)


def header_from_fields(lines: Sequence[LogLine]) -> LogHeader:
    """Return the header of nvidia-smi's rows, if exactly one column is in watts. Refuse any other rows."""
    texts = [without_prefix(line.text) for line in lines]
    delimiter = _usual_delimiter(texts) or ";"
    lines = [line for line in lines if not is_timestamp(line.text)]
    rows = {line: split_fields(without_prefix(line.text, in_csv=True), delimiter) for line in lines}
    width = Counter(map(len, rows.values())).most_common(1)[0][0] if rows else 0
    rows = {line: fields for line, fields in rows.items() if len(fields) == width}
    columns = list(zip(*rows.values(), strict=True))
    names = [_guess_name(column, fields) for column, fields in enumerate(columns)]
    for column in _limit_columns(columns, names):
        names[column] = ""
    if names.count(_POWER) == 1:
        return make_header(nvidia_smi_query.FORMAT, names, delimiter)

    numeric = [line for line in lines if re.fullmatch(r"[\d\s.,;:/%+-]+", without_prefix(line.text))]
    has_numbers = all(any(map(is_numeric, fields)) for fields in rows.values())
    is_table = width > 1 and len(rows) > max(2, len(lines) / 2) and has_numbers
    is_nvidias = _are_dcgmi_rows(texts) or {_POWER, "uuid", "name"} & set(names)
    if is_table or is_nvidias or 2 * len(numeric) > len(lines):
        line = numeric[0] if numeric else next(iter(rows))
        problem = "several fields in watts" if _POWER in names else "no field in watts"
        raise LogError(
            f"it has no header, and line {line.number} has {problem}: {line.text.strip()[:100]}. "
            "Name its columns in order, as in --columns timestamp,index,power.draw"
        )
    raise LogError(
        "it is not a log in a known format, nor a table with a header. `powerbench import --help` lists them."
    )


def _usual_delimiter(lines: list[str]) -> str | None:
    """Return the delimiter that most lines have. The comma in a lone `200,5 W` is none."""
    half = len(lines) / 2
    delimiter = next((mark for mark in DELIMITERS if sum(mark in line for line in lines) > half), None)
    if delimiter == "," and sum(bool(re.fullmatch(r"\d+,\d\d? ?W\s*", line)) for line in lines) > half:
        return ";"
    return delimiter


def _are_dcgmi_rows(lines: list[str]) -> bool:
    """Return whether any line starts as a row of `dcgmi dmon` does."""
    return any(re.match(r"\s*GPU +\d+\s", line) for line in lines)


def _guess_name(column: int, fields: Sequence[str]) -> str:
    """Return nvidia-smi's name for a column with these fields, or an empty string. Most of them may be N/A."""
    present = [field for field in fields if not re.fullmatch(r"\[.*\]|N/A|-?", field)]
    for name, pattern in _QUERY_FIELDS.items():
        if 2 * sum(re.fullmatch(pattern, field) is not None for field in present) > len(present):
            return name
    if present and all(is_timestamp(field, in_csv=False) and ":" in field for field in present):
        return "timestamp"
    period = len(set(fields))
    take_turns = 1 < period <= len(fields) / 2 and fields[period:] == fields[:-period]
    are_small = all(field.isdecimal() and int(field[:9]) < MOST_GPUS_PER_HOST for field in fields)
    return "index" if column <= _LAST_INDEX_COLUMN and take_turns and are_small else ""


def _limit_columns(columns: Sequence[Sequence[str]], names: list[str]) -> list[int]:
    """Return the columns in watts that are power limits: they are whole, and above a column whose watts are not."""
    watts = {column: _parse_watts(fields) for column, fields in enumerate(columns) if names[column] == _POWER}
    whole = [column for column, values in watts.items() if values and all(map(float.is_integer, values))]
    drawn_w = [value for column, values in watts.items() if column not in whole for value in values]
    row_count = len(columns[0]) if columns else 0
    if not drawn_w and row_count > 4 and any(all("N/A" in field for field in fields) for fields in columns):
        # A card that reports no power may still report its limit.
        return [column for column in whole if len(set(watts[column])) == 1]
    if row_count < 3 or not drawn_w or any(min(watts[column]) < min(drawn_w) for column in whole):
        return []
    return whole


def _parse_watts(fields: Sequence[str]) -> list[float]:
    """Return the values of those fields that are written as nvidia-smi writes watts: `200.50 W`."""
    values = (re.match(r"\d{1,9}\.\d\d(?= W)", field) for field in fields)
    return [float(value[0]) for value in values if value]
