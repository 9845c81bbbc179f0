"""A run as it was read from its directory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from powerbench.core.clock import NS
from powerbench.core.run import WHOLE_RECORDING, DeviceSpan, Manifest, Trial, Window, run_label
from powerbench.core.trace import Series, Trace
from powerbench.store import readings
from powerbench.store.batches import Batch
from powerbench.store.damage import Damage, times_ns
from powerbench.store.files import RunFile
from powerbench.store.measured import LogFolder, MeasuredWindows


class TaskReadings(NamedTuple):
    """One task's readings in a job's run."""

    run: "StoredRun"
    shift_ns: int
    """From its clock to the job's."""
    used: tuple[tuple[int, DeviceSpan], ...]
    """For some of its own devices: the job's index for it, and the time on its clock that counts."""

    def chunks(self, devices: int) -> Iterator[list[Trace]]:
        for chunk in self.run.chunks():
            traces = [Trace()] * devices
            for at, (index, *span) in self.used:
                kept = {channel: series.between(*span) for channel, series in chunk[at].series.items()}
                traces[index] = Trace(
                    {channel: Series(x.t_ns + self.shift_ns, x.values) for channel, x in kept.items()}
                )
            yield traces


class Missing(NamedTuple):
    """The nodes and tasks of a job that have no part in its run."""

    nodes: tuple[str, ...] = ()
    tasks: tuple[int, ...] = ()
    expected: bool = False
    """Whether they were meant to be there."""


@dataclass(frozen=True)
class StoredRun:
    """A run's manifest and sound marks, and the way to its sound readings."""

    path: Path
    manifest: Manifest
    trials: tuple[Trial, ...]
    windows: tuple[Window, ...]
    readings_file: RunFile
    batches: Sequence[Batch] = ()
    """The valid batches in that file."""
    batches_before: Sequence[int] = ()
    """For each mark, how many batches were on the disk when it was stored."""
    damage: Damage = field(default_factory=Damage)
    log_sizes: Mapping[str, int] = field(default_factory=dict)
    measured: MeasuredWindows = field(default_factory=MeasuredWindows)
    """The windows of the program that was recorded."""
    missing: Missing = field(default_factory=Missing)
    parts: tuple[TaskReadings, ...] = ()
    """For a job of several parts, as are the next two."""
    wholes: tuple[DeviceSpan, ...] = ()
    """The spans of time that each device's total covers."""
    nodes: tuple[str, ...] = ()
    """Each device's node."""

    @cached_property
    def whole(self) -> Window | None:
        """A recording from end to end. One that was killed has none."""
        return next((each for each in self.windows if each.name == WHOLE_RECORDING), None)

    @cached_property
    def span_ns(self) -> tuple[int, int]:
        """When a recording began and ended. The last readings of one that was killed do not reach quite to its end."""
        if whole := self.whole:
            return whole.start_ns, whole.end_ns
        start_ns = self.manifest.stretches[0].start_ns
        last_ns = max(times_ns(self.readings_file, self.batches[-1]), default=0) if self.batches else 0
        return start_ns, max(last_ns - NS // 2, start_ns + 1)

    @cached_property
    def counted_spans(self) -> list[tuple[int, int]]:
        """The spans of time that a recording's total covers: each run of its command, or else all of it."""
        runs = [(window.start_ns, window.end_ns) for window in self.windows if run_label(window.name)]
        return runs if self.manifest.command and self.whole and runs else [self.span_ns]

    def log_folder(self, cards: Mapping[str, int], shift_ns: int) -> LogFolder:
        return LogFolder(self.path, self.log_sizes, self.manifest.stretches[0].host, cards, *self.span_ns, shift_ns)

    def chunks(self) -> Iterator[list[Trace]]:
        """The readings in order, as a trace for each device."""
        if self.parts:
            return (chunk for part in self.parts for chunk in part.chunks(len(self.manifest.devices)))
        decoded = readings.decode_batches(self.readings_file, self.batches)
        return readings.read_chunks(decoded, len(self.manifest.devices))

    def traces(self) -> list[Trace]:
        found: list[dict[int, list[Series]]] = [{} for _ in self.manifest.devices]
        for chunk in self.chunks():
            for pieces, trace in zip(found, chunk, strict=True):
                for channel, series in trace.series.items():
                    pieces.setdefault(channel, []).append(series)
        # Each channel's pieces are let go as they are joined, so that the readings are in memory once.
        return [Trace({channel: Series.join(pieces.pop(channel)) for channel in list(pieces)}) for pieces in found]
