"""Guesses where the readings are in the JSON of a user's script."""

import re
from typing import Any

from powerbench.importers.columns.gpu_ids import MOST_GPUS_PER_HOST
from powerbench.importers.formats.json_records import GPU_KEY, JsonObject, is_list_of_readings, last_key, plain_values
from powerbench.importers.guessing.clock import looks_like_clock
from powerbench.importers.guessing.power import looks_like_power
from powerbench.importers.text.headings import parse_heading
from powerbench.importers.times.prefixes import is_timestamp

_POWER_KEY = r'(?i:pow|pwr|watt)[^"]{0,60}'
_TOTAL_KEY = re.compile(r"(?i)pow|pwr|watt|energy|joule|duration")
"""Power, energy or a duration beside a list of readings sums them up, and is not handed down to them."""


def guess_readings(flat: JsonObject) -> list[JsonObject]:
    """Return the readings that are nested in a flattened object, each with the values that stand beside them."""
    readings: list[JsonObject] = []
    arrays = {}
    for path, value in flat.items():
        if isinstance(value, str) or value == []:
            continue
        if isinstance(value, dict):
            readings.append({"device": last_key(path), **value})
        elif is_list_of_readings(value, _POWER_KEY):
            readings += _from_objects(last_key(path), value)
        elif _is_time_series(value) and looks_like_power(parse_heading(path)):
            readings += [{"timestamp": time, path: power} for time, power in value]
        elif not any(isinstance(item, dict | list) for item in value):
            arrays[path] = value
    readings += _from_arrays(arrays, flat)
    if not readings:
        return []
    shared = {path: value for path, value in plain_values(flat).items() if not _TOTAL_KEY.search(path)}
    return [shared | reading for reading in readings]


def _from_objects(key: str, objects: list[JsonObject]) -> list[JsonObject]:
    """Return a list's objects, each with its GPU where the list's key or its place in the list tells that."""
    if GPU_KEY.fullmatch(key) or key.isdecimal():
        return [{"device": key, **item} for item in objects]
    heading = parse_heading(key)
    if heading.has_word("cpu|ram|dram") and not heading.has_word("gpu"):
        return []
    has_id_or_time = any(
        inner.has_word("id|idx|index|uuid") or inner.words == "gpu" or looks_like_clock(inner)
        for inner in map(parse_heading, objects[0])
    )
    if heading.words in ("gpu", "devices", "cards") and not has_id_or_time:
        return _numbered_as_gpus(objects)
    return objects


def _is_time_series(values: list[Any]) -> bool:
    """Return whether a list holds pairs, and the first starts with a timestamp."""
    return all(isinstance(item, list) and len(item) == 2 for item in values) and is_timestamp(str(values[0][0]))


def _from_arrays(arrays: dict[str, list[Any]], flat: JsonObject) -> list[JsonObject]:
    """Return a reading for each item of an array of power: over time beside an array of times, or else by GPU."""
    power_path = next((path for path in arrays if looks_like_power(parse_heading(path))), None)
    if power_path is None:
        return []
    columns = {path: values for path, values in arrays.items() if len(values) == len(arrays[power_path])}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if any(looks_like_clock(parse_heading(path)) for path in columns):
        return rows
    has_one_time = any(looks_like_clock(parse_heading(path)) for path in plain_values(flat))
    is_over_time = parse_heading(power_path).has_word("readings|values|history|log|trace|series")
    return _numbered_as_gpus(rows) if has_one_time and len(rows) <= MOST_GPUS_PER_HOST and not is_over_time else []


def _numbered_as_gpus(readings: list[JsonObject]) -> list[JsonObject]:
    """Return readings with their place in the list as their GPU's index."""
    return [{"gpu index": index, **reading} for index, reading in enumerate(readings)]
