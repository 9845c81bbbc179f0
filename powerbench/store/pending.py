"""Writes and reads readings.pending, a copy of the readings that a recording holds in memory for its next batch.

Batches are large, so that a long run is small and quick to open. This file lets a killed recording keep the readings
since its last batch. It is a series of records, and is written again from its start after each batch.
"""

import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from powerbench.store.files import PENDING, reading, write_all, writing
from powerbench.store.readings import Row

_CRC = struct.Struct("<I")
"""How a record starts: the CRC-32 of the rest of it."""
_HEAD = struct.Struct("<II")
"""What follows: the number of the batch that the readings wait for, and their length in bytes."""
_ROW = struct.Struct("<BqBd")


class PendingFile:
    """The open file of a recording's pending readings."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / PENDING
        self._batch_number = 0
        with writing(self._path):
            self.file = self._path.open("wb", buffering=0)

    def add(self, rows: Sequence[Row], batch_number: int) -> None:
        """Write readings that wait for this batch. They take the place of those that waited for an earlier one."""
        packed = b"".join(_ROW.pack(*row) for row in rows)
        record = _HEAD.pack(batch_number, len(packed)) + packed
        with writing(self._path):
            if batch_number != self._batch_number:
                # Truncating would make a network's file system wait for its server.
                self.file.seek(0)
                self._batch_number = batch_number
            write_all(self.file, _CRC.pack(zlib.crc32(record)) + record)

    def remove(self) -> None:
        """Close and delete the file, once all its readings are in batches. If it stays, readers ignore it."""
        with suppress(OSError):
            self.file.close()
            self._path.unlink()


def read_pending(folder: Path, batch_number: int) -> list[Row]:
    """Return the readings that waited for this batch, up to the first record that is torn or is another batch's."""
    path = folder / PENDING
    content = b""
    with reading(path), suppress(FileNotFoundError):
        content = path.read_bytes()
    rows: list[Row] = []
    start = 0
    while start + _CRC.size + _HEAD.size <= len(content):
        head_start = start + _CRC.size
        rows_start = head_start + _HEAD.size
        (crc,) = _CRC.unpack_from(content, start)
        number, length = _HEAD.unpack_from(content, head_start)
        end = rows_start + length
        if number != batch_number or crc != zlib.crc32(content[head_start:end]):
            break
        rows += _ROW.iter_unpack(content[rows_start:end])
        start = end
    return rows
