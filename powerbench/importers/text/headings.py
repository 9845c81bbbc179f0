"""What a column's heading says: its name, its words and its unit."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from powerbench.importers.text.lines import from_ascii


def _units(sizes: dict[str, float]) -> dict[str, float]:
    return {word: size for words, size in sizes.items() for word in words.split()}


WATTS = _units(
    {
        "w watt watts": 1.0,
        "mw milliwatt milliwatts mwatt mwatts": 1e-3,
        "uw microwatt microwatts": 1e-6,
        "kw kilowatt kilowatts": 1e3,
    }
)
"""The size of each unit of power."""
SECONDS = _units(
    {
        "s sec secs second seconds": 1.0,
        "ms msec msecs milli millis millisec millisecond milliseconds": 1e-3,
        "us usec usecs micro micros microsec microsecond microseconds": 1e-6,
        "ns nsec nsecs nano nanos nanosec nanosecond nanoseconds": 1e-9,
        "min mins minute minutes": 60.0,
        "h hr hrs hour hours": 3600.0,
        "d day days": 86_400.0,
    }
)
"""The size of each unit of time."""
ENERGY_UNITS = frozenset({"j", "mj", "uj", "kj", "joule", "joules", "wh", "mwh", "kwh"})
_OTHER_UNITS = frozenset({"%", "percent", "pct", "mhz", "hz", "mv", "ma", "db", "dbm", "mib", "mb", "rpm"})
_RARE_WATTS = {"dw", "cw", "nw", "hp"} | {
    f"{size}{watt}" for size in ("mega", "deci", "centi", "nano") for watt in ("watt", "watts")
}
_UNITS = {*WATTS, *SECONDS, *ENERGY_UNITS, *_OTHER_UNITS, *_RARE_WATTS}
_FACTOR = r"(?:x ?)?(?:0[.,]0*1|1/10+|10+|1e-?\d)"
_MULTIPLE = re.compile(rf"(?i)(.+?)(?: ?\(|[ _](?!\d+ ))({_FACTOR} ?(?:{'|'.join([*WATTS, *SECONDS])}))\)?")
"""A heading that ends in a unit with a factor: `power (0.1 W)`, `time_10ms`."""
_REMARK = re.compile(r"avg|average|mean|total|sum|instant|utc|local|epoch|unix|process|wall|[cg]pu.*|.*[ :/].*")
"""What stands in round brackets and is no unit."""


@dataclass(frozen=True)
class Column:
    """One field of a header."""

    heading: str = field(compare=False)
    """As it is written."""
    name: str
    """In lower case, without a unit in brackets: `gpu_power_w`, `power.draw`."""
    words: str = field(compare=False)
    """Its words but for the unit, with a space between them: `gpu power`, `power draw`."""
    unit: str | None
    """In lower case, from brackets or from a word of the name."""

    def has(self, pattern: str) -> bool:
        """Whether one of its words matches a pattern."""
        return re.search(rf"\b(?:{pattern})\b", self.words) is not None


@lru_cache(4096)
def parse_column(text: str) -> Column:
    """The column that a header's field names."""
    name = heading = text[:200].strip(' \t"#')
    unit = None
    if found := _MULTIPLE.fullmatch(heading):
        name, unit = found[1], found[2].lower()
    elif found := re.fullmatch(r"(.*?)\s*([\[(])([^\[(]*)[\])]", heading):
        told = found[3].strip().lower().removeprefix("in ")
        if found[2] == "[" or not _REMARK.fullmatch(told):
            name, unit = found[1], told or None
    spaced = re.sub(r"\\[xuU][0-9a-f]+", "x", name)
    spaced = re.sub(r"(?<![a-z])[mukdcn]W", lambda small: f" {small[0].lower()}", spaced)
    spaced = re.sub(r"((?i:power|[cg]pu|time))(?:s(?![a-z]))?", lambda word: f" {word[1]} ", spaced)
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|%", spaced)]
    if unit is None and (unit := next((word for word in reversed(words) if word in _UNITS), None)):
        words = [word for word in words if word not in (unit, "in")]
    return Column(heading, name.lower(), " ".join(words), unit)


def is_units_row(line: str) -> bool:
    """Whether a line holds nothing but units, as a second row of a header does."""
    words = re.findall(r"[^\s,;|\"\[\]()-]+", line[:2000].lower())
    return any(word in WATTS for word in words) and all(word in _UNITS or word in ("c", "v", "a") for word in words)


def listed(columns: Iterable[Column]) -> str:
    """The first few headings, for a message."""
    headings = [from_ascii(column.heading)[:60] for column in columns if column.heading not in ("", "-")]
    return ", ".join(headings[:16]) + (f" and {len(headings) - 16} more" if len(headings) > 16 else "")
