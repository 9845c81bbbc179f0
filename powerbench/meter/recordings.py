"""Finds the runs that a process's windows are stored in: its own recordings, and those of its ancestors.

A child learns of a recording through its environment. That misses a worker that began earlier, and the children of a
fork server, so each recording also leaves a notice in a temporary folder, under its process's id.
"""

import json
import logging
import multiprocessing
import os
import platform
import tempfile
from contextlib import suppress
from pathlib import Path

from powerbench.core.clock import NS, Clock
from powerbench.store.files import safe_name
from powerbench.store.window_log import WindowLog

VARIABLE = "POWERBENCH_RECORDINGS"
NOTICE_S = 0.1
"""A process looks for notices at most this often. A new recording waits for as long, so that all have seen it."""
_PARENT_FIELD, _START_FIELD = 1, 19
"""The places of a process's parent and of its start time in /proc/PID/stat, after its name."""


class Recordings:
    """The logs that new windows go to. Threads must take turns in using it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._own: dict[Path, Path] = {}
        """The notice of each run that this process records."""
        self._logs: dict[Path, WindowLog] = {}
        self._current: tuple[WindowLog, ...] = ()
        self._looked_ns: int | None = None
        self._signs: object = None
        """What the environment and the folder of notices held when the logs were last chosen."""
        self._ancestors: set[str] | None = None
        self._folder: Path | None = None

    def current(self) -> tuple[WindowLog, ...]:
        """Return a log for each run that is being recorded."""
        now_ns = self._clock.now_ns()
        if self._looked_ns is None or now_ns - self._looked_ns > NOTICE_S * NS:
            self._looked_ns = now_ns
            signs = os.environ.get(VARIABLE), self._notice_names()
            if signs != self._signs:
                self._signs = signs
                self._open_logs({*self._own, *_still_recorded(_announced()), *self._of_ancestors(signs[1])})
        return self._current

    def begin(self, run: Path) -> None:
        """Have the windows of this process, and of all that descend from it, stored in a run."""
        notice = self._notices() / f"{_process_key(os.getpid())}.{os.urandom(4).hex()}"
        try:
            _post(notice, run)
        except OSError as error:
            message = "powerbench: windows of processes that began before the recording are not stored: %s"
            logging.getLogger("powerbench").warning(message, error)
            notice = Path()
        self._own[run] = notice
        _announce(_announced() | {run: notice})
        self._looked_ns = self._signs = None

    def end(self, run: Path) -> None:
        """Store no new windows in a run."""
        with suppress(OSError):
            self._own.pop(run).unlink()
        _announce({other: notice for other, notice in _announced().items() if other != run})
        self._looked_ns = self._signs = None
        self.current()

    def _open_logs(self, runs: set[Path]) -> None:
        """Have a log for each of these runs, and close any other."""
        for run in self._logs.keys() - runs:
            self._logs.pop(run).close()
        self._logs |= {run: WindowLog(run) for run in runs - self._logs.keys()}
        self._current = tuple(self._logs.values())

    def _notice_names(self) -> list[str]:
        """Return the names of the notices of every recording that this user is making on this host."""
        try:
            return os.listdir(self._notices())
        except OSError:
            return []

    def _of_ancestors(self, names: list[str]) -> list[Path]:
        """Return the runs of those notices that were left by a process which this one descends from."""
        if names and self._ancestors is None:
            self._ancestors = set(map(_process_key, _ancestor_pids()))
        runs = []
        for name in names:
            notice = self._notices() / name
            with suppress(OSError):
                if name.partition(".")[0] in (self._ancestors or ()) and _is_ours(notice):
                    runs.append(Path(os.fsdecode(notice.read_bytes())))
        return runs

    def _notices(self) -> Path:
        """Return this user's folder of notices on this host."""
        if self._folder is None:
            user = os.getuid() if hasattr(os, "getuid") else "user"
            try:
                temporary = Path(tempfile.gettempdir())
            except FileNotFoundError:
                # No folder takes a file, as on a full disk.
                temporary = Path(os.devnull)
            self._folder = temporary / f"powerbench-{user}-{safe_name(platform.node())}"
        return self._folder


def _post(notice: Path, run: Path) -> None:
    """Write a recording's notice in one step, and remove those of processes that were killed."""
    notice.parent.mkdir(mode=0o700, exist_ok=True)
    if not _is_ours(notice.parent):
        raise PermissionError(f"{notice.parent} belongs to another user")
    draft = notice.with_name(f".{notice.name}")
    draft.write_bytes(os.fsencode(run))
    draft.rename(notice)
    for other in notice.parent.glob("[0-9]*-[0-9]*.*"):
        pid = int(other.name.partition("-")[0])
        if other.stem != _process_key(pid):
            other.unlink(missing_ok=True)


def _is_ours(path: Path) -> bool:
    """Whether a file belongs to this user. Another's could send the windows anywhere."""
    return not hasattr(os, "getuid") or path.lstat().st_uid == os.getuid()


def _announced() -> dict[Path, Path]:
    """Return the runs that the environment names, each with its notice."""
    return {Path(run): Path(notice) for run, notice in json.loads(os.environ.get(VARIABLE) or "{}").items()}


def _announce(notices: dict[Path, Path]) -> None:
    """Name some runs in the environment, for the processes that start from now on."""
    if notices:
        os.environ[VARIABLE] = json.dumps({str(run): str(notice) for run, notice in notices.items()})
    else:
        os.environ.pop(VARIABLE, None)


def _still_recorded(notices: dict[Path, Path]) -> list[Path]:
    """Return the runs whose notice was not taken down. From a container or another host, no notice can be seen."""
    return [run for run, notice in notices.items() if os.path.exists(notice) or not os.path.isdir(notice.parent)]


def _ancestor_pids() -> list[int]:
    """Return the ids of the processes that this one descends from. Off Linux, only the nearest are known."""
    starter = multiprocessing.parent_process()
    pids = [os.getppid()]
    while (fields := _status_fields(pids[-1])) and int(fields[_PARENT_FIELD]) > 0:
        pids.append(int(fields[_PARENT_FIELD]))
    return [*pids, starter.pid] if starter is not None and starter.pid else pids


def _process_key(pid: int) -> str:
    """Return a text that stands for a process. On Linux it has the start time too, since ids are used again."""
    fields = _status_fields(pid)
    return f"{pid}-{fields[_START_FIELD]}" if fields else str(pid)


def _status_fields(pid: int) -> list[str]:
    """Return the fields after a process's name in /proc/PID/stat, or none if that cannot be read."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []
