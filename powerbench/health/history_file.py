"""Reads one host's file of a history. Its lines are in the order of events, whatever the clock said."""

import os
import re
import time
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from powerbench.health.nights import Accepted, Entry
from powerbench.store.checksums import JSON_ERRORS, line_was_changed

ORDERING_STEP_S = 0.001
"""How far an entry's time is set after another's, where its own would put the two out of order."""
_CLOCK_SKEW_S = 300.0
"""How far the clocks of a node and its file server may differ before a stamp counts as being in the future."""
_SHORTEST_NIGHT_BYTES = 100
"""No night's line has fewer bytes. A shorter piece is left by a write that never finished, or is no entry at all."""
_HAS_VALUES = re.compile(rb'"status":\s*"measured".*"values":\s*\{\s*"')
_DECODER: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)


class DatedEntry(NamedTuple):
    """An entry with the time that it is taken to have, and the stamp that it was written with."""

    entry: Entry
    stamp: float
    in_future: bool
    """Whether the stamp is later than the file can have been written."""


@dataclass
class HistoryFile:
    """The entries that could be read from a file, and what was wrong with its other lines."""

    entries: list[DatedEntry] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    lost_until: float = 0.0
    """If the end of the file could not be read: the latest time that an entry there may have."""
    fault_lost_until: float = 0.0
    """If a damaged line may have recorded a fault: the latest time that the last such line may have."""

    @classmethod
    def unreadable(cls, path: Path, error: OSError) -> "HistoryFile":
        """Return what is known of a file or folder that cannot be opened: it may hold entries of any time up to now."""
        return cls(damaged=[f"{path}: {error.strerror}"], lost_until=time.time())


def read_file(path: Path, most_bytes: int, as_of: float | None) -> HistoryFile:
    """Read the entries in the last `most_bytes` of a file. No time up to `as_of` is taken to be in the future."""
    try:
        lines, written_at = _read_tail(path, most_bytes)
    except OSError as error:
        return HistoryFile.unreadable(path, error)
    latest_at = max(written_at, as_of or 0.0)
    result = HistoryFile()
    entries: dict[tuple[type, float], Entry] = {}
    follows_lost_fault = False
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            entry = _DECODER.decode(line)
            if line_was_changed(line):
                raise msgspec.DecodeError("it does not match its checksum")
        except JSON_ERRORS as error:
            why = "it is from a later powerbench" if "$.format" in str(error) else str(error)[:100]
            result.damaged.append(f"{path}, line {number}: {why}")
            result.lost_until = written_at
            follows_lost_fault |= _may_have_recorded_fault(line)
            continue
        entries[type(entry), entry.at] = entry
        result.lost_until = 0.0
        if follows_lost_fault:
            result.fault_lost_until = min(entry.at, latest_at)
            follows_lost_fault = False
        if _is_in_future(entry, latest_at):
            result.damaged.append(f"{path}, line {number}: its time is in the future, so it can clear no finding")
    if follows_lost_fault:
        result.fault_lost_until = written_at
    result.entries = _date_entries(list(entries.values()), latest_at)
    return result


def _read_tail(path: Path, most_bytes: int) -> tuple[list[bytes], float]:
    """Return the lines in the last `most_bytes` of a file, and when it was last written, in seconds since 1970."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        file.seek(max(status.st_size - most_bytes, 0))
        content = file.read(min(status.st_size, most_bytes))
    # An archive can set the first of these times back, but not the second.
    written_at = max(status.st_mtime, status.st_ctime)
    return content.removeprefix(BOM_UTF8).split(b"\n"), min(written_at, time.time())


def _may_have_recorded_fault(damaged_line: bytes) -> bool:
    """Whether a damaged line is long enough to be a night, and no longer shows that the night was measured."""
    return len(damaged_line) >= _SHORTEST_NIGHT_BYTES and not _HAS_VALUES.search(damaged_line)


def _is_in_future(entry: Entry, latest_at: float) -> bool:
    """Whether an entry is stamped later than `latest_at` by more than clocks may differ."""
    return entry.at > latest_at + _CLOCK_SKEW_S


def _date_entries(entries: Sequence[Entry], latest_at: float) -> list[DatedEntry]:
    """Give a file's entries times that rise in the order of their lines. A stamp in the future is set back first."""
    times = [_plausible_time(entry, latest_at) for entry in entries]
    dated = []
    for entry, time_s in zip(entries, in_order(times), strict=True):
        corrected = entry if time_s == entry.at else msgspec.structs.replace(entry, at=time_s)
        dated.append(DatedEntry(corrected, stamp=entry.at, in_future=_is_in_future(entry, latest_at)))
    return dated


def _plausible_time(entry: Entry, latest_at: float) -> float:
    """Return an entry's stamp, or for one in the future, a time that is no later than `latest_at`."""
    if not _is_in_future(entry, latest_at):
        return entry.at
    return min(entry.since, latest_at) if isinstance(entry, Accepted) else latest_at


def in_order(times: Sequence[float]) -> list[float]:
    """Return times that rise. As many as possible are kept, and each other is set just after the one before it."""
    if not times:
        return []
    kept = _longest_rising_subsequence(times)
    first_kept = min(kept)
    rising = [times[first_kept] - ORDERING_STEP_S * first_kept]
    for index in range(1, len(times)):
        is_kept = index in kept and times[index] > rising[-1]
        rising.append(times[index] if is_kept else rising[-1] + ORDERING_STEP_S)
    return rising


def _longest_rising_subsequence(values: Sequence[float]) -> set[int]:
    """Return the indices of a longest subsequence that never falls, by patience sorting. `values` is not empty."""
    # ends[n] is the index of the lowest value so far that ends such a subsequence of n + 1 values.
    ends: list[int] = []
    predecessors: list[int] = []
    for index, value in enumerate(values):
        if not ends or value >= values[ends[-1]]:
            predecessors.append(ends[-1] if ends else -1)
            ends.append(index)
        else:
            length = bisect_right(ends, value, key=values.__getitem__)
            predecessors.append(ends[length - 1] if length else -1)
            ends[length] = index
    indices = set()
    index = ends[-1]
    while index >= 0:
        indices.add(index)
        index = predecessors[index]
    return indices
