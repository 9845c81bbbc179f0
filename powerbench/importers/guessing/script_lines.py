"""The format of lines on which a script prints each value after its name: `12:00:01 GPU 0: power=200.5 W, temp=41`."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from powerbench.core.errors import LogError
from powerbench.importers.formats.log_format import LogFormat, Record, Records
from powerbench.importers.guessing.clock import looks_like_clock
from powerbench.importers.guessing.power import looks_like_power
from powerbench.importers.text.headings import parse_heading
from powerbench.importers.text.lines import LogLine
from powerbench.importers.text.units import WATTS_PER_UNIT
from powerbench.importers.times.prefixes import is_timestamp, split_prefix

_NAME = r"[^\W\d_][\w.]*(?: [^\W\d_][\w.]*){0,3}(?: ?[\[(]\w+[\])])?"
_UNIT = r"[A-Za-z]+\b(?!['\"]? *[:=])|%"
_VALUE = rf"\d[\d/-]+[ T]\d\d?:[\d:.+Z]+|-?\d+(?:[.,:]\d+)*(?:e[+-]?\d+)?(?: ?(?:{_UNIT}))?|N/A"
_NAMED_VALUE = re.compile(rf"(?<![\w.=])({_NAME})['\"]? *[:=] *['\"]?({_VALUE})")
_GPU_NAME = re.compile(r"(?ai)\b(?:gpu|device|card|cuda)[ _#\[]{0,2}(\d{1,3})(?![\d.%]| ?(?:%|m?w\b))\]?_?")
_UNNAMED_WATTS = re.compile(r"^ *[:=](?= *[\d.]+ ?m?W\b)")
"""The start of what follows a GPU's name in `GPU 0: 200 W`."""
_UNFINISHED_VALUE = re.compile(r"[:=] *[\d.,]+( ?[muk])?$")
_OVER_LIMIT = re.compile(r"(?<=\d) ?/ ?[\d.]+(?= ?m?W\b)")
"""The limit in `100/250 W`, whose unit is that of the reading too."""
_LONGEST_LINE = 2000


def _read_records(lines: Iterable[LogLine]) -> Records:
    """Yield a record for every reading, whose powers may stand on several lines. Refuse a log that has none."""
    record: Record = {}
    first_line = 0
    for line_number, values in _values_with_power(lines):
        if record and _starts_new_reading(record, values):
            yield first_line, record
            record = {}
        first_line = first_line if record else line_number
        record = values | record
    if not record:
        raise LogError("its lines tell power only as limits, means or totals, so it is no log of readings")
    yield first_line, record


def _starts_new_reading(record: Record, values: Record) -> bool:
    """Return whether a line's values are of another time or GPU than the record so far, or repeat one of its powers."""
    repeats_power = any(_is_power(name, values[name]) for name in values.keys() & record.keys())
    return repeats_power or any(values.get(key) != record.get(key) for key in ("timestamp", "gpu index"))


def _values_with_power(lines: Iterable[LogLine]) -> Iterator[tuple[int, Record]]:
    """Yield the named values of every GPU that has a power on a line, with the line's number and its timestamp."""
    time_above = ""
    for line in lines:
        text = line.text[:_LONGEST_LINE]
        if line.may_be_cut or len(line.text) > _LONGEST_LINE:
            # The last value may have lost digits, or its unit.
            text = _UNFINISHED_VALUE.sub("", text)
        prefix, text = split_prefix(_OVER_LIMIT.sub("", text))
        by_gpu = _named_values(text) if ":" in text or "=" in text else [{}]
        with_power = [values for values in by_gpu if any(_is_power(name, value) for name, value in values.items())]
        timestamp = prefix or time_above
        for values in with_power:
            yield line.number, {"timestamp": timestamp, **values} if timestamp else values
        if not with_power:
            # A time on a line of its own holds for the lines below it.
            time_above = (_named_time(by_gpu[0]) if text.strip() else prefix) or time_above


def _named_values(text: str) -> list[Record]:
    """Return a line's named values for every GPU that it names. Those before the first GPU's name are shared."""
    start, *indices_and_texts = _GPU_NAME.split(text)
    # The words before the first value may say whose it is.
    label = " ".join(re.findall(r"[^\W\d_]+", _NAMED_VALUE.split(start)[0]))
    shared = {"label": label, **dict(_NAMED_VALUE.findall(start))}
    by_gpu = []
    for index, gpu_text in zip(indices_and_texts[::2], indices_and_texts[1::2], strict=True):
        values = dict(_NAMED_VALUE.findall(_UNNAMED_WATTS.sub("power:", gpu_text)))
        by_gpu.append({**shared, "gpu index": index, **values})
    return by_gpu or [shared]


def _named_time(values: Record) -> str:
    """Return the first timestamp that stands after a name such as `Time`, or an empty string."""
    times = (value for name, value in values.items() if looks_like_clock(parse_heading(name)) and is_timestamp(value))
    return next(times, "")


def _is_power(name: str, value: str) -> bool:
    """Return whether a named value is a reading of power, and no limit, mean or total."""
    return _names_a_reading(name, unit=value.lstrip("0123456789., "))


@lru_cache(4096)
def _names_a_reading(name: str, unit: str) -> bool:
    """Return whether a name, with the unit that followed its value, stands for a reading of power."""
    heading = parse_heading(name)
    if heading.unit is None and unit.lower() in WATTS_PER_UNIT:
        heading = parse_heading(f"{name} [{unit}]")
    return looks_like_power(heading) and not heading.has_word("avg|average|mean|median|total")


SCRIPT_LINES = LogFormat(
    "any script's lines",
    tool_columns=None,
    signature=r"(?ai)(power|pwr|watts)[\w .]{0,20}([\[(]\w+[\])])?['\"]? *[:=] *['\"]?\d|gpu ?\d+: *[\d.]+ ?m?W\b",
    records=_read_records,
)
