"""Makes the file that a command appends its marks to, and reads it as it grows.

It is a plain file, since a pipe or a socket would block its writer when full, and kill it once the reader had gone.
"""

import os
import tempfile
import threading
from contextlib import suppress
from typing import Self

from powerbench.core.clock import HostClock, Span, wall_offset_ns
from powerbench.marks import VARIABLE
from powerbench.marks.lines import LONGEST_LINE, MarkTime
from powerbench.marks.windows import CLOCKS_AGREE_NS, MarkedWindows

_LOOK_EVERY_S = 0.005
"""This times a line to within 2.5 ms, which is an eighth of the time between two samples of the quickest sensor."""
_CHUNK_BYTES = 1 << 16
_CHECKED_BYTES = 64
"""So many of the bytes last read are read again, to see that the file was not overwritten."""


class MarksWatcher:
    """While it is entered, hands the lines of a new file of marks to `windows`. It serves one run of a command."""

    def __init__(self, windows: MarkedWindows) -> None:
        self._windows = windows
        self._clock = HostClock()
        self._path = os.devnull
        self._thread: threading.Thread | None = None
        self._ended = threading.Event()
        self._ending = threading.Lock()
        self._end_ns: int | None = None
        self._read_bytes = 0
        self._last_bytes = b""
        self._unfinished_line = b""

    def __enter__(self) -> Self:
        self._wall_offset_ns = wall_offset_ns(self._clock)
        self._start_ns = self._looked_ns = self._clock.now_ns()
        try:
            # It has no folder of its own, so a writer that outlives us can still open the path.
            self._descriptor, self._path = tempfile.mkstemp(prefix="powerbench-marks-")
        except OSError as error:
            self._windows.add_note(f"Any marks are lost, since no temporary file can be made: {error.strerror}.")
        else:
            self._thread = threading.Thread(target=self._watch, name="powerbench-marks", daemon=True)
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()
        if self._thread is not None:
            self._thread.join()
            os.close(self._descriptor)
            with suppress(OSError):
                os.unlink(self._path)

    @property
    def environment(self) -> dict[str, str]:
        """The command's environment: ours, with the path to write marks to."""
        return {**os.environ, VARIABLE: self._path}

    def begin(self) -> int:
        """Take the command to start now, and return that time. No mark gets an earlier one."""
        self._start_ns = self._clock.now_ns()
        return self._start_ns

    def end(self) -> int:
        """Take the command to have ended now, and return that time. No mark gets a later one."""
        with self._ending:
            if self._end_ns is None:
                self._end_ns = self._clock.now_ns()
        self._ended.set()
        return self._end_ns

    def _now_ns(self) -> int:
        """Return the time, which stands still once the command has ended."""
        with self._ending:
            return self._end_ns or self._clock.now_ns()

    def _watch(self) -> None:
        """Look for new lines until the command has ended, and once more then."""
        try:
            while not self._ended.wait(_LOOK_EVERY_S):
                self._look()
            self._look()
            if not os.fstat(self._descriptor).st_nlink:
                self._windows.add_note("Marks may be lost, since their file was removed or replaced.")
        except OSError as error:
            self._windows.add_note(f"Marks are lost, since their file cannot be read: {error.strerror}.")
        self._windows.end_file(self._unfinished_line)

    def _look(self) -> None:
        """Read the lines that are new. They were written since the last look, and are timed halfway between the two."""
        earliest_ns, self._looked_ns = self._looked_ns, self._now_ns()
        size = os.fstat(self._descriptor).st_size
        latest_ns = self._now_ns()
        if self._last_bytes and self._read(self._read_bytes - len(self._last_bytes)) != self._last_bytes:
            self._windows.add_note("Marks may be lost, since their file was overwritten. Append to it, as with >>.")
            self._read_bytes, self._last_bytes, self._unfinished_line = 0, b"", b""
        if size <= self._read_bytes:
            return
        # The wall clock may have been set since. A smaller change is only the noise of reading two clocks.
        offset_ns = wall_offset_ns(self._clock)
        if abs(offset_ns - self._wall_offset_ns) > CLOCKS_AGREE_NS:
            self._wall_offset_ns = offset_ns
        earliest_ns = max(earliest_ns, self._start_ns)
        seen = MarkTime((earliest_ns + latest_ns) // 2, (latest_ns - earliest_ns) // 2)
        span = Span(self._start_ns, latest_ns)
        while chunk := self._read(self._read_bytes, min(size, self._read_bytes + _CHUNK_BYTES)):
            self._read_bytes += len(chunk)
            self._last_bytes = (self._last_bytes + chunk)[-_CHECKED_BYTES:]
            *lines, rest = (self._unfinished_line + chunk).split(b"\n")
            self._unfinished_line = rest[: LONGEST_LINE + 1]
            for line in lines:
                self._windows.add_line(line, seen, span, self._wall_offset_ns)

    def _read(self, start: int, end: int | None = None) -> bytes:
        """Return the file's bytes from `start` to `end`, or to the end of those that were read before."""
        os.lseek(self._descriptor, start, os.SEEK_SET)
        return os.read(self._descriptor, (self._read_bytes if end is None else end) - start)
