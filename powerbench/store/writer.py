"""Writes a run directory so that it opens whenever the writer is stopped."""

import platform
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from powerbench.core.clock import NS, Clock, wall_offset_ns
from powerbench.core.errors import DiskError, PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.process_state import own_state
from powerbench.core.run import Invocation, Manifest, Trial, Window
from powerbench.core.secret import API_KEY
from powerbench.core.setting import Setting
from powerbench.core.trace import Reading
from powerbench.core.version import __version__
from powerbench.store import batches, readings, window_log
from powerbench.store.files import MANIFEST, READINGS, AppendOnly, already_holds_a_run, reading, replace_file, writing
from powerbench.store.manifest import Contents, write_manifest
from powerbench.store.marks import mark_line, marks_file_name
from powerbench.store.migrating import migrate_on_disk
from powerbench.store.pending import PendingFile
from powerbench.store.reader import open_run
from powerbench.store.stored_run import StoredRun

_FLUSH_NS = 5 * NS
"""How often a batch of readings is written. One is also written before every mark. Small batches are slow to open."""
_COPY_NS = NS // 5
"""How often a recording copies its new readings to the file of pending ones, as long as samplers hand some over.

A sampler does so at least every 0.23 s, so no reading waits for over 0.43 s. With `KILLED_MARGIN_NS`, a recording that
is killed loses under a second.
"""
_RESUME_GAP_NS = 60 * NS
"""The least time from a run's last stored reading or trial to its resumption, on the run's clock.

It keeps the readings of the two processes apart, also where the wall clock was set back or is simulated.
"""
_PACKAGES = ("numpy", "ml-dtypes", "nvidia-ml-py", "cuda-bindings", "nvmath-python", "pyopencl")
_CUDA_PACKAGES = ("pycuda", "nvidia-cublas", "nvidia-cublas-cu12", "nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12")


class RunWriter:
    """Starts a run in an empty directory, or resumes the run that is there. Threads may share it.

    It resumes if `manifest` was read from a stored run, and so names an earlier invocation.
    """

    def __init__(self, path: Path, manifest: Manifest, clock: Clock) -> None:
        self.path = path
        self.manifest = manifest
        self.trials: tuple[Trial, ...] = ()
        """The trials that were there already."""
        # The code that is measured may change the working directory.
        self._folder = path.absolute()
        self._contents = Contents()
        self._clock = clock
        self._lock = threading.Lock()
        self._unwritten: list[readings.Row] = []
        self._copied_count = 0
        """How many of the unwritten readings are in the file of pending ones."""
        self._flushed_ns = self._copied_ns = clock.now_ns()
        self._pending: PendingFile | None = None
        self._shift_ns = 0
        """From this process's clock to the run's."""
        self._batch_count = 0
        self._mark_count = 0
        if manifest.stretches:
            migrate_on_disk(path)
        with ExitStack() as open_files:
            self._readings = AppendOnly(path / READINGS)
            open_files.enter_context(self._readings.file)
            self._readings.lock()
            try:
                self._marks = self._begin()
            except DiskError:
                self._remove_if_not_begun()
                raise
            open_files.enter_context(self._marks.file)
            if manifest.plan is None:
                self._pending = PendingFile(self._folder)
                open_files.enter_context(self._pending.file)
            self._open_files = open_files.pop_all()

    def add_readings(self, device: int, new: Iterable[Reading]) -> None:
        """Store readings of the device with this index. They are written with the next mark, or within seconds."""
        with self._lock:
            self._unwritten += [(device, t_ns + self._shift_ns, channel, value) for t_ns, channel, value in new]
            now_ns = self._clock.now_ns()
            if now_ns - self._flushed_ns >= _FLUSH_NS:
                self._flush()
            elif self._pending is not None and now_ns - self._copied_ns >= _COPY_NS:
                self._copied_ns = now_ns
                # The readings are still in memory, and the disk may have room again when their batch is due.
                with suppress(DiskError):
                    self._pending.add(self._unwritten[self._copied_count :], self._batch_count)
                    self._copied_count = len(self._unwritten)

    def add_mark(self, mark: Trial | Window) -> None:
        """Store one trial or window."""
        self.add_marks([mark])

    def add_marks(self, marks: Sequence[Trial | Window]) -> None:
        """Store trials or windows. The readings reach the disk first, so a stored mark always has them."""
        with self._lock:
            self._flush()
            self._readings.sync()
            self._marks.append(b"".join(mark_line(self._on_run_clock(mark), self._batch_count) for mark in marks))
            self._mark_count += len(marks)

    def add_setting(self, setting: Setting) -> None:
        """Store in the manifest a setting that was found by measuring, so that a resumed run uses it too."""
        self.revise(settings=(*self.manifest.settings, setting))

    def revise(self, **changes: Any) -> None:
        """Store other values for some of the manifest's fields."""
        manifest = replace(self.manifest, **changes)
        write_manifest(self._folder, manifest, self._contents)
        self.manifest = manifest

    def check_room(self) -> None:
        """Raise a DiskError unless a new file still fits in the run's folder. It writes the manifest again to see."""
        with writing(self._folder):
            if self._readings.is_at(self._folder / READINGS):
                self.revise()

    def close(self) -> None:
        """Write the last readings, record the files' final lengths in the manifest, and release the run's lock."""
        with self._lock, writing(self._folder), self._open_files:
            self._flush()
            # A run that was moved meanwhile keeps the lengths that it had, as one that was killed does.
            if self._readings.is_at(self._folder / READINGS):
                if self._pending is not None:
                    self._pending.remove()
                self._marks.sync()
                self._record_contents()

    def _on_run_clock(self, mark: Trial | Window) -> Trial | Window:
        """Return a mark with its times moved from this process's clock to the run's."""
        mark = replace(mark, start_ns=mark.start_ns + self._shift_ns, end_ns=mark.end_ns + self._shift_ns)
        return replace(mark, began_ns=mark.began_ns + self._shift_ns) if isinstance(mark, Trial) else mark

    def _flush(self) -> None:
        """Append the readings that wait in memory to their file, as one batch."""
        if self._unwritten:
            self._readings.append(batches.with_checksum(readings.encode(self._unwritten), self._batch_count))
            self._batch_count += 1
        self._unwritten = []
        self._copied_count = 0
        self._flushed_ns = self._copied_ns = self._clock.now_ns()

    def _begin(self) -> AppendOnly:
        """Make the run's files ready to grow, add this process to the manifest, and return the open file of marks."""
        now_ns = self._clock.now_ns()
        offset_ns = wall_offset_ns(self._clock)
        valid_bytes = 0
        kept: list[tuple[Trial, int]] = []
        if self.manifest.stretches:
            stored = open_run(self.path)
            self.manifest = stored.manifest
            kept = _trials_to_keep(stored)
            self._shift_ns = _resume_shift_ns(stored, now_ns, offset_ns)
            if stored.batches:
                valid_bytes = stored.batches[-1].end
                self._batch_count = stored.batches[-1].number + 1
        elif (self.path / MANIFEST).exists():
            raise already_holds_a_run(self.path)

        self._readings.truncate(valid_bytes)
        if valid_bytes == 0:
            self._readings.append(readings.HEADER)

        self.trials = tuple(trial for trial, _ in kept)
        self._mark_count = len(kept)
        marks_path = self.path / marks_file_name(self.manifest)
        lines = [mark_line(trial, min(batches_before, self._batch_count)) for trial, batches_before in kept]
        replace_file(marks_path, b"".join(lines))

        invocation = this_invocation(now_ns + self._shift_ns, offset_ns - self._shift_ns)
        self.manifest = replace(self.manifest, stretches=(*self.manifest.stretches, invocation))
        self._record_contents()
        return AppendOnly(marks_path)

    def _remove_if_not_begun(self) -> None:
        """Delete the files of a run that never got its manifest, so that its folder can be used once there is room."""
        with suppress(OSError):
            if not (self._folder / MANIFEST).exists():
                for name in (READINGS, marks_file_name(self.manifest)):
                    (self._folder / name).unlink(missing_ok=True)

    def _record_contents(self) -> None:
        """Write the manifest, with the length of the other files. The marks must be on the disk."""
        self._readings.sync()
        with reading(self._folder):
            log_sizes = window_log.sizes(self._folder)
        self._contents = Contents(batches=self._batch_count, marks=self._mark_count, window_logs=log_sizes)
        write_manifest(self._folder, self.manifest, self._contents)


def _trials_to_keep(stored: StoredRun) -> list[tuple[Trial, int]]:
    """Return the trials that a resumed run need not measure again, each with the number of batches before it."""
    if stored.damage.in_manifest:
        raise PowerbenchError(f"{stored.path / MANIFEST} has changed since it was written. Start a new run.")
    return [
        (trial, batches_before)
        for trial, batches_before in zip(stored.trials, stored.batches_before, strict=True)
        if not stored.damage.touches_any(trial.start_ns, trial.end_ns)
    ]


def _resume_shift_ns(stored: StoredRun, now_ns: int, offset_ns: int) -> int:
    """Return what a resuming process adds to its times, whose clock has another zero, so that they follow the run's.

    `now_ns` is the time on the process's clock, and `offset_ns` leads from that clock to wall time.
    """
    last_invocation = stored.manifest.stretches[-1]
    reading_ends_ns = [trace.end_ns or 0 for chunk in stored.chunks() for trace in chunk]
    trial_ends_ns = [trial.end_ns for trial in stored.trials]
    last_ns = max(0, last_invocation.start_ns, *reading_ends_ns, *trial_ends_ns)
    by_wall_clock_ns = offset_ns - last_invocation.wall_offset_ns
    return max(by_wall_clock_ns, last_ns + _RESUME_GAP_NS - now_ns)


def this_invocation(start_ns: int, offset_ns: int) -> Invocation:
    """Describe this process for a manifest: its host, its packages' versions and, for a command, its arguments."""
    argv = own_state().argv
    program = Path(argv[0] if argv else "")
    program_name = program.parent.name if program.stem == "__main__" else program.stem
    return Invocation(
        start_ns=start_ns,
        wall_offset_ns=offset_ns,
        host=platform.node(),
        versions=_versions(),
        arguments=tuple(printable(API_KEY.hidden_in(word)) for word in argv[1:])
        if program_name == "powerbench"
        else None,
    )


def _versions() -> dict[str, str]:
    """Return the versions of Python, the system, and the installed packages that bear on a measurement."""
    versions = {"python": platform.python_version(), "system": f"{platform.system()} {platform.release()}"}
    for name in _PACKAGES + _CUDA_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    # An editable install keeps the version that it was installed with.
    return versions | {"powerbench": __version__}
