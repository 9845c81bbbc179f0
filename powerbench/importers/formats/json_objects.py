"""Finds the JSON objects in a log: one a line, in an array, or printed one after another."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from powerbench.core.errors import LogError
from powerbench.importers.text.lines import LogLine
from powerbench.importers.times.prefixes import split_prefix

_DEEPEST, _LONGEST = 32, 16 << 20
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]')
_AROUND_OBJECTS = " \t[],"


class JsonText(NamedTuple):
    """The text of an outermost object, which may be cut short, or of a stray line between objects."""

    line_number: int
    timestamp: str
    """The latest timestamp that stood before a line, or an empty string."""
    text: str


@dataclass
class _OpenObject:
    """An outermost object whose closing brace has not come yet."""

    line_number: int
    indent: int
    depth: int = 1
    size: int = 0
    pieces: list[str] = field(default_factory=list)

    def is_cut_off_by(self, text: str, has_timestamp: bool) -> bool:
        """Return whether a line starts the next outermost object, so that this one was cut short."""
        starts_object = has_timestamp or text.lstrip().startswith("{")
        awaits_item = self.pieces[-1].rstrip().endswith(("[", "},"))
        return starts_object and _indent(text) <= self.indent and not awaits_item

    def append(self, piece: str) -> None:
        """Add one line's share of the object, and refuse an object that grows too large."""
        self.pieces.append(piece)
        self.size += len(piece)
        if self.size > _LONGEST:
            raise LogError(f"the JSON object on line {self.line_number} is over 16 MiB, which is the limit")

    def as_text(self, timestamp: str) -> JsonText:
        """Return the object as far as it has come."""
        return JsonText(self.line_number, timestamp, " ".join(self.pieces))


def split_json_objects(lines: Iterable[LogLine]) -> Iterator[JsonText]:
    """Yield every outermost object and every stray line. The json module cannot resume after an object that is cut."""
    current: _OpenObject | None = None
    timestamp = ""
    for line in lines:
        if current is None and _is_flat_object(line.text):
            yield JsonText(line.number, timestamp, line.text)
            continue
        prefix, text = _split_timestamp(line.text, is_inside_object=current is not None)
        if current and current.is_cut_off_by(text, has_timestamp=bool(prefix)):
            yield current.as_text(timestamp)
            current = None
        timestamp = prefix or timestamp
        if current is None and not text.lstrip(_AROUND_OBJECTS).startswith("{"):
            if text.strip(_AROUND_OBJECTS):
                yield JsonText(line.number, timestamp, text)
            continue
        start = 0
        for token in _STRING_OR_BRACKET.finditer(text):
            if current is None:
                if token[0] == "{":
                    current = _OpenObject(line.number, _indent(text))
                    start = token.start()
                continue
            current.depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(token[0], 0)
            if current.depth > _DEEPEST:
                raise LogError(f"its JSON on line {line.number} is nested over {_DEEPEST} deep, which is the limit")
            if current.depth == 0:
                current.pieces.append(text[start : token.end()])
                yield current.as_text(timestamp)
                current = None
        if current:
            current.append(text[start:])
    if current:
        yield current.as_text(timestamp)


def _is_flat_object(text: str) -> bool:
    """Return whether a line is one object with nothing nested in it, as most are, so that its end is known."""
    return text.startswith("{") and text.endswith("}") and text.count("{") == 1 and "[" not in text


def _split_timestamp(text: str, *, is_inside_object: bool) -> tuple[str, str]:
    """Return the timestamp before a line of JSON, and the rest. A key or an array's number is no timestamp."""
    if text.lstrip().startswith('"'):
        return "", text
    timestamp, rest = split_prefix(text)
    is_array_item = is_inside_object and timestamp.isdigit() and not rest.strip(" ,")
    return ("", text) if is_array_item else (timestamp, rest)


def _indent(text: str) -> int:
    """Return how many spaces a line starts with."""
    return len(text) - len(text.lstrip())
