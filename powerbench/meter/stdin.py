"""Gives every run of a command the same standard input, or tells when that cannot be done."""

import os
import select
import stat
import sys
from contextlib import suppress
from typing import NamedTuple

_STDIN = 0


class _PipeState(NamedTuple):
    waiting_bytes: int
    is_at_end: bool


class RepeatedStdin:
    """Our standard input, which the command inherits. A file is rewound, and a pipe is watched without being read."""

    def __init__(self) -> None:
        self._offset: int | None = None
        self._pipe: _PipeState | None = None
        # A daemon may have no standard input at all.
        with suppress(OSError):
            mode = os.fstat(_STDIN).st_mode
            if stat.S_ISREG(mode):
                self._offset = os.lseek(_STDIN, 0, os.SEEK_CUR)
            elif sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
                self._pipe = _pipe_state()

    def rewind(self) -> bool:
        """Prepare the input for another run. Return False if the last run used up some of a pipe."""
        if self._offset is not None:
            os.lseek(_STDIN, self._offset, os.SEEK_SET)
        if self._pipe is None:
            return True
        before, now = self._pipe, _pipe_state()
        self._pipe = now
        # Input that came during the run was not waiting before it, and shows only by the pipe having ended since.
        return now.waiting_bytes >= before.waiting_bytes and now.is_at_end == before.is_at_end


def _pipe_state() -> _PipeState:
    import fcntl
    import termios

    is_readable = bool(select.select([_STDIN], [], [], 0)[0])
    waiting_bytes = int.from_bytes(fcntl.ioctl(_STDIN, termios.FIONREAD, bytes(4)), sys.byteorder)
    return _PipeState(waiting_bytes, is_at_end=is_readable and not waiting_bytes)
