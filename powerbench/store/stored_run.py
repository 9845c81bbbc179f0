"""A run as it was read from its directory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from powerbench.core.clock import NS
from powerbench.core.run import WHOLE_RECORDING, DeviceSpan, Manifest, Trial, Window, run_label
from powerbench.core.trace import Series, Trace
from powerbench.core.window_table import MeasuredWindows
from powerbench.store import readings
from powerbench.store.batches import Batch
from powerbench.store.damage import Damage, times_ns
from powerbench.store.files import RunFile
from powerbench.store.measured import LogFolder

ATTEMPT_GAP_NS = 60 * NS
"""The least time between two attempts on the run's clock.

It keeps their readings apart, also where the restart took no time or the wall clock was set back.
"""
KILLED_MARGIN_NS = NS // 2
"""A killed recording is taken to end this long before its last reading, since not every channel reaches that far."""


class TaskReadings(NamedTuple):
    """The readings that one task adds to its job's run."""

    run: "StoredRun"
    shift_ns: int
    """From the task's clock to the job's."""
    used: tuple[tuple[int, DeviceSpan], ...]
    """Pairs of a device's index in the task, and its index in the job with the span that counts, in the task's time."""

    def chunks(self, device_count: int) -> Iterator[list[Trace]]:
        """Yield the readings that count, on the job's clock, as a trace for each of the job's devices at a time."""
        for chunk in self.run.chunks():
            traces = [Trace()] * device_count
            for index_in_task, span in self.used:
                shifted = {}
                for channel, series in chunk[index_in_task].series.items():
                    kept = series.between(span.start_ns, span.end_ns)
                    shifted[channel] = Series(kept.t_ns + self.shift_ns, kept.values)
                traces[span.device] = Trace(shifted)
            yield traces


class Missing(NamedTuple):
    """The nodes and tasks of a job that have no part in its run."""

    nodes: tuple[str, ...] = ()
    tasks: tuple[int, ...] = ()
    expected: bool = False
    """Whether they were meant to be there."""


@dataclass(frozen=True)
class StoredRun:
    """A run's manifest and valid marks, and the way to its valid readings, which are decoded on demand."""

    path: Path
    manifest: Manifest
    trials: tuple[Trial, ...]
    windows: tuple[Window, ...]
    readings_file: RunFile
    batches: Sequence[Batch] = ()
    """The valid batches in that file."""
    pending: Sequence[readings.Row] = ()
    """The readings that a killed recording had taken since its last batch."""
    batches_before: Sequence[int] = ()
    """For each mark, how many batches were on the disk when it was stored."""
    damage: Damage = field(default_factory=Damage)
    log_sizes: Mapping[str, int] = field(default_factory=dict)
    """The length in bytes of each file of a program's windows, as the manifest records it."""
    measured: MeasuredWindows = field(default_factory=MeasuredWindows)
    """The windows of the program that was recorded."""
    missing: Missing = field(default_factory=Missing)
    parts: tuple[TaskReadings, ...] = ()
    """For a job of several parts, the readings of each task."""
    wholes: tuple[DeviceSpan, ...] = ()
    """For a job of several parts, the spans of time that each device's total covers."""
    nodes: tuple[str, ...] = ()
    """For a job of several parts, each device's node."""
    earlier_attempts: tuple[str, ...] = ()
    """For a job that was restarted, why each attempt but the last ended, in words that follow "attempt 1"."""

    @property
    def joins_attempts(self) -> bool:
        """Whether it is joined from the parts of several attempts, with time between them that counts for nothing."""
        return bool(self.parts) and len(self.manifest.stretches) > 1

    @property
    def restarts_ns(self) -> list[int]:
        """For each attempt after the first, a time between it and the one before."""
        return [stretch.start_ns - ATTEMPT_GAP_NS // 2 for stretch in self.manifest.stretches[1:]]

    @property
    def node(self) -> str:
        """The name of the node that stored this part."""
        return self.manifest.task.node if self.manifest.task else self.manifest.stretches[0].host

    @property
    def task_label(self) -> str:
        """This part's name in messages, such as "task 3 on gpu07"."""
        return f"task {self.manifest.task.number} on {self.node}" if self.manifest.task else self.node

    @cached_property
    def whole(self) -> Window | None:
        """The window that covers a recording from end to end, or None if the recording was killed."""
        return next((window for window in self.windows if window.name == WHOLE_RECORDING), None)

    @cached_property
    def span_ns(self) -> tuple[int, int]:
        """The start and end of a recording. One that was killed ends shortly before its last reading."""
        if self.whole:
            return self.whole.start_ns, self.whole.end_ns
        start_ns = self.manifest.stretches[0].start_ns
        latest_ns = times_ns(self.readings_file, self.batches[-1]) if self.batches else []
        latest_ns += [t_ns for _, t_ns, _, _ in self.pending]
        return start_ns, max(max(latest_ns, default=0) - KILLED_MARGIN_NS, start_ns + 1)

    @cached_property
    def counted_spans(self) -> list[tuple[int, int]]:
        """The spans of time that a recording's total covers: each run of its command, or else all of it."""
        runs = [(window.start_ns, window.end_ns) for window in self.windows if run_label(window.name)]
        return runs if self.manifest.command and self.whole and runs else [self.span_ns]

    def log_folder(self, cards: Mapping[str, int], shift_ns: int) -> LogFolder:
        """Describe this folder for the reader of a program's windows.

        `cards` gives each card's index in the whole run, and `shift_ns` leads from this part's clock to that run's.
        """
        start_ns, end_ns = self.span_ns
        return LogFolder(
            path=self.path,
            sizes=self.log_sizes,
            host=self.manifest.stretches[0].host,
            cards=cards,
            start_ns=start_ns,
            end_ns=end_ns,
            shift_ns=shift_ns,
        )

    def chunks(self) -> Iterator[list[Trace]]:
        """Yield the readings in order, a bounded number at a time, as a trace for each device."""
        device_count = len(self.manifest.devices)
        if self.parts:
            return (chunk for part in self.parts for chunk in part.chunks(device_count))
        stored = readings.decode_batches(self.readings_file, self.batches)
        return readings.read_chunks(chain(stored, readings.decode_rows(self.pending)), device_count)

    def traces(self) -> list[Trace]:
        """Return all the readings at once, as a trace for each device."""
        by_device: list[dict[int, list[Series]]] = [{} for _ in self.manifest.devices]
        for chunk in self.chunks():
            for pieces, trace in zip(by_device, chunk, strict=True):
                for channel, series in trace.series.items():
                    pieces.setdefault(channel, []).append(series)
        # Each channel's pieces are let go as they are joined, so that the readings are in memory once.
        return [Trace({channel: Series.join(pieces.pop(channel)) for channel in list(pieces)}) for pieces in by_device]
