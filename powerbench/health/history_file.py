"""Reads one host's file of a history. Its lines are in the order of events, whatever the clock said."""

import os
import re
import time
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from powerbench.health.nights import Accepted, Entry
from powerbench.store.checksums import JSON_ERRORS, line_was_changed

STEP_S = 0.001
"""What an entry's time is set after another's, to keep them in order."""
_SKEW_S = 300.0
_SHORTEST_NIGHT = 100
"""No night's line has fewer bytes. A shorter piece is left by a write that never finished, or is no entry at all."""
_HAS_FIGURES = re.compile(rb'"status":\s*"measured".*"values":\s*\{\s*"')
_DECODER: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)


class Line(NamedTuple):
    """An entry, with the time that it is taken to have, and the stamp that it was written with."""

    entry: Entry
    stamp: float
    is_ahead: bool
    """Whether the stamp is later than the file can have been written."""


@dataclass
class HistoryFile:
    """The lines that could be read, and what was wrong with the others."""

    lines: list[Line] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    lost_until: float = 0.0
    """If the end of the file could not be read: the latest time that an entry there may have."""
    fault_lost_until: float = 0.0
    """If a damaged line may have recorded a fault: the latest time that the last such line may have."""


def read_file(path: Path, most_bytes: int, as_of: float | None) -> HistoryFile:
    """The end of a file. No time up to `as_of` is taken to be in the future."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            file.seek(max(status.st_size - most_bytes, 0))
            texts = file.read(min(status.st_size, most_bytes)).removeprefix(b"\xef\xbb\xbf").split(b"\n")
    except OSError as error:
        return HistoryFile([], [f"{path}: {error.strerror}"], time.time())
    # An archive can set the first of these times back, but not the second.
    written = min(max(status.st_mtime, status.st_ctime), time.time())
    found, latest = HistoryFile(), max(written, as_of or 0.0)
    entries: dict[tuple[type, float], Entry] = {}
    follows_lost_fault = False
    for number, text in enumerate(texts, 1):
        if not text.strip():
            continue
        try:
            entry = _DECODER.decode(text)
            if line_was_changed(text):
                raise msgspec.DecodeError("it does not match its checksum")
        except JSON_ERRORS as error:
            why = "it is from a later powerbench" if "$.format" in str(error) else str(error)[:100]
            found.damaged.append(f"{path}, line {number}: {why}")
            found.lost_until = written
            follows_lost_fault |= len(text) >= _SHORTEST_NIGHT and not _HAS_FIGURES.search(text)
            continue
        if follows_lost_fault:
            found.fault_lost_until, follows_lost_fault = min(entry.at, latest), False
        entries[type(entry), entry.at], found.lost_until = entry, 0.0
        if entry.at > latest + _SKEW_S:
            found.damaged.append(f"{path}, line {number}: its time is in the future, so it can clear no finding")
    if follows_lost_fault:
        found.fault_lost_until = written

    def believed(entry: Entry) -> float:
        if entry.at <= latest + _SKEW_S:
            return entry.at
        return min(entry.since, latest) if isinstance(entry, Accepted) else latest

    for entry, at in zip(entries.values(), in_order(list(map(believed, entries.values()))), strict=True):
        dated = entry if at == entry.at else msgspec.structs.replace(entry, at=at)
        found.lines.append(Line(dated, entry.at, entry.at > latest + _SKEW_S))
    return found


def in_order(times: Sequence[float]) -> list[float]:
    """Rising times. The longest rising subsequence is kept, and each other time follows the one before it."""
    ends: list[int] = []
    earlier: list[int] = []
    for index, at in enumerate(times):
        length = len(ends) if ends and at >= times[ends[-1]] else bisect_right(ends, at, key=times.__getitem__)
        earlier.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    kept, index = set(), ends[-1] if ends else -1
    while index >= 0:
        kept.add(index)
        index = earlier[index]
    found: list[float] = []
    for index, at in enumerate(times):
        if not found:
            found.append(times[min(kept)] - STEP_S * min(kept))
        else:
            found.append(at if index in kept and at > found[-1] else found[-1] + STEP_S)
    return found
