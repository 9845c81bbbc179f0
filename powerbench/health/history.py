"""Reads and writes a history: a folder of nightly checks.

Each host appends to a file of its own for each GPU, so NFS needs no locks.
"""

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
from powerbench.health.history_file import ORDERING_STEP_S, DatedEntry, HistoryFile, read_file
from powerbench.health.nights import Accepted, Entry, Night
from powerbench.store.checksums import line_with_checksum
from powerbench.store.files import writing

_MOST_READ_BYTES = 64 << 20
"""How much of the end of a file is read, which bounds the memory that a damaged one can take."""
_RECENT_BYTES = 12_000
"""The end of a file that holds its last week or two."""
_RUN_NAME = re.compile(r"(?P<started>\d{8}-\d{6})-[0-9a-f]{6}")
_RUN_ROOM_BYTES = 256 << 10
"""The free space that a history must have to take a run, which is about 45 kB."""
_LONGEST_NAME = 120
"""How many characters of a GPU's or a host's name go into a file's name."""


def this_host() -> str:
    """Return this node's name in a history: Slurm's name for it if there is one, and else its host name."""
    return printable(os.environ.get("SLURMD_NODENAME") or platform.node() or "unknown")


def folder_name(name: str) -> str:
    """Return a GPU's or a host's name as a file name that is ASCII, short, and not hidden."""
    return re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", name)[:_LONGEST_NAME]


@dataclass(frozen=True)
class GpuHistory:
    """One GPU's nights, oldest first, and the last time that it was accepted."""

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
        """Whether the GPU went missing and that was accepted. It is judged again if it comes back."""
        if not self.nights or self.accepted is None:
            return False
        last = self.nights[-1]
        return last.status == "missing" and self.accepted.at >= last.at


class History:
    """The folder of checks, which has a folder for each GPU.

    What cannot be written there goes to the folder `spare`, and is read with the rest. With `as_of`, in seconds since
    1970, the history is read as it was at that time.
    """

    def __init__(
        self, path: Path, must_exist: bool = True, spare: Path | None = None, as_of: float | None = None
    ) -> None:
        self.path = path
        self.spare = spare
        self.as_of = as_of
        self.damaged: list[str] = []
        """What was wrong in the files that were read."""
        self.write_error: str | None = None
        """Why something went to the spare folder."""
        if must_exist and not os.path.isdir(path):
            raise PowerbenchError(
                f"{path} is not a folder. `powerbench check --history {path}` starts a history there."
            )

    def create(self, spare: Path) -> None:
        """Make the history's folder if it is not there, and use `spare` for what cannot be written to it."""
        self.spare = spare
        try:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
        except PowerbenchError as error:
            self._fall_back_to_spare(error)

    def gpus(self, host: str | None = None) -> list[str]:
        """Return the names of the GPUs' folders. With `host`, only those of the GPUs that it has checked."""
        pattern = f"*/{folder_name(host) if host else '*'}.jsonl"
        names = set()
        for root in self._roots():
            with suppress(OSError):
                names |= {file.parent.name for file in root.glob(pattern)}
                if host is None:
                    names |= {folder.name for folder in root.iterdir() if _is_unreadable_gpu_folder(folder)}
        return sorted(names)

    def last_seen_on(self, host: str) -> Iterator[Night]:
        """Yield the latest night of each GPU that is still on this host, as far as the history knows."""
        for gpu in self.gpus(host):
            recent = self.read(gpu, recent=True)
            if recent.nights and recent.nights[-1].host == host and not recent.retired:
                yield recent.nights[-1]

    def read(self, gpu: str, recent: bool = False) -> GpuHistory:
        """Read a GPU's entries from the files of all hosts, and add what is wrong in them to `damaged`.

        With `recent`, only the last week or two of each file is read, and no damage is noted.
        """
        files = list(self._read_files(gpu, _RECENT_BYTES if recent else _MOST_READ_BYTES))
        if not recent:
            self.damaged += (printable(problem) for file in files for problem in file.damaged)
        entries = self._merge(files)
        nights = [dated.entry for dated in entries if isinstance(dated.entry, Night)]
        acceptances = [dated.entry for dated in entries if isinstance(dated.entry, Accepted)]
        accepted = acceptances[-1] if acceptances else None
        accepted_at = accepted.at if accepted else 0.0
        newest_at = max((file.entries[-1].entry.at for file in files if file.entries), default=0.0)
        return GpuHistory(
            nights=nights,
            accepted=accepted,
            misdated=frozenset(entry.at for entry, _, in_future in entries if in_future and isinstance(entry, Night)),
            end_is_lost=any(file.lost_until > newest_at for file in files),
            may_have_lost_a_fault=any(file.fault_lost_until > accepted_at for file in files),
        )

    def append(self, gpu: str, entry: Entry) -> None:
        """Add an entry to this host's file for a GPU: in the history if possible, and else in the spare folder."""
        try:
            _append_line(self.path / folder_name(gpu), entry)
        except PowerbenchError as error:
            _append_line(self._fall_back_to_spare(error) / folder_name(gpu), entry)

    def add_latest(self, night: Night) -> None:
        """Append a night as its GPU's latest entry, with a later time if this host's clock is behind the others."""
        recent = self.read(night.gpu, recent=True)
        last_night_at = recent.nights[-1].at if recent.nights else 0.0
        accepted_at = recent.accepted.at if recent.accepted else 0.0
        earliest_at = max(last_night_at, accepted_at) + ORDERING_STEP_S
        self.append(night.gpu, msgspec.structs.replace(night, at=max(night.at, earliest_at)))

    def new_run(self, gpu: str) -> Path:
        """Return a path for tonight's run: in the history if that has room for one, and else in the spare folder."""
        root = self.path
        try:
            _check_room_for_run(root / folder_name(gpu))
        except PowerbenchError as error:
            root = self._fall_back_to_spare(error)
        return root / folder_name(gpu) / "runs" / f"{_utc_stamp(time.time())}-{secrets.token_hex(3)}"

    def prune(self, before: float) -> tuple[int, int]:
        """Delete the runs that began before a time, and keep their entries. Return their number and their bytes."""
        deleted_runs = 0
        deleted_bytes = 0
        for run in self.path.glob("*/runs/*"):
            name = _RUN_NAME.fullmatch(run.name)
            if name and name["started"] < _utc_stamp(before) and not run.is_symlink():
                with writing(run), suppress(FileNotFoundError):
                    run_bytes = sum(file.stat().st_size for file in run.iterdir())
                    shutil.rmtree(run)
                    deleted_runs += 1
                    deleted_bytes += run_bytes
        return deleted_runs, deleted_bytes

    def _roots(self) -> list[Path]:
        """Return the history's folder, and the spare one if there is one."""
        return [self.path] if self.spare is None else [self.path, self.spare]

    def _fall_back_to_spare(self, error: PowerbenchError) -> Path:
        """Note why the history cannot be written, and return the spare folder. With none, raise the error."""
        if self.spare is None:
            raise error
        self.write_error = self.write_error or printable(str(error))
        return self.spare

    def _read_files(self, gpu: str, most_bytes: int) -> Iterator[HistoryFile]:
        """Read the last `most_bytes` of each host's file for a GPU."""
        for root in self._roots():
            folder = root / folder_name(gpu)
            try:
                paths = sorted(path for path in folder.iterdir() if path.suffix == ".jsonl")
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                yield HistoryFile.unreadable(folder, error)
            else:
                yield from (read_file(path, most_bytes, self.as_of) for path in paths)

    def _merge(self, files: Sequence[HistoryFile]) -> list[DatedEntry]:
        """Return the files' entries up to `as_of`, oldest first, and each once even if a file was copied."""
        unique: dict[tuple[type, float], DatedEntry] = {}
        for dated in sorted((dated for file in files for dated in file.entries), key=lambda dated: dated.entry.at):
            if self.as_of is None or dated.entry.at <= self.as_of:
                unique.setdefault((type(dated.entry), dated.stamp), dated)
        return list(unique.values())


def _append_line(folder: Path, entry: Entry) -> None:
    """Append an entry with its checksum to this host's file in a GPU's folder, and wait until it is on the disk."""
    path = folder / f"{folder_name(this_host())}.jsonl"
    with writing(path):
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            # A line that was torn must not take this one with it.
            separator = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(separator + line_with_checksum(msgspec.json.encode(entry)) + b"\n")
            file.flush()
            os.fsync(file.fileno())


def _check_room_for_run(folder: Path) -> None:
    """Make a GPU's folder, and raise a PowerbenchError unless a file as large as a run can be written there."""
    runs = folder / "runs"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=runs if runs.exists() else folder) as probe:
            probe.write(os.urandom(_RUN_ROOM_BYTES))
            probe.flush()
            os.fsync(probe.fileno())


def _is_unreadable_gpu_folder(folder: Path) -> bool:
    """Whether this may be a GPU's folder that we cannot look into. `lost+found` and `.snapshot` are no GPU's."""
    return folder.name == folder_name(folder.name) and folder.is_dir() and not os.access(folder, os.R_OK | os.X_OK)


def _utc_stamp(seconds: float) -> str:
    """Return seconds since 1970 as the date and time in UTC that start a run's name, such as 20261225-030000."""
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime(max(seconds, 0)))
