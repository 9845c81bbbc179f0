"""Writes a run in the trace event format, with its work and its power on one timeline."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from powerbench.core.errors import PowerbenchError
from powerbench.core.trace import Channel, Trace
from powerbench.report import documents
from powerbench.report.documents import Document
from powerbench.report.traces import POWER, traces_to_plot
from powerbench.results.records import LoadedRun
from powerbench.stats.thinning import thinned

_COUNTERS: dict[int, tuple[str, str]] = {
    POWER: ("power", "W"),
    Channel.SM_MHZ: ("SM clock", "MHz"),
    Channel.TEMP_C: ("temperature", "°C"),
    Channel.SM_ACTIVE: ("SM active", "share"),
    Channel.TENSOR_ACTIVE: ("tensor active", "share"),
    Channel.MEMORY_ACTIVE: ("memory active", "share"),
}
"""The name and the unit of each channel that is shown as a counter."""
_THINNING_SLICES = 100_000
"""A counter keeps the lowest and the highest reading in each of so many slices of time."""
_MOST_WINDOWS = 100_000
_ToMicroseconds = Callable[[list[int]], list[int]]
"""Turns a run's times in nanoseconds into microseconds on the timeline."""


class _Slice(NamedTuple):
    """A named span of time on the timeline, with the values that are shown when it is selected."""

    name: str
    start_ns: int
    end_ns: int
    values: Document


def trace_events(run: LoadedRun) -> bytes:
    """Encode a run as JSON for Perfetto: a process for each device, with counters for readings and slices for work."""
    manifest = run.stored.manifest
    if manifest.imported and any(part.timing == "rows" for part in manifest.imported.parts):
        raise PowerbenchError(f"{run.stored.path} has rows with no time. For a timeline, import them with --interval.")
    traces, axis = traces_to_plot(run.stored, _COUNTERS, _THINNING_SLICES)
    first_readings_ns = [int(series.t_ns[0]) for trace in traces for series in trace.series.values()]
    earliest_ns = min([int(axis.starts_ns[0]), *first_readings_ns])
    origin_s = axis.seconds([earliest_ns])[0]

    def to_microseconds(t_ns: list[int]) -> list[int]:
        """Turn the run's times into whole microseconds from the start of the timeline."""
        return list(np.round((axis.seconds(t_ns) - origin_s) * 1e6).astype(np.int64).tolist())

    track_name = "kernels" if manifest.plan else "windows"
    events: list[Document] = []
    for index, (device, trace) in enumerate(zip(manifest.devices, traces, strict=True)):
        pid = index + 1
        name = f"{manifest.ids[index]}: {device.name}" if manifest.ids else device.name
        if device.simulated:
            name = f"SIMULATED: {name}"
        events.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}})
        events += _counter_events(trace, pid, to_microseconds)
        events += _slice_events(list(_slices(run, index)), pid, track_name, to_microseconds)
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms"})


def _counter_events(trace: Trace, pid: int, to_microseconds: _ToMicroseconds) -> Iterator[Document]:
    """Yield a counter event for each of one device's thinned readings of power, clock, temperature and activity."""
    for channel, (name, unit) in _COUNTERS.items():
        series = thinned(trace[channel], _THINNING_SLICES)
        if len(series):
            for time_us, value in zip(to_microseconds(series.t_ns.tolist()), series.values.tolist(), strict=True):
                yield {"ph": "C", "pid": pid, "name": name, "ts": time_us, "args": {unit: value}}


def _slice_events(
    slices: list[_Slice], pid: int, track_name: str, to_microseconds: _ToMicroseconds
) -> Iterator[Document]:
    """Yield an event for each of one device's slices, on the first track where it nests, and one to name each track.

    Slices on one track must nest, and a user's marks may overlap.
    """
    open_ends_by_track: list[list[int]] = []
    for name, start_ns, end_ns, values in sorted(slices, key=lambda span: (span.start_ns, -span.end_ns)):
        start_us, end_us = to_microseconds([start_ns, end_ns])
        for open_ends_us in open_ends_by_track:
            open_ends_us[:] = [open_end_us for open_end_us in open_ends_us if open_end_us > start_us]
        fitting = (track for track, ends_us in enumerate(open_ends_by_track) if not ends_us or end_us <= ends_us[-1])
        track = next(fitting, len(open_ends_by_track))
        ids = {"pid": pid, "tid": 1000 * pid + track}
        if track == len(open_ends_by_track):
            open_ends_by_track.append([])
            yield {"ph": "M", **ids, "name": "thread_name", "args": {"name": track_name}}
        open_ends_by_track[track].append(end_us)
        yield {"ph": "X", **ids, "name": name, "ts": start_us, "dur": end_us - start_us, "args": values}


def _slices(run: LoadedRun, device: int) -> Iterator[_Slice]:
    """Yield a slice for each trial, mark and program's window of one device. A trial's kernels are one slice."""
    for trial_result in run.result.trials:
        trial = trial_result.trial
        values: Document = {
            "round": trial.round,
            "ops": trial.ops,
            "time_per_op_s": trial_result.time_per_op_s,
            "energy_per_op_j": trial_result.energy_per_op_j,
        }
        yield _Slice(trial_result.cell.label(numbered=True), trial.began_ns, trial.end_ns, _without_empty(values))
        values |= documents.energy(trial_result.energy)
        yield _Slice("counted", trial.start_ns, trial.end_ns, _without_empty(values))
    for mark in run.result.windows:
        window = mark.window
        if window.end_ns > 0:
            start_ns = max(window.start_ns, 0) if run.stored.manifest.imported else window.start_ns
            yield _Slice(window.name, start_ns, window.end_ns, _without_empty(documents.energy(mark.energies[device])))
    measured = run.result.measured
    if measured is not None and not run.stored.manifest.imported:
        windows = measured.windows
        rows = np.flatnonzero(windows.are_on(device))
        # The longest are those that can be seen.
        longest_first = rows[np.argsort(windows.start_ns[rows] - windows.end_ns[rows])[:_MOST_WINDOWS]]
        for row in longest_first:
            yield _Slice(
                name=windows.labels[windows.label[row]].path[-1],
                start_ns=int(windows.start_ns[row]),
                end_ns=int(windows.end_ns[row]),
                values={"energy_j": float(measured.energy_j[row]), "share_j": float(measured.share_j[row])},
            )


def _without_empty(values: Document) -> Document:
    """Return a dict without the entries that are None or an empty tuple."""
    return {name: value for name, value in values.items() if value not in (None, ())}
