"""Reads a log's lines, a few megabytes at a time, however it was saved."""

import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from powerbench.core.errors import LogError
from powerbench.core.text import encoding_of
from powerbench.core.trace import Ints
from powerbench.importers.text.arrays import Strings, string_array

LARGEST_DOCUMENT = 128 << 20
"""Parsing JSON takes over ten times its size in memory."""
_LONGEST_LINE = 1_000_000
_MOST_LINES = 100_000_000
_MOST_EXPANSION, _ALWAYS_UNZIPPED_BYTES = 100, 500_000_000
"""A gzip is refused only if it passes both. Logs compress about tenfold, and a decompression bomb a thousandfold."""
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_SIZE = 1 << 22
"""Large enough that calls to Arrow cost nothing beside their work, and small beside the memory of a run."""
_LINES_PER_BATCH = 200
"""So many lines become Python strings at once, for callers that stop after the first few."""
_PLAIN_CHARACTERS = {
    # A byte-order mark may lie inside appended logs, and be decoded as Windows-1252 there.
    "\ufeff": "",
    "\xef\xbb\xbf": "",
    "\N{NO-BREAK SPACE}": " ",
    "\N{NARROW NO-BREAK SPACE}": " ",
    "\N{MINUS SIGN}": "-",
    "\N{MICRO SIGN}": "u",
    "\N{GREEK SMALL LETTER MU}": "u",
    "\N{FULLWIDTH LEFT PARENTHESIS}": "(",
    "\N{FULLWIDTH RIGHT PARENTHESIS}": ")",
}


class LogLine(NamedTuple):
    """One line of a log, without its newline."""

    number: int
    text: str
    may_be_cut: bool = False
    """Whether it is a last line that had no newline."""


@dataclass(frozen=True)
class LineChunk:
    """Many lines of a log, without their newlines. Iterating gives a `LogLine` for each."""

    texts: Strings
    numbers: Ints
    may_be_cut: bool = False
    """Whether it is a last line that had no newline. Such a line comes as a chunk of its own."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[LogLine]:
        for start in range(0, len(self), _LINES_PER_BATCH):
            batch = slice(start, start + _LINES_PER_BATCH)
            for number, text in zip(self.numbers[batch].tolist(), self.texts[batch].to_pylist(), strict=True):
                yield LogLine(number, text.rstrip() if self.may_be_cut else text, self.may_be_cut)

    def take(self, positions: Ints) -> "LineChunk":
        """Return the lines at these positions."""
        return replace(self, texts=self.texts.take(positions), numbers=self.numbers[positions])


def read_chunks(path: Path, is_document: Callable[[str], bool]) -> Iterator[LineChunk]:
    """Yield the lines of a file, or of the standard input for `-`, unzipped and decoded.

    A file whose start `is_document` accepts is yielded whole, as one line.
    """
    try:
        with ExitStack() as exits:
            file = _open_text(path, exits)
            first_number = 1
            while text := file.read(_CHUNK_SIZE) + file.readline(_LONGEST_LINE + 1):
                if first_number == 1 and is_document(text.removeprefix("\ufeff")):
                    yield _as_one_line(text + file.read(LARGEST_DOCUMENT))
                    return
                lines = _split_lines(text, first_number)
                ended = lines.texts[:-1]
                last = lines.texts[-1:]
                if len(ended):
                    yield LineChunk(ended, lines.numbers[:-1])
                if last[0].as_py():
                    yield LineChunk(last, lines.numbers[-1:], may_be_cut=True)
                first_number += len(ended)
                _check_line_count(first_number - 1)
    except (OSError, zlib.error, UnicodeError) as error:
        raise LogError(f"it cannot be read: {getattr(error, 'strerror', None) or error}") from error


def with_plain_characters(text: str) -> str:
    """Replace typographic spaces, signs and brackets by their ASCII forms, and drop byte-order marks."""
    for character, plain in _PLAIN_CHARACTERS.items():
        text = text.replace(character, plain)
    return text


def _as_one_line(text: str) -> LineChunk:
    """Return a whole document as a single line, and refuse one that is too large."""
    if len(text) > LARGEST_DOCUMENT:
        raise LogError(f"it is over {LARGEST_DOCUMENT >> 20} MiB, which is the limit for one reply. Save it in parts.")
    return LineChunk(string_array([text.replace("\ufeff", "")]), np.array([1]))


def _split_lines(text: str, first_number: int) -> LineChunk:
    """Split text at its newlines, and refuse a line that is too long. The last line is what follows the last one."""
    texts = pc.split_pattern(string_array([with_plain_characters(text)]), "\n").values
    numbers = np.arange(first_number, first_number + len(texts))
    too_long = numbers[np.asarray(pc.binary_length(texts)) > _LONGEST_LINE]
    if len(too_long):
        raise LogError(f"line {too_long[0]} is over 1 MB long, which is the limit")
    return LineChunk(texts, numbers)


def _check_line_count(count: int) -> None:
    """Refuse a log of too many lines."""
    if count > _MOST_LINES:
        raise LogError(f"it has over {_MOST_LINES:,} lines, which is the limit. Split it.")


def _open_text(path: Path, exits: ExitStack) -> io.TextIOWrapper:
    """Open a log as text with universal newlines. `exits` closes it."""
    file: Any = sys.stdin.buffer if str(path) == "-" else exits.enter_context(path.open("rb"))
    if file.peek().startswith(_GZIP_MAGIC):
        file = io.BufferedReader(_open_gzip(file, exits))
    # A buffer of its own lets the encoding be told from a whole chunk, also in a pipe.
    buffered = io.BufferedReader(file, _CHUNK_SIZE)
    return exits.enter_context(io.TextIOWrapper(buffered, encoding_of(buffered.peek()), errors="replace"))


class _GzipContent(io.RawIOBase):
    """The content of a gzip, as far as it goes: a logger that was killed leaves its gzip unfinished."""

    def __init__(self, packed: Any) -> None:
        packed.seek(0)
        self._gzip = gzip.GzipFile(fileobj=packed, mode="rb")

    def readable(self) -> bool:
        """Tell the io module that this stream can be read."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Unzip more content into a buffer, and return its size in bytes. It is 0 at the end."""
        try:
            return self._gzip.readinto1(buffer)
        except EOFError:
            return 0


def _open_gzip(packed: Any, exits: ExitStack) -> _GzipContent:
    """Open a gzip's content, after a first pass that refuses it if it expands past the limits."""
    if not packed.seekable():
        copy = exits.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(packed, copy)
        packed = copy
    most_bytes = max(_ALWAYS_UNZIPPED_BYTES, _MOST_EXPANSION * packed.seek(0, io.SEEK_END))
    content = io.BufferedReader(_GzipContent(packed))
    size_bytes = line_count = 0
    while block := content.read(_CHUNK_SIZE):
        size_bytes += len(block)
        line_count += block.count(b"\n")
        _check_line_count(line_count)
        if size_bytes > most_bytes:
            raise LogError(
                f"it expands over {_MOST_EXPANSION}-fold, which takes it past 500 MB, and that is the limit. "
                "Unzip it first."
            )
    return _GzipContent(packed)
