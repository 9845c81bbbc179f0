"""Guards stdout and stderr, so that no odd character, full disk or closed pipe stops a command."""

import codecs
import io
import os
import sys
from typing import Any, TextIO

_ASCII_SPELLINGS = {
    "µ": "u",
    "±": "+/-",
    "×": "x",
    "³": "^3",
    "°": " ",
    "π": "pi",
    "−": "-",
    "Δ": "d",
    "²": "^2",
    "₁": "1",
    "₂": "2",
}
"""What to print for the symbols in our tables, where the stream's encoding lacks them."""


class _NeverFailingFile(io.FileIO):
    """A file whose writes never raise. It keeps the first error in `failure`, and discards what follows."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        """Write the bytes, or after an error pretend to, and return how many were taken."""
        if self.failure is None:
            try:
                return super().write(data)
            except OSError as error:
                self.failure = error
        return len(data)


def guard_streams() -> None:
    """Replace stdout and stderr, so that a command finishes its work whatever becomes of them."""
    codecs.register_error("powerbench", _replace_unencodable)
    sys.stdout, sys.stderr = _guarded(sys.stdout), _guarded(sys.stderr)


def flush_and_get_failure(stream: TextIO) -> OSError | None:
    """Flush a guarded stream, and return the first error in writing to it, or None if there was none."""
    stream.flush()
    raw = getattr(getattr(stream, "buffer", None), "raw", None)
    return raw.failure if isinstance(raw, _NeverFailingFile) else None


def _guarded(stream: TextIO | None) -> TextIO:
    """Return a stand-in for a standard stream that survives write errors and characters that it cannot encode."""
    if stream is None:
        # The command was started with it closed.
        return open(os.devnull, "w", encoding="utf-8", errors="powerbench")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.reconfigure(errors="powerbench")
    # A Windows console is no file, and a stream that a caller put in place is theirs.
    if stream.isatty() or stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    buffered = io.BufferedWriter(_NeverFailingFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffered, stream.encoding, stream.errors, line_buffering=True)


def _replace_unencodable(error: UnicodeError) -> tuple[str | bytes, int]:
    """Return what to write for a character that the stream's encoding lacks, and the position to go on from."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    if "\udc80" <= character <= "\udcff":
        # A byte of a file's name that is not UTF-8. Written as it came, the name still leads to the file.
        return character.encode(errors="surrogateescape"), error.start + 1
    return _ASCII_SPELLINGS.get(character, "?"), error.start + 1
