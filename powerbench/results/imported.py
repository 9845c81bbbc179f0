"""Derives the results of a run that was imported from logs."""

from bisect import bisect_right
from collections.abc import Callable, Sequence

import numpy as np

from powerbench.core.flags import Flag
from powerbench.core.imported import Imported, LoggedEnergy, Part
from powerbench.core.plan import Plan
from powerbench.core.run import Trial, Window
from powerbench.core.trace import Channel, Floats
from powerbench.energy.windows import SETTLED_WITHIN, LogEstimator
from powerbench.results.records import RunResult, TrialResult, WindowResult
from powerbench.store.stored_run import StoredRun

_FEWEST_ROWS_TO_SETTLE = 4
"""Each half of a trial needs two rows for its mean."""
_OUTSIDE_THE_LOGS = LoggedEnergy(0.0, flags=(Flag.SENSOR_GAP,))


def imported_trials(stored: StoredRun, plan: Plan, imported: Imported) -> list[TrialResult]:
    """Return the mean power and flags of each trial of an imported study."""
    (gpu,) = _estimators(stored, imported)
    part_at = _part_finder(imported.parts)
    return [_trial_result(gpu, plan, trial, part_at(trial.start_ns)) for trial in stored.trials]


def imported_recording(stored: StoredRun, imported: Imported) -> RunResult:
    """Return the totals and marked windows of imported logs. With several parts, each is a window too."""
    parts = imported.parts
    gpus = _estimators(stored, imported)
    energies_by_gpu = [[gpu.part_energy(part) for part in parts] for gpu in gpus]
    totals = tuple(gpu.total_energy(energies) for gpu, energies in zip(gpus, energies_by_gpu, strict=True))

    windows = []
    if len(parts) > 1:
        for part, energies in zip(parts, zip(*energies_by_gpu, strict=True), strict=True):
            windows.append(WindowResult(Window(part.file, part.start_ns, part.end_ns), energies))
    part_at = _part_finder(parts)
    for mark in stored.windows:
        windows.append(_mark_result(gpus, mark, part_at((mark.start_ns + mark.end_ns) // 2)))

    wall_s = max(total.duration_s for total in totals)
    return RunResult(stored.path, stored.manifest, wall_s or None, totals=totals, windows=tuple(windows))


def _estimators(stored: StoredRun, imported: Imported) -> list[LogEstimator]:
    """Return an estimator for each of the run's GPUs."""
    gpus = zip(stored.traces(), stored.manifest.devices, strict=True)
    return [LogEstimator(trace, device, imported.parts) for trace, device in gpus]


def _part_finder(parts: Sequence[Part]) -> Callable[[int], Part]:
    """Return a function that gives the last part to start by a time in nanoseconds, or else the first part."""
    starts_ns = [part.start_ns for part in parts]
    return lambda t_ns: parts[max(bisect_right(starts_ns, t_ns) - 1, 0)]


def _mark_result(gpus: Sequence[LogEstimator], mark: Window, part: Part) -> WindowResult:
    """Return a mark's energy on each GPU. A mark that lies in no log is stored with negative times."""
    if mark.end_ns < 0:
        return WindowResult(mark, (_OUTSIDE_THE_LOGS,) * len(gpus))
    return WindowResult(mark, tuple(gpu.mark_energy(part, mark.start_ns, mark.end_ns) for gpu in gpus))


def _trial_result(gpu: LogEstimator, plan: Plan, trial: Trial, part: Part) -> TrialResult:
    """Return one imported trial's mean power, flagged if lines of its log were skipped or power was still moving."""
    energy = gpu.mean_of_rows(trial.start_ns, trial.end_ns)
    if part.damaged:
        energy = energy.flagged(Flag.LINES_SKIPPED)
    if not _halves_agree(gpu.trace[Channel.LOGGED_W].between(trial.start_ns, trial.end_ns).values):
        energy = energy.flagged(Flag.NOT_SETTLED)
    return TrialResult(trial, plan.cells[trial.cell], energy)


def _halves_agree(power_w: Floats) -> bool:
    """Return whether the first and second halves of some rows have the same mean power, to within 3%."""
    if len(power_w) < _FEWEST_ROWS_TO_SETTLE:
        return False
    early_w, late_w = np.array_split(power_w, 2)
    return bool(abs(late_w.mean() - early_w.mean()) <= SETTLED_WITHIN * power_w.mean())
