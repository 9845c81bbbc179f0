"""A log's lines, a few megabytes at a time, however it was saved."""

import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from powerbench.core.errors import LogError
from powerbench.core.text import encoding_of
from powerbench.core.trace import Ints

LONGEST_LINE = 1_000_000
MOST_LINES = 100_000_000
_MOST_EXPANSION, _ANY_GZIP_BYTES = 100, 500_000_000
_TELLING_BYTES = 128_000_000
"""So much of a gzip tells how far the rest expands."""
_CHUNK = 1 << 22
# A byte-order mark may lie inside appended logs, and be read as Windows-1252 there.
_PLAIN = {"\ufeff": "", "\xef\xbb\xbf": "", "\xa0": " ", "\u202f": " ", "\u2212": "-", "\xb5": "u", "\u03bc": "u"}
_PLAIN |= {"\uff08": "(", "\uff09": ")"}


@dataclass(frozen=True)
class Chunk:
    """Lines that follow one another."""

    lines: Any
    """An Arrow array of ASCII strings. Each ends in a space, where its newline was."""
    numbers: Ints
    ended: bool = True
    """False for a last line with no newline, which comes as a chunk of its own."""


def to_ascii(text: str) -> str:
    """Text with each letter beyond ASCII escaped, so that a letter is a byte."""
    if text.isascii():
        return text
    for letter, plain in _PLAIN.items():
        text = text.replace(letter, plain)
    return text.encode("ascii", "backslashreplace").decode()


def from_ascii(text: str) -> str:
    """Text with the letters that `to_ascii` escaped."""
    escape = r"\\(?:x([89a-f][0-9a-f])|u([0-9a-f]{4})|U(000[0-9a-f]{5}))"
    return re.sub(escape, lambda found: chr(int(found[1] or found[2] or found[3], 16)), text)


def chunks(path: Path) -> Iterator[Chunk]:
    """The lines of a file, or of the standard input for `-`."""
    rest, number = bytearray(), 1
    for block in _blocks(path):
        data = rest + block
        # A return at the very end may be the first half of a CRLF.
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        rest = data[end:]
        del data[end:]
        if data:
            chunk = _chunk(data, number)
            yield chunk
            number += len(chunk.lines)
        if len(rest) > LONGEST_LINE:
            raise _too_long(number)
        if number > MOST_LINES:
            raise _too_many()
    if rest:
        last = _chunk(rest + b"\n", number)
        yield Chunk(last.lines, last.numbers, ended=rest.endswith(b"\r"))


def _too_long(number: int) -> LogError:
    return LogError(f"line {number} is over 1 MB long, which is the limit")


def _too_many() -> LogError:
    return LogError(f"it has over {MOST_LINES:,} lines, which is the limit. Split it.")


def _too_large() -> LogError:
    return LogError(
        f"it expands over {_MOST_EXPANSION}-fold, which takes it past 500 MB, and that is the limit. Unzip it first."
    )


def _chunk(data: bytearray, number: int) -> Chunk:
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    letters = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(letters == 10)
    letters[ends] = 32
    offsets = np.append(0, ends + 1).astype(np.int32)
    if len(long := np.flatnonzero(np.diff(offsets) > LONGEST_LINE + 1)):
        raise _too_long(number + int(long[0]))
    lines = pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(letters))
    return Chunk(lines, np.arange(number, number + len(ends), dtype=np.int32))


def _blocks(path: Path) -> Iterator[bytes]:
    """The file's text in ASCII, unzipped if need be."""
    try:
        with ExitStack() as exits:
            file: Any = sys.stdin.buffer if str(path) == "-" else exits.enter_context(path.open("rb"))
            if file.peek(2)[:2] == b"\x1f\x8b":
                file = _unzipped(file, exits)
            block = _read(file)
            decoder = codecs.getincrementaldecoder(encoding_of(block))("replace")
            while block:
                yield to_ascii(decoder.decode(block)).encode()
                block = _read(file)
    except (OSError, zlib.error, UnicodeError) as error:
        raise LogError(f"it cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _unzipped(file: Any, exits: ExitStack) -> gzip.GzipFile:
    """A gzip's content. One that is small, or expands as few logs do, is first measured: that is quick."""
    if not file.seekable():
        shutil.copyfileobj(file, file := exits.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        file.seek(0)
    packed = file.seek(0, io.SEEK_END)
    file.seek(0)
    content = exits.enter_context(gzip.GzipFile(fileobj=file, mode="rb"))
    is_small, size, lines = _MOST_EXPANSION * packed < _ANY_GZIP_BYTES, 0, 0
    while block := _read(content):
        size += len(block)
        if not (swells := size > _MOST_EXPANSION * file.tell()) and not is_small:
            break
        if swells and size > _TELLING_BYTES and size * packed / file.tell() > _ANY_GZIP_BYTES:
            raise _too_large()
        if (lines := lines + int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10))) > MOST_LINES:
            raise _too_many()
    content.rewind()
    return content


def _read(file: io.BufferedIOBase) -> bytes:
    if not isinstance(file, gzip.GzipFile):
        return file.read(_CHUNK)
    parts, size = [], 0
    try:
        while size < _CHUNK and (part := file.read1(_CHUNK - size)):
            parts.append(part)
            size += len(part)
    except EOFError:
        # A logger that was killed leaves its gzip unfinished, with the last line cut like any other log's.
        pass
    packed: Any = file.fileobj
    if file.tell() > max(_ANY_GZIP_BYTES, _MOST_EXPANSION * packed.tell()):
        raise _too_large()
    return b"".join(parts)
