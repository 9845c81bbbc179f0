"""Lines on which a script prints each figure after its name: `12:00:01 GPU 0: power=200.5 W, temp=41`."""

import re
from collections.abc import Iterator
from functools import lru_cache

from powerbench.core.errors import LogError
from powerbench.importers.columns.clock import is_clock
from powerbench.importers.columns.power import is_power
from powerbench.importers.formats.log_format import Lines, LogFormat, Records
from powerbench.importers.text.headings import WATTS, parse_column
from powerbench.importers.times.prefixes import is_timestamp, split_prefix

_NAME = r"[A-Za-z][\w.]*(?: [A-Za-z][\w.]*){0,3}(?: ?[\[(]\w+[\])])?"
_UNIT = r"[A-Za-z]+\b(?!['\"]? *[:=])|%"
_VALUE = rf"\d[\d/-]+[ T]\d\d?:[\d:.+Z]+|-?\d+(?:[.,:]\d+)*(?:e[+-]?\d+)?(?: ?(?:{_UNIT}))?|N/A"
_PAIR = re.compile(rf"(?<![\w.=])({_NAME})['\"]? *[:=] *['\"]?({_VALUE})")
_GPU = re.compile(r"(?i)\b(?:gpu|device|card|cuda)[ _#\[]{0,2}(\d{1,3})(?![\d.%]| ?(?:%|m?w\b))\]?_?")
_BARE_WATTS = r"^ *[:=](?= *[\d.]+ ?m?W\b)"
_UNENDED = r"[:=] *[\d.,]+( ?[muk])?$"
_SUMMARY = "avg|average|mean|median|total"


def _readings(line: str) -> list[dict[str, str]]:
    """The named figures of a line: those before any GPU's name, with those of each GPU."""
    start, *rest = _GPU.split(line)
    # The words before the first figure may say whose it is.
    shared = {"label": " ".join(re.findall("[A-Za-z]+", _PAIR.split(start)[0])), **dict(_PAIR.findall(start))}
    gpus = zip(rest[::2], (re.sub(_BARE_WATTS, "power:", own) for own in rest[1::2]), strict=True)
    return [{**shared, "gpu index": index, **dict(_PAIR.findall(own))} for index, own in gpus] or [shared]


def _tells_power(name: str, value: str) -> bool:
    return _is_reading(name, value.lstrip("0123456789., "))


@lru_cache(4096)
def _is_reading(name: str, unit: str) -> bool:
    column = parse_column(name)
    if column.unit is None and unit.lower() in WATTS:
        column = parse_column(f"{name} [{unit}]")
    return is_power(column) and not column.has(_SUMMARY)


def _records(lines: Lines) -> Records:
    """A record for each reading, whose powers may stand on several lines."""
    record, first = dict[str, str](), 0
    for number, each in _lines_of_power(lines):
        repeated = (name for name in each.keys() & record.keys() if _tells_power(name, each[name]))
        if any(repeated) or any(each.get(key) != record.get(key) for key in ("timestamp", "gpu index")):
            if record:
                yield first, record
            record = {}
        record, first = each | record, first if record else number
    if not record:
        raise LogError("its lines tell power only as limits, means or totals, so it is no log of readings")
    yield first, record


def _lines_of_power(lines: Lines) -> Iterator[tuple[int, dict[str, str]]]:
    stamp = ""
    for number, whole in lines:
        # A figure at the very end of a log may be cut short, or have lost its unit.
        before, line = split_prefix(re.sub(_UNENDED, "", whole[:2000]))
        readings = _readings(line) if ":" in line or "=" in line else [{}]
        if not (told := [each for each in readings if any(_tells_power(*pair) for pair in each.items())]):
            # A time on a line of its own holds for the lines below it.
            times = [
                value for name, value in readings[0].items() if is_clock(parse_column(name)) and is_timestamp(value)
            ]
            stamp = before if before and not line.strip() else times[0] if times else stamp
        for each in told:
            yield number, {"timestamp": before or stamp, **each} if before or stamp else each


FORMAT = LogFormat(
    "any script's lines",
    signature=r"(?i)(power|pwr|watts)[\w .]{0,20}([\[(]\w+[\])])?['\"]? *[:=] *['\"]?\d|gpu ?\d+: *[\d.]+ ?m?W\b",
    records=_records,
    last_resort=True,
)
