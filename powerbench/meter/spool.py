"""Keeps a command's readings in a temporary file, since its marks may ask for any of them once it has ended."""

import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO

import numpy as np

from powerbench.core.trace import Reading, Trace

_READING = np.dtype([("device", np.uint16), ("t_ns", np.int64), ("channel", np.uint8), ("value", np.float64)])
_BATCH_READINGS = 2000
_LENGTH_BYTES = 4


class ReadingSpool:
    """Holds each device's readings in a file with no name, which is gone however the process ends.

    Threads must take turns in using it.
    """

    def __init__(self, device_count: int) -> None:
        self._device_count = device_count
        self._waiting: list[tuple[int, int, int, float]] = []
        self._file: IO[bytes] | None = None
        self.failure: str | None = None
        """Why readings are lost."""

    def add(self, device: int, readings: Sequence[Reading]) -> None:
        """Keep a device's next readings."""
        if self.failure is not None:
            return
        self._waiting += [(device, *reading) for reading in readings]
        if len(self._waiting) >= _BATCH_READINGS:
            batch = zlib.compress(np.array(self._waiting, _READING).tobytes(), level=1)
            self._waiting = []
            try:
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(len(batch).to_bytes(_LENGTH_BYTES) + batch)
                self._file.flush()
            except OSError as error:
                self.failure = str(error.strerror)
                self.close()

    def chunks(self) -> Iterator[list[Trace]]:
        """Yield the readings in order, a bounded number at a time, as a trace for each device."""
        if self._file is not None:
            self._file.seek(0)
            while length := int.from_bytes(self._file.read(_LENGTH_BYTES)):
                yield self._traces(zlib.decompress(self._file.read(length)))
        yield self._traces(np.array(self._waiting, _READING).tobytes())

    def close(self) -> None:
        """Give the file's room back."""
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
            self._file = None

    def _traces(self, batch: bytes) -> list[Trace]:
        """Return a batch of readings as a trace for each device."""
        table = np.frombuffer(batch, _READING)
        by_device = (table[table["device"] == device] for device in range(self._device_count))
        return [Trace.from_columns(rows["t_ns"], rows["channel"], rows["value"]) for rows in by_device]
