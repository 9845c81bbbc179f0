"""Every figure of an imported run."""

from bisect import bisect_right
from dataclasses import replace

import numpy as np

from powerbench.core.architectures import sensor_tolerance
from powerbench.core.device import Device
from powerbench.core.flags import Flag, in_order
from powerbench.core.imported import Imported, LoggedEnergy, Part
from powerbench.core.plan import Plan
from powerbench.core.run import Trial, Window
from powerbench.core.trace import Channel
from powerbench.energy.faults import frozen_rows
from powerbench.energy.logged import over_parts, plain_mean, read_log
from powerbench.energy.marks import MarkedLog
from powerbench.energy.screening import Screened, screen
from powerbench.results.records import RunResult, TrialResult, WindowResult
from powerbench.store.stored_run import StoredRun


def imported_trials(stored: StoredRun, plan: Plan, imported: Imported) -> list[TrialResult]:
    (gpu,) = _screened(stored, imported)
    starts_ns = [part.start_ns for part in imported.parts]
    parts = (imported.parts[max(bisect_right(starts_ns, trial.start_ns) - 1, 0)] for trial in stored.trials)
    return [_trial(gpu, plan, trial, part) for trial, part in zip(stored.trials, parts, strict=True)]


def _trial(gpu: tuple[Screened, Device], plan: Plan, trial: Trial, part: Part) -> TrialResult:
    trace = gpu[0].trace
    energy = _on(gpu, trial, plain_mean(trace, trial.start_ns, trial.end_ns))
    watts = trace[Channel.LOGGED_W].between(trial.start_ns, trial.end_ns).values
    moving = len(watts) < 4 or np.ptp([half.mean() for half in np.array_split(watts, 2)]) > 0.03 * watts.mean()
    if part.damaged:
        energy = energy.flagged(Flag.LINES_SKIPPED)
    return TrialResult(trial, plan.cells[trial.cell], energy.flagged(Flag.NOT_SETTLED) if moving else energy)


def imported_recording(stored: StoredRun, imported: Imported) -> RunResult:
    """The totals and marked windows of imported logs. With several parts, each is a window too."""
    parts, gpus = imported.parts, _screened(stored, imported)
    by_part = [tuple(_on(gpu, part, read_log(gpu[0], part).energy) for gpu in gpus) for part in parts]
    logs = [[MarkedLog(screened, part, device) for screened, device in gpus] for part in parts]
    windows = [
        WindowResult(Window(part.file, part.start_ns, part.end_ns), energies)
        for part, energies in zip(parts, by_part, strict=True)
        if len(parts) > 1
    ]
    starts_ns = [part.start_ns for part in parts]
    for mark in stored.windows:
        at = max(bisect_right(starts_ns, (mark.start_ns + mark.end_ns) // 2) - 1, 0)
        energies = [
            _OUTSIDE if mark.end_ns < 0 else _on(gpu, mark, log.energy(mark.start_ns, mark.end_ns))
            for gpu, log in zip(gpus, logs[at], strict=True)
        ]
        windows.append(WindowResult(mark, tuple(energies)))
    totals = tuple(
        replace(over_parts(each), sensor_tolerance=each[0].sensor_tolerance) for each in zip(*by_part, strict=True)
    )
    wall_s = max(total.duration_s for total in totals)
    return RunResult(stored.path, stored.manifest, wall_s or None, totals=totals, windows=tuple(windows))


_OUTSIDE = LoggedEnergy(0.0, flags=(Flag.SENSOR_GAP,))


def _screened(stored: StoredRun, imported: Imported) -> list[tuple[Screened, Device]]:
    """Each GPU's rows that can be true. Frozen ones are flagged, and kept."""
    timed = all(part.timing != "rows" for part in imported.parts)
    gpus = []
    for trace, device in zip(stored.traces(), stored.manifest.devices, strict=True):
        screened = screen(trace, device, timed)
        screened.caveats.setdefault(Channel.LOGGED_W, []).append(frozen_rows(screened))
        gpus.append((screened, device))
    return gpus


def _on(gpu: tuple[Screened, Device], span: Part | Trial | Window, energy: LoggedEnergy) -> LoggedEnergy:
    """`energy` with what its GPU adds: the sensor's tolerance, and flags for readings that were left out."""
    screened, device = gpu
    for channel in (Channel.LOGGED_W, Channel.COUNTER_J):
        if flags := screened.flags(channel, span.start_ns, span.end_ns):
            # A GPU whose every row was left out has a sensor all the same.
            energy = replace(energy, flags=in_order({*energy.flags, *flags} - {Flag.NO_SENSOR}))
    energy = replace(energy, sensor_tolerance=sensor_tolerance(device))
    return energy.flagged(Flag.SHARED_CARD) if device.mig_uuid else energy
