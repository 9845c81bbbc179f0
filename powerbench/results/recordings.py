"""Derives the results of a recording that powerbench made itself: its totals, windows and runs of a command."""

from bisect import bisect
from collections.abc import Sequence

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.run import IDLE_BEFORE, WHOLE_RECORDING, DeviceSpan, run_label
from powerbench.core.trace import Channel, Trace
from powerbench.energy.windows import Accumulator, in_series
from powerbench.results.records import CommandResult, CommandRun, RunResult, WindowResult
from powerbench.results.window_sums import WindowSums
from powerbench.store.stored_run import KILLED_MARGIN_NS, StoredRun


def live_recording(stored: StoredRun) -> RunResult:
    """Return the totals and windows of a recording that powerbench made itself, as against an imported log.

    It is read in chunks, so that one of any length opens in the same memory.
    """
    manifest = stored.manifest
    start_ns = manifest.stretches[0].start_ns
    accumulators = [Accumulator(device, model) for device, model in zip(manifest.devices, manifest.models, strict=True)]
    windows = [window for window in stored.windows if window.name != WHOLE_RECORDING]
    running_by_window = [
        [accumulator.open(window.start_ns, window.end_ns) for accumulator in accumulators] for window in windows
    ]
    running_by_device = [
        [accumulator.open(*span) for span in _measured_spans(stored, device)] or [accumulator.open(start_ns)]
        for device, accumulator in enumerate(accumulators)
    ]
    sums = WindowSums(stored, stored.measured, accumulators)
    foreign = _ForeignProcesses(stored)

    end_ns = max((window.end_ns for window in stored.windows), default=start_ns + 1)
    for chunk in stored.chunks():
        for device, trace in enumerate(chunk):
            accumulators[device].add(trace)
            foreign.add(device, trace)
            end_ns = max(end_ns, trace.end_ns or 0)
    end_ns = max(end_ns - KILLED_MARGIN_NS, start_ns + 1)

    def flagged(energies: Sequence[Energy]) -> tuple[Energy, ...]:
        """Return an energy for each device, with the flags that hold for the whole run."""
        return tuple(energy.flagged(*stored.measured.run_flags) for energy in foreign.flagged(energies))

    device_energies = [
        _sum_in_series([accumulator.energy(total, end_ns) for total in running_totals])
        for accumulator, running_totals in zip(accumulators, running_by_device, strict=True)
    ]
    totals = flagged(device_energies)
    wall_s = max(total.duration_s for total in totals)
    if stored.whole is not None and not stored.parts:
        wall_s = (stored.whole.end_ns - stored.whole.start_ns) / NS
    lacks_tasks = stored.missing.expected and stored.missing.tasks
    return RunResult(
        path=stored.path,
        manifest=manifest,
        wall_s=wall_s,
        complete=stored.whole is not None and not lacks_tasks and not manifest.failures,
        measured=sums.result(totals),
        missing=stored.missing,
        earlier_attempts=stored.earlier_attempts,
        totals=totals,
        windows=tuple(
            WindowResult(window, flagged(list(map(Accumulator.energy, accumulators, running_totals))))
            for window, running_totals in zip(windows, running_by_window, strict=True)
        ),
    )


def command_of(result: RunResult) -> CommandResult | None:
    """Return the idle power and each run's energy and failure, as `exec` reported them, for a run that `exec` stored.

    Return None for any other run, and for one that was killed.
    """
    manifest = result.manifest
    labelled = [(run_label(window.window.name), window) for window in result.windows]
    runs = [(label, window) for label, window in labelled if label]
    idle = [window.energies for window in result.windows if window.window.name == IDLE_BEFORE]
    if manifest.command is None or not runs or not idle or not (result.complete or manifest.failures):
        return None
    failures = {failure.label: failure for failure in manifest.failures}
    return CommandResult(
        command=manifest.command,
        devices=dict(zip(manifest.ids, manifest.devices, strict=True)),
        idle=idle[0],
        runs=tuple(CommandRun(window.energies, failures.get(label)) for label, window in runs),
        path=result.path,
        failures=manifest.failures,
    )


def _measured_spans(stored: StoredRun, device: int) -> list[tuple[int, int]]:
    """Return the spans that make up a device's total. There are none if the recording was killed."""
    spans: Sequence[DeviceSpan] = stored.wholes
    if spans:
        return [(span.start_ns, span.end_ns) for span in spans if span.device == device]
    return stored.counted_spans if stored.whole else []


def _sum_in_series(parts: Sequence[Energy]) -> Energy:
    """Return the total energy of spans that follow one another. A lone span's is returned unchanged."""
    return parts[0] if len(parts) == 1 else in_series(parts)


class _ForeignProcesses:
    """Tells which devices had a foreign process, by the rules of `exec` and of `measure`.

    A command may start any number of processes, so only those that were there before an attempt are foreign.
    A program that records itself is one process. `record` only watches, so no process is foreign to it.
    Nor is any under --metrics, since a server's processes cannot be told from others.
    """

    def __init__(self, stored: StoredRun) -> None:
        self._has_server = stored.manifest.metrics is not None
        self._is_command = stored.manifest.command is not None
        self._has_windows = bool(stored.measured.labels)
        self._restarts_ns = stored.restarts_ns
        self._first_counts: list[dict[int, float]] = [{} for _ in stored.manifest.devices]
        """For each device, the first count in each attempt."""
        self._most_counts = np.zeros(len(stored.manifest.devices))

    def add(self, device: int, trace: Trace) -> None:
        """Take note of the counts of processes in a device's next readings."""
        counts = trace[Channel.PROCESSES]
        if len(counts):
            attempt = bisect(self._restarts_ns, counts.t_ns[0])
            self._first_counts[device].setdefault(attempt, counts.values[0])
            self._most_counts[device] = max(self._most_counts[device], counts.values.max())

    def flagged(self, energies: Sequence[Energy]) -> tuple[Energy, ...]:
        """Return one energy for each device, flagged where that device had a foreign process."""
        return tuple(
            energy.flagged(Flag.FOREIGN_PROCESS) if self._had_foreign_process(device) else energy
            for device, energy in enumerate(energies)
        )

    def _had_foreign_process(self, device: int) -> bool:
        """Whether a process that is no part of the measured program used this device."""
        if self._has_server:
            return False
        if self._is_command:
            return any(count > 0 for count in self._first_counts[device].values())
        return self._has_windows and bool(self._most_counts[device] > 1)
