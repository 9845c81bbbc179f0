"""Reads a stored recording segment by segment, and gives the swing of each GPU and of their sum."""

from collections.abc import Iterator, Sequence

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.flags import Flag
from powerbench.core.trace import Trace
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import FastReadings, LogEstimator
from powerbench.results.swings.pooling import SwingPool
from powerbench.results.swings.segments import GridPower, SegmentGrid, on_grid
from powerbench.results.swings.values import Swing, Swings
from powerbench.store.damage import FOREVER_NS
from powerbench.store.stored_run import StoredRun

_MARGIN_NS = 5 * NS
"""The estimator gets the readings from this long on either side of a segment."""
_SLOW_OR_AVERAGED = "the readings are averaged, too few, or over 0.3 s apart"
_Segment = tuple[int, int, Sequence[FastReadings]]
"""A device's index, the number of a segment, and the fast readings that the device has around it."""


def swings_of(stored: StoredRun, flags: Sequence[Sequence[Flag]]) -> Swings:
    """Return how the power of a run's GPUs swung. `flags` has those of each device's total."""
    manifest = stored.manifest
    gpus = [index for index, device in enumerate(manifest.devices) if device.kind != "cpu"]
    refusals = {gpu: reason for gpu in gpus if (reason := _refusal(stored, gpu, flags[gpu]))}
    usable = [gpu for gpu in gpus if gpu not in refusals]
    grid, segments = _logged_segments(stored, usable) if manifest.imported else _recorded_segments(stored, usable)

    pools = {gpu: SwingPool(grid) for gpu in gpus}
    sum_pool = SwingPool(grid)
    partial_sums: dict[int, tuple[int, GridPower]] = {}
    for gpu, segment, sources in segments:
        if (power := on_grid(sources, grid.times_ns(segment))) is None:
            continue
        pools[gpu].add(segment, power, sources)
        if len(gpus) > 1 and not refusals:
            count, so_far = partial_sums.pop(segment, (0, GridPower(np.zeros(1), 0.0)))
            summed = GridPower(so_far.power_w + power.power_w, max(so_far.period_s, power.period_s))
            if count + 1 == len(gpus):
                sum_pool.add(segment, summed)
            else:
                partial_sums[segment] = count + 1, summed

    devices = {
        manifest.ids[gpu]: pools[gpu].swing() or Swing(reason=refusals.get(gpu, _SLOW_OR_AVERAGED)) for gpu in gpus
    }
    if len(gpus) < 2:
        return Swings(devices, total=None)
    reasons = {swing.reason for swing in devices.values() if swing.peak_w is None}
    has_none = all(swing.peak_w is None for swing in devices.values())
    reason = (
        reasons.pop() if has_none and len(reasons) == 1 else "there is no time in which every GPU has fast readings"
    )
    return Swings(devices, sum_pool.swing(list(devices.values())) or Swing(reason=reason))


def _refusal(stored: StoredRun, gpu: int, flags: Sequence[Flag]) -> str | None:
    """Say why a GPU's readings can give no swing whatever their rate, or return None if they may."""
    manifest = stored.manifest
    if stored.damage.touches(gpu, -FOREVER_NS, FOREVER_NS):
        return "the readings are damaged"
    if Flag.NO_SENSOR in flags:
        return "there is no sensor"
    if manifest.imported and all(part.scraped for part in manifest.imported.parts):
        return "the readings of a monitoring history are too far apart"
    if manifest.imported and all(part.timing != "timestamps" for part in manifest.imported.parts):
        return "the log does not give the exact time of each row"
    # A recording's frozen readings are left out, but those of a log are only flagged.
    return "the sensor froze" if manifest.imported and Flag.FROZEN_SENSOR in flags else None


def _logged_segments(stored: StoredRun, gpus: Sequence[int]) -> tuple[SegmentGrid, Iterator[_Segment]]:
    """Return a grid over the fast parts of imported logs, and each GPU's readings for each of its segments."""
    manifest = stored.manifest
    assert manifest.imported is not None
    traces = stored.traces() if gpus else []
    by_gpu = {
        gpu: LogEstimator(traces[gpu], manifest.devices[gpu], manifest.imported.parts).fast_readings for gpu in gpus
    }
    sources = [readings for of_gpu in by_gpu.values() for readings in of_gpu]
    grid = SegmentGrid.over(
        start_ns=min((int(readings.t_ns[0]) for readings in sources), default=0),
        end_ns=max((int(readings.t_ns[-1]) for readings in sources), default=0),
        shortest_period_s=min((readings.period_s for readings in sources), default=np.inf),
    )
    # A folder may hold thousands of logs, so each segment gets only those that it touches.
    by_segment: dict[tuple[int, int], list[FastReadings]] = {}
    for gpu, of_gpu in by_gpu.items():
        for readings in of_gpu:
            for segment in grid.segments_in(int(readings.t_ns[0]), int(readings.t_ns[-1])):
                by_segment.setdefault((segment, gpu), []).append(readings)
    return grid, ((gpu, segment, by_segment[segment, gpu]) for segment, gpu in sorted(by_segment))


def _recorded_segments(stored: StoredRun, gpus: Sequence[int]) -> tuple[SegmentGrid, Iterator[_Segment]]:
    """Return a grid over a recording, and each GPU's readings for each of its segments, as they are read in chunks."""
    manifest = stored.manifest
    spans_ns = [(span.start_ns, span.end_ns) for span in stored.wholes] or stored.counted_spans
    grid = SegmentGrid.over(min(start_ns for start_ns, _ in spans_ns), max(end_ns for _, end_ns in spans_ns))
    held: dict[int, list[Trace]] = {gpu: [] for gpu in gpus}
    next_segment = dict.fromkeys(gpus, 0)

    def finished(gpu: int, until_ns: int) -> Iterator[_Segment]:
        """Yield a GPU's segments that end before a time, and drop the readings that later ones do not need."""
        while next_segment[gpu] < grid.segments and grid.span_ns(next_segment[gpu])[1] < until_ns:
            segment = next_segment[gpu]
            start_ns, end_ns = grid.span_ns(segment)
            trace = Trace.join(held[gpu])
            around = {
                channel: series.between(start_ns - _MARGIN_NS, end_ns + _MARGIN_NS)
                for channel, series in trace.series.items()
            }
            if any(around.values()):
                readings = Estimator(Trace(around), manifest.models[gpu], manifest.devices[gpu]).fast_readings
                yield gpu, segment, [readings] if readings else []
            held[gpu] = [trace.since(end_ns - 2 * _MARGIN_NS)]
            next_segment[gpu] += 1

    def in_order_of_reading() -> Iterator[_Segment]:
        """Yield each segment as soon as a GPU's readings have passed it."""
        for chunk in stored.chunks() if gpus else ():
            for gpu in gpus:
                if (newest_ns := chunk[gpu].end_ns) is not None:
                    held[gpu].append(chunk[gpu])
                    yield from finished(gpu, newest_ns - _MARGIN_NS)
        for gpu in gpus:
            yield from finished(gpu, FOREVER_NS)

    return grid, in_order_of_reading()
