"""A run in the trace event format, with its work and its power on one timeline."""

from collections.abc import Iterator

import msgspec
import numpy as np

from powerbench.core.errors import PowerbenchError
from powerbench.core.trace import Channel
from powerbench.report import documents
from powerbench.report.documents import Document
from powerbench.report.traces import POWER, plotted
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
_SLICES = 100_000
_Slice = tuple[str, int, int, Document]


def trace_events(run: LoadedRun) -> bytes:
    manifest = run.stored.manifest
    if manifest.imported and any(part.timing == "rows" for part in manifest.imported.parts):
        raise PowerbenchError(f"{run.stored.path} has rows with no time. For a timeline, import them with --interval.")
    traces, axis = plotted(run.stored, _COUNTERS, _SLICES)
    earliest_ns = min((int(series.t_ns[0]) for trace in traces for series in trace.series.values()), default=2**62)
    origin_s = axis.seconds([min(earliest_ns, int(axis.starts_ns[0]))])[0]

    def micros(t_ns: list[int]) -> list[int]:
        return list(np.round((axis.seconds(t_ns) - origin_s) * 1e6).astype(np.int64).tolist())

    events: list[Document] = []
    for pid, (device, trace) in enumerate(zip(manifest.devices, traces, strict=True), 1):
        name = f"{manifest.ids[pid - 1]}: {device.name}" if manifest.ids else device.name
        name = f"SIMULATED: {name}" if device.simulated else name
        events.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}})
        for channel, (name, unit) in _COUNTERS.items():
            series = thinned(trace[channel], _SLICES)
            readings = zip(micros(series.t_ns.tolist()), series.values.tolist(), strict=True) if len(series) else ()
            events += [{"ph": "C", "pid": pid, "name": name, "ts": ts, "args": {unit: value}} for ts, value in readings]
        # Slices on one track must nest, and a user's marks may overlap.
        tracks: list[list[int]] = []
        for name, start_ns, end_ns, figures in sorted(_slices(run, pid - 1), key=lambda each: (each[1], -each[2])):
            start, end = micros([start_ns, end_ns])
            for ends in tracks:
                ends[:] = [each for each in ends if each > start]
            track = next((at for at, ends in enumerate(tracks) if not ends or end <= ends[-1]), len(tracks))
            where = {"pid": pid, "tid": 1000 * pid + track}
            if track == len(tracks):
                tracks.append([])
                label = {"name": "kernels" if manifest.plan else "windows"}
                events.append({"ph": "M", **where, "name": "thread_name", "args": label})
            tracks[track].append(end)
            events.append({"ph": "X", **where, "name": name, "ts": start, "dur": end - start, "args": figures})
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms"})


def _slices(run: LoadedRun, device: int) -> Iterator[_Slice]:
    """The named spans of one device. A trial's kernels run back to back, and are one span."""
    for each in run.result.trials:
        trial, name = each.trial, each.cell.label(numbered=True)
        figures: Document = {"round": trial.round, "ops": trial.ops, "time_per_op_s": each.time_per_op_s}
        figures["energy_per_op_j"] = each.energy_per_op_j
        yield name, trial.began_ns, trial.end_ns, _known(figures)
        yield "counted", trial.start_ns, trial.end_ns, _known(figures | documents.energy(each.energy))
    for found in run.result.windows:
        if (window := found.window).end_ns > 0:
            start_ns = max(window.start_ns, 0) if run.stored.manifest.imported else window.start_ns
            yield window.name, start_ns, window.end_ns, _known(documents.energy(found.energies[device]))
    if (measured := run.result.measured) is not None:
        windows = measured.windows
        rows = np.flatnonzero(windows.are_on(device))
        # The longest are those that can be seen.
        for row in rows[np.argsort(windows.start_ns[rows] - windows.end_ns[rows])[:_SLICES]]:
            own = {"energy_j": float(measured.energy_j[row]), "share_j": float(measured.share_j[row])}
            yield windows.labels[windows.label[row]].path[-1], int(windows.start_ns[row]), int(windows.end_ns[row]), own


def _known(figures: Document) -> Document:
    return {name: value for name, value in figures.items() if value not in (None, ())}
