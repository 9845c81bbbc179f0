"""The columns of a log whose header no format knows: as its first lines show them, or as the user names them."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from powerbench.core.errors import LogError
from powerbench.importers.columns.power import is_power
from powerbench.importers.detection import is_filler
from powerbench.importers.formats.log_format import DELIMITERS, ENTITY, Header, header_of, is_figure, split_fields
from powerbench.importers.formats.tools import dcgmi, nvidia_smi_dmon, nvidia_smi_query
from powerbench.importers.guessing import script_table as table
from powerbench.importers.text.headings import is_units_row
from powerbench.importers.times.prefixes import is_timestamp, without_prefix

_KINDS = {
    "power.draw": r"[\d.,]+ ?[muk]?W",
    "uuid": r"(GPU|MIG)-[\w/-]+",
    "pci.bus_id": r"[0-9A-Fa-f]{4,8}:\w\w:\w\w\.\d",
    "name": r"(NVIDIA|Tesla|GeForce|Quadro) .*",
}
_CURE = "Name its columns in order, as in --columns timestamp,index,power.draw"
_SEARCHED = 100


def unknown_header(first: Sequence[tuple[int, str]], given: tuple[str, ...]) -> tuple[Header, str | None]:
    """The header for a log's first lines, and the line that it stands on, if there is one."""
    first = [
        (number, line)
        for number, line in first[:_SEARCHED]
        if is_timestamp(line) or is_units_row(line) or not is_filler(line)
    ]
    lines = [line for _, line in first]
    rows = [(number, line) for number, line in first if re.search(r"\d|N/A", line)][:40]
    found = next(
        ((header, line) for at, line in enumerate(lines) if (header := _above(line, lines[at + 1 : at + 9]))), None
    )
    if found is None:
        return _named(rows, given) if given else _from_fields(rows), None
    if not given and not any(map(is_power, found[0].columns)):
        # It may be a title over rows that show their own columns.
        with suppress(LogError):
            return _from_fields([row for row in rows if row[1] != found[1]]), None
    return found


def _above(line: str, below: list[str]) -> Header | None:
    """A line as the header of the lines below it, if they are rows of about its width."""
    below = [each for each in below if not is_timestamp(each) and not is_units_row(each) and each != line]
    for header in table.any_header(without_prefix(line, in_csv=True)) if below else ():
        width, delimiter = len(header.columns), header.delimiter
        # Rows may have a timestamp before them, or lack a last field.
        widths = (width - 1, width, width + 1) if delimiter and width > 1 else (width,)
        fit = [
            any(len(row) in widths and (len(row) > 1) == (width > 1) and _is_row(row, delimiter) for row in rows)
            for each in below
            for rows in [[split_fields(text, delimiter) for text in (each, without_prefix(each, in_csv=True))]]
        ]
        if fit[0] and 2 * sum(fit) > len(fit) and (width > 1 or is_power(header.columns[0])):
            return header
    return None


def _is_row(fields: list[str], delimiter: str | None) -> bool:
    figures = sum(map(is_figure, fields))
    if len(fields) == 1:
        return re.fullmatch(r"[\d.]+(,\d+)? ?[muk]?W?", fields[0]) is not None
    return figures > 0 if delimiter else 2 * figures >= len(fields) and "W" not in fields


def _delimiter(lines: list[str]) -> str | None:
    delimiter = next((each for each in DELIMITERS if 2 * sum(each in line for line in lines) > len(lines)), None)
    if delimiter == "," and 2 * sum(bool(re.fullmatch(r"\d+,\d\d? ?W\s*", line)) for line in lines) > len(lines):
        return ";"
    return delimiter


def _is_dcgmi(lines: list[str]) -> bool:
    return any(re.match(r"\s*GPU +\d+\s", line) for line in lines)


def _named(rows: Sequence[tuple[int, str]], given: tuple[str, ...]) -> Header:
    lines = [without_prefix(line) for _, line in rows]
    names = header_of(table.FORMAT, given, None).names
    if _is_dcgmi(lines):
        return header_of(dcgmi.FORMAT, (ENTITY, *(name for name in names if name != ENTITY)), None)
    text = "".join(line for _, line in rows)
    delimiter = _delimiter(lines) or max(DELIMITERS, key=text.count)
    spaced = len(given) > 1 and delimiter not in text
    if "pwr" in names:
        return header_of(nvidia_smi_dmon.FORMAT, given, _delimiter(lines))
    log_format = nvidia_smi_query.FORMAT if any("." in name for name in names) else table.FORMAT
    return header_of(log_format, given, None if spaced else delimiter)


def _from_fields(sample: Sequence[tuple[int, str]]) -> Header:
    """The header of nvidia-smi's rows, if one column's fields are in watts."""
    lines = [without_prefix(line) for _, line in sample]
    delimiter = _delimiter(lines) or ";"
    sample = [(number, line) for number, line in sample if not is_timestamp(line)]
    rows = [split_fields(without_prefix(line, in_csv=True), delimiter) for _, line in sample]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    numbered = [(at, row) for at, row in zip(sample, rows, strict=True) if len(row) == width]
    names = tuple(_name(fields, at) for at, fields in enumerate(zip(*(row for _, row in numbered), strict=True)))
    names = _with_limits(names, [row for _, row in numbered])
    if names.count("power.draw") == 1:
        return header_of(nvidia_smi_query.FORMAT, names, delimiter)
    figures = [(at, line) for at, line in sample if re.fullmatch(r"[\d\s.,;:/%+-]+", without_prefix(line))]
    tabular = (
        width > 1 and len(numbered) > max(2, len(sample) / 2) and all(any(map(is_figure, row)) for _, row in numbered)
    )
    if (
        "power.draw" in names
        or _is_dcgmi(lines)
        or {"uuid", "name"} & set(names)
        or 2 * len(figures) > len(sample)
        or tabular
    ):
        number, line = figures[0] if figures else numbered[0][0]
        problem = "several fields in watts" if "power.draw" in names else "no field in watts"
        raise LogError(f"it has no header, and line {number} has {problem}: {line.strip()[:100]}. {_CURE}")
    raise LogError(
        "it is not a log in a known format, nor a table with a header. `powerbench import --help` lists them."
    )


def _with_limits(names: tuple[str, ...], rows: list[list[str]]) -> tuple[str, ...]:
    """The names, but for columns of watts that are limits: they are whole, and above one whose watts are not."""
    watts = {
        at: [float(found[0]) for row in rows if (found := re.match(r"\d{1,9}\.\d\d(?= W)", row[at]))]
        for at, name in enumerate(names)
        if name == "power.draw"
    }
    whole = [at for at, each in watts.items() if each and not any(value % 1 for value in each)]
    drawn = [value for at, each in watts.items() if at not in whole for value in each]
    if not drawn and len(rows) > 4 and any(all("N/A" in field for field in each) for each in zip(*rows, strict=True)):
        # A card that tells no power may still tell its limit.
        return tuple("" if at in whole and len(set(watts[at])) == 1 else name for at, name in enumerate(names))
    if len(rows) < 3 or not drawn or any(min(watts[at]) < min(drawn) for at in whole):
        return names
    return tuple("" if at in whole else name for at, name in enumerate(names))


def _name(fields: Sequence[str], place: int) -> str:
    """The name that a column's fields show, or an empty one. Most of them may be N/A."""
    told = [field for field in fields if not re.fullmatch(r"\[.*\]|N/A|-?", field)]
    for name, pattern in _KINDS.items():
        if 2 * sum(re.fullmatch(pattern, field) is not None for field in told) > len(told):
            return name
    if told and all(is_timestamp(field, in_csv=False) and ":" in field for field in told):
        return "timestamp"
    count = len(set(fields))
    in_turn = 1 < count <= len(fields) / 2 and tuple(fields[count:]) == tuple(fields[:-count])
    small = all(field.isdecimal() and int(field[:9]) < 16 for field in fields)
    return "index" if place < 3 and in_turn and small else ""
