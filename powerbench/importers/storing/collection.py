"""Lays the parts of logs one after another on a run's clock."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.core.imported import Imported
from powerbench.core.trace import Series
from powerbench.importers.columns.gpu_ids import GpuId
from powerbench.importers.readings.files import LogFile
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

    def add_file(self, file: LogFile) -> None:
        """Add all of a file's parts, and the notes on it."""
        self.notes.add_file(file)
        for part in file.parts:
            self.add_part(part)

    def add_part(self, part: LogPart) -> int:
        """Place a part after the others, and return the nanosecond at which it starts on the run's clock."""
        start_ns = self.parts[-1].stored.end_ns + _BETWEEN_PARTS_NS if self.parts else 0
        if start_ns > _LATEST_START_NS:
            raise LogError("the logs span over 250 years in all, which is the limit")
        stored = replace(part.stored, start_ns=start_ns, end_ns=start_ns + part.stored.end_ns)
        self.parts.append(replace(part, stored=stored))
        return start_ns

    def provenance(self) -> Imported:
        """Return what the run's manifest keeps of its logs."""
        return Imported(
            source=printable(self.source),
            parts=tuple(part.stored for part in self.parts),
            skipped_lines=self.notes.skipped_lines,
            notes=self.notes.sentences(self.parts),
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
