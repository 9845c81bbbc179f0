"""Parses a column's heading into its name, its words and its unit."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from powerbench.importers.text.units import KNOWN_UNITS, SECONDS_PER_UNIT, WATTS_PER_UNIT

_FACTOR = r"(?:x ?)?(?:0[.,]0*1|1/10+|10+|1e-?\d)"
_POWER_OR_TIME_UNIT = "|".join([*WATTS_PER_UNIT, *SECONDS_PER_UNIT])
_SCALED_UNIT = re.compile(rf"(?i)(?P<name>.+?)(?: ?\(|[ _](?!\d+ ))(?P<unit>{_FACTOR} ?(?:{_POWER_OR_TIME_UNIT}))\)?")
"""A heading that ends in a unit with a factor: `power (0.1 W)`, `time_10ms`."""
_BRACKETED_UNIT = re.compile(r"(?P<name>.*?)\s*(?P<bracket>[\[(])(?P<unit>[^\[(]*)[\])]")
_REMARK = re.compile(r"avg|average|mean|total|sum|instant|utc|local|epoch|unix|process|wall|[cg]pu.*|.*[ :/].*")
"""What may stand in round brackets and is no unit."""
_MOST_LISTED = 16


@dataclass(frozen=True)
class Heading:
    """One field of a header."""

    text: str = field(compare=False)
    """The heading as it is written."""
    name: str
    """The heading in lower case, without a unit in brackets: `gpu_power_w`, `power.draw`."""
    words: str = field(compare=False)
    """The words of the name other than its unit, with spaces between them: `gpu power`, `power draw`."""
    unit: str | None
    """The unit in lower case, from brackets or from a word of the name."""

    def has_word(self, pattern: str) -> bool:
        """Return whether a regular expression matches whole words of the heading."""
        return re.search(rf"\b(?:{pattern})\b", self.words) is not None


@lru_cache(4096)
def parse_heading(header_field: str) -> Heading:
    """Parse one field of a header, such as `power.draw [W]` or `elapsedMs`."""
    text = header_field[:200].strip(' \t"#')
    name, unit = _split_off_unit(text)
    words = _split_words(name)
    if unit is None:
        unit = next((word for word in reversed(words) if word in KNOWN_UNITS), None)
        words = [word for word in words if word not in (unit, "in")] if unit else words
    return Heading(text=text, name=name.lower(), words=" ".join(words), unit=unit)


def _split_off_unit(text: str) -> tuple[str, str | None]:
    """Return a heading without the bracketed or scaled unit at its end, and that unit or None."""
    scaled = _SCALED_UNIT.fullmatch(text)
    if scaled:
        return scaled["name"], scaled["unit"].lower()
    bracketed = _BRACKETED_UNIT.fullmatch(text)
    if bracketed:
        unit = bracketed["unit"].strip().lower().removeprefix("in ")
        if bracketed["bracket"] == "[" or not _REMARK.fullmatch(unit):
            return bracketed["name"], unit or None
    return text, None


def _split_words(name: str) -> list[str]:
    """Split a name in snake case, camel case or run together into words in lower case."""
    # A letter of another script becomes an x, which keeps its word from vanishing or from matching.
    name = re.sub(r"[^\x00-\x7f]", "x", name)
    # The capital in mW starts no word.
    name = re.sub(r"(?<![a-z])[mukdcn]W", lambda unit: f" {unit[0].lower()}", name)
    name = re.sub(r"((?i:power|[cg]pu|time))(?:s(?![a-z]))?", r" \1 ", name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|%", name)]


def is_units_row(line: str) -> bool:
    """Return whether a line holds a unit of power and nothing but units, as the second row of a header does."""
    words = set(re.findall(r"[^\s,;|\"\[\]()-]+", line[:2000].lower()))
    return not words.isdisjoint(WATTS_PER_UNIT) and words - {"c", "v", "a"} <= KNOWN_UNITS


def list_headings(headings: Iterable[Heading]) -> str:
    """Return the first few headings with commas between them, for a message."""
    texts = [heading.text[:60] for heading in headings if heading.text not in ("", "-")]
    more = f" and {len(texts) - _MOST_LISTED} more" if len(texts) > _MOST_LISTED else ""
    return ", ".join(texts[:_MOST_LISTED]) + more
