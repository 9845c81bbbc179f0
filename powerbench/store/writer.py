"""Writes a run directory so that it opens whenever the writer is stopped."""

import platform
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from powerbench.core.cell import Setting
from powerbench.core.clock import NS, Clock, wall_offset_ns
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.run import Invocation, Manifest, Trial, Window
from powerbench.core.trace import Reading
from powerbench.store import readings, window_log
from powerbench.store.batches import sealed
from powerbench.store.files import MANIFEST, READINGS, TRIALS, WINDOWS, AppendOnly, reading, replace_file
from powerbench.store.manifest import Contents, write_manifest
from powerbench.store.marks import mark_line
from powerbench.store.reader import open_run
from powerbench.store.stored_run import StoredRun

_FLUSH_NS = 5 * NS
"""How often readings are written. They are also written before every mark. Small batches are slow to open."""
_RESUME_GAP_NS = 60 * NS
_PACKAGES = ("powerbench", "numpy", "ml-dtypes", "nvidia-ml-py", "cuda-bindings", "nvmath-python", "pyopencl")
_CUDA_PACKAGES = ("pycuda", "nvidia-cublas", "nvidia-cublas-cu12", "nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12")


class RunWriter:
    """Starts a run in an empty directory, or resumes the run that is there. Threads may share it."""

    def __init__(self, path: Path, manifest: Manifest, clock: Clock) -> None:
        self.path, self.manifest = path, manifest
        # The code that is measured may change the working directory.
        self._folder = path.absolute()
        self._contents: Contents | None = None
        self._clock = clock
        self._lock = threading.Lock()
        self._rows: list[readings.Row] = []
        self._flushed_ns = clock.now_ns()
        self._shift_ns = self._batches = self._mark_count = 0
        self.trials: tuple[Trial, ...] = ()
        """The trials that were there already."""
        self._readings = AppendOnly(path / READINGS)
        try:
            self._readings.lock()
            self._marks = self._begin(manifest)
        except BaseException:
            self._readings.file.close()
            raise

    def add_readings(self, device: int, new: Iterable[Reading]) -> None:
        with self._lock:
            self._rows += [(device, t_ns + self._shift_ns, channel, value) for t_ns, channel, value in new]
            if self._clock.now_ns() - self._flushed_ns >= _FLUSH_NS:
                self._flush()

    def add_mark(self, mark: Trial | Window) -> None:
        self.add_marks([mark])

    def add_marks(self, marks: Sequence[Trial | Window]) -> None:
        """Store trials or windows. The readings reach the disk first, so a stored mark always has them."""
        with self._lock:
            self._flush()
            self._readings.sync()
            self._marks.append(b"".join(self._line(self._shifted(mark), self._batches) for mark in marks))
            self._mark_count += len(marks)

    def add_setting(self, setting: Setting) -> None:
        self.revise(settings=(*self.manifest.settings, setting))

    def revise(self, **changes: Any) -> None:
        """Store other values for some of the manifest's fields."""
        manifest = replace(self.manifest, **changes)
        write_manifest(self._folder, manifest, self._contents)
        self.manifest = manifest

    def close(self) -> None:
        with self._lock, self._readings.file, self._marks.file:
            self._flush()
            # A run that was moved meanwhile keeps the lengths that it had, as one that was killed does.
            if self._readings.is_at(self._folder / READINGS):
                self._marks.sync()
                self._record_contents()

    def _shifted(self, mark: Trial | Window) -> Trial | Window:
        mark = replace(mark, start_ns=mark.start_ns + self._shift_ns, end_ns=mark.end_ns + self._shift_ns)
        return replace(mark, began_ns=mark.began_ns + self._shift_ns) if isinstance(mark, Trial) else mark

    def _flush(self) -> None:
        if self._rows:
            self._readings.append(sealed(readings.encode(self._rows), self._batches))
            self._batches += 1
        self._rows, self._flushed_ns = [], self._clock.now_ns()

    def _begin(self, manifest: Manifest) -> AppendOnly:
        path, now_ns, offset_ns = self.path, self._clock.now_ns(), wall_offset_ns(self._clock)
        marks_path = path / (TRIALS if manifest.plan else WINDOWS)
        size, kept = 0, []
        if manifest.stretches:
            stored = open_run(path)
            manifest, kept = stored.manifest, _trials_to_keep(stored)
            # This process's clock has another zero. Its times are moved to follow the stored ones.
            ends_ns = [trace.end_ns or 0 for chunk in stored.chunks() for trace in chunk]
            last_ns = max(manifest.stretches[-1].start_ns, *ends_ns, *(trial.end_ns for trial in stored.trials), 0)
            by_wall_ns = offset_ns - manifest.stretches[-1].wall_offset_ns
            self._shift_ns = max(by_wall_ns, last_ns + _RESUME_GAP_NS - now_ns)
            if stored.batches is None:
                size = max((end for _, end in readings.decode_unsealed(path / READINGS)), default=0)
            elif stored.batches:
                size, self._batches = stored.batches[-1].end, stored.batches[-1].number + 1
        elif (path / MANIFEST).exists():
            raise PowerbenchError(f"{path} already holds a run, which is never overwritten. Choose another.")
        self._readings.truncate(size)
        if size == 0:
            self._readings.append(readings.HEADER)
        invocation = this_invocation(now_ns + self._shift_ns, offset_ns - self._shift_ns)
        self.manifest = replace(manifest, stretches=(*manifest.stretches, invocation))
        self.trials, self._mark_count = tuple(trial for trial, _ in kept), len(kept)
        replace_file(marks_path, b"".join(self._line(trial, min(before, self._batches)) for trial, before in kept))
        self._record_contents()
        return AppendOnly(marks_path)

    def _line(self, mark: Trial | Window, batches_before: int) -> bytes:
        # A run that was begun in format 1 stays in it.
        return mark_line(mark, batches_before if self.manifest.format > 1 else None)

    def _record_contents(self) -> None:
        """Write the manifest, with the length of the other files. The marks must be on the disk."""
        self._readings.sync()
        with reading(self._folder):
            contents = Contents(self._batches, self._mark_count, window_logs=window_log.sizes(self._folder))
        self._contents = contents if self.manifest.format > 1 else None
        write_manifest(self._folder, self.manifest, self._contents)


def _trials_to_keep(stored: StoredRun) -> list[tuple[Trial, int]]:
    """The trials that need not run again, each with the number of batches before it."""
    if stored.damage.in_manifest:
        raise PowerbenchError(f"{stored.path / MANIFEST} has changed since it was written. Start a new run.")
    trials = zip(stored.trials, stored.batches_before, strict=True)
    return [(trial, before) for trial, before in trials if not stored.damage.touches(0, trial.start_ns, trial.end_ns)]


def this_invocation(start_ns: int, offset_ns: int) -> Invocation:
    program = Path(sys.argv[0] if sys.argv else "")
    by_command = "powerbench" in (program.stem, program.parent.name if program.stem == "__main__" else "")
    arguments = tuple(map(printable, sys.argv[1:])) if by_command else None
    return Invocation(start_ns, offset_ns, platform.node(), _versions(), arguments)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "system": f"{platform.system()} {platform.release()}"}
    for name in _PACKAGES + _CUDA_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
