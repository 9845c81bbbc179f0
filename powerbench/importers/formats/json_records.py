"""Turns a log's JSON objects into records."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from powerbench.importers.formats.json_objects import split_json_objects
from powerbench.importers.formats.log_format import Record, Records
from powerbench.importers.text.lines import LogLine, with_plain_characters

JsonObject = dict[str, Any]
ReadingsFinder = Callable[[JsonObject], list[JsonObject]]
"""Given a flattened object, it returns the readings that are nested in it. An object with none is itself a reading."""
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
"""Numbers stay as they are written, like the fields of any other table."""
GPU_KEY = re.compile(r"(?i)card\d+|(gpu|cuda)[ _:]?\d+")
"""A key that names a GPU. The object under it is not flattened into its parent."""


def json_reader(power_key: str) -> Callable[[Iterable[LogLine]], Records]:
    """Return the function that reads a tool's JSON, given a pattern for the end of the keys that hold its power."""

    def find_readings(flat: JsonObject) -> list[JsonObject]:
        """Return the GPUs' objects and the listed readings in an object, each with the values beside them."""
        readings: list[JsonObject] = []
        for path, value in flat.items():
            if isinstance(value, dict):
                readings.append({"device": last_key(path), **value})
            elif is_list_of_readings(value, power_key):
                readings += value
        return [plain_values(flat) | reading for reading in readings]

    return partial(json_records, find_readings=find_readings)


def json_records(lines: Iterable[LogLine], find_readings: ReadingsFinder) -> Records:
    """Yield a record for every reading in a log of JSON objects, with nested keys joined by dots.

    A timestamp before an object is its time, unless it has one of its own.
    """
    for line_number, timestamp, text in split_json_objects(lines):
        try:
            document = _DECODER.decode(text)
        except ValueError:
            document = None
        if isinstance(document, dict):
            document = {"timestamp": timestamp} | document if timestamp else document
            yield from ((line_number, record) for record in _records_in(document, find_readings))
        else:
            yield line_number, text


def plain_values(flat: JsonObject) -> Record:
    """Return the values of a flattened object that are neither lists nor objects."""
    return {path: value for path, value in flat.items() if isinstance(value, str)}


def is_list_of_readings(value: Any, power_key: str) -> bool:
    """Return whether a JSON value is a list of objects whose first has a key that ends in the pattern `power_key`."""
    if not (isinstance(value, list) and value and all(isinstance(item, dict) for item in value)):
        return False
    return re.search(f'(?:{power_key})":', json.dumps(value[0])) is not None


def last_key(path: str) -> str:
    """Return the last key of a dotted path."""
    return path.rpartition(".")[2]


def _records_in(document: JsonObject, find_readings: ReadingsFinder) -> Iterator[Record]:
    """Yield the readings that are nested in an object, at any depth, or else the object itself."""
    flat = dict(_flatten(document, ""))
    readings = find_readings(flat)
    for reading in readings:
        yield from _records_in(reading, find_readings)
    if not readings:
        yield plain_values(flat)


def _flatten(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield every value under its dotted path. Lists and GPUs' objects stay whole, and all else becomes text."""
    if isinstance(value, list):
        yield path, value
    elif not isinstance(value, dict):
        yield _as_field(path), "" if value is None else _as_field(str(value))
    elif value.keys() == {"value", "unit"}:
        is_absent = value["value"] in (None, "N/A")
        yield _as_field(path), "" if is_absent else _as_field(f"{value['value']} {value['unit']}")
    else:
        for key, inner in value.items():
            inner_path = f"{path}.{key}" if path else key
            if isinstance(inner, dict) and GPU_KEY.fullmatch(key):
                yield inner_path, inner
            else:
                yield from _flatten(inner, inner_path)


def _as_field(text: str) -> str:
    """Return a JSON string as a short field on one line. JSON can escape half a character, which UTF-8 cannot hold."""
    text = text[:200]
    if not text.isascii():
        text = with_plain_characters(text).encode(errors="replace").decode()
    return " ".join(text.split())
