"""Converts the files of a run in format 1 to the current format, in memory.

Format 1 has the same files, without checksums or recorded lengths. So no part of a damaged file is known to be valid,
and any damage but a torn tail is an error.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from powerbench.core.errors import PowerbenchError
from powerbench.core.run import Manifest, Trial, Window
from powerbench.store import batches, checksums, marks, readings
from powerbench.store.files import READINGS, RunFile, read_json_bytes, reading

_LONGEST_TORN_TAIL_BYTES = 1 << 20
"""A kill tears one batch of a few seconds' readings, which is far shorter than this."""
_PREFIX_BYTES = 8
"""An Arrow message starts with a marker and the length of its metadata, of four bytes each."""


def is_format_1(manifest: Manifest) -> bool:
    """Whether a manifest says that its run is stored in format 1."""
    return manifest.format == 1


def with_checksum_key(document: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest's JSON, with a null checksum added in format 1, so that its lack does not count as damage."""
    return {checksums.KEY: None} | document if document["format"] == 1 else document


def data_files(folder: Path, manifest: Manifest) -> tuple[RunFile, RunFile]:
    """Return a run's file of marks and its file of readings, in the current format. Nothing is written."""
    marks_path = folder / marks.marks_file_name(manifest)
    readings_path = folder / READINGS
    if not is_format_1(manifest):
        return RunFile(marks_path), RunFile(readings_path)
    # A writer stores the readings before their mark, so in this order every mark has its readings.
    old_marks = _read_marks(marks_path, Window if manifest.plan is None else Trial)
    # An import is written at once, so no kill can have torn it.
    messages = list(_read_messages(readings_path, may_be_torn=manifest.imported is None))
    lines = [marks.mark_line(mark, batches_before=len(messages)) for mark in old_marks]
    new_batches = [batches.with_checksum(message, number) for number, message in enumerate(messages)]
    return (
        RunFile(marks_path, converted=b"".join(lines)),
        RunFile(readings_path, converted=b"".join([readings.HEADER, *new_batches])),
    )


def _read_marks(path: Path, kind: type[Trial] | type[Window]) -> list[Trial | Window]:
    """Read every line of a file of marks but a torn last one."""
    old_marks: list[Trial | Window] = []
    for number, line in enumerate(read_json_bytes(path).splitlines(keepends=True), start=1):
        if not line.strip():
            continue
        try:
            row = msgspec.json.decode(line, type=dict[str, Any])
            old_marks.append(marks.decode_mark(row, kind))
        except checksums.JSON_ERRORS as error:
            if not marks.is_torn(line):
                raise PowerbenchError(f"{path} is damaged on line {number}: {error}") from error
    return old_marks


def _read_messages(path: Path, may_be_torn: bool) -> Iterator[bytes]:
    """Yield the Arrow message of each batch in a file of readings, once it has been seen to decode."""
    if not path.exists():
        raise PowerbenchError(f"{path} is missing. Copy the whole run directory.")
    with reading(path):
        content = path.read_bytes()
    source = pa.BufferReader(content)
    end = 0
    try:
        stream = readings.open_stream(source)
        start = source.tell()
        for batch in stream:
            batch.validate()
            if batch.schema != readings.SCHEMA or any(column.null_count for column in batch.columns):
                raise pa.ArrowInvalid("its columns are not those of readings")
            end = source.tell()
            # The batches that a later release appended have checksums, as do those of a migration that was stopped.
            yield batches.without_checksum(content[start:end])
            start = end
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if not (may_be_torn and _is_torn_tail(content, end)):
            raise PowerbenchError(f"{path} is damaged at byte {end}: {error}") from error


def _is_torn_tail(content: bytes, end: int) -> bool:
    """Whether the bytes from `end` on, which cannot be decoded, may be what a killed writer left of its last write."""
    header_bytes = len(readings.HEADER)
    if len(content) - end > _LONGEST_TORN_TAIL_BYTES:
        return False
    if end == 0 and not readings.HEADER.startswith(content[:header_bytes].rstrip(b"\0")):
        return False
    if len(content) <= header_bytes:
        return True
    # Batches start alike, so the first one's prefix shows whether another follows the one that cannot be decoded.
    prefix = content[: header_bytes + _PREFIX_BYTES][-_PREFIX_BYTES:]
    has_length = any(prefix[-4:])
    return not (has_length and prefix in content[max(end, header_bytes) + _PREFIX_BYTES :])
