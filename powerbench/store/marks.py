"""Encodes and reads trials.jsonl and windows.jsonl, which have a line for each trial or window: a mark."""

import json
from dataclasses import dataclass, field, fields
from typing import Any, Generic, TypeVar

import msgspec

from powerbench.core.run import Manifest, Trial, Window
from powerbench.store import checksums
from powerbench.store.files import TRIALS, WINDOWS, RunFile, as_utf8

_BATCHES_KEY = "batches_before"
_TRIAL_KEYS = {trial_field.name for trial_field in fields(Trial)} | {_BATCHES_KEY, checksums.KEY}
_COMPACT_JSON = json.JSONEncoder(separators=(",", ":"))
_Mark = TypeVar("_Mark", bound=Trial | Window)


@dataclass(frozen=True)
class StoredMarks(Generic[_Mark]):
    """What was read from a file of marks."""

    valid: list[_Mark] = field(default_factory=list)
    batches_before: list[int] = field(default_factory=list)
    """For each valid mark, how many batches of readings were on the disk when it was stored."""
    damaged_lines: list[int] = field(default_factory=list)
    """The numbers, from 1, of the lines that cannot be decoded or do not match their checksums."""


def marks_file_name(manifest: Manifest) -> str:
    """Return the name of a run's file of marks: a plan stores trials, and a recording stores windows."""
    return WINDOWS if manifest.plan is None else TRIALS


def mark_line(mark: Trial | Window, batches_before: int) -> bytes:
    """Encode a mark as a line of JSON, with a checksum and the number of batches of readings stored before it."""
    row = msgspec.to_builtins(mark)
    workload_values = row.pop("own", {})
    row = workload_values | row | {_BATCHES_KEY: batches_before}
    return _COMPACT_JSON.encode(checksums.with_checksum(row)).encode() + b"\n"


def read_marks(file: RunFile, kind: type[_Mark]) -> StoredMarks[_Mark]:
    """Read a file's valid marks, and note its damaged lines. A torn last line is dropped, and is no damage."""
    marks: StoredMarks[_Mark] = StoredMarks()
    if not file.path.exists():
        return marks
    for number, line in enumerate(as_utf8(file.read_bytes()).splitlines(keepends=True), start=1):
        if not line.strip():
            continue
        try:
            row = msgspec.json.decode(line, type=dict[str, Any])
            if not checksums.is_intact(row):
                raise msgspec.DecodeError("it does not match its checksum")
            marks.valid.append(decode_mark(row, kind))
            marks.batches_before.append(row.get(_BATCHES_KEY, 0))
        except checksums.JSON_ERRORS:
            if not is_torn(line):
                marks.damaged_lines.append(number)
    return marks


def decode_mark(row: dict[str, Any], kind: type[_Mark]) -> _Mark:
    """Convert a line's JSON to a trial or a window. The keys that `Trial` lacks are its workload's values."""
    if kind is Trial:
        row = row | {"own": {key: value for key, value in row.items() if key not in _TRIAL_KEYS}}
    return msgspec.convert(row, kind)


def is_torn(line: bytes) -> bool:
    """Whether a line lacks its line end, as the last one does if its writer was killed."""
    return not line.endswith((b"\n", b"\r"))
