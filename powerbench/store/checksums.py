"""Adds to JSON objects a checksum of their own content, and verifies it."""

import json
import zlib
from pathlib import Path
from typing import Any

import msgspec

from powerbench.core.errors import PowerbenchError

KEY = "crc32"
JSON_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""What decoding a damaged JSON file can raise."""
_LINE_KEY = f',"{KEY}":"'.encode()
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


class Versioned(msgspec.Struct):
    """The format number of a stored file, which is read first since the rest depends on it."""

    format: int


def with_checksum(stored: object) -> dict[str, Any]:
    """Return an object as the dict that its JSON decodes to, with its checksum as the last key."""
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(stored))
    return document | {KEY: _checksum(document)}


def is_intact(document: dict[str, Any]) -> bool:
    """Whether a decoded object matches its checksum. Encoding, spacing and the order of keys do not count."""
    return document.get(KEY) == _checksum({key: value for key, value in document.items() if key != KEY})


def was_changed(document: dict[str, Any]) -> bool:
    """Whether an object has a checksum that it does not match. One that is null says that an edit was meant."""
    return document.get(KEY) is not None and not is_intact(document)


def refuse_if_changed(path: Path, document: dict[str, Any]) -> None:
    """Raise a PowerbenchError if the object that was read from `path` has a checksum that it does not match."""
    if was_changed(document):
        raise PowerbenchError(f"{path} is damaged: it does not match its checksum. If you edited it, delete `{KEY}`.")


def as_file(stored: object) -> bytes:
    """Encode an object with its checksum as indented JSON, for a file that people may read."""
    return msgspec.json.format(msgspec.json.encode(with_checksum(stored))) + b"\n"


def line_with_checksum(line: bytes) -> bytes:
    """Add to one line of JSON a checksum of its bytes, which is far quicker to verify than one of its content."""
    unclosed = line[:-1]
    return b'%b%b%08x"}' % (unclosed, _LINE_KEY, zlib.crc32(unclosed))


def line_was_changed(line: bytes) -> bool:
    """Whether a line has a checksum from `line_with_checksum` that its bytes no longer match."""
    start, key, end = line.rstrip().rpartition(_LINE_KEY)
    return bool(key) and end != b'%08x"}' % zlib.crc32(start.lstrip())


def _checksum(document: dict[str, Any]) -> str:
    """Return the CRC-32, in hex, of an object as compact ASCII JSON with sorted keys."""
    return f"{zlib.crc32(_CANONICAL.encode(document).encode()):08x}"
