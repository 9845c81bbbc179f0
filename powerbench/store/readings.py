"""Encodes and decodes readings.arrows, an Arrow IPC stream with no end marker, so that it can always grow."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from powerbench.core.ahead import one_ahead
from powerbench.core.run import DeviceSpan
from powerbench.core.trace import Series, Trace
from powerbench.store.batches import Batch
from powerbench.store.files import RunFile

Row = tuple[int, int, int, float]
"""Device index, time in ns, channel and value."""

# Sensors report whole milliwatts and millijoules, and integers compress far better than their fractions.
SCHEMA = pa.schema([("device", pa.uint8()), ("t_ns", pa.int64()), ("channel", pa.uint8()), ("thousandths", pa.int64())])
HEADER = bytes(SCHEMA.serialize())
_CHUNK_ROWS = 200_000
"""How many readings are decoded at a time, which bounds the memory that a long run takes."""
_IMPORT_BATCHES = 32
"""About how many batches an import is cut into, so that little is lost with one."""
_LEAST_BATCH_ROWS = 4096
"""A short import has fewer batches, since small ones are slow to open."""
_PIECES_PER_BATCH = 4
"""A batch of an import is made of shorter pieces, so that it can hold several channels over one span of time."""
_READ_BYTES = 1 << 18
"""How much of a file is handed to one Arrow reader."""


class _ChannelPiece(NamedTuple):
    """Consecutive readings of one channel. Their span reaches to the readings before and after them."""

    span: DeviceSpan
    channel: int
    series: Series


def encode(rows: Sequence[Row]) -> bytes:
    """Encode readings as one Arrow message, sorted by device and channel."""
    table = np.array(rows, dtype=[("device", "u1"), ("t", "i8"), ("channel", "u1"), ("value", "f8")])
    table = table[np.lexsort((table["channel"], table["device"]))]
    return _encode_columns(table["device"], table["t"], table["channel"], table["value"])


def encode_series(all_series: Iterable[tuple[int, int, Series]]) -> Iterator[tuple[bytes, DeviceSpan]]:
    """Encode whole series, given with their device and channel, as Arrow messages. Yield each with its span of time."""
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(_encode_pieces, _group_into_batches(list(all_series)))


def _group_into_batches(all_series: list[tuple[int, int, Series]]) -> Iterator[list[_ChannelPiece]]:
    """Yield the pieces of each batch. A batch holds a short time of one device, so that little is lost with it."""
    total_rows = sum(len(series) for _, _, series in all_series)
    batch_rows = min(max(total_rows // _IMPORT_BATCHES, _LEAST_BATCH_ROWS), _CHUNK_ROWS)
    pieces = [
        piece
        for device, channel, series in all_series
        for piece in _split_series(device, channel, series, batch_rows // _PIECES_PER_BATCH)
    ]
    batch: list[_ChannelPiece] = []
    rows = 0
    for piece in sorted(pieces, key=lambda piece: (piece.span.device, piece.span.start_ns)):
        if batch and (rows >= batch_rows or piece.span.device != batch[0].span.device):
            yield batch
            batch = []
            rows = 0
        batch.append(piece)
        rows += len(piece.series)
    if batch:
        yield batch


def _split_series(device: int, channel: int, series: Series, rows: int) -> Iterator[_ChannelPiece]:
    """Cut one channel's readings into pieces of at most `rows`."""
    for first in range(0, len(series), rows):
        inside = slice(first, first + rows)
        with_neighbours_ns = series.t_ns[max(first - 1, 0) : first + rows + 1]
        span = DeviceSpan(device, int(with_neighbours_ns[0]), int(with_neighbours_ns[-1]))
        yield _ChannelPiece(span, channel, Series(series.t_ns[inside], series.values[inside]))


def _encode_pieces(pieces: list[_ChannelPiece]) -> tuple[bytes, DeviceSpan]:
    """Encode pieces of one device, in order of their starts, as one Arrow message. Also return the span they cover."""
    span = pieces[0].span._replace(end_ns=max(piece.span.end_ns for piece in pieces))
    channel = np.repeat(
        np.array([piece.channel for piece in pieces], np.uint8), [len(piece.series) for piece in pieces]
    )
    t_ns = np.concatenate([piece.series.t_ns for piece in pieces])
    values = np.concatenate([piece.series.values for piece in pieces], dtype=np.float64)
    return _encode_columns(np.full_like(channel, span.device), t_ns, channel, values), span


def _encode_columns(device: Any, t_ns: Any, channel: Any, values: Any) -> bytes:
    """Encode four NumPy arrays, with an element for each reading, as one compressed Arrow message."""
    columns = device, t_ns, channel, np.round(values * 1000).astype(np.int64)
    # From buffers, since pa.array would import pandas.
    arrays = [
        pa.Array.from_buffers(field.type, len(t_ns), [None, pa.py_buffer(np.ascontiguousarray(column))])
        for field, column in zip(SCHEMA, columns, strict=True)
    ]
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, SCHEMA, options=options) as stream:
        stream.write_batch(pa.record_batch(arrays, schema=SCHEMA))
    _schema_message, batch_message = pa.ipc.MessageReader.open_stream(sink.getvalue())
    return bytes(batch_message.serialize())


def read_chunks(record_batches: Iterator[Any], device_count: int) -> Iterator[list[Trace]]:
    """Yield a trace for each device, of a bounded number of readings at a time. The next are decoded meanwhile."""
    chunks = one_ahead(_group_into_chunks(record_batches))
    return one_ahead(_to_traces(chunk, device_count) for chunk in chunks)


def _group_into_chunks(record_batches: Iterator[Any]) -> Iterator[list[Any]]:
    """Yield consecutive Arrow record batches in groups of about `_CHUNK_ROWS` readings."""
    chunk = []
    rows = 0
    for batch in record_batches:
        chunk.append(batch)
        rows += batch.num_rows
        if rows >= _CHUNK_ROWS:
            yield chunk
            chunk = []
            rows = 0
    if chunk:
        yield chunk


def decode_rows(rows: Sequence[Row]) -> Iterator[Any]:
    """Yield the Arrow record batch that some readings would have been stored as, or nothing if there are none."""
    if rows:
        yield from open_stream(HEADER + encode(rows))


def decode_batches(readings_file: RunFile, batches: Sequence[Batch]) -> Iterator[Any]:
    """Yield an Arrow record batch for each of these valid batches of a file."""
    if not batches:
        return
    with readings_file.open() as file:
        stream = bytearray(HEADER)
        for batch in batches:
            file.seek(batch.start)
            stream += file.read(batch.end - batch.start)
            if len(stream) >= _READ_BYTES or batch is batches[-1]:
                yield from open_stream(stream)
                stream = bytearray(HEADER)


def open_stream(source: Any) -> Any:
    """Return a reader of the record batches in an Arrow IPC stream, which decodes them on the calling thread."""
    return pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False))


def _to_traces(record_batches: list[Any], device_count: int) -> list[Trace]:
    """Convert Arrow record batches to a trace for each device."""
    (merged,) = pa.Table.from_batches(record_batches).combine_chunks().to_batches()
    columns: list[Any] = [np.from_dlpack(column) for column in merged.columns]
    device, t_ns, channel, thousandths = columns
    masks = (device == index if device_count > 1 else slice(None) for index in range(device_count))
    return [Trace.from_columns(t_ns[mask], channel[mask], thousandths[mask] / 1000) for mask in masks]
