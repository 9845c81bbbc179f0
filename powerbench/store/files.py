"""The names of a run's files, and file operations that leave either the old content or the new, never a part."""

import errno
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import BinaryIO

from powerbench.core.errors import DiskError, PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.process_state import own_path

MANIFEST = "manifest.json"
TRIALS = "trials.jsonl"
WINDOWS = "windows.jsonl"
READINGS = "readings.arrows"
PENDING = "readings.pending"
CROSSOVER = "crossover.json"
_READ_BUFFER_BYTES = 1 << 18
"""It holds many batches of readings, so that seeking from one to the next seldom takes a system call."""
_LONGEST_NAME = 60
"""How many characters of a plan's name go into the name of its run's directory."""
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
"""These tell of a disk that is full, over quota, at its limit for one file, or failing."""


@dataclass(frozen=True)
class RunFile:
    """One of a run's files, to be read in the current format."""

    path: Path
    converted: bytes | None = field(default=None, repr=False)
    """What a migration made of the file in memory. If it is given, it is read in place of what is on the disk."""

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the content for reading. An OSError in the block becomes a PowerbenchError that names the file."""
        if self.converted is not None:
            yield io.BytesIO(self.converted)
            return
        with reading(self.path), self.path.open("rb", buffering=_READ_BUFFER_BYTES) as file:
            yield file

    def read_bytes(self) -> bytes:
        """Return the whole content."""
        with self.open() as file:
            return file.read()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into a PowerbenchError that says why `path` cannot be read."""
    try:
        yield
    except OSError as error:
        raise PowerbenchError(f"cannot read {path}: {error.strerror or error}") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError or an encoding error in the block into a PowerbenchError on why `path` cannot be written.

    It is a DiskError if the cause is the disk, and not the path.
    """
    try:
        yield
    except UnicodeEncodeError as error:
        name = printable(error.object)
        raise PowerbenchError(f"cannot write {path}: it would hold {name}, which is not UTF-8. Rename that.") from error
    except OSError as error:
        kind = DiskError if error.errno in _DISK_ERRORS else PowerbenchError
        raise kind(f"cannot write {path}: {error.strerror or error}") from error


def read_json_bytes(path: Path) -> bytes:
    """Return a text file's content as UTF-8, whatever encoding it was saved in."""
    with reading(path):
        return as_utf8(path.read_bytes())


def as_utf8(text: bytes) -> bytes:
    """Detect the encoding of some text, and return the text in UTF-8."""
    from powerbench.core.text import decode

    return decode(text).encode()


def check_unused(wanted: Path) -> None:
    """Raise a PowerbenchError unless a new run may go to this path: it is an empty directory, or does not exist."""
    with writing(wanted):
        if (wanted / MANIFEST).exists():
            raise already_holds_a_run(wanted)
        if wanted.exists() and (not wanted.is_dir() or any(wanted.iterdir())):
            raise PowerbenchError(f"{wanted} exists and is not an empty directory. Choose another.")


def already_holds_a_run(folder: Path) -> PowerbenchError:
    """Return the error that refuses to store a run in a folder that holds another."""
    return PowerbenchError(f"{folder} already holds a run, which is never overwritten. Choose another.")


def dated_path(name: str) -> Path:
    """Return the path under runs/ for a run that starts now, and for which the user named no directory."""
    return Path("runs", f"{datetime.now():%Y%m%d-%H%M%S}-{safe_name(name)[:_LONGEST_NAME]}")


def new_directory(wanted: Path | None, name: str) -> Path:
    """Make a run's directory: `wanted`, which must be new or empty, or else a dated one under runs/."""
    if wanted is not None:
        wanted = own_path(wanted)
        check_unused(wanted)
        with writing(wanted):
            wanted.mkdir(parents=True, exist_ok=True)
        return wanted
    dated = own_path(dated_path(name))
    paths = (dated if number == 1 else Path(f"{dated}-{number}") for number in count(1))
    with writing(dated.parent):
        dated.parent.mkdir(exist_ok=True)
        return next(path for path in paths if make_if_absent(path))


def make_if_absent(folder: Path) -> bool:
    """Make a directory, and return whether this call made it. Of several processes that try, just one does."""
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def safe_name(text: str) -> str:
    """Return text as a file name, with `_` for every character but letters, digits, dots and hyphens."""
    return re.sub(r"[^\w.-]", "_", text)


def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically, whether or not it exists."""
    with replacing(path, content):
        pass


@contextmanager
def replacing(path: Path, content: bytes) -> Iterator[Path]:
    """Write `content` to a temporary file, yield that file's path, and rename it to `path` when the block ends."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    with writing(path):
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield temporary
            temporary.replace(path)
        finally:
            with suppress(OSError):
                temporary.unlink()


def sync_folder(folder: Path) -> None:
    """Make the renames in a folder so far outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_output(path: Path, content: bytes) -> None:
    """Write a report or an export. It replaces an earlier one but never a file of a run."""
    with writing(path):
        if path.name in (MANIFEST, TRIALS, WINDOWS, READINGS, PENDING, CROSSOVER) and path.exists():
            raise PowerbenchError(f"{path} is part of a run, which is never overwritten. Choose another name.")
        if path.exists() and not path.is_file():
            # Such as /dev/stdout, which must not be replaced.
            path.write_bytes(content)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, content)


def unused_name(path: Path) -> Path:
    """Return `path` if nothing is there, or else the first free name with -2, -3 and so on before its suffix."""
    names = (path if number == 1 else path.with_stem(f"{path.stem}-{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def write_keeping(path: Path, content: bytes) -> Path | None:
    """Write a file. One that is in the way is renamed as a numbered backup, whose path is returned."""
    backup = None
    if path.is_file():
        names = (Path(f"{path}.~{number}~") for number in count(1))
        backup = next(name for name in names if not name.exists())
        with writing(backup):
            path.rename(backup)
    replace_file(path, content)
    return backup


@contextmanager
def writer_lock(path: Path) -> Iterator[None]:
    """Hold the lock of `AppendOnly.lock` on a file that exists, during the block."""
    if os.name != "posix":
        # There is no lock to hold, and Windows cannot rename a file that is open.
        yield
        return
    with writing(path):
        file = path.open("r+b", buffering=0)
    with file:
        _lock(file, path)
        # If another writer has replaced the file since it was opened, its lock is free but keeps nobody out.
        if not _is_at(file, path):
            raise _another_writer(path)
        yield


def _lock(file: BinaryIO, path: Path) -> None:
    """Lock the file that was opened at `path`, or raise a PowerbenchError if another writer has it."""
    from filelock import lock_descriptor

    # Some network file systems have no locks, and Windows' would keep readers out too.
    if os.name != "posix":
        return
    with suppress(OSError):
        if not lock_descriptor(file.fileno(), blocking=False):
            raise _another_writer(path)


def _another_writer(path: Path) -> PowerbenchError:
    """Return the error that refuses a second writer of the run that holds this file."""
    return PowerbenchError(f"another powerbench is still writing {path.parent}")


def _is_at(file: BinaryIO, path: Path) -> bool:
    """Whether `path` names the very file that is open."""
    return os.path.exists(path) and os.path.samestat(os.fstat(file.fileno()), path.stat())


def write_all(file: BinaryIO, content: bytes) -> None:
    """Write all of `content` to a file with no buffer, which may take only a part of it at a time."""
    unwritten = memoryview(content)
    while unwritten:
        unwritten = unwritten[file.write(unwritten) :]


class AppendOnly:
    """A file that grows by whole records. A record that does not fit is taken back."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with writing(path):
            self.file = path.open("ab", buffering=0)

    def lock(self) -> None:
        """Become the file's only writer, or raise a PowerbenchError. The lock ends with the process at the latest."""
        _lock(self.file, self._path)

    def is_at(self, path: Path) -> bool:
        """Whether `path` names this very file, which it does not once the file is moved or replaced."""
        return _is_at(self.file, path)

    def truncate(self, size: int) -> None:
        """Cut the file to `size` bytes."""
        with writing(self._path):
            self.file.truncate(size)

    def append(self, record: bytes) -> None:
        """Add a record at the end of the file: all of it, or after an error none of it."""
        with writing(self._path):
            size = self.file.seek(0, os.SEEK_END)
            try:
                write_all(self.file, record)
            except OSError:
                with suppress(OSError):
                    self.file.truncate(size)
                raise

    def sync(self) -> None:
        """Wait until what was appended is on the disk."""
        with writing(self._path):
            os.fsync(self.file.fileno())
