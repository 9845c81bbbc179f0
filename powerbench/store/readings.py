"""readings.arrows: an Arrow IPC stream with no end marker, so that it can always grow."""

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
_CHUNK_ROWS, _LEAST_BATCH_ROWS = 200_000, 4096
_READ_BYTES = 1 << 18


class _Piece(NamedTuple):
    """Consecutive readings of one channel. Their span reaches to the readings before and after them."""

    span: DeviceSpan
    channel: int
    series: Series


def encode(rows: Sequence[Row]) -> bytes:
    table = np.array(rows, dtype=[("device", "u1"), ("t", "i8"), ("channel", "u1"), ("value", "f8")])
    table = table[np.lexsort((table["channel"], table["device"]))]
    return _encode(table["device"], table["t"], table["channel"], table["value"])


def encode_series(found: Iterable[tuple[int, int, Series]]) -> Iterator[tuple[bytes, DeviceSpan]]:
    """Encode each device's and channel's readings as batches, each with the span that it covers."""
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(_encode_pieces, _in_batches(list(found)))


def _in_batches(found: list[tuple[int, int, Series]]) -> Iterator[list[_Piece]]:
    """A batch holds a short time of one device, so that little is lost with it."""
    batch_rows = min(max(sum(len(series) for *_, series in found) // 32, _LEAST_BATCH_ROWS), _CHUNK_ROWS)
    pieces = [piece for each in found for piece in _pieces(*each, batch_rows // 4)]
    waiting: list[_Piece] = []
    rows = 0
    for piece in sorted(pieces, key=lambda piece: piece.span[:2]):
        if waiting and (rows >= batch_rows or piece.span.device != waiting[0].span.device):
            yield waiting
            waiting, rows = [], 0
        waiting.append(piece)
        rows += len(piece.series)
    if waiting:
        yield waiting


def _pieces(device: int, channel: int, series: Series, rows: int) -> Iterator[_Piece]:
    for first in range(0, len(series), rows):
        around_ns, own = series.t_ns[max(first - 1, 0) : first + rows + 1], slice(first, first + rows)
        span = DeviceSpan(device, int(around_ns[0]), int(around_ns[-1]))
        yield _Piece(span, channel, Series(series.t_ns[own], series.values[own]))


def _encode_pieces(pieces: list[_Piece]) -> tuple[bytes, DeviceSpan]:
    spans, channels, series = zip(*pieces, strict=True)
    channel = np.repeat(np.array(channels, np.uint8), list(map(len, series)))
    values = np.concatenate([each.values for each in series], dtype=np.float64)
    t_ns, device = np.concatenate([each.t_ns for each in series]), np.full_like(channel, spans[0].device)
    return _encode(device, t_ns, channel, values), spans[0]._replace(end_ns=max(span.end_ns for span in spans))


def _encode(device: Any, t_ns: Any, channel: Any, values: Any) -> bytes:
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
    _, batch = pa.ipc.MessageReader.open_stream(sink.getvalue())
    return bytes(batch.serialize())


def read_chunks(decoded: Iterator[Any], devices: int) -> Iterator[list[Trace]]:
    """Make a trace for each device, of a bounded number of readings at a time. The next are decoded meanwhile."""
    return one_ahead(_traces(batches, devices) for batches in one_ahead(_chunks(decoded)))


def _chunks(decoded: Iterator[Any]) -> Iterator[list[Any]]:
    batches, rows = [], 0
    for batch in decoded:
        batches.append(batch)
        rows += batch.num_rows
        if rows >= _CHUNK_ROWS:
            yield batches
            batches, rows = [], 0
    if batches:
        yield batches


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


def _traces(batches: list[Any], devices: int) -> list[Trace]:
    (merged,) = pa.Table.from_batches(batches).combine_chunks().to_batches()
    device, t_ns, channel, thousandths = list[Any](map(np.from_dlpack, merged.columns))
    masks = (device == index if devices > 1 else slice(None) for index in range(devices))
    return [Trace.from_columns(t_ns[mask], channel[mask], thousandths[mask] / 1000) for mask in masks]
