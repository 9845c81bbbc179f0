"""Starts the user's server, waits until it answers, and ends it with all its workers."""

import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.secret import API_KEY
from powerbench.llm.background import run_to_end
from powerbench.llm.client import UnreachableError, get

_START_S = 1800.0
"""A large model may take this long to be downloaded and loaded."""
_STOP_S = 20.0
"""A server that has not ended this long after it was asked to is killed."""
_POLL_S = 0.2
_LOG_TAIL_BYTES, _LOG_TAIL_LINES = 16_384, 12


def command_sha256(command: Sequence[str]) -> str | None:
    """Return the checksum by which a resumed run knows its server's command, or None if there is no command."""
    return hashlib.sha256(os.fsencode("\0".join(command))).hexdigest() if command else None


@contextmanager
def running_server(command: Sequence[str], url: str) -> Iterator[None]:
    """Run a command as the server at `url` for the length of the block. With no command, do nothing."""
    if not command:
        yield
        return
    if _status(url) is not None:
        raise PowerbenchError(f"a server already answers at {url}. End it, or leave out the command after --.")
    with tempfile.TemporaryFile("a+b") as log:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT, start_new_session=True
            )
        except OSError as error:
            raise PowerbenchError(f"cannot run {printable(command[0])}: {error.strerror}") from error
        try:
            _wait_until_ready(process, url, log)
            yield
        finally:
            _end(process)


def _status(url: str) -> int | None:
    """Return the HTTP status of the server's list of models, or None if nothing answers."""
    try:
        return run_to_end(get(f"{url}/models")).status
    except UnreachableError:
        return None


def _wait_until_ready(process: "subprocess.Popen[bytes]", url: str, log: IO[bytes]) -> None:
    """Wait until the server answers with a status below 500. llama.cpp answers 503 while it loads its model."""
    deadline_s = time.monotonic() + _START_S
    while (status := _status(url)) is None or status >= 500:
        if process.poll() is not None:
            raise PowerbenchError(f"the server ended with status {process.returncode} before it answered.{_tail(log)}")
        if time.monotonic() > deadline_s:
            raise PowerbenchError(f"the server did not answer at {url} within {_START_S:.0f} s.{_tail(log)}")
        time.sleep(_POLL_S)


def _tail(log: IO[bytes]) -> str:
    """Return the last lines that the server printed, to follow a message."""
    log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
    lines = log.read().decode(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
    return "".join(f"\n  {API_KEY.safe_line(line)}" for line in lines)


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Ask the server's process group to end, and then kill what is left of it, at once if the wait is interrupted."""
    try:
        _signal_group(process, kill=False)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_S)
    finally:
        _signal_group(process, kill=True)
        process.wait()


def _signal_group(process: "subprocess.Popen[bytes]", kill: bool) -> None:
    """Send SIGTERM or SIGKILL to a process and its workers. Windows can only end the process itself."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL if kill else signal.SIGTERM)
