"""Lays the parts of logs one after another on a run's clock."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.errors import LogError, PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.imported import Imported, LabelSpan
from powerbench.core.trace import Series
from powerbench.importers.columns.gpu_ids import GpuId
from powerbench.importers.options import ImportOptions
from powerbench.importers.readings.files import LogFile
from powerbench.importers.readings.history.part import history_part
from powerbench.importers.readings.history.series import MetricHistory
from powerbench.importers.readings.parts import LogPart
from powerbench.importers.storing.notes import ImportNotes

_BETWEEN_PARTS_NS = 60 * NS
"""Parts lie further apart than any estimate reaches, so that one's readings never count for another."""
_LATEST_START_NS = 8e18
"""A run's times must fit in 64 bits."""


class LogCollection:
    """The logs of one import, and the notes on them."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.parts: list[LogPart] = []
        self.notes = ImportNotes(source)
        self._history: MetricHistory | None = None
        self._labels: tuple[str, ...] = ()

    def add_file(self, file: LogFile) -> None:
        """Add all of a file's parts, and the notes on it."""
        if file.history is not None:
            self.add_history(file.name, file.history)
        self.notes.add_file(file)
        for part in file.parts:
            self.add_part(part)

    def add_history(self, name: str, history: MetricHistory) -> None:
        """Join a history to those before it. They may be of other metrics, hosts or days, and may overlap."""
        if name != self.source and history.clock_kind is None:
            raise LogError(printable(f"{name}: its scrapes tell no times. Join such files in order, as cat does."))
        if self._history is None:
            self._history = history
        elif history.clock_kind != self._history.clock_kind:
            raise LogError(printable(f"{name}: its clock is of another kind than that of the history before it"))
        else:
            try:
                self._history.extend(history)
            except LogError as error:
                # The whole is too large, so it is no cure to leave this file out, as a LogError would.
                raise PowerbenchError(printable(f"{self.source}: {error}")) from None

    def finish_history(self, options: ImportOptions) -> None:
        """Make one part of all the histories that were added, if there are any."""
        if self._history is None:
            return
        try:
            self.add_part(history_part(self.source, self._history, options))
        except LogError as error:
            raise LogError(printable(f"{self.source}: {error}")) from None
        self._history = None
        self._labels = tuple(map(printable, options.by))

    def add_part(self, part: LogPart) -> int:
        """Place a part after the others, and return the nanosecond at which it starts on the run's clock."""
        start_ns = self.parts[-1].stored.end_ns + _BETWEEN_PARTS_NS if self.parts else 0
        if start_ns > _LATEST_START_NS:
            raise LogError("the logs span over 250 years in all, which is the limit")
        stored = replace(part.stored, start_ns=start_ns, end_ns=start_ns + part.stored.end_ns)
        self.parts.append(replace(part, stored=stored))
        return start_ns

    def provenance(self, device_index_of: dict[GpuId, int]) -> Imported:
        """Return what the run's manifest keeps of its logs."""
        label_spans = (
            LabelSpan(
                name, device_index_of[gpu], part.stored.start_ns + start_ns, part.stored.start_ns + end_ns, on_mig
            )
            for part in self.parts
            for name, gpu, start_ns, end_ns, on_mig in part.held
        )
        return Imported(
            source=printable(self.source),
            parts=tuple(part.stored for part in self.parts),
            skipped_lines=self.notes.skipped_lines,
            notes=self.notes.sentences(self.parts),
            labels=self._labels,
            label_spans=tuple(label_spans),
        )

    def series(self, device_index_of: dict[GpuId, int]) -> Iterator[tuple[int, int, Series]]:
        """Yield a device's index, a channel and its readings, for every channel. Each is freed once it is yielded."""
        for part in self.parts:
            for gpu, readings in part.gpus.items():
                t_ns = readings.t_ns + part.stored.start_ns
                while readings.channels:
                    channel, values = readings.channels.popitem()
                    is_known = ~np.isnan(values)
                    yield device_index_of[gpu], channel, Series(t_ns[is_known], values[is_known])
