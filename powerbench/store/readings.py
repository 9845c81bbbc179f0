"""readings.arrows: an Arrow IPC stream with no end marker, so that it can always grow."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from powerbench.records.errors import PowerbenchError
from powerbench.records.trace import Trace

NAME = "readings.arrows"
Row = tuple[int, int, int, float]
"""Device index, time in ns, channel and value."""

# Sensors report whole milliwatts and millijoules, and integers compress far better than their fractions.
_SCHEMA = pa.schema(
    [("device", pa.uint8()), ("t_ns", pa.int64()), ("channel", pa.uint8()), ("thousandths", pa.int64())]
)
HEADER = bytes(_SCHEMA.serialize())
_CHUNK_ROWS = 200_000
_LONGEST_TORN_TAIL = 1 << 20


def encode(rows: Sequence[Row]) -> bytes:
    table = np.array(rows, dtype=[("device", "u1"), ("t", "i8"), ("channel", "u1"), ("value", "f8")])
    table = table[np.lexsort((table["channel"], table["device"]))]
    columns = table["device"], table["t"], table["channel"], np.round(table["value"] * 1000).astype(np.int64)
    # From buffers, since pa.array would import pandas.
    arrays = [
        pa.Array.from_buffers(field.type, len(table), [None, pa.py_buffer(np.ascontiguousarray(column))])
        for field, column in zip(_SCHEMA, columns, strict=True)
    ]
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, _SCHEMA, options=options) as stream:
        stream.write_batch(pa.record_batch(arrays, schema=_SCHEMA))
    _, batch = pa.ipc.MessageReader.open_stream(sink.getvalue())
    return bytes(batch.serialize())


def read_chunks(path: Path, devices: int) -> Iterator[list[Trace]]:
    """A trace for each device, a bounded number of readings at a time. The next is unpacked meanwhile."""
    chunks = _chunks(path, devices)
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next, chunks, None)
        while (chunk := ahead.result()) is not None:
            ahead = pool.submit(next, chunks, None)
            yield chunk


def _chunks(path: Path, devices: int) -> Iterator[list[Trace]]:
    batches, rows = [], 0
    for batch, _ in _batches(path):
        batches.append(batch)
        rows += batch.num_rows
        if rows >= _CHUNK_ROWS:
            yield _traces(batches, devices)
            batches, rows = [], 0
    if batches:
        yield _traces(batches, devices)


def whole_size(path: Path) -> int:
    """The file's size without a torn tail."""
    return max((end for _, end in _batches(path)), default=0)


def _batches(path: Path) -> Iterator[tuple[Any, int]]:
    if not path.exists():
        raise PowerbenchError(f"{path} is missing. Copy the whole run directory.")
    size, end = path.stat().st_size, 0
    with pa.OSFile(str(path)) as file:
        try:
            for batch in pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(use_threads=False)):
                end = file.tell()
                yield batch, end
        except (pa.ArrowException, OSError) as error:
            if size - end > _LONGEST_TORN_TAIL or _more_follow(path, max(end, len(HEADER)), end == 0):
                raise PowerbenchError(f"{path} is damaged at byte {end}: {error}") from error


def _more_follow(path: Path, offset: int, at_start: bool) -> bool:
    """Whether a second batch starts after the unreadable one at `offset`, which a torn tail cannot have."""
    with path.open("rb") as file:
        head = file.read(len(HEADER) + 8)
        file.seek(offset + 8)
        rest = file.read()
    return (at_start and not HEADER.startswith(head[: len(HEADER)].rstrip(b"\0"))) or (
        len(head) > len(HEADER) and any(head[-4:]) and head[-8:] in rest
    )


def _traces(batches: list[Any], devices: int) -> list[Trace]:
    (merged,) = pa.Table.from_batches(batches).combine_chunks().to_batches()
    device, t_ns, channel, thousandths = (np.from_dlpack(column) for column in merged.columns)
    masks = (device == index for index in range(devices))
    return [Trace.from_columns(t_ns[mask], channel[mask], thousandths[mask] / 1000) for mask in masks]
