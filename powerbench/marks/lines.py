"""Reads one line of marks: `begin NAME`, `end NAME` or `count UNIT AMOUNT`, after a Unix time if it has one."""

import re
import unicodedata
from typing import NamedTuple

from powerbench.core.clock import NS

LONGEST_LINE = 1000
"""The limit in bytes, without the line end."""
_LONGEST_NAME, _LONGEST_UNIT = 200, 40
_LARGEST_AMOUNT = 1e30
_DECIMALS_OF_NS = 9
# Some locales write a decimal comma, also in bash's EPOCHREALTIME.
_MARK = re.compile(r"(?:([0-9]+)(?:[.,]([0-9]+))? )?(begin|end|count) (.+)")
_AMOUNT = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class BadMarkError(Exception):
    """A line that is skipped. The message says why."""


class MarkTime(NamedTuple):
    """When a mark was made, and by how much that may be off."""

    t_ns: int
    error_ns: int


class Mark(NamedTuple):
    """One valid line."""

    verb: str
    name: str
    """The name of a window or, for `count`, of a unit."""
    amount: float
    unix_time: MarkTime | None
    """The line's own time, which is as exact as its last digit."""


def parse_mark(line: bytes) -> Mark:
    """Return the mark in a line, or raise BadMarkError. Any run of white space counts as one space."""
    if len(line) > LONGEST_LINE:
        raise BadMarkError(f"it is over {LONGEST_LINE:,} bytes long")
    # A name from a file's name on macOS has its accents as separate characters, and must still match one that is typed.
    text = unicodedata.normalize("NFC", line.decode("utf-8-sig", "replace"))
    match = _MARK.fullmatch(" ".join(text.split()))
    if match is None:
        raise BadMarkError("a mark is `begin NAME`, `end NAME` or `count UNIT AMOUNT`, after a Unix time if it has one")
    seconds, decimals, verb, rest = match.groups("")
    unix_time = _unix_time(seconds, decimals[:_DECIMALS_OF_NS]) if seconds else None
    if verb == "count":
        return Mark(verb, *_unit_and_amount(rest), unix_time)
    if len(rest) > _LONGEST_NAME:
        raise BadMarkError(f"a name has at most {_LONGEST_NAME} characters")
    return Mark(verb, rest, 0.0, unix_time)


def _unix_time(seconds: str, decimals: str) -> MarkTime:
    """Return the time that has these digits before and after its decimal point."""
    last_digit_ns = 10 ** (_DECIMALS_OF_NS - len(decimals))
    return MarkTime(int(seconds) * NS + int(decimals or 0) * last_digit_ns, last_digit_ns)


def _unit_and_amount(words: str) -> tuple[str, float]:
    """Return the unit and the amount in the words that follow `count`."""
    unit, _, amount = words.partition(" ")
    if len(unit) > _LONGEST_UNIT or not _AMOUNT.fullmatch(amount) or float(amount) > _LARGEST_AMOUNT:
        raise BadMarkError(
            f"`count` takes a unit of up to {_LONGEST_UNIT} characters, and then a number from 0 to {_LARGEST_AMOUNT:g}"
        )
    return unit, float(amount)
