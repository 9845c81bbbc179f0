"""Reads JSON objects as records: one a line, in an array, or printed one after another."""

import json
import re
from collections.abc import Iterator
from typing import Any

from powerbench.core.errors import LogError
from powerbench.importers.columns.clock import is_clock
from powerbench.importers.columns.power import is_power
from powerbench.importers.formats.log_format import Lines, Records
from powerbench.importers.text.headings import parse_column
from powerbench.importers.text.lines import to_ascii
from powerbench.importers.times.prefixes import is_timestamp, split_prefix

_DEEPEST, _LONGEST = 32, 16 << 20
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]')
_GPU_KEY = re.compile(r"card\d+|(gpu|cuda)[ _:]?\d+", re.I)
_SUMS_UP = re.compile(r"(?i)pow|pwr|watt|energy|joule|duration")
_POWER_KEY = re.compile(r'(?i)(pow|pwr|watt)[^"]{0,60}":')


def json_records(lines: Lines) -> Records:
    """A record for each GPU in each object. A timestamp before an object is its time, unless it has its own."""
    for number, stamp, text in _objects(lines):
        try:
            # Figures stay as they are written. A letter beyond ASCII has been escaped as Python does it.
            found = _DECODER.decode(re.sub(r"\\(?=[xU])", r"\\\\", text) if "\\" in text else text)
        except ValueError:
            found = None
        if isinstance(found, dict):
            yield from ((number, record) for record in _flattened(found, {"timestamp": stamp} if stamp else {}))
        else:
            yield number, text


def _objects(lines: Lines) -> Iterator[tuple[int, str, str]]:
    """The text of each outermost object and of each stray line, with its first line and the timestamp before it."""
    pieces: list[str] = []
    depth = size = first = indent = 0
    stamp = ""
    for number, whole in lines:
        if not depth and whole.startswith("{") and whole.endswith("} ") and whole.count("{") == 1 and "[" not in whole:
            # Most logs have one flat object a line, which needs no search for its end.
            yield number, stamp, whole
            continue
        told, line = split_prefix(whole) if not whole.lstrip().startswith('"') else ("", whole)
        opens_at = len(line) - len(line.lstrip())
        if depth and told and not line.strip(" ,") and told.isdigit():
            line, told = whole, ""
        if (
            depth
            and (told or line[opens_at : opens_at + 1] == "{")
            and opens_at <= indent
            and not pieces[-1].rstrip().endswith(("[", "},"))
        ):
            # The last object was cut short.
            yield first, stamp, "".join(pieces)
            pieces, depth = [], 0
        stamp, start = told or stamp, 0
        if not depth and not line.lstrip(" \t[],").startswith("{"):
            if line.strip(" \t[],"):
                yield number, stamp, line
            continue
        for token in _TOKEN.finditer(line):
            if token[0] == "{" and not depth:
                start, first, size, indent, depth = token.start(), number, 0, opens_at, 1
            elif token[0] in "{[" and depth:
                if (depth := depth + 1) > _DEEPEST:
                    raise LogError(f"its JSON on line {number} is nested over {_DEEPEST} deep, which is the limit")
            elif token[0] in "}]" and depth and not (depth := depth - 1):
                yield first, stamp, "".join([*pieces, line[start : token.end()]])
                pieces = []
        if depth:
            pieces.append(line[start:])
            if (size := size + len(line)) > _LONGEST:
                raise LogError(f"the JSON object on line {first} is over 16 MiB, which is the limit")
    if depth:
        yield first, stamp, "".join(pieces)


def _flattened(found: dict[str, Any], shared: dict[str, str]) -> Iterator[dict[str, str]]:
    """An object's values by their dotted keys. If it lists GPUs or readings, each is a record with those values."""
    record, listed, arrays = dict(shared), list[dict[str, Any]](), dict[str, list[Any]]()

    def add(path: str, value: Any) -> None:
        if isinstance(value, list):
            if value and all(isinstance(each, dict) for each in value) and _POWER_KEY.search(json.dumps(value[0])):
                listed.extend(_from_list(path, value))
            elif _are_timed_pairs(value) and is_power(parse_column(path)):
                listed.extend({"timestamp": time, path: watts} for time, watts in value)
            elif value and not any(isinstance(each, dict | list) for each in value):
                arrays[path] = value
        elif not isinstance(value, dict):
            record[_one_line(path)] = "" if value is None else _one_line(str(value))
        elif value.keys() == {"value", "unit"}:
            add(path, f"{value['value']} {value['unit']}" if value["value"] not in (None, "N/A") else None)
        else:
            for key, inner in value.items():
                if isinstance(inner, dict) and _GPU_KEY.fullmatch(key):
                    listed.append({"device": key, **inner})
                else:
                    add(f"{path}.{key}" if path else key, inner)

    add("", found)
    listed += _from_arrays(arrays, record)
    # Power, energy or a duration beside a list of readings sums them up.
    context = {key: value for key, value in record.items() if not _SUMS_UP.search(key)} if listed else {}
    for each in listed:
        yield from _flattened(each, context)
    if not listed:
        yield record


def _from_list(path: str, objects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A list's objects, each with its GPU where the list's key or its place in the list tells that."""
    key = path.rpartition(".")[2]
    if _GPU_KEY.fullmatch(key) or key.isdecimal():
        return [{"device": key, **each} for each in objects]
    if (column := parse_column(key)).has("cpu|ram|dram") and not column.has("gpu"):
        return []
    told = any(
        each.has("id|idx|index|uuid") or is_clock(each) or each.words == "gpu" for each in map(parse_column, objects[0])
    )
    if column.words in ("gpu", "devices", "cards") and not told:
        return [{"gpu index": at, **each} for at, each in enumerate(objects)]
    return objects


def _are_timed_pairs(values: list[Any]) -> bool:
    """Whether a list holds pairs that each start with a time since 1970."""
    pairs = all(isinstance(each, list) and len(each) == 2 for each in values)
    return bool(values) and pairs and is_timestamp(str(values[0][0]))


def _from_arrays(arrays: dict[str, list[Any]], record: dict[str, str]) -> list[dict[str, Any]]:
    """Records from arrays of power: a reading for each of an array of times, or else a GPU for each at one time."""
    powers = [key for key in arrays if is_power(parse_column(key))]
    if not powers:
        return []
    count = len(arrays[powers[0]])
    columns = {key: values for key, values in arrays.items() if len(values) == count}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if any(is_clock(parse_column(key)) for key in columns):
        return rows
    at_one_time = count <= 16 and any(is_clock(parse_column(key)) for key in record)
    at_one_time &= not parse_column(powers[0]).has("readings|values|history|log|trace|series")
    return [{"gpu index": at, **row} for at, row in enumerate(rows)] if at_one_time else []


def _one_line(text: str) -> str:
    return " ".join(to_ascii(text[:200]).split())
