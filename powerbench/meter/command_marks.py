"""Stores the marks of a command under `exec`, and derives their results as `show` would."""

import platform
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from powerbench.core.run import Invocation
from powerbench.core.trace import Trace
from powerbench.core.window_table import ShareClaim
from powerbench.marks.watcher import MarksWatcher
from powerbench.marks.windows import MarkedWindows
from powerbench.meter.recorder import Recorder
from powerbench.meter.spool import ReadingSpool
from powerbench.report.marked_command import CommandWindows
from powerbench.results.recordings import live_recording
from powerbench.store.files import READINGS, RunFile
from powerbench.store.measured import read_measured
from powerbench.store.server_work import with_server_work
from powerbench.store.stored_run import StoredRun
from powerbench.store.window_log import WindowLog, WindowRow


@dataclass(frozen=True)
class _SpooledRun(StoredRun):
    """A recording whose readings are in a spool."""

    spool: ReadingSpool = field(kw_only=True)

    def chunks(self) -> Iterator[list[Trace]]:
        return self.spool.chunks()


class CommandMarks:
    """The table that a command's marks go to: in the run that is being stored, or else in a temporary folder.

    Enter it before the recorder, so that it gets every reading.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._spool = ReadingSpool(len(recorder.targets))
        self._cards = {target.device.card: index for index, target in enumerate(recorder.targets)}
        self._windows = MarkedWindows(self, tuple(self._cards))
        self._exits = ExitStack()
        self._folder: Path | None = None
        self._log: WindowLog | None = None
        self._notes: dict[str, None] = {}
        self._failure: str | None = None

    def __enter__(self) -> Self:
        self._recorder.also_keep = self._exits.enter_context(closing(self._spool)).add
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    def watcher(self) -> MarksWatcher:
        """Return a watcher for the marks of the command's next run."""
        return MarksWatcher(self._windows)

    def add_row(self, row: WindowRow, claim: ShareClaim) -> None:
        """Store a row, or a later version of one."""
        if log := self._opened_log():
            log.add_row(row, claim)

    def add_counts(self, number: int, amounts: Mapping[str, float]) -> None:
        """Add to the work that the window with this number has counted."""
        if log := self._opened_log():
            log.add_counts(number, amounts)

    def add_note(self, note: str) -> None:
        """Store a sentence that says what is left out, once however many runs repeat it."""
        if note not in self._notes and (log := self._opened_log()):
            self._notes[note] = None
            log.add_note(note)

    @property
    def failure(self) -> str | None:
        """A sentence on why marks that the command may have written have no results."""
        reason = self._failure or (self._folder and self._spool.failure)
        lost = "Marks and the server's counts" if self._recorder.manifest.metrics else "Marks"
        return f"{lost} cannot be shown, since no temporary file can be written: {reason}." if reason else None

    def result(self) -> CommandWindows:
        """Return the results of the marks, once the recording has ended."""
        if self._folder is None or self.failure:
            return CommandWindows(recording=None, failure=self.failure)
        recorder = self._recorder
        invocation = Invocation(recorder.start_ns, wall_offset_ns=0, host=platform.node(), versions={})
        run = _SpooledRun(
            path=self._folder,
            manifest=replace(recorder.manifest, stretches=(invocation,), failures=recorder.failures),
            trials=(),
            windows=tuple(recorder.windows),
            readings_file=RunFile(self._folder / READINGS),
            spool=self._spool,
        )
        log_folder = run.log_folder(self._cards, shift_ns=0)
        measured = with_server_work(read_measured(self._folder, [log_folder]), [(run, log_folder)])
        return CommandWindows(live_recording(replace(run, measured=measured)))

    def folder(self) -> Path | None:
        """Return the folder for marks and scrapes, once the recorder is entered. None if none can be made."""
        if self._folder is None and self._failure is None:
            try:
                self._folder = self._recorder.folder or Path(
                    self._exits.enter_context(tempfile.TemporaryDirectory(prefix="powerbench-windows-"))
                )
            except OSError as error:
                self._failure = error.strerror
        return self._folder

    def _opened_log(self) -> WindowLog | None:
        """Return the log, which is opened at the first mark, so that a command with none leaves no file."""
        if self._log is None and (folder := self.folder()):
            self._log = self._exits.enter_context(closing(WindowLog(folder, of_marks=True)))
        return self._log
