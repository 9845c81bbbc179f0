"""Adds a checksum to each batch of readings, and finds the valid batches of a file that may be damaged.

The checksum and the batch's number and length form a block in the padding of an Arrow message's metadata, so any Arrow
reader passes over them.
"""

import struct
import zlib
from typing import BinaryIO, NamedTuple

from powerbench.store.files import RunFile

_MAGIC = b"pbseal\r\n"
_PREFIX = struct.Struct("<iI")
"""How an Arrow message starts: -1, and the length of its metadata."""
_FIELDS = struct.Struct("<8sIII")
"""A checksum block before its CRC-32: the magic, the batch's number, the block's offset and the batch's length."""
_CRC_BYTES = 4
_BLOCK_BYTES = _FIELDS.size + _CRC_BYTES
_LONGEST_BATCH_BYTES = 64 << 20
"""A block that states a greater length is damaged. No batch comes near it, and it bounds what one read can take."""
_SEARCH_BYTES = 2048
"""How much is read at a time in search of the next block, which lies a few hundred bytes into its batch."""


class Batch(NamedTuple):
    """A batch that matches its checksum: its number from 0, and the offsets of its start and end in the file."""

    number: int
    start: int
    end: int


def with_checksum(message: bytes, number: int) -> bytes:
    """Return an Arrow message with a checksum block added, which makes it batch `number` of its file."""
    marker, metadata_bytes = _PREFIX.unpack_from(message)
    block_offset = _PREFIX.size + metadata_bytes
    head = _PREFIX.pack(marker, metadata_bytes + _BLOCK_BYTES) + message[_PREFIX.size : block_offset]
    head += _FIELDS.pack(_MAGIC, number, block_offset, len(message) + _BLOCK_BYTES)
    body = memoryview(message)[block_offset:]
    return b"".join((head, _crc32(head, body), body))


def without_checksum(message: bytes) -> bytes:
    """Return an Arrow message with its checksum block taken out, if it has one."""
    marker, metadata_bytes = _PREFIX.unpack_from(message)
    body_offset = _PREFIX.size + metadata_bytes
    block_offset = body_offset - _BLOCK_BYTES
    if not message.startswith(_MAGIC, block_offset):
        return message
    prefix = _PREFIX.pack(marker, metadata_bytes - _BLOCK_BYTES)
    return prefix + message[_PREFIX.size : block_offset] + message[body_offset:]


def valid_batches(readings_file: RunFile) -> list[Batch]:
    """Return the batches of a file that match their checksums, without any that repeats an earlier one."""
    if not readings_file.path.exists():
        return []
    batches: list[Batch] = []
    with readings_file.open() as file:
        block_start = _find_block(file, 0)
        while block_start is not None:
            batch = _verified_batch(file, block_start)
            if batch is not None and (not batches or batch.number > batches[-1].number):
                batches.append(batch)
                block_start = _find_block(file, batch.end)
            else:
                block_start = _find_block(file, block_start + 1)
    return batches


def _find_block(file: BinaryIO, offset: int) -> int | None:
    """Return where the first checksum block from `offset` on starts, or None if there is none."""
    while True:
        file.seek(offset)
        data = file.read(_SEARCH_BYTES)
        if len(data) < _FIELDS.size:
            return None
        if _MAGIC in data:
            return offset + data.index(_MAGIC)
        # The reads overlap, since the magic may lie across two of them.
        offset += len(data) - len(_MAGIC)


def _verified_batch(file: BinaryIO, block_start: int) -> Batch | None:
    """Return the batch that a checksum block describes, or None if its bytes do not match the checksum."""
    file.seek(block_start)
    _, number, block_offset, length = _FIELDS.unpack(file.read(_FIELDS.size).ljust(_FIELDS.size, b"\0"))
    if block_offset > block_start or not block_offset + _BLOCK_BYTES <= length <= _LONGEST_BATCH_BYTES:
        return None
    start = block_start - block_offset
    file.seek(start)
    data = memoryview(file.read(length))
    crc_start = block_offset + _FIELDS.size
    crc_end = crc_start + _CRC_BYTES
    if data[crc_start:crc_end] != _crc32(data[:crc_start], data[crc_end:]):
        return None
    return Batch(number, start, start + length)


def _crc32(head: bytes | memoryview, body: memoryview) -> bytes:
    """Return the CRC-32 of a batch, from the bytes before and after the place where it is stored."""
    return zlib.crc32(body, zlib.crc32(head)).to_bytes(_CRC_BYTES, "little")
