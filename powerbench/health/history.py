"""A folder of nightly checks. Each host appends to a file of its own for each GPU, so NFS needs no locks."""

import os
import platform
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.health.history_file import STEP_S, HistoryFile, Line, read_file
from powerbench.health.nights import Accepted, Entry, Night
from powerbench.store.checksums import line_with_checksum
from powerbench.store.files import writing

_LARGEST_FILE, _TAIL = 64 << 20, 12_000
_RUN_NAME, _RUN_BYTES = r"(\d{8}-\d{6})-[0-9a-f]{6}", 256 << 10


def this_host() -> str:
    return printable(os.environ.get("SLURMD_NODENAME") or platform.node() or "unknown")


def folder_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", name)[:120]


@dataclass(frozen=True)
class GpuHistory:
    """One GPU's nights, oldest first, and the last time that its baseline was accepted."""

    nights: Sequence[Night]
    accepted: Accepted | None = None
    misdated: frozenset[float] = frozenset()
    """The times given to the nights that were stamped in the future."""
    end_is_lost: bool = False
    """Whether a later night may lie in what could not be read."""
    may_have_lost_a_fault: bool = False
    """Whether a damaged line since the last acceptance may have recorded a fault that would still stand."""

    @property
    def retired(self) -> bool:
        """Whether its absence was accepted. It is judged again if it comes back."""
        last = self.nights[-1] if self.nights else None
        return bool(last and last.status == "missing" and self.accepted and self.accepted.at >= last.at)


class History:
    """The folder of checks, which has a folder for each GPU.

    What cannot be written there goes to the folder `spare`, and is read with the rest. With `as_of`, the history is
    read as it was at that time.
    """

    def __init__(
        self, path: Path, must_exist: bool = True, spare: Path | None = None, as_of: float | None = None
    ) -> None:
        self.path, self.spare, self.as_of = path, spare, as_of
        self.damaged: list[str] = []
        """What was wrong in the files that were read."""
        self.write_error: str | None = None
        """Why something went to the spare folder."""
        if must_exist and not os.path.isdir(path):
            raise PowerbenchError(
                f"{path} is not a folder. `powerbench check --history {path}` starts a history there."
            )

    def create(self, spare: Path) -> None:
        """Makes the folder, and takes `spare` for what cannot be written there."""
        self.spare = spare
        try:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
        except PowerbenchError as error:
            self._spare_for(error)

    def gpus(self, host: str | None = None) -> list[str]:
        """The names of the GPUs' folders. With `host`, only those that it has checked."""
        found = set()
        for root in filter(None, (self.path, self.spare)):
            with suppress(OSError):
                found |= {file.parent.name for file in root.glob(f"*/{folder_name(host) if host else '*'}.jsonl")}
                if host is None:
                    found |= {folder.name for folder in root.iterdir() if _is_locked(folder)}
        return sorted(found)

    def last_seen_on(self, host: str) -> Iterator[Night]:
        """The latest night of each GPU that is still on this host, as far as the history knows."""
        for gpu in self.gpus(host):
            recent = self.read(gpu, recent=True)
            if recent.nights and recent.nights[-1].host == host and not recent.retired:
                yield recent.nights[-1]

    def read(self, gpu: str, recent: bool = False) -> GpuHistory:
        """A GPU's entries. With `recent`, only the last week or two of each file, and no damage is noted."""
        files = list(self._files(gpu, _TAIL if recent else _LARGEST_FILE))
        if not recent:
            self.damaged += (printable(each) for file in files for each in file.damaged)
        # A file may have been copied under another name.
        lines: dict[tuple[type, float], Line] = {}
        for line in sorted((line for file in files for line in file.lines), key=lambda line: line.entry.at):
            if self.as_of is None or line.entry.at <= self.as_of:
                lines.setdefault((type(line.entry), line.stamp), line)
        nights = [entry for entry, _, _ in lines.values() if isinstance(entry, Night)]
        accepted = next((entry for entry, _, _ in reversed(lines.values()) if isinstance(entry, Accepted)), None)
        misdated = frozenset(entry.at for entry, _, is_ahead in lines.values() if is_ahead and isinstance(entry, Night))
        newest = max((line.entry.at for file in files for line in file.lines[-1:]), default=0.0)
        accepted_at = accepted.at if accepted else 0.0
        return GpuHistory(
            nights,
            accepted,
            misdated,
            end_is_lost=any(file.lost_until > newest for file in files),
            may_have_lost_a_fault=any(file.fault_lost_until > accepted_at for file in files),
        )

    def append(self, gpu: str, entry: Entry) -> None:
        try:
            _append(self.path / folder_name(gpu), entry)
        except PowerbenchError as error:
            _append(self._spare_for(error) / folder_name(gpu), entry)

    def add_latest(self, night: Night) -> None:
        """Appends a night as its GPU's latest entry, even if this clock is behind the others."""
        recent = self.read(night.gpu, recent=True)
        latest = max((each.at for each in (*recent.nights[-1:], recent.accepted) if each), default=0.0)
        self.append(night.gpu, msgspec.structs.replace(night, at=max(night.at, latest + STEP_S)))

    def new_run(self, gpu: str) -> Path:
        """A place for tonight's run: in the history if that has room for one, and else in the spare folder."""
        root, folder = self.path, self.path / folder_name(gpu)
        try:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=folder / "runs" if (folder / "runs").exists() else folder) as probe:
                    probe.write(os.urandom(_RUN_BYTES))
                    probe.flush()
                    os.fsync(probe.fileno())
        except PowerbenchError as error:
            root = self._spare_for(error)
        return root / folder_name(gpu) / "runs" / f"{_stamp(time.time())}-{secrets.token_hex(3)}"

    def prune(self, before: float) -> tuple[int, int]:
        """Deletes the runs that were started earlier, and keeps their entries. Returns their number and their bytes."""
        count = size = 0
        for run in self.path.glob("*/runs/*"):
            if (named := re.fullmatch(_RUN_NAME, run.name)) and named[1] < _stamp(before) and not run.is_symlink():
                with writing(run), suppress(FileNotFoundError):
                    held = sum(file.stat().st_size for file in run.iterdir())
                    shutil.rmtree(run)
                    count, size = count + 1, size + held
        return count, size

    def _spare_for(self, error: PowerbenchError) -> Path:
        if self.spare is None:
            raise error
        self.write_error = self.write_error or printable(str(error))
        return self.spare

    def _files(self, gpu: str, most_bytes: int) -> Iterator[HistoryFile]:
        for folder in (root / folder_name(gpu) for root in (self.path, self.spare) if root):
            try:
                paths = sorted(path for path in folder.iterdir() if path.suffix == ".jsonl")
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                yield HistoryFile([], [f"{folder}: {error.strerror}"], time.time())
            else:
                yield from (read_file(path, most_bytes, self.as_of) for path in paths)


def _append(folder: Path, entry: Entry) -> None:
    path = folder / f"{folder_name(this_host())}.jsonl"
    with writing(path):
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            # A line that was torn must not take this one with it.
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(start + line_with_checksum(msgspec.json.encode(entry)) + b"\n")
            file.flush()
            os.fsync(file.fileno())


def _is_locked(folder: Path) -> bool:
    """Whether this may be a GPU's folder that we cannot look into. `lost+found` and `.snapshot` are no GPU's."""
    return folder.name == folder_name(folder.name) and folder.is_dir() and not os.access(folder, os.R_OK | os.X_OK)


def _stamp(seconds: float) -> str:
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime(max(seconds, 0)))
