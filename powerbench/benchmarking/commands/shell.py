"""Runs a cell's command once in a shell, and tells which span of that run is to be measured."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from powerbench.benchmarking.commands.cell import CommandCell
from powerbench.benchmarking.commands.marked import RunMarks
from powerbench.benchmarking.commands.parameters import shell_script, variables_of
from powerbench.core.clock import HostClock, Span
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.marks import VARIABLE
from powerbench.marks.watcher import MarksWatcher
from powerbench.marks.windows import MarkedWindows
from powerbench.store.files import writing

_STDERR_BYTES = 300
"""A failure quotes this much of the end of the command's stderr."""
_GRACE_S = 2.0
"""A command that is told to stop has this long before it is killed."""


class CommandFailedError(PowerbenchError):
    """A command did not do its work, or did not mark it as it was asked to."""


@dataclass(frozen=True)
class FinishedRun:
    """One run of a command that succeeded."""

    whole: Span
    measured: Span
    count: float | None = None
    """The work that it counted in the measured span, in the unit of --per."""
    flags: tuple[Flag, ...] = ()
    marks_note: str | None = None


def reads_marks(cell: CommandCell) -> bool:
    """Whether a cell's results depend on its command's marks."""
    return cell.command_options.window is not None or cell.options.per is not None


def run_once(cell: CommandCell) -> FinishedRun:
    """Run a cell's command to its end, timed by the host's clock. Raise CommandFailedError if it fails."""
    with writing(Path("a temporary file")), tempfile.TemporaryFile() as stderr:
        if not reads_marks(cell):
            environment = {**os.environ, VARIABLE: os.devnull}
            start_ns = HostClock.now_ns()
            _run_in_shell(cell, environment, stderr)
            whole = Span(start_ns, HostClock.now_ns())
            return FinishedRun(whole, measured=whole)
        marks = RunMarks()
        with MarksWatcher(MarkedWindows(marks, cards=())) as watcher:
            environment = watcher.environment
            start_ns = watcher.begin()
            _run_in_shell(cell, environment, stderr)
            whole = Span(start_ns, watcher.end())
    try:
        return _by_marks(cell, whole, marks)
    except PowerbenchError as error:
        raise CommandFailedError(str(error)) from None


def _by_marks(cell: CommandCell, whole: Span, marks: RunMarks) -> FinishedRun:
    """Return a run with the window and the count that the cell asks for."""
    name, unit = cell.command_options.window, cell.options.per
    window = None if name is None else marks.only_window(name)
    return FinishedRun(
        whole=whole,
        measured=Span(window.start_ns, window.end_ns) if window else whole,
        count=None if unit is None else marks.count(unit, window),
        flags=(*(window.kind.flags if window else ()), *([Flag.LINES_SKIPPED] if marks.notes else ())),
        marks_note=next(iter(marks.notes), None),
    )


def _run_in_shell(cell: CommandCell, environment: Mapping[str, str], stderr: IO[bytes]) -> None:
    """Run the command with no input, and throw its output away. If we are stopped, so is all that it started."""
    try:
        # In a session of its own, a Ctrl-C reaches only us, and is never taken for a failure of the command.
        shell = subprocess.Popen(
            ["/bin/sh", "-c", "--", shell_script(cell.command, dict(cell.values))],
            cwd=cell.command_options.directory,
            env={**environment, **variables_of(cell.values)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )
    except OSError as error:
        raise PowerbenchError(f"cannot start a shell in {cell.command_options.directory}: {error.strerror}") from error
    try:
        status = shell.wait()
    except BaseException:
        _stop(shell)
        raise
    if status:
        ending = f"exit status {status}" if status > 0 else f"ended by signal {-status}"
        stderr.seek(max(stderr.seek(0, os.SEEK_END) - _STDERR_BYTES, 0))
        last_words = stderr.read(_STDERR_BYTES).decode(errors="replace").strip()
        raise CommandFailedError(f"{ending}: {last_words}" if last_words else ending)


def _stop(shell: "subprocess.Popen[bytes]") -> None:
    """Ask a shell and the processes of its group to end, and kill those that are left once it has, or after a while."""
    try:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(shell.pid, signal.SIGTERM)
            shell.wait(_GRACE_S)
    finally:
        with suppress(OSError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
