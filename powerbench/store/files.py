"""File operations that leave either the old content or the new, never a part."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable

MANIFEST, TRIALS, WINDOWS = "manifest.json", "trials.jsonl", "windows.jsonl"
READINGS, CROSSOVER = "readings.arrows", "crossover.json"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PowerbenchError(f"cannot read {path}: {error.strerror or error}") from error


def read_json_bytes(path: Path) -> bytes:
    """A text file's content as UTF-8, whatever encoding it was saved in."""
    from powerbench.core.text import decode

    with reading(path):
        return decode(path.read_bytes()).encode()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError as error:
        name = printable(error.object)
        raise PowerbenchError(f"cannot write {path}: it would hold {name}, which is not UTF-8. Rename that.") from error
    except OSError as error:
        raise PowerbenchError(f"cannot write {path}: {error.strerror or error}") from error


def check_unused(wanted: Path) -> None:
    with writing(wanted):
        if (wanted / MANIFEST).exists():
            raise PowerbenchError(f"{wanted} already holds a run, which is never overwritten. Choose another.")
        if wanted.exists() and (not wanted.is_dir() or any(wanted.iterdir())):
            raise PowerbenchError(f"{wanted} exists and is not an empty directory. Choose another.")


def new_directory(wanted: Path | None, name: str) -> Path:
    """Make a run's directory: `wanted`, which must be new or empty, or else a dated one under runs/."""
    if wanted is not None:
        check_unused(wanted)
        with writing(wanted):
            wanted.mkdir(parents=True, exist_ok=True)
        return wanted
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-" + re.sub(r"[^\w.-]", "_", name)[:60]
    paths = (Path("runs", stem if number == 1 else f"{stem}-{number}") for number in count(1))
    with writing(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                (path := next(paths)).mkdir()
                return path


def replace_file(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    with writing(path):
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            with suppress(OSError):
                temporary.unlink()


def write_output(path: Path, content: bytes) -> None:
    """Write a report or an export. It replaces an earlier one but never a file of a run."""
    with writing(path):
        if path.name in (MANIFEST, TRIALS, WINDOWS, READINGS, CROSSOVER) and path.exists():
            raise PowerbenchError(f"{path} is part of a run, which is never overwritten. Choose another name.")
        if path.exists() and not path.is_file():
            # Such as /dev/stdout, which must not be replaced.
            path.write_bytes(content)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, content)


def unused_name(path: Path) -> Path:
    names = (path if number == 1 else path.with_stem(f"{path.stem}-{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def write_keeping(path: Path, content: bytes) -> Path | None:
    """Write a file. One that is in the way is renamed as a numbered backup, whose path is returned."""
    kept = None
    if path.is_file():
        kept = next(name for number in count(1) if not (name := Path(f"{path}.~{number}~")).exists())
        with writing(kept):
            path.rename(kept)
    replace_file(path, content)
    return kept


class AppendOnly:
    """A file that grows by whole records. A record that does not fit is taken back."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with writing(path):
            self.file = path.open("ab", buffering=0)

    def lock(self) -> None:
        """Refuse a second writer. The lock ends with the process, however that ends."""
        from filelock import lock_descriptor

        # Some network file systems have no locks, and Windows' would keep readers out too.
        with suppress(OSError):
            if os.name == "posix" and not lock_descriptor(self.file.fileno(), blocking=False):
                raise PowerbenchError(f"another powerbench is still writing {self._path.parent}")

    def is_at(self, path: Path) -> bool:
        return os.path.exists(path) and os.path.samestat(os.fstat(self.file.fileno()), path.stat())

    def truncate(self, size: int) -> None:
        with writing(self._path):
            self.file.truncate(size)

    def append(self, record: bytes) -> None:
        with writing(self._path):
            size = self.file.seek(0, os.SEEK_END)
            try:
                rest = memoryview(record)
                while rest:
                    rest = rest[self.file.write(rest) :]
            except OSError:
                with suppress(OSError):
                    self.file.truncate(size)
                raise

    def sync(self) -> None:
        with writing(self._path):
            os.fsync(self.file.fileno())
